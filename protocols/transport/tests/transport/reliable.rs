//! What a reliable connection puts on the wire, and when.

use std::time::Duration;

use hcakit_transport::{Counter, Discard, Event, Operation, State};
use hcakit_wire::{Atomic, Body, Extra, Pkey, Psn, Remote, Reth, Service};

use crate::host::at;
use crate::wire::{End, MTU, Wire, pattern};

const SEND: Operation = Operation::Send(Extra::None);

fn trace(end: &End) -> Vec<(u8, u32)> {
    end.sent.iter().map(|headers| (headers.opcode(), headers.psn.get())).collect()
}

#[test]
fn a_burst_shares_one_acknowledgement_and_then_all_is_quiet() {
    let mut wire = Wire::reliable();
    for _ in 0..10 {
        wire.a.host.post(Operation::Write(at(0), None), pattern(64));
    }
    wire.settle();
    assert_eq!((wire.a.sent.len(), trace(&wire.b)), (10, vec![(0x11, 9)]));
    assert_eq!((wire.a.host.completed.len(), wire.a.qp.deadline()), (10, None));
}

#[test]
fn a_packet_lost_at_the_wrap_is_sent_again() {
    let mut wire = Wire::new(Service::Rc, 0xff_fffe);
    wire.a.host.post(SEND, pattern(3 * MTU + 1));
    wire.b.host.receives.push_back(1024);
    wire.lose_once(|headers| headers.psn.get() == 0);
    wire.settle();
    assert_eq!(trace(&wire.a), [(0, 0xff_fffe), (1, 0xff_ffff), (1, 0), (2, 1), (1, 0), (2, 1)]);
    assert_eq!(wire.b.host.delivered[0].as_ref().unwrap().data, pattern(3 * MTU + 1));
    let counted =
        [Counter::PacketSeqErr, Counter::RetransmittedPackets, Counter::LocalAckTimeoutErr];
    assert_eq!(counted.map(|counter| wire.a.host.counters[counter]), [1, 2, 0]);
}

#[test]
fn an_old_packet_does_not_reach_a_reused_queue_pair() {
    let mut old = Wire::new(Service::Rc, 0x12_3456);
    old.a.host.post(Operation::Write(at(0), Some(1)), pattern(8));
    old.step();
    for psn in [0x12_3457, 0x12_3455, 0x92_3456, 0] {
        let mut new = Wire::new(Service::Rc, psn);
        new.b.host.receives.push_back(8);
        new.b.receive(new.now, &old.a.frames[0]).unwrap();
        new.settle();
        assert_eq!((new.b.host.delivered.len(), &new.b.host.memory[..8]), (0, &[0; 8][..]));
        assert_eq!((new.a.qp.state(), new.b.qp.expected_psn().get()), (State::ReadyToSend, psn));
    }
}

#[test]
fn an_empty_message_takes_one_psn_and_needs_no_key() {
    let mut wire = Wire::new(Service::Rc, 0xff_ffff);
    for operation in
        [SEND, Operation::Read(Remote::default()), Operation::Write(Remote::default(), Some(7))]
    {
        wire.a.host.post(operation, vec![]);
    }
    wire.b.host.receives.extend([0, 0]);
    wire.settle();
    assert_eq!(trace(&wire.a), [(0x04, 0xff_ffff), (0x0c, 0), (0x0b, 1)]);
    assert_eq!(wire.a.host.completed, [Ok(()); 3]);
    assert_eq!(
        wire.b.host.delivered.iter().map(|it| it.as_ref().unwrap().length).collect::<Vec<_>>(),
        [0, 0]
    );
}

#[test]
fn a_read_is_repeated_from_its_first_missing_packet() {
    let mut wire = Wire::reliable();
    wire.b.host.memory = pattern(5 * MTU);
    wire.a.host.post(Operation::Read(at(0)), vec![0; 5 * MTU]);
    wire.lose_once(|headers| headers.psn.get() == 2);
    wire.settle();
    assert_eq!(
        wire.a.sent[1].body,
        Body::Read(Reth { remote: at(2 * MTU), length: 3 * MTU as u32 })
    );
    assert_eq!(trace(&wire.b)[5..], [(0x0d, 2), (0x0e, 3), (0x0f, 4)]);
    assert_eq!(wire.a.host.buffers[0], pattern(5 * MTU));
    assert_eq!(wire.a.host.counters[Counter::ImpliedNakSeqErr], 1);
}

#[test]
fn an_atomic_operation_whose_answer_is_lost_runs_once() {
    let mut wire = Wire::reliable();
    wire.a.host.post(Operation::Atomic(at(0), Atomic::FetchAdd(5)), vec![1; 8]);
    wire.a.host.post(Operation::Write(at(8), None), pattern(1));
    wire.lose_once(|headers| matches!(headers.body, Body::AtomicAcknowledge(..)));
    wire.settle();
    assert_eq!(
        (&wire.a.host.buffers[0][..], &wire.b.host.memory[..8]),
        (&[0; 8][..], &5_u64.to_ne_bytes()[..])
    );
    assert!(wire.now < Duration::from_millis(1), "the write's ACK is an implied NAK");
}

#[test]
fn reads_keep_to_their_depth_and_writes_to_the_window() {
    for (operation, length, most) in
        [(Operation::Read(at(0)), 8, 4), (Operation::Write(at(0), None), 8192, 128)]
    {
        let mut wire = Wire::reliable();
        wire.burst = 1000;
        wire.fate = Box::new(|_| vec![]);
        for _ in 0..17 {
            wire.a.host.post(operation, pattern(length));
        }
        wire.step();
        assert_eq!(wire.a.sent.len(), most);
    }
}

#[test]
fn loss_costs_a_long_message_no_more_than_a_constant_factor() {
    const PACKETS: usize = 20_000;
    for operation in [Operation::Read(at(0)), Operation::Write(at(0), None)] {
        let (mut wire, mut random) = (Wire::reliable(), fastrand::Rng::with_seed(3));
        wire.b.host.memory = vec![0; PACKETS * MTU];
        wire.a.host.post(operation, pattern(PACKETS * MTU));
        wire.fate = Box::new(move |_| if random.u8(..100) == 0 { vec![] } else { vec![0] });
        wire.settle();
        assert!(wire.a.host.completed == [Ok(())] && wire.a.host.buffers[0] == wire.b.host.memory);
        assert!(wire.a.sent.len() + wire.b.sent.len() < PACKETS * 3 / 2);
    }
}

#[test]
fn a_receiver_that_is_not_ready_is_asked_with_one_packet_for_ever() {
    let mut wire = Wire::reliable();
    wire.a.host.post(SEND, pattern(4 * MTU));
    while wire.now < Duration::from_millis(64) {
        wire.step();
    }
    assert_eq!((wire.a.host.counters[Counter::RnrNakRetryErr], wire.a.sent.len()), (100, 4 + 99));
    wire.b.host.receives.push_back(1024);
    wire.settle();
    assert_eq!(wire.a.host.completed, [Ok(())]);
}

#[test]
fn a_drain_finishes_what_has_begun() {
    let mut wire = Wire::reliable();
    for _ in 0..2 {
        wire.a.host.post(Operation::Write(at(0), None), pattern(3 * MTU));
    }
    wire.burst = 1;
    wire.step();
    wire.a.qp.drain();
    wire.settle();
    assert_eq!((wire.a.host.completed.len(), &wire.a.host.events[..]), (1, &[Event::Drained][..]));
    wire.a.qp.resume();
    wire.settle();
    assert_eq!(wire.a.host.completed, [Ok(()); 2]);
}

#[test]
fn only_the_peer_in_the_same_partition_establishes_a_connection() {
    let mut wire = Wire::reliable();
    wire.a.host.post(Operation::Write(at(0), None), pattern(2 * MTU));
    wire.step();
    let end = |service, peer| End::new(service, 20, peer, Psn::default());
    let mut apart = end(Service::Rc, 10);
    apart.qp.attributes.pkey = Pkey(0x8001);
    for (mut end, outcome) in [
        (end(Service::Rc, 10), Ok(())),
        (end(Service::Rc, 11), Err(Discard::Source)),
        (end(Service::Uc, 10), Err(Discard::Service)),
        (apart, Err(Discard::Pkey)),
    ] {
        assert!(wire.a.frames.iter().all(|frame| end.receive(wire.now, frame) == outcome));
        assert_eq!(end.host.events, Vec::from_iter(outcome.map(|()| Event::Established)));
    }
}
