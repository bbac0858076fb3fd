//! Requests that fail, and wires that lose packets.

use std::time::Duration;

use hcakit::emu::Verdict;
use hcakit::{
    Access, Cause, ConnectOptions, DmaAccess, Event, Inline, Placement, Post, Psn, QpOptions,
    QpState, Request, Retries, Work,
};
use hcakit_verbs::driver::Family;

use crate::rig::{BUFFER, BUFFERS, Subject, assert_says, contents, filled, pattern, shallow};

cases!(
    a_failure_in_a_batch_returns_each_buffer_once,
    a_peer_gets_only_the_access_that_a_region_gives,
    a_peer_cannot_reach_a_pool,
    a_message_that_is_too_long_fails_at_both_ends,
    memory_of_another_domain_fails,
    a_silent_peer_is_named,
    a_receiver_that_is_not_ready_is_waited_for_or_given_up,
    the_receivers_delay_paces_the_retries_and_each_is_counted,
    a_lost_link_is_reported_long_before_its_requests_fail,
    a_packet_that_is_lost_at_the_psn_wrap_is_sent_again,
);

fn a_failure_in_a_batch_returns_each_buffer_once<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let (mut a, b) = rig.pair();
    let region = rig.b.domain.region(8, Access::WRITE).unwrap();
    let mut batch = a.send.batch();
    for tag in 0..6 {
        let to = region.remote().offset(u64::from(tag == 3));
        batch.write(filled(&mut a.pool, tag, 8), to, Request::silent(tag)).unwrap();
    }
    drop(batch);
    let (failure, bufs) = a.cq.failed(3, Cause::RemoteAccess);
    assert_eq!((failure.work, failure.qp, bufs.len()), (Work::Write, a.control.number(), 4));
    for tag in 4..6 {
        let (failure, bufs) = a.cq.failed(tag, Cause::Flushed);
        assert_eq!((failure.after, &*bufs[0]), (Some(Cause::RemoteAccess), &*pattern(tag, 8)));
    }
    assert_eq!(a.control.query().unwrap().state, QpState::Error);
    assert!(matches!(rig.b.events()[..], [Event::QpFailed(qp, _)] if qp == b.control.number()));
    drop(bufs);
    assert_eq!(a.pool.available(), BUFFERS);
}

fn a_peer_gets_only_the_access_that_a_region_gives<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let (read, write, atomic) = (Access::READ, Access::WRITE, Access::ATOMIC);
    for (work, others) in
        [(Work::Read, write | atomic), (Work::Write, read | atomic), (Work::Atomic, read | write)]
    {
        let (mut a, _b) = rig.pair();
        let region = rig.b.domain.region(8, others).unwrap();
        let (buf, at, request) = (filled(&mut a.pool, 1, 8), region.remote(), Request::silent(1));
        match work {
            Work::Read => a.send.read(buf, at, request).unwrap(),
            Work::Write => a.send.write(buf, at, request).unwrap(),
            _ => a.send.fetch_add(buf, at, 1, request).unwrap(),
        }
        let (failure, bufs) = a.cq.failed(1, Cause::RemoteAccess);
        assert_eq!((failure.work, &*bufs[0]), (work, &*pattern(1, 8)));
        assert_eq!(region.load(0).unwrap(), 0);
    }
}

fn a_peer_cannot_reach_a_pool<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let (mut a, mut b) = rig.pair();
    let region = rig.b.domain.region(8, Access::WRITE).unwrap();
    let buf = b.pool.take().unwrap();
    let to = hcakit::Remote { address: buf.as_ptr().addr() as u64, ..region.remote() };
    a.send.write(Inline(b"x"), to, Request::silent(1)).unwrap();
    a.cq.failed(1, Cause::RemoteAccess);
    assert_eq!(buf[0], 0);
}

fn a_message_that_is_too_long_fails_at_both_ends<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let (mut a, mut b) = rig.pair();
    let mut pool = rig.b.domain.pool(2, 64).unwrap();
    let (first, neighbour) = (pool.take().unwrap(), pool.take().unwrap());
    b.receive.post(first, 1).unwrap();
    a.send.send(filled(&mut a.pool, 1, 65), Request::silent(2)).unwrap();
    assert_eq!(b.cq.failed(1, Cause::LocalLength).0.work, Work::Receive);
    a.cq.failed(2, Cause::RemoteInvalidRequest);
    assert_eq!(*neighbour, [0; 64]);
}

fn memory_of_another_domain_fails<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let region = rig.b.domain.region(8, Access::READ).unwrap();
    region.store(0, u64::MAX).unwrap();
    let read_only = Placement { access: DmaAccess::Read, ..Placement::default() };
    for pool in [
        rig.a.adapter.domain().unwrap().pool(1, 8),
        rig.b.domain.pool(1, 8),
        rig.a.domain.pool_in(1, 8, read_only),
    ] {
        let (mut a, _b) = rig.pair();
        a.send.read(pool.unwrap().take().unwrap(), region.remote(), Request::silent(1)).unwrap();
        assert_eq!(*a.cq.failed(1, Cause::LocalProtection).1[0], [0; 8]);
    }
}

fn a_silent_peer_is_named<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let timeout = Duration::from_millis(10);
    let options = ConnectOptions { ack_timeout: Some(timeout), retries: 2, ..Default::default() };
    let (mut a, b) = rig.pair_with(&shallow(4), &options);
    rig.b.card.set_filter(|_, _| Verdict::Drop);
    let start = rig.a.card.fabric().now();
    a.send.send(Inline(b"anyone?"), Request::silent(7)).unwrap();
    let (failure, _) = a.cq.failed(7, Cause::RetriesExceeded);
    let waited = rig.a.card.fabric().now() - start;
    assert!((3 * timeout..30 * timeout).contains(&waited), "{waited:?}");

    let peer = b.control.endpoint().unwrap();
    let (qp, address, mtu) = (peer.qp.to_string(), peer.address.to_string(), peer.mtu.to_string());
    assert_says(failure, &["send with tag 7", &qp, &address, &mtu, "did not answer"]);
}

fn a_receiver_that_is_not_ready_is_waited_for_or_given_up<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let (mut a, mut b) = rig.pair();
    a.send.send(Inline(b"early"), Request::signalled(1)).unwrap();
    rig.a.run(Duration::from_millis(20));
    assert!(a.cq.try_next().is_none());
    assert!(rig.b.counter("out_of_buffer") > 7);
    b.post_receives([2]);
    a.cq.sent(1);

    let options = ConnectOptions { rnr_retries: Retries::AtMost(2), ..Default::default() };
    let (mut a, _b) = rig.pair_with(&shallow(4), &options);
    a.send.send(Inline(b"early"), Request::silent(1)).unwrap();
    a.cq.failed(1, Cause::ReceiverNotReady);
}

fn the_receivers_delay_paces_the_retries_and_each_is_counted<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let counters = || {
        let gave_up = rig.a.counter("req_rnr_retries_exceeded");
        [rig.b.counter("out_of_buffer"), rig.a.counter("rnr_nak_retry_err"), gave_up]
    };
    // No delay at all must not become the wire's code 0, which is the longest.
    for (micros, retries) in [(0, 6), (1000, 0), (5000, 3), (600_000, 1)] {
        let (rnr_delay, rnr_retries) = (Duration::from_micros(micros), Retries::AtMost(retries));
        let options = ConnectOptions { rnr_delay, rnr_retries, ..Default::default() };
        let (mut a, _b) = rig.pair_with(&shallow(4), &options);
        let (before, start) = (counters(), rig.a.card.fabric().now());
        a.send.send(Inline(b"early"), Request::silent(1)).unwrap();
        assert_says(a.cq.failed(1, Cause::ReceiverNotReady).0, &["post earlier"]);
        let (waited, least) = (rig.a.card.fabric().now() - start, rnr_delay * retries.into());
        assert!((least..2 * least + Duration::from_millis(1)).contains(&waited), "{waited:?}");
        let tries = u64::from(retries) + 1;
        assert_eq!(counters(), [before[0] + tries, before[1] + tries, before[2] + 1]);
    }
}

fn a_lost_link_is_reported_long_before_its_requests_fail<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let (mut a, b) = rig.pair();
    let region = rig.b.domain.region(BUFFER, Access::WRITE).unwrap();
    let mut verdicts = [Verdict::Pass].into_iter();
    rig.a.card.set_filter(move |_, _| verdicts.next().unwrap_or(Verdict::Drop));
    a.post_receives([3]);
    for tag in 1..=2 {
        a.send
            .write(filled(&mut a.pool, 1, BUFFER), region.remote(), Request::silent(tag))
            .unwrap();
    }
    rig.a.run(Duration::from_millis(1));
    assert_eq!(contents(&region, 0, 8), pattern(1, 8));
    rig.a.card.set_cable(false);
    assert_eq!(rig.a.events(), [Event::PortDown]);
    assert!(a.cq.try_next().is_none());

    let (own, peer) = (a.control.number(), b.control.endpoint().unwrap());
    let facts = [own.to_string(), peer.qp.to_string(), peer.address.to_string()];
    let (first, _) = a.cq.failed(1, Cause::RetriesExceeded);
    assert_says(&first, &facts.each_ref().map(String::as_str));
    assert_says(&first, &["write with tag 1", &format!("MTU {}", peer.mtu), "vendor syndrome"]);
    for tag in 2..=3 {
        let (flushed, _) = a.cq.failed(tag, Cause::Flushed);
        assert_says(flushed, &["the first failure was", "did not answer"]);
    }
}

fn a_packet_that_is_lost_at_the_psn_wrap_is_sent_again<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    for lost in 0..4 {
        let first_psn = Psn::new(0xff_fffe);
        let (mut a, _b) = rig.sized_pair(QpOptions { first_psn, ..shallow(4) });
        let region = rig.b.domain.region(BUFFER, Access::WRITE).unwrap();
        let mut frames = 0..;
        rig.a.card.set_filter(move |_, _| match frames.next() {
            frame if frame == Some(lost) => Verdict::Drop,
            _ => Verdict::Pass,
        });
        a.send
            .write(filled(&mut a.pool, 1, BUFFER), region.remote(), Request::signalled(1))
            .unwrap();
        a.cq.sent(1);
        assert_eq!(contents(&region, 0, BUFFER), pattern(1, BUFFER));
        let packets = a.control.endpoint().unwrap().mtu.packets(BUFFER as u32);
        assert_eq!(a.control.query().unwrap().send_psn.get(), packets - 2);
    }
    assert_eq!(rig.a.counter("packet_seq_err") + rig.a.counter("local_ack_timeout_err"), 4);
}
