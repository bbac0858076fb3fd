//! Choosing the source address and the next hop, and marking packets.

use etherparse::{LinkExtSlice, NetSlice, SlicedPacket};
use hcakit::emu::{Direction, Fabric, Verdict};
use hcakit::{
    Access, HostAddress, Inline, OpenOptions, Path, Post, QpOptions, Request, Retries, Traffic,
    Transition,
};

use super::{SECOND, ip};
use crate::rig::{Lan, addressed};
use crate::verbs_rig::{Judged, assert_says, refusal};

fn routed(addresses: &[&str], gateways: &[&str]) -> OpenOptions {
    OpenOptions { gateways: gateways.iter().map(|text| ip(text)).collect(), ..addressed(addresses) }
}

#[test]
fn an_address_is_read_as_people_type_it() {
    for (text, shown) in [
        ("10.0.0.1", "10.0.0.1/24"),
        (" 10.0.0.1 / 8 @ 7 ", "10.0.0.1/8@7"),
        ("[FD00::1]/48", "fd00::1/48"),
        ("::ffff:10.0.0.1@4094", "10.0.0.1/24@4094"),
    ] {
        let address: HostAddress = text.parse().unwrap();
        assert_eq!((address.to_string(), shown.parse().unwrap()), (shown.into(), address));
    }
    for (text, phrase) in [
        ("", "IP[/PREFIX]"),
        ("10.0.0/24", "IP[/PREFIX]"),
        ("10.0.0.1/", "IP[/PREFIX]"),
        ("10.0.0.1/33", "0 to 32"),
        ("fd00::1@4095", "VLAN"),
    ] {
        assert_says(refusal(text.parse::<HostAddress>()), &[phrase]);
    }
}

#[test]
fn options_that_cannot_work_are_refused_at_opening() {
    let card = Judged::plug(&Fabric::threaded().unwrap(), "mlx5");
    let marked = |dscp, priority| OpenOptions {
        traffic: Traffic { dscp, priority, ecn: true },
        ..Default::default()
    };
    for (options, phrase) in [
        (routed(&["10.0.0.1"], &["10.0.1.1"]), "none of the port's subnets"),
        (routed(&[], &["fe80::1"]), "none of the port's subnets"),
        (routed(&["10.0.0.1"], &["10.0.0.1"]), "own address"),
        (routed(&["10.0.0.1"], &["10.0.0.2", "10.0.0.3"]), "give one"),
        (routed(&["10.0.0.1", "10.0.0.1@7"], &[]), "another VLAN"),
        (marked(64, 0), "DSCP"),
        (marked(0, 8), "priority"),
    ] {
        assert_says(refusal(options.open_card(&card)), &[phrase]);
    }
}

#[test]
fn the_source_and_the_next_hop_do_not_depend_on_the_order_of_the_table() {
    let mut own = ["10.0.0.1/8", "10.1.0.1/16", "192.168.7.1@7", "fd00::1@7"];
    for _ in 0..2 {
        let lan = Lan::new();
        let near = lan.host("mlx5", addressed(&["10.0.0.2", "10.1.0.2"]));
        let router = lan.host("mlx5", addressed(&["192.168.7.254@7", "fe80::99@7"]));
        let host = lan.host("mlx5", routed(&own, &["192.168.7.254", "fe80::99"]));
        for (peer, source, hop) in [
            ("10.0.0.2", "10.0.0.1", &near),
            ("10.1.0.2", "10.1.0.1", &near),
            ("198.51.100.1", "192.168.7.1", &router),
            ("2001:db8::1", "fd00::1", &router),
        ] {
            let (route, _) = host.network.resolve(ip(peer)).unwrap();
            assert_eq!((route.peer.gid.to_ip(), route.peer.mac.0), (ip(peer), hop.card.mac()));
            assert_eq!(route.source, Some(ip(source).into()));
        }
        own.reverse();
    }
}

#[test]
fn a_peer_out_of_reach_is_explained_until_an_address_is_added() {
    let lan = Lan::new();
    let [host, peer] = ["10.0.0.1", "fd00::2"].map(|own| lan.host("mlx5", addressed(&[own])));
    for (peer, phrase) in
        [("10.0.1.2", "give a gateway"), ("fd00::2", "no IPv6 address"), ("0.0.0.0", "no peer's")]
    {
        assert_says(refusal(host.network.resolve(ip(peer))), &[peer, phrase]);
    }
    host.network.add_address(ip("fd00::1")).unwrap();
    assert_eq!(host.network.addresses().len(), 3);
    assert_eq!(peer.network.resolve(ip("fd00::1")).unwrap().0.peer.mac.0, host.card.mac());
}

#[test]
fn the_dscp_the_priority_and_ecn_reach_the_wire() {
    for (own, peer, dscp, priority, ecn) in
        [("10.0.0.1@7", "10.0.0.2", 26, 3, true), ("fd00::1@7", "fd00::2", 63, 7, false)]
    {
        let lan = Lan::new();
        let traffic = Traffic { dscp, priority, ecn };
        let host = lan.host("mlx5", OpenOptions { traffic, ..addressed(&[own]) });
        let _peer = lan.host("mlx5", addressed(&[&format!("{peer}@7")]));
        let (route, mtu) = host.network.resolve(ip(peer)).unwrap();
        lan.run(2 * SECOND);
        let (seen, frames) = std::sync::mpsc::channel();
        host.card.set_filter(move |direction, frame| {
            let _ = (direction == Direction::Transmit).then(|| seen.send(frame.clone()));
            Verdict::Drop
        });

        let mut end = host.end(&QpOptions::default());
        let hcakit::Endpoint { qp, psn, read_depth, .. } = end.control.endpoint().unwrap();
        let (path, access, rnr_delay) = (Path { route, qp, mtu }, Access::default(), SECOND / 100);
        let (ack_timeout, rnr_retries) = (None, Retries::Forever);
        for transition in [
            Transition::ReadyToReceive { path, psn, access, read_depth, rnr_delay },
            Transition::ReadyToSend { read_depth, ack_timeout, retries: 0, rnr_retries },
        ] {
            end.control.modify(&transition).unwrap();
        }
        end.send.send(Inline(b"marked"), Request::signalled(1)).unwrap();

        let frame = lan.until(|| frames.try_recv().ok());
        let packet = SlicedPacket::from_ethernet(&frame).unwrap();
        let LinkExtSlice::Vlan(tag) = &packet.link_exts[0] else { panic!("{packet:?}") };
        let marks = match packet.net.unwrap() {
            NetSlice::Ipv4(v4) => (v4.header().dcp(), v4.header().ecn()),
            NetSlice::Ipv6(v6) => (v6.header().dscp(), v6.header().ecn()),
            other => panic!("{other:?}"),
        };
        assert_eq!((marks.0.value(), marks.1.value()), (dscp, 2 * u8::from(ecn)));
        assert_eq!(
            (tag.vlan_identifier().value(), tag.priority_code_point().value()),
            (7, priority)
        );
    }
}
