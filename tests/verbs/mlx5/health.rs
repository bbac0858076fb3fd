//! An adapter that dies with requests outstanding. Its buffers come back only after a reset.

use std::time::Duration;

use hcakit::emu::mlx5::CommandFault;
use hcakit::emu::{Card, Fabric};
use hcakit::{AnyFamily, Cause, Event, OpenOptions, Post, QpOptions, Request, Wake};
use hcakit_layouts::mlx5::{Opcode, Status};

use super::{Node, card, exchange, model, open, spoil};
use crate::rig::{BUFFERS, Done, End, Judged, assert_says, connect_with, refusal};

const REFUSED: CommandFault = CommandFault::Fail(Status::IntErr);

/// Two receives that nothing will fill, and two sends to a peer that has no receive.
pub(super) fn stuck(node: &Node) -> [End<'_, AnyFamily>; 2] {
    let [mut a, b] = [(); 2].map(|()| node.end(&QpOptions::default()));
    connect_with(&a.control, &b.control, &patient());
    a.post_receives([0, 1]);
    for tag in [2, 3] {
        a.send.send(a.pool.take().unwrap(), Request::signalled(tag)).unwrap();
    }
    [a, b]
}

fn patient() -> hcakit::ConnectOptions {
    hcakit::ConnectOptions { rnr_delay: Duration::from_millis(500), ..Default::default() }
}

/// The reason of the one fatal event.
pub(super) fn fatal_event(node: &Node) -> String {
    let reason = node.until(|| match node.adapter.next_event() {
        Some(Event::Fatal(reason)) => Some(reason),
        _ => None,
    });
    assert_eq!(node.events(), []);
    reason
}

/// Each request of [`stuck`] fails once.
pub(super) fn expect_everything_back(a: &mut End<'_, AnyFamily>) {
    let tags = a.cq.rest().into_iter().map(|done| match done {
        Done::Failed(failure, bufs) if failure.cause == Cause::AdapterFailed && bufs.len() == 1 => {
            failure.tag
        }
        other => panic!("{other:?}"),
    });
    assert_eq!(tags.fold(0, |seen, tag| seen + (1 << tag)), 0b1111);
    assert_eq!(a.pool.available(), BUFFERS);
}

/// Closes an adapter that has been reset, and shows that it works when it is opened again.
pub(super) fn reopen(Node { domain, adapter, card }: Node) -> Node {
    drop((domain, adapter));
    card.expect_reset();
    let node = Node::new(open(&card), card);
    exchange(&node, &node);
    node
}

#[test]
fn each_kind_of_death_is_named_and_fails_every_request_once() {
    type Death = fn(&Node);
    let deaths: [(Death, &str); 4] = [
        (|node| model(&node.card, |model, cx| model.freeze_health(cx)), "health counter"),
        (|node| model(&node.card, |model, cx| model.raise_fatal(cx, 0x10)), "syndrome 0x10"),
        (|node| node.card.request_release(), "asked for it back"),
        (
            |node| {
                spoil(&node.card, Opcode::DeallocPd, REFUSED);
                drop(node.adapter.domain());
            },
            "DEALLOC_PD",
        ),
    ];
    let card = card("mlx5");
    let mut node = Node::new(open(&card), card);
    for (die, phrase) in deaths {
        let [mut a, b] = stuck(&node);
        node.run(Duration::from_secs(20));
        die(&node);
        assert_says(fatal_event(&node), &[phrase]);
        expect_everything_back(&mut a);
        assert_says(refusal(a.control.query()), &[phrase, "open it again"]);

        a.send.send(a.pool.take().unwrap(), Request::silent(9)).unwrap();
        a.cq.failed(9, Cause::AdapterFailed);
        drop((a, b));
        node = reopen(node);
    }
}

#[test]
fn a_queue_pair_that_cannot_be_destroyed_is_stopped_by_a_reset() {
    let card = card("mlx5");
    let node = Node::new(open(&card), card);
    let [mut a, b] = stuck(&node);
    spoil(&node.card, Opcode::DestroyQp, REFUSED);
    drop(b);
    assert_says(fatal_event(&node), &["DESTROY_QP"]);
    expect_everything_back(&mut a);
    drop(a);
    reopen(node);
}

#[test]
fn a_crash_ends_the_wait_for_a_command() {
    let card = card("mlx5");
    let adapter = open(&card).unwrap();
    model(&card, |model, context| model.raise_fatal(context, 0x10));
    let start = card.fabric().now();
    assert_says(refusal(adapter.domain()), &["syndrome 0x10"]);
    assert!(card.fabric().now() - start < Duration::from_secs(1));
    drop(adapter);
    card.expect_reset();
}

#[test]
fn death_wakes_a_sleeper() {
    let card = Judged::plug(&Fabric::threaded().unwrap(), "mlx5");
    let node = Node::new(OpenOptions::default().open_card(&card), card);
    let [mut a, b] = stuck(&node);
    assert!(a.cq.try_next().is_none());
    std::thread::scope(|scope| {
        scope.spawn(|| node.card.request_release());
        assert!(a.cq.queue.wait(Wake::Any, Some(Duration::from_secs(30))).unwrap());
    });
    assert!(matches!(a.cq.next(), Done::Failed(..)));
    drop((a, b));
    let Node { domain, adapter, card } = node;
    drop((domain, adapter));
    card.expect_reset();
}

/// Makes the reset fail too, after which nothing that the adapter knew of may be released.
fn leaks_everything(die: fn(&Card), phrase: &str) {
    let card = card("mlx5");
    let node = Node::new(open(&card), card);
    let [mut a, b] = stuck(&node);
    let mappings = node.card.mappings();
    node.card.fail_resets(true);
    die(&node.card);
    drop((a.control, a.send, a.receive));
    assert_says(fatal_event(&node), &[phrase, "leaked"]);
    a.cq.expect_nothing();
    drop(a.cq);
    assert_eq!(a.pool.available(), BUFFERS - 4);

    drop((a.pool, b));
    let Node { domain, adapter, card } = node;
    drop((domain, adapter));
    card.fabric().advance(Duration::from_secs(5));
    assert_eq!((card.mappings(), card.report().violations), (mappings, vec![]));
    // Its verdict would be that the memory is still mapped.
    std::mem::forget(card);
}

#[test]
fn memory_is_leaked_if_neither_destroying_nor_resetting_works() {
    leaks_everything(|card| spoil(card, Opcode::DestroyQp, REFUSED), "DESTROY_QP");
    leaks_everything(|card| spoil(card, Opcode::DestroyQp, CommandFault::Hang), "did not answer");
}

#[test]
fn an_adapter_that_reads_as_all_ones_is_gone() {
    leaks_everything(Card::remove, "left the PCI bus");
    let card = card("mlx5");
    card.remove();
    assert!(open(&card).is_err());
}
