//! IGMP and MLD.

use etherparse::checksum::Sum16BitWords;
use etherparse::{IpNumber, PacketBuilder};
use hcakit::{Gid, MacAddr};

use super::{Bench, SECOND, STATION, icmpv6, ip, octets};
use crate::rig::{Lan, addressed};
use crate::verbs_rig::{assert_says, refusal};

/// The third version's has a `tail`.
pub fn igmp_query(group: &str, tenths: u8, tail: &[u8]) -> Vec<u8> {
    let to = if ip(group).is_multicast() { group } else { "224.0.0.1" };
    let mut message = [&[0x11, tenths, 0, 0], &octets::<4>(group)[..], tail].concat();
    let sum = Sum16BitWords::new().add_slice(&message).ones_complement();
    message[2..4].copy_from_slice(&sum.to_ne_bytes());
    let packet = PacketBuilder::ethernet2(STATION, MacAddr::of_group(ip(to)).unwrap().0);
    let mut frame = Vec::new();
    packet.ipv4([10, 0, 0, 9], octets(to), 1).write(&mut frame, IpNumber::IGMP, &message).unwrap();
    frame
}

/// With the router alert that a real one has. The second version's has a `tail`.
fn mld_query(group: &str, tail: &[u8]) -> Vec<u8> {
    let to = if ip(group).is_multicast() { group } else { "ff02::1" };
    let body = [&1000_u16.to_be_bytes()[..], &[0, 0], &octets::<16>(group), tail].concat();
    let mut frame = icmpv6([0; 6], ["fe80::9", to], 1, 130, &body);
    (frame[19], frame[20]) = (frame[19] + 8, 0);
    frame.splice(54..54, [58, 0, 5, 2, 0, 0, 1, 0]);
    frame
}

#[test]
fn the_first_join_and_the_last_leave_are_reported_twice() {
    let mut bench = Bench::new(addressed(&["10.0.0.1", "10.7.0.1@7"]));
    let link_local = Gid::link_local(MacAddr(bench.mac()));
    for (group, from, ends) in [
        ("239.1.2.3", None, "10.0.0.1 to 224.0.0.22".into()),
        ("239.1.2.3", Some(ip("10.7.0.1")), "vlan 7 10.7.0.1 to 224.0.0.22".into()),
        ("ff05::77", None, format!("{link_local} to ff02::16")),
    ] {
        let twice = |record| vec![format!("{ends}: record {record} for {group}"); 2];
        let [first, second] = [(); 2].map(|()| bench.host.network.subscribe(ip(group), from));
        assert_eq!(bench.hear(9 * SECOND), twice(4));
        drop(first.unwrap());
        assert!(bench.hear(9 * SECOND).is_empty());
        drop(second.unwrap());
        assert_eq!(bench.hear(9 * SECOND), twice(3));
    }
}

#[test]
fn igmp_queries_are_answered_in_time_and_in_the_routers_dialect() {
    let mut bench = Bench::new(addressed(&["10.0.0.1"]));
    let [first, second] =
        ["239.0.0.1", "239.0.0.2"].map(|group| bench.host.network.subscribe(ip(group), None));
    let mut answers = |query: Vec<u8>, within| {
        bench.hear(2 * SECOND);
        bench.send(&query);
        let mut heard = bench.hear(within * SECOND + super::MOMENT);
        heard.sort();
        heard
    };
    let stays = |last| format!("10.0.0.1 to 224.0.0.22: record 2 for 239.0.0.{last}");
    assert_eq!(answers(igmp_query("0.0.0.0", 10, &[2, 125, 0, 0]), 1), [stays(1), stays(2)]);
    assert_eq!(answers(igmp_query("239.0.0.2", 0x89, &[2, 125, 0, 0]), 20), [stays(2)]);
    assert_eq!(
        answers(igmp_query("239.0.0.1", 10, &[]), 1),
        ["10.0.0.1 to 239.0.0.1: type 0x16 for 239.0.0.1"]
    );
    drop(first);
    assert_eq!(bench.hear(9 * SECOND), ["10.0.0.1 to 224.0.0.2: type 0x17 for 239.0.0.1"; 2]);
    bench.send(&igmp_query("0.0.0.0", 0, &[]));
    assert_eq!(bench.hear(300 * SECOND), ["10.0.0.1 to 239.0.0.2: type 0x12 for 239.0.0.2"]);
    drop(second);
    assert_eq!(bench.hear(9 * SECOND), ["10.0.0.1 to 224.0.0.22: record 3 for 239.0.0.2"; 2]);
}

#[test]
fn mld_queries_are_answered_for_the_solicited_node_groups_too() {
    let mut bench = Bench::new(addressed(&["fd00::a:b:c"]));
    let subscription = bench.host.network.subscribe(ip("ff05::77"), None).unwrap();
    bench.hear(2 * SECOND);
    bench.send(&mld_query("::", &[2, 125, 0, 0]));
    let heard = bench.hear(2 * SECOND);
    assert_eq!(heard.len(), 3, "{heard:?}");
    assert_says(heard.join("\n"), &["record 2 for ff05::77", "record 2 for ff02::1:ff0b:c"]);

    let link_local = Gid::link_local(MacAddr(bench.mac()));
    bench.send(&mld_query("ff05::77", &[]));
    assert_eq!(
        bench.hear(2 * SECOND),
        [format!("{link_local} to ff05::77: type 131 for ff05::77")]
    );
    drop(subscription);
    let done = format!("{link_local} to ff02::2: type 132 for ff05::77");
    assert_eq!(bench.hear(2 * SECOND), vec![done; 2]);
}

#[test]
fn a_subscription_that_cannot_be_is_explained() {
    let lan = Lan::new();
    let [ethernet, infiniband] =
        ["mlx5", "mlx5,link=ib"].map(|spec| lan.host(spec, addressed(&[])));
    for (host, group, phrase) in [
        (&ethernet, "10.0.0.1", "no multicast group"),
        (&ethernet, "239.0.0.1", "no IPv4 address"),
        (&infiniband, "239.0.0.1", "InfiniBand"),
    ] {
        assert_says(refusal(host.network.subscribe(ip(group), None)), &[phrase]);
    }
}
