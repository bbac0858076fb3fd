//! The datagram and unreliable connection services.

use hcakit_transport::{Counter, Datagram, Discard, Operation, State, Status};
use hcakit_wire::{Extra, GlobalRoute, Path, Qkey, Qpn, Service};

use crate::host::at;
use crate::wire::{MTU, Wire, pattern};

const SEND: Operation = Operation::Send(Extra::None);

fn datagrams(qkey: u32) -> Wire {
    let mut wire = Wire::new(Service::Ud, 0);
    (wire.a.qp.attributes.qkey, wire.b.qp.attributes.qkey) = (Qkey(7), Qkey(7));
    let Path::InfiniBand(mut path) = wire.a.qp.attributes.path else { unreachable!() };
    path.global = Some(GlobalRoute { hop_limit: 9, ..GlobalRoute::default() });
    wire.a.host.destination =
        Some(Datagram { path: Path::InfiniBand(path), qpn: Qpn::wrapping(20), qkey: Qkey(qkey) });
    wire
}

#[test]
fn a_datagram_lands_behind_its_global_header_or_is_dropped() {
    for qkey in [7, 1 << 31] {
        let mut wire = datagrams(qkey);
        wire.a.host.post(Operation::Send(Extra::Immediate(3)), pattern(MTU));
        wire.a.host.post(SEND, vec![]);
        wire.b.host.receives.push_back(40 + MTU as u32);
        wire.settle();
        let [Ok(delivery)] = &wire.b.host.delivered[..] else { panic!("not one delivery") };
        assert_eq!(
            (&delivery.data[..], delivery.extra),
            (&[&wire.a.frames[0][8..48], &pattern(MTU)].concat()[..], Extra::Immediate(3))
        );
        assert_eq!(
            (wire.a.host.completed, wire.b.host.counters[Counter::OutOfBuffer]),
            (vec![Ok(()); 2], 1)
        );
    }
}

#[test]
fn only_qp0_takes_any_qkey_and_it_sends_on_the_management_lane() {
    let mut wire = datagrams(8);
    wire.a.qp.attributes.qpn = Qpn::SMI;
    wire.fate = Box::new(|_| vec![]);
    wire.a.host.post(SEND, vec![]);
    wire.settle();
    let frame = &wire.a.frames.remove(0);
    assert_eq!((frame[0], wire.b.receive(wire.now, frame)), (0xf0, Err(Discard::Qkey)));
    assert_eq!(wire.a.receive(wire.now, frame), Ok(()));
}

#[test]
fn even_an_empty_datagram_needs_room_for_the_header() {
    let mut wire = datagrams(7);
    wire.a.host.post(SEND, vec![]);
    wire.b.host.receives.push_back(39);
    wire.settle();
    assert_eq!(wire.b.host.delivered, [Err(Status::LocalLength)]);
}

#[test]
fn a_failed_send_stops_only_the_send_queue() {
    for (mut wire, operation, status) in [
        (datagrams(7), SEND, Status::LocalLength),
        (Wire::new(Service::Uc, 0), Operation::Read(at(0)), Status::LocalOperation),
    ] {
        wire.a.host.receives.push_back(64);
        wire.a.host.post(operation, pattern(MTU + 1));
        wire.a.host.post(SEND, vec![]);
        wire.settle();
        assert_eq!((wire.a.qp.state(), wire.a.host.receives.len()), (State::SendError, 1));
        wire.a.qp.resume();
        wire.a.host.post(SEND, vec![]);
        wire.settle();
        assert_eq!(wire.a.host.completed, [Err(status), Err(Status::Flushed), Ok(())]);
    }
}

#[test]
fn a_refused_unreliable_write_is_dropped_and_the_next_one_lands() {
    let mut wire = Wire::new(Service::Uc, 0);
    wire.a.host.post(Operation::Write(at(8000), None), pattern(2 * MTU));
    wire.a.host.post(Operation::Write(at(0), None), pattern(2 * MTU));
    wire.settle();
    assert_eq!(wire.b.host.memory, [pattern(2 * MTU), vec![0; 8192 - 2 * MTU]].concat());
    assert_eq!(
        (wire.b.qp.state(), wire.b.host.counters[Counter::OutOfSequence]),
        (State::ReadyToSend, 0)
    );
}
