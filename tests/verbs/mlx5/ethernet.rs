//! An Ethernet port's addresses and paths, as they show on the wire.

use std::net::IpAddr;

use hcakit::{
    ConnectOptions, Gid, Inline, Lid, LocalAddress, Mtu, OpenOptions, PostDatagram, QpOptions, Qpn,
    Request,
};

use super::{Node, connected_frame, exchange, manual};
use crate::conformance::MLX5_ETHERNET;
use crate::rig::{Judged, assert_says, refusal};

fn address(text: &str, vlan: Option<u16>) -> LocalAddress {
    LocalAddress { ip: text.parse().unwrap(), vlan }
}

#[test]
fn the_vlan_the_priority_and_the_dscp_reach_the_wire() {
    let rig = MLX5_ETHERNET.rig();
    rig.a.adapter.add_address(address("10.0.0.1", Some(0x123))).unwrap();
    rig.b.adapter.add_address(address("::ffff:10.0.0.2", Some(0x123))).unwrap();
    let options = ConnectOptions { traffic_class: 26 << 2, priority: 3, ..Default::default() };
    let frame = connected_frame(&rig, &options);
    assert_eq!(frame[12..18], [0x81, 0x00, 3 << 5 | 0x01, 0x23, 0x08, 0x00]);
    assert_eq!((frame[19] >> 2, &frame[30..38]), (26, &[10, 0, 0, 1, 10, 0, 0, 2][..]));
}

#[test]
fn the_source_address_is_of_the_peers_kind() {
    let rig = MLX5_ETHERNET.rig();
    rig.b.adapter.add_address(address("10.0.0.2", None)).unwrap();
    let [a, b] = [&rig.a, &rig.b].map(|node| node.end(&QpOptions::default()));
    let error = refusal(a.control.connect(&b.control.endpoint().unwrap(), &Default::default()));
    assert_says(error, &["10.0.0.2", "add one"]);

    rig.a.adapter.add_address(address("2001:db8::1", None)).unwrap();
    rig.b.adapter.add_address(address("2001:db8::2", None)).unwrap();
    let source: [u8; 16] = connected_frame(&rig, &Default::default())[22..38].try_into().unwrap();
    assert_eq!(IpAddr::from(source).to_string(), "2001:db8::1");
}

#[test]
fn the_address_table_refuses_what_it_cannot_hold() {
    let rig = MLX5_ETHERNET.rig();
    let add = |text, vlan| rig.a.adapter.add_address(address(text, vlan));
    add("10.0.0.1", None).and(add("10.0.0.1", None)).unwrap();
    assert_eq!(rig.a.adapter.port().unwrap().gids.len(), 2);
    assert_says(refusal(add("10.0.0.1", Some(5))), &["another VLAN"]);
    assert_says(refusal(add("10.0.0.2", Some(4095))), &["VLAN", "4094"]);
    assert_says(refusal(add("::", None)), &["own address"]);
    let full =
        (0..=255).find_map(|low| rig.a.adapter.add_address(IpAddr::from([10, 1, 0, low])).err());
    assert_says(full.unwrap(), &["number of addresses"]);
}

#[test]
fn ports_with_different_mtus_agree_on_the_smaller() {
    let rig = MLX5_ETHERNET.rig();
    let card = Judged::plug(rig.a.card.fabric(), "mlx5");
    let small =
        Node::new(OpenOptions { ethernet_mtu: Some(1500), ..manual() }.open_card(&card), card);
    assert_eq!(
        [&rig.a, &small].map(|node| node.adapter.port().unwrap().mtu),
        [Mtu::B4096, Mtu::B1024]
    );
    exchange(&rig.a, &small);
    exchange(&small, &rig.a);
}

#[test]
fn a_group_is_received_between_joining_and_leaving() {
    let rig = MLX5_ETHERNET.rig();
    rig.a.adapter.add_address(address("10.0.0.1", None)).unwrap();
    rig.b.adapter.add_address(address("10.0.0.2", None)).unwrap();
    let [mut a, mut b] = [&rig.a, &rig.b].map(|node| node.datagram_end(&QpOptions::default()));
    for group in ["239.129.2.3", "ff0e::1:2"] {
        let gid = Gid::from(address(group, None).ip);
        let group = hcakit::Address { gid, ..Default::default() };
        let to =
            rig.a.domain.destination(group, Qpn::MULTICAST, QpOptions::default().qkey).unwrap();
        b.post_receives([1]);
        a.send.send_to(Inline(b"early"), &to, Request::silent(0)).unwrap();
        b.cq.expect_nothing();
        b.control.join(gid, Lid(0)).unwrap();
        a.send.send_to(Inline(b"member"), &to, Request::silent(0)).unwrap();
        assert!(b.cq.received(1).1.ends_with(b"member"));
        b.control.leave(gid, Lid(0)).unwrap();
    }
    // Dropping the queue pair leaves this one.
    b.control.join(Gid::from(address("ff0e::9", None).ip), Lid(0)).unwrap();
}
