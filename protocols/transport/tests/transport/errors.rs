//! How a reliable connection ends.

use std::time::Duration;

use hcakit_transport::{Counter, Event, MAX_MESSAGE, Operation, State, Status};
use hcakit_wire::{AckTimeout, Atomic, Extra, Mtu, Remote, RnrTimer};

use crate::host::at;
use crate::wire::{MTU, Wire, pattern};

const SEND: Operation = Operation::Send(Extra::None);
const WRITE: fn(usize) -> Operation = |offset| Operation::Write(at(offset), None);

/// Runs a request between two good ones: the earlier must succeed, and the later be flushed.
fn fails(
    operation: Operation,
    length: usize,
    status: Status,
    prepare: impl FnOnce(&mut Wire),
) -> Wire {
    let mut wire = Wire::reliable();
    wire.a.host.post(Operation::Read(at(0)), vec![0; 8]);
    wire.a.host.post(operation, pattern(length));
    wire.a.host.post(WRITE(8191), pattern(1));
    prepare(&mut wire);
    wire.settle();
    assert_eq!(wire.a.host.completed, [Ok(()), Err(status), Err(Status::Flushed)], "{operation:?}");
    assert_eq!((wire.a.qp.state(), wire.b.host.memory[8191]), (State::Error, 0));
    wire
}

#[test]
fn a_key_refuses_a_request_before_any_of_it_lands() {
    let wrong = Remote { rkey: 1, ..at(0) };
    for (operation, length) in [
        (Operation::Write(wrong, None), 1),
        (WRITE(8192 - MTU), MTU + 1),
        (Operation::Read(at(8192 - MTU)), MTU + 1),
        (Operation::Atomic(wrong, Atomic::FetchAdd(1)), 8),
    ] {
        let wire = fails(operation, length, Status::RemoteAccess, |_| {});
        assert_eq!(
            (wire.b.qp.state(), &wire.b.host.events[..]),
            (State::Error, &[Event::AccessViolation][..])
        );
        assert_eq!(wire.b.host.counters[Counter::RespRemoteAccessErrors], 1);
        assert!(wire.b.host.memory.iter().all(|&byte| byte == 0));
    }
}

#[test]
fn invalid_requests_are_refused() {
    let invalid = Status::RemoteInvalidRequest;
    for wire in [
        fails(Operation::Atomic(at(4), Atomic::FetchAdd(1)), 8, invalid, |_| {}),
        fails(WRITE(0), 1, invalid, |wire| wire.b.qp.attributes.rights.write = false),
        fails(WRITE(0), 2 * MTU, invalid, |wire| wire.a.qp.attributes.mtu = Mtu::B512),
        fails(Operation::Read(at(0)), 1, invalid, |wire| wire.b.qp.attributes.responder_depth = 1),
    ] {
        assert_eq!(wire.b.host.events, [Event::InvalidRequest]);
    }
}

#[test]
fn the_receive_in_use_tells_why_a_send_failed() {
    for (extra, capacity, fault_at, local, remote) in [
        (Extra::None, 299, None, Status::LocalLength, Status::RemoteInvalidRequest),
        (Extra::None, 300, Some(299), Status::LocalProtection, Status::RemoteOperation),
        (Extra::Invalidate(0), 300, None, Status::LocalAccess, Status::RemoteAccess),
    ] {
        let wire = fails(Operation::Send(extra), 300, remote, |wire| {
            wire.b.host.receives.extend([capacity; 2]);
            wire.b.host.fault_at = fault_at;
        });
        assert_eq!(
            (wire.b.host.delivered, wire.b.host.events),
            (vec![Err(local), Err(Status::Flushed)], vec![])
        );
    }
}

#[test]
fn a_local_error_waits_for_its_turn() {
    fails(Operation::Invalid(Status::MemoryBind), 0, Status::MemoryBind, |_| {});
    fails(Operation::Atomic(at(0), Atomic::FetchAdd(1)), 4, Status::LocalLength, |_| {});
    fails(SEND, 0, Status::LocalLength, |wire| wire.a.host.requests[1].length = MAX_MESSAGE + 1);
    fails(WRITE(0), 3 * MTU, Status::LocalProtection, |wire| wire.a.host.fault_at = Some(300));
}

#[test]
fn a_key_lost_in_mid_read_ends_it() {
    let mut wire = Wire::reliable();
    wire.burst = 2;
    wire.a.host.post(Operation::Read(at(0)), vec![0; 4 * MTU]);
    wire.step();
    wire.b.host.key_revoked = true;
    wire.settle();
    assert_eq!(
        (wire.a.host.completed, wire.b.qp.state()),
        (vec![Err(Status::RemoteAccess)], State::Error)
    );
}

#[test]
fn a_stale_read_of_released_memory_is_harmless() {
    let mut wire = Wire::reliable();
    wire.a.host.post(Operation::Read(at(0)), vec![0; 8]);
    wire.settle();
    wire.b.host.key_revoked = true;
    wire.b.receive(wire.now, &wire.a.frames[0]).unwrap();
    wire.settle();
    assert_eq!((wire.b.sent.len(), wire.b.qp.state()), (1, State::ReadyToSend));
}

#[test]
fn silence_ends_a_request_after_its_retries_unless_the_timeout_is_infinite() {
    for (timeout, sent, completed) in [(14, 8, vec![Err(Status::RetriesExceeded)]), (0, 1, vec![])]
    {
        let mut wire = Wire::reliable();
        wire.a.qp.attributes.timeout = AckTimeout::wrapping(timeout);
        wire.fate = Box::new(|_| vec![]);
        wire.a.host.post(SEND, vec![]);
        wire.settle();
        assert_eq!(wire.now.as_millis(), 536 * completed.len() as u128);
        assert_eq!((wire.a.sent.len(), wire.a.host.completed), (sent, completed));
    }
}

#[test]
fn progress_restores_the_retries() {
    let (mut wire, mut count) = (Wire::reliable(), 0);
    (wire.a.qp.attributes.retries, wire.a.qp.attributes.window) = (1, 1);
    wire.fate = Box::new(move |_| {
        count += 1;
        if count % 3 == 1 { vec![] } else { vec![0] }
    });
    wire.a.host.post(WRITE(0), pattern(10 * MTU));
    wire.settle();
    assert_eq!(
        (wire.a.host.completed, wire.a.host.counters[Counter::LocalAckTimeoutErr]),
        (vec![Ok(())], 10)
    );
}

#[test]
fn rnr_retries_wait_as_told_and_run_out() {
    let wire = fails(SEND, 1, Status::RnrRetriesExceeded, |wire| {
        (wire.a.qp.attributes.rnr_retries, wire.b.qp.attributes.rnr_timer) =
            (2, RnrTimer::wrapping(0));
    });
    assert!((Duration::from_millis(1310)..Duration::from_millis(1311)).contains(&wire.now));
    assert_eq!(
        (wire.b.host.counters[Counter::OutOfBuffer], wire.b.qp.state()),
        (3, State::ReadyToSend)
    );
}

#[test]
fn the_error_state_flushes_later_posts_but_not_a_shared_queue() {
    for (shared, flushed, events) in
        [(false, 3, vec![]), (true, 1, vec![Event::LastReceiveReached])]
    {
        let mut wire = Wire::reliable();
        (wire.burst, wire.b.qp.attributes.shared_receives) = (1, shared);
        wire.a.host.post(SEND, pattern(2 * MTU));
        wire.b.host.receives.extend([1024; 2]);
        wire.step();
        wire.b.qp.fail(&mut wire.b.host);
        wire.b.host.post(SEND, vec![]);
        wire.b.host.receives.push_back(1024);
        wire.settle();
        assert_eq!(wire.b.host.delivered, vec![Err(Status::Flushed); flushed]);
        assert_eq!(
            (wire.b.host.completed, wire.b.host.events),
            (vec![Err(Status::Flushed)], events)
        );
    }
}
