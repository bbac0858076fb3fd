//! ARP, neighbour discovery and echoes.

use std::task::Poll;

use etherparse::{ArpOperation, PacketBuilder};
use hcakit::{Filter, Gid, MacAddr, QpOptions};

use super::{Bench, MOMENT, SECOND, STATION, arp, icmpv6, ip, octets, ping, tagged};
use crate::rig::{Lan, addressed};
use crate::verbs_rig::{assert_says, refusal};

const NOTHING: [&str; 0] = [];
const REQUEST: ArpOperation = ArpOperation::REQUEST;
const REPLY: ArpOperation = ArpOperation::REPLY;

fn dual() -> Bench {
    Bench::new(addressed(&["10.0.0.1/16", "fd00::1", "10.7.0.1@7"]))
}

fn solicitation(ends: [&str; 2], hops: u8, target: &str) -> Vec<u8> {
    let option = if ends[0] == "::" { vec![] } else { [&[1, 1], &STATION[..]].concat() };
    icmpv6([0; 6], ends, hops, 135, &[&[0; 4], &octets::<16>(target)[..], &option].concat())
}

fn advertisement(target: &str, flags: u8, mac: [u8; 6]) -> Vec<u8> {
    let body = [&[flags, 0, 0, 0], &octets::<16>(target)[..], &[2, 1], &mac].concat();
    icmpv6([0; 6], [target, "ff02::1"], 255, 136, &body)
}

fn known(bench: &Bench, peer: &str) -> Option<[u8; 6]> {
    match bench.host.network.try_resolve(ip(peer)) {
        Poll::Ready(found) => Some(found.unwrap().0.peer.mac.0),
        Poll::Pending => None,
    }
}

#[test]
fn two_hosts_find_each_other() {
    let (_lan, a, b) = Lan::ethernet_pair();
    let link_local = |mac| Gid::link_local(MacAddr(mac)).to_ip();
    for (peer, source) in [
        (ip("10.0.0.2"), ip("10.0.0.1")),
        (ip("fd00::2"), ip("fd00::1")),
        (link_local(b.card.mac()), link_local(a.card.mac())),
    ] {
        let (route, _) = a.network.resolve(peer).unwrap();
        assert_eq!((route.peer.mac.0, route.source), (b.card.mac(), Some(source.into())));
        assert!(b.network.try_resolve(source).is_ready(), "the question told it");
    }
    assert_eq!(a.network.resolve(ip("10.0.0.1")).unwrap().0.peer.mac.0, a.card.mac());
}

#[test]
fn addresses_are_announced_whenever_the_link_comes_up() {
    let mut bench = Bench::fresh(addressed(&["10.0.0.1", "fd00::1@7"]));
    for _ in 0..2 {
        assert_says(
            bench.hear(2 * SECOND).join("\n"),
            &[
                "to ff:ff:ff:ff:ff:ff: 10.0.0.1 at HOST asks for 10.0.0.1",
                "vlan 7 fd00::1 to ff02::1: fd00::1 is at HOST flags 0x20",
                "to ff02::16: record 4 for ff02::1:ff00:1",
            ],
        );
        bench.host.card.set_cable(false);
        assert_eq!(bench.hear(SECOND), NOTHING);
        bench.host.card.set_cable(true);
    }
}

#[test]
fn arp_is_answered_for_our_address_on_its_own_vlan() {
    let mut bench = dual();
    let [plain, seventh] = ["10.0.0.1", "10.7.0.1"].map(|to| arp(REQUEST, STATION, "10.0.0.9", to));
    assert_eq!(bench.ask(&plain), ["to 02:00:00:00:00:99: 10.0.0.1 at HOST answers 10.0.0.9"]);
    assert_eq!(
        bench.ask(&tagged(5 << 13 | 7, &seventh)),
        ["vlan 7 to 02:00:00:00:00:99: 10.7.0.1 at HOST answers 10.0.0.9"]
    );
    for frame in [seventh, tagged(7, &plain), arp(REQUEST, STATION, "10.0.0.9", "10.0.0.2")] {
        assert_eq!(bench.ask(&frame), NOTHING);
    }
    assert_eq!(bench.host.count("frames_ignored"), 3);
    bench.ask(&arp(REPLY, STATION, "10.0.0.1", "10.0.0.1"));
    assert_eq!(bench.host.count("address_conflicts"), 1);
}

#[test]
fn solicitations_are_answered_unless_a_router_passed_them_on() {
    let mut bench = dual();
    let ends = ["fd00::9", "ff02::1:ff00:1"];
    assert_eq!(
        bench.ask(&solicitation(ends, 255, "fd00::1")),
        ["fd00::1 to fd00::9: fd00::1 is at HOST flags 0x60"]
    );
    assert_eq!(
        bench.ask(&solicitation(["::", ends[1]], 255, "fd00::1")),
        ["fd00::1 to ff02::1: fd00::1 is at HOST flags 0x20"]
    );
    assert_eq!(bench.ask(&solicitation(ends, 255, "fd01::1")), NOTHING);
    assert_eq!(bench.ask(&solicitation(ends, 254, "fd00::1")), NOTHING);
    assert_eq!(bench.host.count("frames_malformed"), 1);
}

#[test]
fn pings_are_answered_up_to_the_mtu() {
    let mut bench = dual();
    let link_local = Gid::link_local(MacAddr(bench.mac())).to_string();
    for (from, to, most) in
        [("192.0.2.9", "10.0.0.1", 4172), ("fd00::9", "fd00::1", 4152), ("fe80::9", &link_local, 1)]
    {
        for len in [0, 57, most] {
            let data = crate::verbs_rig::pattern(1, len);
            let body = [&[0, 7, 0, 9], &*data].concat();
            let reply = bench.ask(&ping(bench.mac(), from, to, &data));
            assert_eq!(reply, [format!("{to} to {from}: echo reply {body:?}")]);
        }
    }
    let mut damaged = ping(bench.mac(), "10.0.0.9", "10.0.0.1", b"data");
    *damaged.last_mut().unwrap() ^= 1;
    for frame in [damaged, ping(bench.mac(), "fd00::9", "ff02::1", b"")] {
        assert_eq!(bench.ask(&frame), NOTHING);
    }
    assert_eq!(bench.host.count("echoes_answered"), 9);
}

#[test]
fn a_silent_peer_is_asked_four_times_and_then_named() {
    let mut bench = dual();
    for (peer, question) in [
        ("10.7.0.9", "vlan 7 to ff:ff:ff:ff:ff:ff: 10.7.0.1 at HOST asks for 10.7.0.9"),
        ("fd00::a:b:c", "fd00::1 to ff02::1:ff0b:c: at HOST asks for fd00::a:b:c"),
    ] {
        assert_says(refusal(bench.host.network.resolve(ip(peer))), &[peer, "4s", "VLAN"]);
        assert_eq!(bench.hear(10 * SECOND), [question; 4]);
    }
    assert_eq!(bench.host.count("neighbours"), 0);
}

#[test]
fn answers_are_kept_corrected_and_aged() {
    let mut bench = dual();
    let moved = [2, 0, 0, 0, 0, 0x77];
    let answers =
        |mac| [arp(REPLY, mac, "10.0.0.9", "10.0.0.1"), advertisement("fd00::9", 32, mac)];
    for (index, peer) in ["10.0.0.9", "fd00::9"].into_iter().enumerate() {
        bench.ask(&answers(moved)[index]);
        assert_eq!(known(&bench, peer), None, "nobody had asked");
        for mac in [STATION, moved] {
            bench.ask(&answers(mac)[index]);
            assert_eq!(known(&bench, peer), Some(mac));
        }
    }
    bench.ask(&advertisement("fd00::9", 0, STATION));
    assert_eq!(bench.hear(59 * SECOND), NOTHING);
    assert_eq!(known(&bench, "fd00::9"), Some(moved));
    bench.hear(2 * SECOND);
    assert_eq!((bench.host.count("neighbours"), known(&bench, "fd00::9")), (0, None));
}

#[test]
fn a_crowd_of_strangers_leaves_room_for_our_own_peers() {
    let mut bench = dual();
    for stranger in 0..5000 {
        let from = format!("10.0.{}.{}", 1 + stranger / 250, 1 + stranger % 250);
        bench.send(&arp(REQUEST, STATION, &from, "10.0.0.1"));
        if stranger % 100 == 99 {
            assert_eq!(bench.frames(MOMENT).len(), 100);
        }
    }
    assert_eq!((bench.host.count("neighbours"), known(&bench, "10.0.0.9")), (4096, None));
    bench.ask(&arp(REPLY, STATION, "10.0.0.9", "10.0.0.1"));
    assert_eq!(known(&bench, "10.0.0.9"), Some(STATION));
}

#[test]
fn garbage_is_counted_and_dropped() {
    let mut bench = dual();
    let mut rng = fastrand::Rng::with_seed(6);
    let (mac, all) = (bench.mac(), ["fe80::9", "ff02::1"]);
    let whole = [
        arp(REQUEST, STATION, "10.0.0.9", "10.0.0.1"),
        ping(mac, "10.0.0.9", "10.0.0.1", b"data"),
        super::groups::igmp_query("0.0.0.0", 200, &[2, 125, 0, 0]),
    ];
    for round in 0..3000 {
        let mut frame = if round % 2 == 0 {
            let mut frame = rng.choice(&whole).unwrap().clone();
            let at = rng.usize(14..frame.len());
            frame[at] = rng.u8(..);
            frame
        } else {
            // Its checksum is right, so it gets as far as the options.
            let body: Vec<u8> = (0..rng.usize(4..48)).map(|_| rng.u8(..3)).collect();
            let (kind, hops) = rng.choice([(128, 1), (130, 1), (135, 255), (136, 255)]).unwrap();
            icmpv6(mac, all, hops, kind, &body)
        };
        frame.truncate(rng.usize(20..4 * frame.len()));
        bench.send(&frame);
        if round % 100 == 99 {
            bench.hear(MOMENT);
        }
    }
    assert!(bench.host.count("frames_malformed") > 1000);
    assert!(bench.host.count("frames_ignored") > 100);
    bench.hear(10_000 * SECOND);
    assert_eq!((bench.host.count("neighbours"), bench.ask(&whole[1]).len()), (0, 1));
}

#[test]
fn an_applications_own_rules_keep_their_frames() {
    let mut bench = dual();
    let mut cq = bench.host.cq();
    let domain = &bench.host.domain;
    let mut pair = domain.ethernet_pair(cq.handle(), cq.handle(), &QpOptions::default()).unwrap();
    pair.receive.lend(&mut domain.pool(128, 2048).unwrap()).unwrap();
    let ours = Filter { destination_ip: Some(ip("10.0.0.1")), ..Default::default() };
    let _flow = bench.host.adapter.steer(&ours, &[&pair.control]).unwrap();

    let packet = PacketBuilder::ethernet2(STATION, bench.mac());
    let mut udp = Vec::new();
    packet.ipv4([10, 0, 0, 9], [10, 0, 0, 1], 64).udp(1, 2).write(&mut udp, b"data").unwrap();
    assert_eq!(bench.ask(&udp), NOTHING);
    assert_eq!(bench.ask(&ping(bench.mac(), "10.0.0.9", "10.0.0.1", b"")).len(), 1);
    assert_eq!((cq.poll_each(9, |_| {}), bench.host.count("frames_received")), (1, 1));
}
