//! Calls at a limit, past it and out of order.

use hcakit::{
    Access, ConnectOptions, Error, Inline, Mtu, Post, PostDatagram, QpOptions, QpState, Request,
    Retries, Why,
};
use hcakit_verbs::driver::Family;

use crate::rig::{
    BUFFER, Done, Subject, assert_says, connect, contents, filled, pattern, refusal, shallow,
};

cases!(
    inline_data_works_up_to_the_limit,
    datagram_inline_data_works_up_to_the_limit,
    lists_work_up_to_the_limit,
    the_deepest_queues_can_be_made,
    a_size_past_a_limit_is_named_with_the_limit,
    a_wrong_connection_leaves_the_queue_pair_usable,
    objects_of_another_adapter_are_refused,
    a_region_is_reached_on_both_sides_of_every_page,
);

fn inline_data_works_up_to_the_limit<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let limit = rig.a.adapter.info().limits.inline_bytes;
    let options = QpOptions { max_inline: limit, ..shallow(2) };
    let unreliable = (rig.a.unreliable_end(&options), rig.b.unreliable_end(&options));
    connect(&unreliable.0.control, &unreliable.1.control);
    let region = rig.b.domain.region(BUFFER, Access::WRITE).unwrap();
    for (mut a, mut b) in [unreliable, rig.sized_pair(options)] {
        assert_eq!(a.send.max_inline(), limit);
        for len in (0..100).chain(limit - 70..=limit) {
            let bytes = pattern(len.into(), len as usize);
            b.post_receives([0]);
            a.send.write(Inline(&bytes), region.remote(), Request::silent(1)).unwrap();
            a.send.send(Inline(&bytes), Request::signalled(2)).unwrap();
            assert_eq!(*b.cq.received(0).1, bytes);
            assert_eq!(contents(&region, 0, bytes.len()), bytes);
            a.cq.sent(2);
        }
        let long = pattern(0, limit as usize + 1);
        let why = a.send.send(Inline(&long), Request::silent(0));
        assert_eq!(
            why.map_err(|no| no.0),
            Err(Why::InlineTooLong { requested: limit + 1, max: limit })
        );
    }
}

fn datagram_inline_data_works_up_to_the_limit<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let limit = rig.a.adapter.info().limits.datagram_inline_bytes;
    let options = QpOptions { max_inline: limit, ..shallow(1) };
    let (mut a, mut b) = (rig.a.datagram_end(&options), rig.b.datagram_end(&options));
    let to = rig.a.destination(&b.control);
    for len in (0..100).chain(limit - 70..=limit) {
        let bytes = pattern(len.into(), len as usize);
        b.post_receives([0]);
        a.send.send_to(Inline(&bytes), &to, Request::signalled(1)).unwrap();
        assert_eq!(b.cq.received(0).1[40..], bytes);
        a.cq.sent(1);
    }
    let why = a.send.send_to(Inline(&[0; 4096]), &to, Request::silent(0)).unwrap_err().0;
    assert_eq!(why, Why::InlineTooLong { requested: 4096, max: limit });
    let (cq, options) = (rig.a.cq(), QpOptions { max_inline: limit + 1, ..options });
    let error = refusal(rig.a.domain.datagram_pair(cq.handle(), cq.handle(), &options));
    assert_says(error, &["max_inline", &(limit + 1).to_string(), &limit.to_string()]);
}

fn lists_work_up_to_the_limit<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let max = rig.a.adapter.info().limits.parts;
    let (mut a, mut b) =
        rig.sized_pair(QpOptions { max_parts: max, max_receive_parts: max, ..shallow(1) });
    let mut bytes = rig.b.domain.pool(64, 1).unwrap();
    let region = rig.b.domain.region(64, Access::READ).unwrap();
    region.write(0, &pattern(1, 64)).unwrap();
    let mut list = |count| (0..count).map(|_| filled(&mut a.pool, 0, 1)).collect::<Vec<_>>();
    for count in 1..=max as usize {
        a.send.read(list(count), region.remote(), Request::signalled(1)).unwrap();
        b.receive.post(bytes.take_many(count).collect::<Vec<_>>(), 2).unwrap();
        a.send.send(a.cq.sent(1), Request::signalled(2)).unwrap();
        let Done::Scattered(_, parts) = b.cq.next() else { panic!("not scattered") };
        assert_eq!(parts.iter().map(|part| part[0]).collect::<Vec<_>>(), pattern(1, count));
        assert_eq!(a.cq.sent(2).len(), count);
    }

    let refused = a.send.send(list(max as usize + 1), Request::silent(0)).unwrap_err();
    assert_eq!(refused.0, Why::TooManyParts { requested: max + 1, max });
    assert_eq!(refused.1.len(), max as usize + 1);
    let refused = b.receive.post(bytes.take_many(64).collect::<Vec<_>>(), 0).unwrap_err();
    assert!(matches!(refused.0, Why::TooManyParts { requested: 64, .. }));
    let refused = a.send.fetch_add(list(8), region.remote(), 1, Request::silent(0)).unwrap_err();
    assert_eq!(refused.0, Why::NotOneWord);
}

fn the_deepest_queues_can_be_made<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let limits = rig.a.adapter.info().limits;
    let options = QpOptions { receive_depth: limits.receive_depth, ..shallow(limits.send_depth) };
    let [mut a, mut b] = [&rig.a, &rig.b].map(|node| {
        let cq = node.adapter.completion_queue(limits.send_depth + limits.receive_depth).unwrap();
        node.seat(node.domain.queue_pair(cq.handle(), cq.handle(), &options), cq)
    });
    connect(&a.control, &b.control);
    let region = rig.b.domain.region(1, Access::LOCAL).unwrap();
    let (mut sends, mut receives) = (a.send.batch(), b.receive.batch());
    let posted = (0..).take_while(|&tag| receives.post(region.span(..).unwrap(), tag).is_ok());
    assert_eq!(posted.count(), limits.receive_depth as usize);
    drop(receives);
    let posted = (0..).take_while(|&tag| sends.send(Inline(&[]), Request::silent(tag)).is_ok());
    assert_eq!(posted.count(), limits.send_depth as usize);
    a.cq.sent(u64::from(limits.send_depth) - 1);
    assert_eq!(b.cq.queue.poll_each(u32::MAX, |_| {}), limits.send_depth);
}

fn a_size_past_a_limit_is_named_with_the_limit<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let (adapter, domain, cq) = (&rig.a.adapter, &rig.a.domain, rig.a.cq());
    let qp = |options| domain.queue_pair(cq.handle(), cq.handle(), &options).map(drop);
    let region = domain.region(16, Access::LOCAL).unwrap();
    for (name, result) in [
        ("send_depth", qp(QpOptions { send_depth: 0, ..shallow(1) })),
        ("send_depth", qp(QpOptions { send_depth: u32::MAX, ..shallow(1) })),
        ("receive_depth", qp(QpOptions { receive_depth: u32::MAX, ..shallow(1) })),
        ("max_inline", qp(QpOptions { max_inline: u32::MAX, ..shallow(1) })),
        ("max_parts", qp(QpOptions { max_parts: u32::MAX, ..shallow(1) })),
        ("max_receive_parts", qp(QpOptions { max_receive_parts: 0, ..shallow(1) })),
        ("entries", adapter.completion_queue(0).map(drop)),
        ("entries", adapter.completion_queue(u32::MAX).map(drop)),
        ("depth", domain.shared_queue(cq.handle(), u32::MAX, 1).map(drop)),
        ("max_parts", domain.shared_queue(cq.handle(), 1, u32::MAX).map(drop)),
        ("count", domain.pool(0, 1).map(drop)),
        ("count", domain.pool(usize::MAX, 1).map(drop)),
        ("size", domain.pool(1, usize::MAX).map(drop)),
        ("length", domain.region(0, Access::LOCAL).map(drop)),
        ("length", domain.region(usize::MAX, Access::LOCAL).map(drop)),
        ("span", region.span(..=16).map(drop)),
        ("word", region.load(usize::MAX).map(drop)),
    ] {
        assert!(matches!(&result, Err(Error::Limit { what, .. }) if what.contains(name)), "{name}");
    }
    assert!(domain.region(isize::MAX as usize, Access::LOCAL).is_err());
    assert!(domain.pool(u32::MAX as usize, 1 << 30).is_err());
    assert!(region.read(9, &mut [0; 8]).is_err() && region.write(usize::MAX, &[0]).is_err());
}

fn a_wrong_connection_leaves_the_queue_pair_usable<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let (mut a, mut b) = (rig.a.end(&shallow(4)), rig.b.end(&shallow(4)));
    assert_eq!(a.send.nothing(Request::signalled(0)), Err(Why::NotConnected));
    let peer = hcakit::Endpoint { mtu: Mtu::B1024, ..b.control.endpoint().unwrap() };
    let default = ConnectOptions::default;
    for (name, options) in [
        ("MTU", ConnectOptions { mtu: Some(Mtu::B2048), ..default() }),
        ("`retries`", ConnectOptions { retries: 8, ..default() }),
        ("`rnr_retries`", ConnectOptions { rnr_retries: Retries::AtMost(7), ..default() }),
        ("16", ConnectOptions { priority: 16, ..default() }),
    ] {
        assert_says(refusal(a.control.connect(&peer, &options)), &[name]);
        assert_eq!(a.control.query().unwrap().state, QpState::Init);
    }
    let nowhere = hcakit::Endpoint { address: Default::default(), ..peer };
    assert!(a.control.connect(&nowhere, &default()).is_err());

    connect(&a.control, &b.control);
    assert_says(refusal(a.control.connect(&peer, &default())), &["ReadyToSend"]);
    let status = a.control.query().unwrap();
    assert_eq!((status.state, status.path.unwrap().qp), (QpState::ReadyToSend, peer.qp));
    assert_eq!(status.receive_psn, peer.psn);
    b.post_receives([1]);
    a.send.send(Inline(b"fine"), Request::silent(0)).unwrap();
    b.cq.received(1);
}

fn objects_of_another_adapter_are_refused<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let (domain, own, other) = (&rig.a.domain, rig.a.cq(), rig.b.cq());
    let error = refusal(domain.queue_pair(own.handle(), other.handle(), &shallow(1)));
    assert_says(error, &["another adapter"]);
    assert_says(refusal(domain.shared_queue(other.handle(), 1, 1)), &["another adapter"]);
    let shared = rig.b.domain.shared_queue(other.handle(), 1, 1).unwrap();
    let options = QpOptions { shared: Some(shared.handle().clone()), ..shallow(1) };
    assert!(domain.queue_pair(own.handle(), own.handle(), &options).is_err());
}

fn a_region_is_reached_on_both_sides_of_every_page<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let (mut a, _b) = rig.pair();
    for len in [2, 4097, (2 << 20) + 1, (6 << 20) - 1] {
        let region = rig.b.domain.region(len, Access::WRITE).unwrap();
        let boundaries = [1, 1 << 12, 1 << 21, 1 << 22, len - 1];
        for offset in boundaries.into_iter().filter(|&at| at < len).map(|at| at - 1) {
            let (bytes, to) = (pattern(offset as u64, 2), region.remote().offset(offset as u64));
            a.send.write(Inline(&bytes), to, Request::signalled(0)).unwrap();
            a.cq.sent(0);
            assert_eq!(contents(&region, offset, 2), bytes);
        }
    }
}
