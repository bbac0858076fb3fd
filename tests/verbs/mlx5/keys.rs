//! What the driver puts in keys, and in the requests that change them.
#![allow(unsafe_code)]

use std::sync::Arc;

use hcakit::emu::mlx5::{CommandFault, Config, ConnectX5};
use hcakit::emu::{Fabric, LinkOptions};
use hcakit::hal::PciFunction;
use hcakit::{Access, AnyFamily, Inline, Post, QpOptions, Request};
use hcakit_layouts::mlx5::{CtrlSeg, Opcode};

use super::{Node, card, manual, model, open, spoil};
use crate::rig::{End, Judged, assert_says, connect, refusal, shallow};

fn fence_at(end: &End<'_, AnyFamily>, block: usize) -> u8 {
    let ring = end.send.ring().mlx5().unwrap().raw();
    // SAFETY: the block is inside the ring, which only this thread writes.
    CtrlSeg(unsafe { ring.start.add(block * 64).cast().read() }).fence()
}

/// The model runs requests in order whatever their fences, so they are read from the ring.
#[test]
fn a_binding_is_strongly_ordered_and_the_next_request_waits_for_it() {
    let card = card("mlx5");
    let node = Node::new(open(&card), card);
    let mut end = node.end(&QpOptions { fast_keys: true, ..shallow(8) });
    let mut peer = node.end(&shallow(8));
    connect(&end.control, &peer.control);
    peer.post_receives(0..8);
    let region = Arc::new(node.domain.region(8, Access::LOCAL).unwrap());
    let (mut key, silent) = (node.domain.fast_key(&region).unwrap(), Request::silent(0));
    let queue = &mut end.send;
    queue.send(Inline(b"0"), silent).unwrap();
    queue.bind(&mut key, .., Access::READ, silent).unwrap();
    drop(queue.prepare_send(b"withdrawn", silent).unwrap());
    queue.send(Inline(b"4"), silent).unwrap();
    queue.send(Inline(b"5"), silent).unwrap();
    queue.invalidate(&mut key, silent).unwrap();
    queue.send(Inline(b"8"), silent.fenced()).unwrap();
    queue.bind(&mut key, .., Access::READ, silent).unwrap();
    queue.invalidate(&mut key, Request::signalled(1)).unwrap();
    end.cq.sent(1);
    let fences = [0, 1, 4, 5, 6, 8, 9, 12].map(|block| fence_at(&end, block));
    assert_eq!(fences, [0, 3, 1, 0, 0, 4, 3, 1]);
}

#[test]
fn reads_are_relaxed_on_older_firmware_only_if_the_function_may() {
    const DEVICE_CONTROL: u16 = 0x68;
    for (older_keys, allowed, reads) in
        [(false, false, true), (true, true, true), (true, false, false)]
    {
        let connectx = ConnectX5::new(Config { older_keys, ..Config::default() });
        let fabric = Fabric::virtual_clock(1).unwrap();
        let card = Judged(fabric.plug(connectx, LinkOptions::default()).unwrap());
        let function = card.open("emu:mlx5").unwrap();
        function.write_config(DEVICE_CONTROL, &[u8::from(allowed) << 4]).unwrap();
        let node = Node::new(manual().open_function(Arc::new(function)), card);
        for (domain, expected) in [
            (node.domain.clone(), (false, false)),
            (node.domain.with_relaxed_ordering().unwrap(), (reads, true)),
        ] {
            let region = domain.region(8, Access::READ).unwrap();
            let key = model(&node.card, |model, _| model.key(region.remote().key.0)).unwrap();
            assert_eq!((key.relaxed_ordering_read(), key.relaxed_ordering_write()), expected);
            assert_eq!(node.adapter.info().features.fast_keys, !older_keys);
            if older_keys {
                assert_says(refusal(domain.fast_key(&Arc::new(region))), &["fast registration"]);
            }
        }
    }
}

#[test]
fn an_allocation_is_never_given_back_while_the_adapter_may_reach_it() {
    let card = card("mlx5").0.clone();
    let adapter = open(&card).unwrap();
    let region = adapter.domain().unwrap().register(vec![0; 8], Access::WRITE).unwrap();
    card.fail_resets(true);
    spoil(&card, Opcode::DestroyMkey, CommandFault::Hang);
    assert_says(refusal(region.into_vec()), &["may still reach"]);
}
