//! Unreliable connections, datagrams, shared receive queues and loopback.

use std::net::IpAddr;
use std::time::Duration;

use hcakit::emu::Verdict;
use hcakit::{
    Access, Address, Cause, ConnectOptions, DATAGRAM_HEADER as HEADER, Event, Gid, Inline, Lid,
    LinkLayer, MacAddr, PortState, Post, PostDatagram, Qkey, QpOptions, QpState, Qpn, Request,
    Route, Transition, Why,
};
use hcakit_verbs::driver::Family;
use hcakit_verbs::{QueuePair, SharedQueue};

use crate::rig::{
    BUFFER, Done, End, Poller, Rig, Subject, assert_says, connect, contents, filled, pattern,
    refusal, shallow,
};

cases!(
    an_unreliable_connection_drops_a_message_that_loses_a_packet,
    an_unreliable_connection_recovers_from_a_read,
    a_datagram_names_its_sender_and_needs_the_key,
    a_datagram_can_be_answered,
    each_member_of_a_group_gets_its_datagrams,
    a_connection_can_choose_its_source,
    queue_pairs_draw_on_a_shared_queue,
    a_shared_queue_reports_its_limit,
    a_dropped_queue_pair_gives_its_shared_receive_back,
    an_adapter_reaches_itself_with_or_without_a_cable,
    the_cable_is_reported,
);

fn unreliable_pair<F: Family>(rig: &Rig<F>) -> (End<'_, F>, End<'_, F>) {
    let [a, b] = [&rig.a, &rig.b].map(|node| node.unreliable_end(&QpOptions::default()));
    connect(&a.control, &b.control);
    (a, b)
}

fn an_unreliable_connection_drops_a_message_that_loses_a_packet<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let (mut a, mut b) = unreliable_pair(&rig);
    let region = rig.b.domain.region(BUFFER, Access::WRITE).unwrap();
    let mut verdicts = [Verdict::Pass, Verdict::Drop].into_iter();
    rig.a.card.set_filter(move |_, _| verdicts.next().unwrap_or(Verdict::Pass));
    b.post_receives([1]);
    a.send.send(filled(&mut a.pool, 1, BUFFER), Request::silent(1)).unwrap();
    a.send.write(filled(&mut a.pool, 2, BUFFER), region.remote(), Request::silent(2)).unwrap();
    a.send.send(filled(&mut a.pool, 3, 5000), Request::signalled(3)).unwrap();
    assert_eq!(a.cq.sent(3).len(), 3);
    assert_eq!(*b.cq.received(1).1, pattern(3, 5000));
    assert_eq!(contents(&region, 0, BUFFER), pattern(2, BUFFER));
}

fn an_unreliable_connection_recovers_from_a_read<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let (mut a, mut b) = unreliable_pair(&rig);
    let region = rig.b.domain.region(8, Access::READ).unwrap();
    a.send.read(filled(&mut a.pool, 0, 8), region.remote(), Request::silent(1)).unwrap();
    assert_eq!(a.cq.failed(1, Cause::LocalOperation).1.len(), 1);
    assert_eq!(a.control.query().unwrap().state, QpState::SendError);

    a.control.modify(&Transition::Update { access: None, rnr_delay: None, qkey: None }).unwrap();
    b.post_receives([2]);
    a.send.send(Inline(b"again"), Request::silent(2)).unwrap();
    assert_eq!(&*b.cq.received(2).1, b"again");
}

fn a_datagram_names_its_sender_and_needs_the_key<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let [mut a, mut b] = [&rig.a, &rig.b].map(|node| node.datagram_end(&QpOptions::default()));
    let (to, sender) = (rig.a.destination(&b.control), a.control.endpoint().unwrap());
    for (tag, len) in (0..).zip([0, 1, 64, sender.mtu.bytes() as usize]) {
        b.post_receives([tag]);
        let request = Request::signalled(tag).with_immediate(9);
        a.send.send_to(filled(&mut a.pool, tag, len), &to, request).unwrap();
        a.cq.sent(tag);
        let (message, buf) = b.cq.received(tag);
        assert_eq!((message.source_qp, message.immediate), (sender.qp, Some(9)));
        assert_eq!(message.source_lid, sender.address.lid);
        assert_eq!(buf[HEADER..], pattern(tag, len));
    }

    b.post_receives([7]);
    let qkey = Some(Qkey(5));
    b.control.modify(&Transition::Update { access: None, rnr_delay: None, qkey }).unwrap();
    a.send.send_to(Inline(b"old key"), &to, Request::silent(0)).unwrap();
    let peer = b.control.endpoint().unwrap();
    let to = rig.a.domain.destination(peer.address, peer.qp, Qkey(5)).unwrap();
    a.send.send_to(Inline(b"new key"), &to, Request::silent(0)).unwrap();
    assert_eq!(&b.cq.received(7).1[HEADER..], b"new key");
}

fn a_datagram_can_be_answered<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let [mut a, mut b] = [&rig.a, &rig.b].map(|node| node.datagram_end(&QpOptions::default()));
    let ethernet = rig.a.adapter.info().link_layer == LinkLayer::Ethernet;
    let qkey = QpOptions::default().qkey;
    // One buffer serves throughout, so each header lands on what the last one left.
    let mut buf = b.pool.take().unwrap();
    for (turn, network) in ["", "fd00::", "10.0.0.", "fd01::"].into_iter().enumerate() {
        if ethernet && turn > 0 {
            for (node, host) in [(&rig.a, 1), (&rig.b, 2)] {
                let ip: IpAddr = format!("{network}{host}").parse().unwrap();
                node.adapter.add_address(ip).unwrap();
            }
        }
        let [client, server] = [&a, &b].map(|end| end.control.endpoint().unwrap());
        let source = (turn % 2 == 1).then_some(client.address.gid);
        let route = Route { source, traffic_class: 0x68, priority: 3, ..server.address.into() };
        let to = rig.a.domain.destination(route, server.qp, qkey).unwrap();
        b.receive.post(buf, 1).unwrap();
        a.send.send_to(Inline(b"ping"), &to, Request::silent(0)).unwrap();
        let message;
        (message, buf) = b.cq.received(1);

        let mut back = rig.b.domain.route_to_sender(&message, &buf).unwrap();
        assert_eq!(message.global_header, ethernet || source.is_some());
        if message.global_header {
            assert_eq!(
                (back.peer.gid, back.source),
                (client.address.gid, Some(server.address.gid))
            );
            assert_eq!(back.traffic_class, 0x68);
        }
        assert_eq!(
            (back.peer.lid, back.priority),
            (client.address.lid, if ethernet { 0 } else { 3 })
        );
        if ethernet && turn > 0 {
            assert_eq!(back.peer.mac, MacAddr::default());
            assert_says(refusal(rig.b.domain.destination(back, client.qp, qkey)), &["MAC"]);
            back.peer.mac = client.address.mac;
        }
        let to = rig.b.domain.destination(back, message.source_qp, qkey).unwrap();
        a.post_receives([2]);
        b.send.send_to(Inline(b"pong"), &to, Request::silent(0)).unwrap();
        assert_eq!(&a.cq.received(2).1[HEADER..], b"pong");
        assert_says(refusal(rig.b.domain.route_to_sender(&message, &buf[HEADER..])), &["header"]);
    }
}

fn each_member_of_a_group_gets_its_datagrams<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let options = QpOptions::default();
    let mut sender = rig.a.datagram_end(&options);
    let mut members = [(); 2].map(|()| rig.b.datagram_end(&options));
    let (gid, lid) = (Gid::from("ff0e::9".parse::<IpAddr>().unwrap()), Lid::FIRST_MULTICAST);
    let group = Address { gid, lid, ..Address::default() };
    let to = rig.a.domain.destination(group, Qpn::MULTICAST, options.qkey).unwrap();
    members.iter_mut().for_each(|member| member.post_receives(0..4));
    for joined in [[true, true], [false, true], [true, false], [false, false]] {
        for (member, joins) in members.iter().zip(joined) {
            if joins { member.control.join(gid, lid) } else { member.control.leave(gid, lid) }
                .unwrap();
        }
        sender.send.send_to(Inline(b"all"), &to, Request::silent(0)).unwrap();
        assert_eq!(
            members.each_mut().map(|member| member.cq.rest().len()),
            joined.map(usize::from)
        );
    }
    assert_says(refusal(rig.a.end(&options).control.join(gid, lid)), &["datagram"]);
}

fn a_connection_can_choose_its_source<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let [mut a, mut b] = [&rig.a, &rig.b].map(|node| node.end(&QpOptions::default()));
    let [own, peer] = [&a, &b].map(|end| end.control.endpoint().unwrap());
    if rig.a.adapter.info().link_layer == LinkLayer::Ethernet {
        rig.a.adapter.add_address("fe80::99".parse::<IpAddr>().unwrap()).unwrap();
    }
    let from = |gid| ConnectOptions { source: Some(gid), hop_limit: 3, ..Default::default() };
    assert!(a.control.connect(&peer, &from(peer.address.gid)).is_err());
    a.control.connect(&peer, &from(own.address.gid)).unwrap();
    b.control.connect(&own, &from(peer.address.gid)).unwrap();
    let route = a.control.query().unwrap().path.unwrap().route;
    assert_eq!((route.source, route.hop_limit), (Some(own.address.gid), 3));
    b.post_receives([1]);
    a.send.send(Inline(b"x"), Request::signalled(2)).unwrap();
    a.cq.sent(2);
}

/// Two connections whose far ends share their receives.
struct Sharing<'a, F: Family> {
    senders: [End<'a, F>; 2],
    receivers: Vec<QueuePair<F>>,
    queue: SharedQueue<F>,
    cq: Poller<'a, F>,
}

fn sharing<F: Family>(rig: &Rig<F>, depth: u32) -> Sharing<'_, F> {
    let cq = rig.b.cq();
    let queue = rig.b.domain.shared_queue(cq.handle(), depth, 2).unwrap();
    let options = QpOptions { shared: Some(queue.handle().clone()), ..shallow(4) };
    let senders = [(); 2].map(|()| rig.a.end(&shallow(4)));
    let receivers = senders.iter().map(|sender| {
        let qp = rig.b.domain.queue_pair(cq.handle(), cq.handle(), &options).unwrap();
        connect(&sender.control, &qp.control);
        qp
    });
    Sharing { receivers: receivers.collect(), senders, queue, cq: rig.b.poller(cq) }
}

fn queue_pairs_draw_on_a_shared_queue<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let Sharing { mut senders, mut receivers, mut queue, mut cq } = sharing(&rig, 3);
    let depth = queue.depth() as usize;
    let mut pool = rig.b.domain.pool(depth + 1, BUFFER).unwrap();
    for buf in pool.take_many(depth) {
        queue.post(buf, 0).unwrap();
    }
    assert_eq!(queue.post(pool.take().unwrap(), 0).unwrap_err().0, Why::Full);
    let own = receivers[0].receive.post(pool.take().unwrap(), 0);
    assert_eq!(own.unwrap_err().0, Why::NoReceiveQueue);

    // A short message overtakes a long one, so receives complete out of order.
    let lens = [BUFFER, 3];
    for turn in 0..50 {
        for (sender, len) in senders.iter_mut().zip(lens) {
            sender.send.send(filled(&mut sender.pool, turn, len), Request::signalled(0)).unwrap();
        }
        for _ in 0..2 {
            let (message, buf) = cq.received(0);
            let from = receivers.iter().position(|qp| qp.control.number() == message.qp).unwrap();
            assert_eq!(*buf, pattern(turn, lens[from]));
            senders[from].cq.sent(0);
            queue.post(buf, 0).unwrap();
        }
    }
    drop(receivers);
    cq.expect_nothing();
    drop(queue);
    assert_eq!(cq.rest().len(), depth);
    assert_eq!(pool.available(), depth + 1);
}

fn a_shared_queue_reports_its_limit<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let Sharing { senders: [mut a, _], receivers, mut queue, mut cq } = sharing(&rig, 4);
    let mut pool = rig.b.domain.pool(8, 2).unwrap();
    for tag in 0..4 {
        queue.post([pool.take().unwrap(), pool.take().unwrap()], tag).unwrap();
    }
    assert_says(refusal(queue.handle().set_limit(1 << 20)), &["limit", "1048576"]);
    queue.handle().set_limit(3).unwrap();
    for events in [vec![], vec![Event::SharedQueueLow(queue.handle().number())], vec![]] {
        a.send.send(Inline(b"abc"), Request::silent(0)).unwrap();
        let Done::Scattered(_, parts) = cq.next() else { panic!("not scattered") };
        assert_eq!((&*parts[0], &*parts[1]), (&b"ab"[..], &b"c"[..]));
        assert_eq!(rig.b.events(), events);
    }
    receivers[0].control.modify(&Transition::Error).unwrap();
    assert_eq!(rig.b.events(), [Event::LastReceive(receivers[0].control.number())]);
}

fn a_dropped_queue_pair_gives_its_shared_receive_back<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let Sharing { senders: [mut a, _], receivers, mut queue, mut cq } = sharing(&rig, 3);
    let mut pool = rig.b.domain.pool(1, BUFFER).unwrap();
    queue.post(pool.take().unwrap(), 1).unwrap();
    let mut verdicts = [Verdict::Pass].into_iter();
    rig.a.card.set_filter(move |_, _| verdicts.next().unwrap_or(Verdict::Drop));
    a.send.send(filled(&mut a.pool, 0, BUFFER), Request::silent(0)).unwrap();
    rig.b.run(Duration::from_millis(1));
    drop(receivers);
    assert_eq!(cq.failed(1, Cause::Flushed).1.len(), 1);
}

fn an_adapter_reaches_itself_with_or_without_a_cable<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    assert!(rig.a.adapter.info().features.loopback_without_link);
    for plugged in [true, false] {
        rig.a.card.set_cable(plugged);
        let [mut a, mut b] = [(); 2].map(|()| rig.a.end(&QpOptions::default()));
        connect(&a.control, &b.control);
        b.post_receives([1]);
        a.send.send(filled(&mut a.pool, 1, BUFFER), Request::signalled(2)).unwrap();
        assert_eq!(*b.cq.received(1).1, pattern(1, BUFFER));
        a.cq.sent(2);
    }
}

fn the_cable_is_reported<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let adapter = &rig.a.adapter;
    assert!(adapter.port().unwrap().speed_mbps.is_some());
    rig.a.card.set_cable(false);
    assert_eq!(rig.a.events(), [Event::PortDown]);
    assert_eq!(adapter.port().unwrap().state, PortState::Down);
    assert_says(refusal(adapter.wait_for_port(Duration::from_secs(3))), &["3s", "cable"]);
    rig.a.card.set_cable(true);
    adapter.wait_for_port(Duration::from_secs(3)).unwrap();
    assert!(rig.a.events().contains(&Event::PortUp));
}
