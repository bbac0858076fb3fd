//! An InfiniBand port's addresses and paths, by either set of commands.

use std::net::IpAddr;
use std::time::Duration;

use hcakit::emu::{Fabric, InfinibandSwitch, SubnetManager};
use hcakit::{
    Address, ConnectOptions, Event, Gid, Inline, Lid, LinkLayer, Mtu, PortState, PostDatagram,
    QpOptions, Qpn, Request, Route,
};

use super::{Node, connected_frame, exchange, first_frame, model, open};
use crate::conformance::MLX5_INFINIBAND;
use crate::rig::{Judged, assert_says, refusal};

/// What the second byte of a packet says follows its local route header.
const LOCAL: u8 = 2;
const GLOBAL: u8 = 3;

#[test]
fn every_kind_of_firmware_shows_the_same_port() {
    for keys in ["ib_virt=on", "ib_virt=off", "vf=on"] {
        let rig = MLX5_INFINIBAND.rig_with(keys);
        let [a, b] = [&rig.a, &rig.b].map(|node| node.adapter.port().unwrap());
        assert_eq!((a.state, a.mtu, a.speed_mbps), (PortState::Active, Mtu::B4096, Some(100_000)));
        assert!(a.lid.is_some() && a.lid != b.lid && a.sm_lid.is_some() && a.sm_lid == b.sm_lid);
        let info = rig.a.adapter.info();
        assert_eq!((info.link_layer, a.mac), (LinkLayer::InfiniBand, None));
        assert_eq!(a.gids, [Gid::new(Gid::DEFAULT_PREFIX, info.node_guid)]);
        exchange(&rig.a, &rig.b);
        assert_says(refusal(rig.a.adapter.add_address(IpAddr::from([10, 0, 0, 1]))), &["manager"]);
    }
}

#[test]
fn with_no_subnet_manager_a_port_reaches_only_itself() {
    let fabric = Fabric::virtual_clock(1).unwrap();
    fabric.add_switch(InfinibandSwitch::new(SubnetManager::External));
    let [a, b] = ["mlx5,link=ib", "mlx5,link=ib,ib_virt=off"].map(|spec| {
        let card = Judged::plug(&fabric, spec);
        let adapter = open(&card).unwrap();
        assert_says(refusal(adapter.wait_for_port(Duration::from_secs(2))), &["subnet manager"]);
        let port = adapter.port().unwrap();
        assert_eq!((port.state, port.lid, port.sm_lid), (PortState::Init, None, None));
        let node = Node { domain: adapter.domain().unwrap(), adapter, card };
        exchange(&node, &node);
        node
    });
    let [a, b] = [&a, &b].map(|node| node.end(&QpOptions::default()));
    let error = refusal(a.control.connect(&b.control.endpoint().unwrap(), &Default::default()));
    assert_says(error, &["LID", "subnet manager"]);
}

#[test]
fn the_address_is_read_again_only_after_an_event() {
    let rig = MLX5_INFINIBAND.rig();
    let a = rig.a.end(&QpOptions::default());
    let commands_for_the_address = || {
        let before = model(&rig.a.card, |model, _| model.commands_delivered());
        a.control.endpoint().unwrap();
        model(&rig.a.card, |model, _| model.commands_delivered()) - before
    };
    commands_for_the_address();
    assert_eq!(commands_for_the_address(), 0);
    for plugged in [false, true] {
        rig.a.card.set_cable(plugged);
        rig.a.card.fabric().advance(Duration::from_secs(1));
    }
    assert!(commands_for_the_address() > 0);
    assert_eq!(rig.a.events().last(), Some(&Event::PortUp));
}

#[test]
fn the_service_level_and_the_lids_reach_the_wire() {
    let rig = MLX5_INFINIBAND.rig();
    let frame = connected_frame(&rig, &ConnectOptions { priority: 9, ..Default::default() });
    let [from, to] = [&rig.a, &rig.b].map(|node| node.adapter.port().unwrap().lid.unwrap().0);
    assert_eq!(frame[1], 9 << 4 | LOCAL);
    assert_eq!([&frame[6..8], &frame[2..4]], [from.to_be_bytes(), to.to_be_bytes()]);
}

#[test]
fn a_global_route_header_is_sent_only_where_it_is_needed() {
    let rig = MLX5_INFINIBAND.rig();
    let [mut a, mut b] = [&rig.a, &rig.b].map(|node| node.datagram_end(&QpOptions::default()));
    let [own, peer] = [&a, &b].map(|end| end.control.endpoint().unwrap());
    let (qkey, near) = (QpOptions::default().qkey, Route::from(peer.address));
    let far = Address { gid: Gid::new(0xfec0 << 48, peer.address.gid.guid()), ..peer.address };
    let group = Gid::new(0xff12_401b_ffff_0000, hcakit::Guid(1));
    let members = Address { gid: group, lid: Lid::FIRST_MULTICAST, ..Address::default() };
    b.control.join(members.gid, members.lid).unwrap();
    for (route, qp, header) in [
        (near, peer.qp, LOCAL),
        (Address { lid: peer.address.lid, ..Address::default() }.into(), peer.qp, LOCAL),
        (Route { source: Some(own.address.gid), ..near }, peer.qp, GLOBAL),
        (far.into(), peer.qp, GLOBAL),
        (members.into(), Qpn::MULTICAST, GLOBAL),
    ] {
        let to = rig.a.domain.destination(route, qp, qkey).unwrap();
        b.post_receives([1]);
        let send = || a.send.send_to(Inline(b"x"), &to, Request::silent(0)).unwrap();
        assert_eq!(first_frame(&rig.a, send)[1], header, "{route:?}");
        let (_, buf) = b.cq.received(1);
        if header == GLOBAL {
            assert_eq!(buf[8..40], [own.address.gid.0, route.peer.gid.0].concat());
        }
    }
    let borrowed = Route { source: Some(peer.address.gid), ..near };
    assert_says(refusal(rig.a.domain.destination(borrowed, peer.qp, qkey)), &["port's GID"]);
}
