//! Completions that an adapter should never write.
#![allow(unsafe_code)]

use hcakit::{AnyFamily, Cause, Request};
use hcakit_layouts::Layout;
use hcakit_layouts::mlx5::{Cqe, CqeOpcode};

use super::health::{expect_everything_back, fatal_event, reopen, stuck};
use super::{Node, card, open};
use crate::rig::{BUFFER, Done, End, assert_says, refusal, shallow};

/// Writes an entry in the first lap. Unless `edit` changes it, it completes the first send.
fn forge(end: &End<'_, AnyFamily>, index: usize, edit: fn(Cqe) -> Cqe) {
    let sent = Cqe::ZERO
        .with_opcode(CqeOpcode::Req as u8)
        .with_user_index(end.send.ring().mlx5().unwrap().raw().user_index)
        .with_qpn(end.control.number().get());
    let ring = end.cq.queue.ring().mlx5().unwrap().raw();
    // SAFETY: the entry is inside the ring, and on a virtual clock nothing else is running.
    unsafe { ring.start.cast::<[u8; 64]>().add(index).write(edit(sent).0) };
}

fn received(cqe: Cqe) -> Cqe {
    cqe.with_opcode(CqeOpcode::RespSend as u8)
}

#[test]
fn one_that_matches_no_request_resets_the_adapter_and_frees_nothing_twice() {
    let forgeries: [fn(Cqe) -> Cqe; 9] = [
        |cqe| cqe.with_qpn(cqe.qpn() + 1),
        |cqe| cqe.with_wqe_counter(2),
        |cqe| cqe.with_wqe_counter(u16::MAX),
        |cqe| cqe.with_wqe_counter(1 << 15),
        |cqe| cqe.with_opcode(CqeOpcode::ReqErr as u8).with_wqe_counter(2),
        |cqe| cqe.with_opcode(0xb),
        |cqe| received(cqe).with_byte_cnt(BUFFER as u32 + 1),
        |cqe| received(cqe).with_wqe_counter(1),
        |cqe| received(cqe).with_qpn(0),
    ];
    let card = card("mlx5");
    let mut node = Node::new(open(&card), card);
    for (number, forgery) in forgeries.into_iter().enumerate() {
        println!("forgery {number}");
        let [mut a, b] = stuck(&node);
        forge(&a, 0, forgery);
        expect_everything_back(&mut a);
        assert_says(fatal_event(&node), &["matches no request"]);
        drop((a, b));
        node = reopen(node);
    }
}

#[test]
fn a_repeated_one_delivers_its_buffer_once() {
    for forgery in [|cqe| cqe, received] {
        let card = card("mlx5");
        let node = Node::new(open(&card), card);
        let [mut a, b] = stuck(&node);
        (0..2).for_each(|index| forge(&a, index, forgery));
        let all = a.cq.rest();
        assert!(matches!(all[0], Done::Sent(..) | Done::Received(..)));
        assert!(matches!(all[1..], [Done::Failed(..), Done::Failed(..), Done::Failed(..)]));
        drop((all, a, b));
        reopen(node);
    }
}

#[test]
fn one_is_not_read_until_its_owner_bit_is_written() {
    let card = card("mlx5");
    let node = Node::new(open(&card), card);
    let [mut a, _b] = stuck(&node);
    for forgery in [|cqe: Cqe| cqe.with_owner(true), |_| Cqe([0xff; 64]), |_| Cqe([0xf0; 64])] {
        forge(&a, 0, forgery);
        a.cq.expect_nothing();
    }
    assert_eq!(node.events(), []);
}

/// Reservations rule an overrun out, so the adapter is told that the ring is fuller than it is.
#[test]
fn an_overrun_is_an_event_and_fails_every_request() {
    let card = card("mlx5");
    let node = Node::new(open(&card), card);
    let [mut a, b] = stuck(&node);
    let ring = a.cq.queue.ring().mlx5().unwrap().raw();
    let handle = a.cq.queue.handle();
    let mut other = node.domain.queue_pair(handle, handle, &shallow(1)).unwrap();
    other.control.connect(&other.control.endpoint().unwrap(), &Default::default()).unwrap();
    for _ in 0..ring.entries {
        other.send.nothing(Request::signalled(0)).unwrap();
        a.cq.sent(0);
    }
    // SAFETY: it is the ring's record, and on a virtual clock nothing else is running.
    unsafe { ring.record.write(0) };
    other.send.nothing(Request::signalled(0)).unwrap();
    assert_says(format!("{:?}", node.events()), &["Fatal", "completion queue broke", "QpFailed"]);
    assert_says(node.card.take_violations().concat(), &["overran"]);
    let rest = a.cq.rest();
    let lost =
        |done: &Done| matches!(done, Done::Failed(own, _) if own.cause == Cause::AdapterFailed);
    assert!(rest.len() == 5 && rest.iter().all(lost), "{rest:?}");
    assert_says(refusal(a.cq.queue.next(None, |_| ())), &["nothing more will complete"]);
    drop((rest, a, b, other));
    reopen(node);
}
