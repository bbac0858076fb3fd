//! Which queue gets a frame.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use hcakit::{Filter, Gid, Inline, Lid, MacAddr, Post, Protocol, QpOptions, Request};
use hcakit_verbs::driver::Family;

use super::{Head, STRANGER, Tap, mac_of, plain_frame, socket};
use crate::rig::{Done, Subject, assert_says, refusal, shallow};

ethernet_cases![
    each_field_tells_frames_apart,
    the_more_specific_rule_wins_whichever_came_first,
    the_port_lets_in_only_what_rules_name,
    a_thousand_groups_come_and_go,
    several_queues_share_flows_symmetrically,
    wrong_rules_are_refused,
    roce_passes_a_rule_for_everything,
    a_pair_hears_other_pairs_but_not_itself,
    parts_and_rules_drop_in_any_order,
];

fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

fn each_field_tells_frames_apart<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let [mut a, mut b] = [&rig.a, &rig.b].map(Tap::lending);
    let [v4, v6] = ["192.0.2.2:7", "[2001:db8::2]:7"].map(|to| Head::udp(mac_of(&rig.b), to));
    let from = |head, text| Head { from: socket(text), ..head };
    let to = |head, text| Head { to: socket(text), ..head };
    let vlan = |id| Head { vlan: Some(id), ..v4 };
    let any = Filter::default();
    let [udp, tcp] = [Protocol::Udp, Protocol::Tcp].map(|it| Filter { protocol: Some(it), ..any });
    for (filter, hit, miss) in [
        (Filter { destination_mac: Some(STRANGER), ..any }, Head { mac: STRANGER, ..v4 }, v4),
        (Filter { vlan: Some(5), ..any }, vlan(5), vlan(6)),
        (Filter { vlan: Some(0), ..any }, vlan(0), v4),
        (Filter { ether_type: Some(0x0800), ..any }, vlan(5), v6),
        (Filter { source_ip: Some(v4.from.ip()), ..any }, v4, from(v4, "193.0.2.1:1000")),
        (Filter { source_ip: Some(v6.from.ip()), ..any }, v6, from(v6, "[3001:db8::1]:1000")),
        (Filter::udp(socket("[::ffff:192.0.2.2]:7")), v4, to(v4, "192.0.2.3:7")),
        (Filter::udp(v6.to), v6, to(v6, "[2001:db8::3]:7")),
        (Filter::udp(socket("0.0.0.0:7")), v4, v6),
        (Filter::udp(socket("[::]:0")), v6, v6.tcp()),
        (Filter { source_port: Some(1000), ..udp }, v6, from(v6, "[2001:db8::1]:1001")),
        (Filter { destination_port: Some(7), ..udp }, v4, v4.tcp()),
        (Filter { source_port: Some(1000), ..tcp }, v4.tcp(), from(v4, "192.0.2.1:1").tcp()),
        (Filter { destination_port: Some(7), ..tcp }, v6.tcp(), to(v4, "192.0.2.2:8").tcp()),
    ] {
        let _flow = b.steer(filter);
        [miss, hit].iter().for_each(|head| a.transmit(&head.frame()));
        assert_eq!(b.heard(), [hit.frame()], "{filter}");
    }
}

fn the_more_specific_rule_wins_whichever_came_first<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let (mut a, head) = (Tap::lending(&rig.a), Head::udp(STRANGER, "239.1.1.1:7"));
    let one_sender = Filter { source_ip: Some(head.from.ip()), ..Filter::udp(head.to) };
    let filters =
        [one_sender, Filter::udp(head.to), Filter::multicast(head.to.ip()), Filter::everything()];
    let mut taps = filters.map(|_| Tap::lending(&rig.b));
    for order in [[0, 1, 2, 3], [3, 2, 1, 0], [2, 0, 3, 1]] {
        let mut flows = BTreeMap::from(order.map(|at| (at, taps[at].steer(filters[at]))));
        for winner in 0..=4 {
            a.transmit(&head.frame());
            let counts = taps.each_mut().map(|tap| tap.heard().len());
            assert_eq!(counts, [0, 1, 2, 3].map(|at| usize::from(at == winner)));
            flows.remove(&winner);
        }
    }
}

fn the_port_lets_in_only_what_rules_name<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let [mut a, mut b] = [&rig.a, &rig.b].map(Tap::lending);
    let _flow = b.steer(Filter { ether_type: Some(0x88b5), ..Filter::default() });
    let (control, group) = (b.control.clone(), ip("239.129.2.3"));
    let steer = |filter| rig.b.adapter.steer(&filter, &[&control]).unwrap();
    let frames = [mac_of(&rig.b), MacAddr::BROADCAST, STRANGER, MacAddr([1, 0, 0x5e, 1, 2, 3])]
        .map(plain_frame);
    let mut expect = |expected: &[usize]| {
        frames.iter().for_each(|frame| a.transmit(frame));
        assert_eq!(b.heard(), expected.iter().map(|at| frames[*at].clone()).collect::<Vec<_>>());
    };
    let unicast = |mac| steer(Filter { destination_mac: Some(mac), ..Filter::default() });

    expect(&[0, 1]);
    let flows = [steer(Filter::everything()), unicast(STRANGER)];
    expect(&[0, 1, 2, 3]);
    let [everything, stranger] = flows;
    drop(everything);
    expect(&[0, 1, 2]);
    drop(stranger);

    // A datagram queue pair's group needs the same address, and each keeps it for the other.
    let member = rig.b.datagram_end(&QpOptions::default());
    let flow = steer(Filter::multicast(group));
    expect(&[0, 1, 3]);
    member.control.join(Gid::from(group), Lid(0)).unwrap();
    drop(flow);
    expect(&[0, 1, 3]);
    member.control.leave(Gid::from(group), Lid(0)).unwrap();
    expect(&[0, 1]);

    // More than the list holds.
    let many: Vec<_> = (0..200).map(|low| unicast(MacAddr([2, 1, 0, 0, 0, low]))).collect();
    let last = plain_frame(MacAddr([2, 1, 0, 0, 0, 199]));
    a.transmit(&last);
    assert_eq!(b.heard(), [last]);
    drop(many);
    a.transmit(&frames[2]);
    b.cq.expect_nothing();
}

fn a_thousand_groups_come_and_go<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let [mut a, mut b] = [&rig.a, &rig.b].map(Tap::lending);
    let head = |number: u16| match number % 2 {
        0 => Head::udp(STRANGER, &format!("239.1.{}.{}:7", number >> 8, number & 255)),
        _ => Head::udp(STRANGER, &format!("[ff0e::{number:x}]:7")),
    };
    let mut flows: BTreeMap<_, _> =
        (0..1100).map(|number| (number, b.steer(Filter::udp(head(number).to)))).collect();
    for _ in 0..2 {
        let tried = (0..1100).step_by(13).chain([1099]);
        tried.clone().for_each(|number| a.transmit(&head(number).frame()));
        let joined = tried.filter(|number| flows.contains_key(number));
        assert_eq!(b.heard(), joined.map(|number| head(number).frame()).collect::<Vec<_>>());
        flows.retain(|number, _| number % 3 == 0 && *number > 300);
        flows.entry(13).or_insert_with(|| b.steer(Filter::udp(head(13).to)));
    }
}

fn several_queues_share_flows_symmetrically<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let (mut a, mut taps) = (Tap::lending(&rig.a), [(); 3].map(|()| Tap::lending(&rig.b)));
    let queues = taps.each_ref().map(|tap| &tap.control);
    let filters = [Filter::default(), Filter::udp(socket("[::]:0"))];
    let _flows = filters.map(|filter| rig.b.adapter.steer(&filter, &queues).unwrap());
    let mut deliver = |frame: Vec<u8>| {
        a.transmit(&frame);
        let mut polled =
            || taps.iter_mut().zip(0..).find_map(|(tap, at)| Some((at, tap.cq.try_next()?)));
        let (at, Done::Lent(message, _)) = rig.b.until(&mut polled) else { panic!("none lent") };
        assert_eq!(message.qp, taps[at].control.number());
        (at, message.hash)
    };
    for to in ["192.0.2.2:7", "[2001:db8::2]:7"] {
        let udp = Head::udp(mac_of(&rig.b), to);
        for head in [udp, udp.tcp()] {
            let mut shares = [0; 3];
            for port in (1..=60).map(|flow| flow * 997) {
                let out = Head { from: SocketAddr::new(head.from.ip(), port), ..head };
                let (at, hash) = deliver(out.frame());
                assert_eq!(deliver(Head { from: out.to, to: out.from, ..out }.frame()), (at, hash));
                shares[at] += 1;
            }
            assert!(shares.iter().all(|share| *share >= 8), "{head:?}: {shares:?}");
        }
    }
    assert_eq!(deliver(plain_frame(mac_of(&rig.b))).0, 0);
}

fn wrong_rules_are_refused<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let [mut a, mut b] = [&rig.a, &rig.b].map(Tap::lending);
    let head = Head::udp(mac_of(&rig.b), "192.0.2.2:7");
    let (taken, any) = (Filter::udp(head.to), Filter::default());
    let _flow = b.steer(taken);
    for (filter, words) in [
        (Filter { ether_type: None, promiscuous: true, ..taken }, "port 7] has a rule already"),
        (Filter { source_ip: Some(ip("::1")), ..taken }, "all IPv4 or all IPv6"),
        (Filter { ether_type: Some(0x0806), ..taken }, "all IPv4 or all IPv6"),
        (Filter { ether_type: Some(0x0806), destination_ip: None, ..taken }, "need the EtherType"),
        (Filter { protocol: None, ..taken }, "choose TCP or UDP"),
        (Filter { destination_port: Some(4791), ..taken }, "RoCE"),
        (Filter { ether_type: Some(0x8100), ..any }, "name the VLAN"),
        (Filter { vlan: Some(4095), ..any }, "4094"),
    ] {
        assert_says(refusal(rig.b.adapter.steer(&filter, &[&b.control])), &[words]);
    }
    let mute = Tap::new(&rig.b, &QpOptions { receive_depth: 0, ..shallow(4) });
    assert_says(refusal(rig.b.adapter.steer(&any, &[])), &["at least one"]);
    assert_says(refusal(rig.b.adapter.steer(&any, &[&a.control])), &["another adapter"]);
    assert_says(
        refusal(rig.b.adapter.steer(&any, &[&b.control, &mute.control])),
        &["receive_depth"],
    );

    [head, Head { mac: STRANGER, ..head }].iter().for_each(|head| a.transmit(&head.frame()));
    assert_eq!(b.heard(), [head.frame()]);
}

fn roce_passes_a_rule_for_everything<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let (mut a, mut b) = rig.pair();
    let mut tap = Tap::lending(&rig.b);
    for flow in [Some(tap.steer(Filter::everything())), None] {
        b.post_receives([1]);
        a.send.send(Inline(b"rdma"), Request::signalled(2)).unwrap();
        assert_eq!(*b.cq.received(1).1, *b"rdma");
        a.cq.sent(2);
        tap.cq.expect_nothing();
        drop(flow);
    }
}

fn a_pair_hears_other_pairs_but_not_itself<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let [mut listener, mut other] = [&rig.a, &rig.a].map(Tap::lending);
    let head = Head::udp(STRANGER, "239.1.1.1:7");
    let _flow = listener.steer(Filter::udp(head.to));
    listener.transmit(&head.with(&[1; 20]));
    other.transmit(&head.with(&[2; 20]));
    assert_eq!(listener.heard(), [head.with(&[2; 20])]);
}

fn parts_and_rules_drop_in_any_order<F: Family>(subject: &Subject<F>) {
    for seed in 0..8 {
        let rig = subject.rig();
        let [a, b] = [&rig.a, &rig.a].map(Tap::lending);
        let both = rig.a.adapter.steer(&Filter::everything(), &[&a.control, &b.control]).unwrap();
        let one = a.steer(Filter::multicast(ip("ff0e::1")));
        let mut parts: Vec<Box<dyn Send>> = vec![Box::new(both), Box::new(one)];
        for Tap { control, send, receive, pool, cq } in [a, b] {
            parts.extend([Box::new(control) as Box<dyn Send>, Box::new(send), Box::new(receive)]);
            parts.extend([Box::new(pool) as Box<dyn Send>, Box::new(cq.queue)]);
        }
        parts.extend([Box::new(rig.a.domain) as Box<dyn Send>, Box::new(rig.a.adapter)]);
        fastrand::Rng::with_seed(seed).shuffle(&mut parts);
        drop(parts);
        assert!(rig.a.card.report().is_clean() && rig.a.card.mappings() == 0);
    }
}
