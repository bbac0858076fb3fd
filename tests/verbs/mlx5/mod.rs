//! What is particular to the mlx5 driver.

mod bad_completions;
mod ethernet;
mod firmware;
mod health;
mod infiniband;
mod keys;
mod profiles;

use std::sync::mpsc;

use hcakit::emu::mlx5::{CommandFault, ConnectX5};
use hcakit::emu::{Card, Direction, Fabric, Verdict};
use hcakit::{
    Adapter, AnyFamily, ConnectOptions, Inline, OpenOptions, Post, QpOptions, Request, Result,
    ServiceMode,
};
use hcakit_layouts::mlx5::Opcode;
use hcakit_model_core::Context;

use crate::rig::{self, BUFFER, Judged, Rig, connect, filled, pattern};

type Node = rig::Node<AnyFamily>;

fn card(spec: &str) -> Judged {
    Judged::plug(&Fabric::virtual_clock(1).unwrap(), spec)
}

fn manual() -> OpenOptions {
    OpenOptions { service: ServiceMode::Manual, ..OpenOptions::default() }
}

fn open(card: &Card) -> Result<Adapter> {
    manual().open_card(card)
}

fn model<R>(card: &Card, visit: impl FnOnce(&mut ConnectX5, &mut Context) -> R) -> R {
    card.with_model(visit).unwrap()
}

/// Spoils the next such command.
fn spoil(card: &Card, opcode: Opcode, fault: CommandFault) {
    model(card, |model, _| model.inject(Some(opcode), 0, fault));
}

/// Sends a message of several packets over a new connection.
fn exchange(from: &Node, to: &Node) {
    let [mut a, mut b] = [from, to].map(|node| node.end(&QpOptions::default()));
    connect(&a.control, &b.control);
    b.post_receives([1]);
    a.send.send(filled(&mut a.pool, 1, BUFFER), Request::signalled(2)).unwrap();
    assert_eq!(*b.cq.received(1).1, pattern(1, BUFFER));
    a.cq.sent(2);
}

/// The first frame that `send` makes the node transmit.
fn first_frame(node: &Node, send: impl FnOnce()) -> Vec<u8> {
    let (frames, sent) = mpsc::channel();
    node.card.set_filter(move |direction, frame| {
        if direction == Direction::Transmit {
            let _ = frames.send(frame.clone());
        }
        Verdict::Pass
    });
    send();
    node.until(|| sent.try_recv().ok())
}

/// The first frame of a connection.
fn connected_frame(rig: &Rig<AnyFamily>, options: &ConnectOptions) -> Vec<u8> {
    let (mut a, mut b) = rig.pair_with(&QpOptions::default(), options);
    b.post_receives([1]);
    first_frame(&rig.a, || {
        a.send.send(Inline(b"x"), Request::signalled(2)).unwrap();
        a.cq.sent(2);
    })
}
