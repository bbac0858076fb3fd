//! Rings that wrap, fill and outrun their counters.

use hcakit::{Access, Cause, Completion, Error, Inline, Post, QpOptions, Request, Transition, Why};
use hcakit::{Transport, Work};
use hcakit_verbs::driver::Family;

use crate::rig::{BUFFERS, Done, Subject, connect, contents, filled, pattern, shallow};

cases!(
    every_kind_of_ring_outruns_sixteen_bits,
    requests_of_mixed_sizes_straddle_the_end_of_tiny_rings,
    silent_requests_never_fill_a_queue_for_good,
    a_full_queue_hands_the_buffer_back,
    a_refusal_in_a_batch_sends_what_came_before,
    a_queue_pair_reserves_its_completions,
    a_full_queue_pair_can_be_flushed_without_polling,
);

fn every_kind_of_ring_outruns_sixteen_bits<F: Family>(subject: &Subject<F>) {
    const MESSAGES: u64 = 66_000;
    let rig = subject.rig();
    let (mut plain, mut lending) = (rig.pair(), rig.sized_pair(shallow(32)));
    plain.1.post_receives(0..32);
    lending.1.receive.lend(&mut lending.1.pool).unwrap();

    let cq = rig.b.cq();
    let mut shared = rig.b.domain.shared_queue(cq.handle(), 32, 1).unwrap();
    let options = QpOptions { shared: Some(shared.handle().clone()), ..shallow(1) };
    let qp = rig.b.domain.queue_pair(cq.handle(), cq.handle(), &options);
    let mut sharing = (rig.a.end(&shallow(32)), rig.b.seat(qp, cq));
    connect(&sharing.0.control, &sharing.1.control);
    sharing.1.pool.take_many(32).for_each(|buf| shared.post(buf, 0).unwrap());

    for (a, b) in [&mut plain, &mut lending, &mut sharing] {
        let (mut posted, mut acknowledged, mut arrived) = (0u64, 0, 0u64);
        while arrived < MESSAGES || acknowledged < MESSAGES {
            // The signalled requests fall on a different place in each lap.
            while posted < MESSAGES && posted < arrived + 31 {
                let request = Request::silent(posted).signal_if(posted % 3 == 2);
                let Ok(()) = a.send.send(Inline(&posted.to_le_bytes()), request) else { break };
                posted += 1;
            }
            rig.a.until(|| {
                let sent = a.cq.queue.poll_each(64, |completion| match completion {
                    Completion::Sent(sent, _) if sent.tag >= acknowledged => {
                        acknowledged = sent.tag + 1;
                    }
                    other => panic!("{other:?}"),
                });
                let received = b.cq.queue.poll_each(64, |completion| {
                    match completion {
                        Completion::Lent(_, data) => assert_eq!(data, arrived.to_le_bytes()),
                        Completion::Received(_, buf) => {
                            assert_eq!(*buf, arrived.to_le_bytes());
                            b.receive.post(buf, 0).or_else(|no| shared.post(no.1, 0)).unwrap();
                        }
                        other => panic!("{other:?}"),
                    }
                    arrived += 1;
                });
                (sent + received > 0).then_some(())
            });
        }
    }
}

fn requests_of_mixed_sizes_straddle_the_end_of_tiny_rings<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let region = rig.b.domain.region(1024, Access::WRITE).unwrap();
    let mut random = fastrand::Rng::with_seed(9);
    for (send_depth, max_inline) in [(1, 0), (1, 64), (1, 400), (2, 150), (3, 300)] {
        let options = QpOptions { send_depth, max_inline, max_parts: 2, ..Default::default() };
        let (mut a, _b) = rig.sized_pair(options);
        for tag in 0..200 {
            let len = random.usize(..=a.send.max_inline() as usize);
            let (bytes, request) = (pattern(tag, len), Request::signalled(tag));
            let mut parts = 0;
            if random.bool() {
                a.send.write(Inline(&bytes), region.remote(), request).unwrap();
            } else {
                let mut list = [(); 2].map(|()| a.pool.take().unwrap());
                list[0].copy_from(&bytes[..len / 2]).unwrap();
                list[1].copy_from(&bytes[len / 2..]).unwrap();
                a.send.write(list, region.remote(), request).unwrap();
                parts = 2;
            }
            assert_eq!(a.cq.sent(tag).len(), parts);
            assert_eq!(contents(&region, 0, len), bytes);
        }
    }
}

fn silent_requests_never_fill_a_queue_for_good<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let region = rig.b.domain.region(1024, Access::WRITE).unwrap();
    let mut random = fastrand::Rng::with_seed(13);
    for (send_depth, max_inline) in [(1, 0), (2, 0), (8, 0), (1, 200), (4, 200), (5, 64)] {
        let (mut a, _b) = rig.sized_pair(QpOptions { send_depth, max_inline, ..shallow(1) });
        for tag in 0..300 {
            let bytes = pattern(tag, random.usize(..=a.send.max_inline() as usize));
            while let Err(refused) =
                a.send.write(Inline(&bytes), region.remote(), Request::silent(tag))
            {
                assert_eq!(refused.0, Why::Full);
                assert!(matches!(a.cq.next(), Done::Sent(..)));
            }
        }
    }
}

fn a_full_queue_hands_the_buffer_back<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let (mut a, mut b) = rig.sized_pair(shallow(8));
    for _lap in 0..3 {
        let depth = u64::from(b.receive.depth());
        b.post_receives(0..depth);
        assert_eq!(b.receive.post(b.pool.take().unwrap(), 99).unwrap_err().0, Why::Full);

        assert_eq!(u64::from(a.send.depth()), depth);
        for tag in 0..depth {
            a.send.send(filled(&mut a.pool, tag, 1), Request::silent(tag)).unwrap();
        }
        let refused = a.send.send(filled(&mut a.pool, 99, 7), Request::silent(99)).unwrap_err();
        assert_eq!((refused.0, &*refused.1), (Why::Full, &*pattern(99, 7)));
        assert_eq!(a.cq.sent(depth - 1).len() as u64, depth);
        assert_eq!(b.cq.rest().len() as u64, depth);
    }
    assert_eq!((a.pool.available(), b.pool.available()), (BUFFERS, BUFFERS));
}

fn a_refusal_in_a_batch_sends_what_came_before<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let (mut a, mut b) = rig.sized_pair(shallow(4));
    b.receive.lend(&mut b.pool).unwrap();
    let mut batch = a.send.batch();
    for tag in 0..20 {
        if let Err(refused) = batch.send(filled(&mut a.pool, tag, 9), Request::silent(tag)) {
            assert_eq!(b.cq.rest().len(), 4);
            assert_eq!(a.cq.sent(tag - 1).len(), 4);
            batch.send(refused.1, Request::silent(tag)).unwrap();
        }
    }
    drop(batch);
    assert_eq!(a.cq.sent(19).len(), 4);
}

fn a_queue_pair_reserves_its_completions<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let (adapter, domain, options) = (&rig.a.adapter, &rig.a.domain, shallow(8));
    let (sends, receives) = adapter.completions_for(Transport::Reliable, &options).unwrap();
    let mut cq = rig.a.poller(adapter.completion_queue(3 * (sends + receives)).unwrap());
    let (handle, other) = (cq.queue.handle().clone(), rig.a.cq());
    let make = || domain.queue_pair(&handle, &handle, &options);
    let mut qps: Vec<_> = std::iter::from_fn(|| make().ok()).collect();
    assert_eq!(qps.len() as u32, cq.queue.entries() / (sends + receives));
    let free = cq.queue.entries() % (sends + receives);
    assert!(matches!(make(), Err(Error::NoRoom { free: left, .. }) if left == free));

    // A queue pair that fits only one of its two queues keeps nothing in either.
    let deep = QpOptions { send_depth: 512, receive_depth: 512, ..shallow(1) };
    assert!(domain.queue_pair(other.handle(), &handle, &deep).is_err());
    domain
        .queue_pair(other.handle(), other.handle(), &QpOptions { receive_depth: 0, ..deep })
        .unwrap();

    qps.pop();
    assert!(make().is_err());
    cq.expect_nothing();
    make().unwrap();
}

fn a_full_queue_pair_can_be_flushed_without_polling<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    // The smallest requests of a queue that is sized for large ones outnumber its depth.
    let options = QpOptions { max_inline: 200, ..shallow(4) };
    let (sends, receives) = rig.a.adapter.completions_for(Transport::Reliable, &options).unwrap();
    let cq = rig.a.adapter.completion_queue(sends + receives).unwrap();
    let mut a = rig.a.seat(rig.a.domain.queue_pair(cq.handle(), cq.handle(), &options), cq);
    let b = rig.b.end(&options);
    connect(&a.control, &b.control);

    for _lap in 0..3 {
        a.post_receives(0..receives.into());
        let mut posted = 0;
        while a.send.send(a.pool.take().unwrap(), Request::silent(posted)).is_ok() {
            posted += 1;
        }
        assert_eq!(posted, u64::from(sends));
        a.control.modify(&Transition::Error).unwrap();
        let mut next = [0, 0];
        for done in a.cq.rest() {
            let Done::Failed(failure, bufs) = done else { panic!("{done:?}") };
            let next = &mut next[usize::from(failure.work == Work::Receive)];
            assert_eq!((failure.cause, failure.tag, bufs.len()), (Cause::Flushed, *next, 1));
            *next += 1;
        }
        assert_eq!(next, [sends, receives].map(u64::from));
    }
    assert_eq!(a.pool.available(), BUFFERS);
}
