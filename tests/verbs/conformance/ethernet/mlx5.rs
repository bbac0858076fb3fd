//! What is particular to the mlx5 driver's Ethernet queues.

use hcakit::emu::mlx5::{CommandFault, ConnectX5};
use hcakit::{AnyFamily, Cause, Filter, MacAddr, QpOptions};
use hcakit_layouts::mlx5::Status;

use super::{BUFFERS, Head, MLX5_STRICT, MLX5_VIRTUAL, STRANGER, Tap, plain_frame};
use crate::rig::{Done, Node, assert_says};

fn model<R>(node: &Node<AnyFamily>, visit: impl FnOnce(&mut ConnectX5) -> R) -> R {
    node.card.with_model(|model: &mut ConnectX5, _| visit(model)).unwrap()
}

#[test]
fn whichever_command_is_refused_nothing_is_left() {
    let rig = MLX5_STRICT.rig();
    let (node, mut cq) = (&rig.a, rig.a.poller(rig.a.cq()));
    let handle = cq.queue.handle().clone();
    let build = || {
        let make = || node.domain.ethernet_pair(&handle, &handle, &QpOptions::default());
        let pairs = [make()?, make()?];
        let filter = Filter { destination_mac: Some(STRANGER), ..Filter::everything() };
        node.adapter.steer(&filter, &pairs.each_ref().map(|pair| &pair.control))
    };
    // The first pair also allocates a UAR, which stays.
    drop(build().unwrap());
    let delivered = || model(node, |model| model.commands_delivered());
    let start = delivered();
    let flow = build().unwrap();
    let commands = delivered() - start;
    assert!(commands > 30 && model(node, |model| model.census().ethernet_objects) > 20);
    drop(flow);

    for skip in 0..commands as u32 {
        cq.expect_nothing();
        model(node, |model| model.inject(None, skip, CommandFault::Fail(Status::LimErr)));
        assert_says(build().unwrap_err(), &["LIM_ERR"]);
        assert_eq!(model(node, |model| model.census().ethernet_objects), 0, "command {skip}");
    }
    drop(build().unwrap());
    assert_eq!(model(node, |model| model.census().ethernet_objects), 0);
}

#[test]
fn a_function_that_may_not_be_promiscuous_gets_hundreds_of_groups() {
    let rig = MLX5_VIRTUAL.rig_with("trusted=off");
    let [mut a, mut b] = [&rig.a, &rig.b].map(Tap::lending);
    let heads: Vec<_> =
        (0..600).map(|it| Head::udp(STRANGER, &format!("[ff0e::{it:x}]:7"))).collect();
    let hopeful = |head: &Head| Filter { promiscuous: true, ..Filter::udp(head.to) };
    let _flows: Vec<_> = heads.iter().map(|head| b.steer(hopeful(head))).collect();
    let _rest = b.steer(Filter::everything());
    let frames = [heads[0].frame(), heads[599].frame(), plain_frame(MacAddr::BROADCAST)];
    frames.iter().chain([&plain_frame(STRANGER)]).for_each(|frame| a.transmit(frame));
    assert_eq!(b.heard(), frames);
}

#[test]
fn a_failed_adapter_gives_a_lending_ring_back() {
    let rig = MLX5_STRICT.rig();
    let mut tap = Tap::lending(&rig.a);
    let flow = tap.steer(Filter::everything());
    rig.a.adapter.service().fail("a test".into());
    for done in tap.cq.rest() {
        let Done::Failed(failure, _) = done else { panic!("{done:?}") };
        assert_eq!((failure.qp, failure.cause), (tap.control.number(), Cause::AdapterFailed));
    }
    assert_eq!(tap.pool.available(), BUFFERS);
    drop((flow, tap));
    drop((rig.a.domain, rig.a.adapter));
    rig.a.card.expect_reset();
}
