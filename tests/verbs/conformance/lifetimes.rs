//! Dropping, forgetting and panicking, none of which may let an adapter touch freed memory.

use std::any::Any;
use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::Duration;

use hcakit::{Access, Cause, Completion, Inline, Post, QpOptions, Request, Transition};
use hcakit_verbs::driver::Family;

use crate::rig::{BUFFER, BUFFERS, Done, Node, Rig, Subject, connect, filled, pattern, shallow};

cases!(
    objects_drop_in_any_order_under_traffic,
    a_dropped_queue_pair_hands_its_buffers_back,
    a_late_answer_does_not_reach_a_buffer_that_came_back,
    a_request_fails_if_its_region_is_dropped_first,
    old_completions_do_not_reach_a_new_queue_pair,
    a_queue_pair_can_be_dropped_in_its_own_handler,
    a_forgotten_batch_is_harmless,
    forgotten_buffers_are_never_handed_out_twice,
    a_panicking_handler_loses_one_completion,
    a_failed_lending_queue_takes_no_receives,
    a_forgotten_batch_of_receives_leaves_the_queue_usable,
);

fn objects_drop_in_any_order_under_traffic<F: Family>(subject: &Subject<F>) {
    for seed in 0..4 {
        let Rig { a: Node { domain, adapter, card }, b: peer } = subject.rig();
        let mut random = fastrand::Rng::with_seed(seed);
        let there = peer.domain.region(BUFFER, Access::READ).unwrap();
        let mut objects: Vec<Box<dyn Any>> = Vec::new();
        let mut peers = Vec::new();
        for sharing in [false, true, false] {
            let [mut send_cq, receive_cq] = [(); 2].map(|()| adapter.completion_queue(64).unwrap());
            let mut shared = domain.shared_queue(receive_cq.handle(), 4, 1).unwrap();
            let options =
                QpOptions { shared: sharing.then(|| shared.handle().clone()), ..shallow(8) };
            let mut qp =
                domain.queue_pair(send_cq.handle(), receive_cq.handle(), &options).unwrap();
            let mut pool = domain.pool(16, BUFFER).unwrap();
            let here = domain.region(BUFFER, Access::WRITE).unwrap();
            let mut b = peer.end(&shallow(8));
            connect(&qp.control, &b.control);
            send_cq.poll_each(random.u32(..2), |_| {});

            (subject.delay_dma)(&card, Duration::from_micros(random.u64(..300)));
            for tag in 0..4 {
                let request = Request::signalled(tag);
                shared.post(pool.take().unwrap(), tag).unwrap();
                assert_eq!(qp.receive.post(pool.take().unwrap(), tag).is_err(), sharing);
                qp.send.read(pool.take().unwrap(), there.remote(), request).unwrap();
                qp.send.read(here.span(..).unwrap(), there.remote(), request).unwrap();
                b.send.send(b.pool.take().unwrap(), request).unwrap();
                b.send.write(b.pool.take().unwrap(), here.remote(), request).unwrap();
            }
            peers.push(b);
            objects.extend([Box::new(pool.take()) as Box<dyn Any>, Box::new(pool), Box::new(here)]);
            objects.extend([Box::new(qp.control) as Box<dyn Any>, Box::new(qp.send)]);
            objects.extend([Box::new(qp.receive) as Box<dyn Any>, Box::new(shared)]);
            objects.extend([Box::new(send_cq) as Box<dyn Any>, Box::new(receive_cq)]);
        }
        objects.extend([Box::new(domain) as Box<dyn Any>, Box::new(adapter)]);
        random.shuffle(&mut objects);
        objects.into_iter().for_each(drop);
        peer.run(Duration::from_secs(1));
    }
}

fn a_dropped_queue_pair_hands_its_buffers_back<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let (mut a, _b) = rig.pair();
    a.post_receives(0..3);
    for tag in 3..6 {
        a.send.send(a.pool.take().unwrap(), Request::silent(tag)).unwrap();
    }
    drop((a.control, a.send));
    assert!(a.cq.try_next().is_none());
    drop(a.receive);
    assert_eq!(a.pool.available(), BUFFERS - 6);
    let tags = a.cq.rest().into_iter().map(|done| match done {
        Done::Failed(failure, bufs) if failure.cause == Cause::Flushed && bufs.len() == 1 => {
            failure.tag
        }
        other => panic!("{other:?}"),
    });
    assert_eq!(tags.fold(0, |seen, tag| seen + (1 << tag)), 0b11_1111);
    assert_eq!(a.pool.available(), BUFFERS);
}

fn a_late_answer_does_not_reach_a_buffer_that_came_back<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let (mut a, _b) = rig.pair();
    let region = rig.b.domain.region(BUFFER, Access::READ).unwrap();
    (subject.delay_dma)(&rig.b.card, Duration::from_millis(50));
    a.send.read(filled(&mut a.pool, 1, BUFFER), region.remote(), Request::signalled(1)).unwrap();
    rig.a.run(Duration::from_millis(1));
    drop((a.control, a.send, a.receive));
    let (_, bufs) = a.cq.failed(1, Cause::Flushed);
    a.cq.expect_nothing();
    assert_eq!(rig.b.counter("rx_read_requests"), 1);
    assert_eq!(*bufs[0], pattern(1, BUFFER));
}

fn a_request_fails_if_its_region_is_dropped_first<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let (mut a, _b) = rig.pair();
    let there = rig.b.domain.region(BUFFER, Access::READ).unwrap();
    there.write(0, &pattern(1, BUFFER)).unwrap();
    let here = rig.a.domain.region(BUFFER, Access::LOCAL).unwrap();
    (subject.delay_dma)(&rig.b.card, Duration::from_millis(50));
    a.send.read(here.span(..).unwrap(), there.remote(), Request::signalled(1)).unwrap();
    drop(here);
    // It may well get the region's pages and the index of its key.
    let successor = rig.a.domain.pool(1, BUFFER).unwrap().take().unwrap();
    a.cq.failed(1, Cause::LocalProtection);
    assert_eq!(*successor, [0; BUFFER]);
}

fn old_completions_do_not_reach_a_new_queue_pair<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let mut cq = rig.a.poller(rig.a.cq());
    let mut pool = rig.a.domain.pool(BUFFERS, 64).unwrap();
    let region = rig.b.domain.region(64, Access::WRITE).unwrap();
    let handle = cq.queue.handle().clone();
    let connected = || {
        let qp = rig.a.domain.queue_pair(&handle, &handle, &shallow(16)).unwrap();
        let b = rig.b.end(&shallow(1));
        connect(&qp.control, &b.control);
        (qp, b)
    };
    let (mut bystander, _b) = connected();
    let mut numbers = Vec::new();
    for turn in 0..8 {
        let (mut qp, _b) = connected();
        numbers.push(qp.control.number());
        for (qp, tag) in [(&mut qp, 2 * turn), (&mut bystander, 2 * turn + 1)] {
            let buf = filled(&mut pool, tag, 64);
            qp.send.write(buf, region.remote(), Request::signalled(tag)).unwrap();
            rig.a.run(Duration::from_millis(1));
        }
    }
    assert!(numbers[1..].contains(&numbers[0]), "the adapter did not reuse a number");
    for tag in 0..16 {
        assert_eq!(*cq.sent(tag)[0], pattern(tag, 64));
    }
    cq.expect_nothing();
}

fn a_queue_pair_can_be_dropped_in_its_own_handler<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let (mut a, mut b) = rig.sized_pair(shallow(4));
    b.receive.lend(&mut b.pool).unwrap();
    for tag in 0..3 {
        a.send.send(filled(&mut a.pool, tag, 9), Request::signalled(tag)).unwrap();
    }
    rig.a.run(Duration::from_millis(1));
    let mut all = Some((b.control, b.send, b.receive, b.pool));
    let count = b.cq.queue.poll_each(99, |completion| {
        all = None;
        if let Completion::Lent(message, data) = completion {
            assert_eq!(data, pattern(message.tag, 9));
        }
    });
    assert_eq!(count, 3 + 4);

    let mut all = Some((a.control, a.send, a.receive, a.pool));
    let count = a.cq.queue.poll_each(99, |completion| {
        all = None;
        let Completion::Sent(sent, mut freed) = completion else { panic!("{completion:?}") };
        assert_eq!(*freed.next().unwrap(), pattern(sent.tag, 9));
    });
    assert_eq!(count, 3);
}

/// What a forgotten batch holds may be sent later or be leaked, so these hold no buffers.
fn a_forgotten_batch_is_harmless<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let region = rig.b.domain.region(8, Access::WRITE).unwrap();
    let (mut a, _b) = rig.sized_pair(shallow(4));
    let mut random = fastrand::Rng::with_seed(20);
    for turn in 0..100u64 {
        let mut batch = a.send.batch();
        for _ in 0..random.u32(..6) {
            let _ = batch.write(Inline(b"forgot"), region.remote(), Request::silent(0));
        }
        mem::forget(batch);
        let bytes = turn.to_ne_bytes();
        while a.send.write(Inline(&bytes), region.remote(), Request::signalled(1)).is_err() {
            a.cq.sent(0);
        }
        while !matches!(a.cq.next(), Done::Sent(sent, _) if sent.tag == 1) {}
        assert_eq!(region.load(0).unwrap(), turn);
    }
}

fn forgotten_buffers_are_never_handed_out_twice<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let (mut a, mut b) = rig.pair();
    b.post_receives(0..6);
    for tag in 0..6 {
        let request = Request::silent(tag).signal_if(tag % 3 == 2);
        a.send.send(filled(&mut a.pool, tag, 9), request).unwrap();
    }
    rig.a.run(Duration::from_millis(1));
    let mut kept = Vec::new();
    a.cq.queue.poll_each(1, |completion| {
        let Completion::Sent(_, mut freed) = completion else { panic!("{completion:?}") };
        kept.extend(freed.next());
        mem::forget(freed);
    });
    kept.extend(a.cq.sent(5));
    assert_eq!(kept.len(), 4);

    let mut batch = a.send.batch();
    batch.send(a.pool.take().unwrap(), Request::signalled(6)).unwrap();
    mem::forget(batch);
    let mut batch = a.receive.batch();
    batch.post(a.pool.take().unwrap(), 7).unwrap();
    mem::forget(batch);
    drop((a.control, a.send, a.receive, a.cq));
    kept.extend(a.pool.take_many(BUFFERS));
    let mut places: Vec<_> = kept.iter().map(|buf| buf.as_ptr()).collect();
    places.sort();
    places.dedup();
    assert_eq!((kept.len(), places.len()), (BUFFERS, BUFFERS));
}

fn a_panicking_handler_loses_one_completion<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    for lending in [false, true] {
        let (mut a, mut b) = rig.sized_pair(shallow(4));
        match lending {
            true => b.receive.lend(&mut b.pool).unwrap(),
            false => b.post_receives(0..4),
        }
        for turn in 0..10 {
            a.send.send(filled(&mut a.pool, turn, 9), Request::signalled(turn)).unwrap();
            rig.a.run(Duration::from_millis(1));
            for cq in [&mut a.cq.queue, &mut b.cq.queue] {
                let poll = || cq.poll_each(9, |_| resume_unwind(Box::new(())));
                assert_eq!(catch_unwind(AssertUnwindSafe(poll)).ok(), None, "turn {turn}");
                assert_eq!(cq.poll_each(9, |_| {}), 0);
            }
            if !lending {
                b.post_receives([0]);
            }
        }
        assert_eq!((a.pool.available(), b.pool.available()), (BUFFERS, BUFFERS - 4));
    }
}

fn a_failed_lending_queue_takes_no_receives<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let (mut a, mut b) = rig.sized_pair(shallow(4));
    b.receive.lend(&mut b.pool).unwrap();
    for tag in 0..8 {
        a.send.send(Inline(b"x"), Request::signalled(tag)).unwrap();
        a.cq.sent(tag);
        b.cq.next();
    }
    b.control.modify(&Transition::Error).unwrap();
    assert_eq!(b.cq.rest().len(), 4);
    assert!(b.receive.post(b.pool.take().unwrap(), 9).is_err());
    b.cq.expect_nothing();
}

fn a_forgotten_batch_of_receives_leaves_the_queue_usable<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let (mut a, mut b) = rig.sized_pair(shallow(4));
    let (region, mut batch) = (rig.b.domain.region(9, Access::LOCAL).unwrap(), b.receive.batch());
    batch.post(region.span(..).unwrap(), 0).unwrap();
    mem::forget(batch);
    for tag in 0..10 {
        b.post_receives([tag]);
        a.send.send(filled(&mut a.pool, tag, 9), Request::signalled(tag)).unwrap();
        assert_eq!(*b.cq.received(tag).1, pattern(tag, 9));
        a.cq.sent(tag);
    }
}
