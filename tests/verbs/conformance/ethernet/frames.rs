//! Sending and receiving frames.

use hcakit::{Cause, Filter, Inline, Offload, PostFrame, QpOptions, Request, Work};
use hcakit_verbs::driver::Family;

use super::{BUFFERS, Head, Tap, mac_of, plain_frame};
use crate::conformance::MLX5_INFINIBAND;
use crate::rig::{Done, Subject, assert_says, pattern, refusal, shallow};

ethernet_cases![
    checksums_are_filled_in_and_checked,
    a_frame_is_gathered_and_scattered_at_any_cut,
    frames_of_every_kind_wrap_both_rings,
    a_frame_that_is_too_long_fails_alone,
    frames_without_a_receive_are_counted,
    stopping_or_dropping_flushes,
    options_out_of_range_are_refused,
];

fn checksums_are_filled_in_and_checked<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let [mut a, mut b] = [&rig.a, &rig.b].map(Tap::lending);
    let _flow = b.steer(Filter::default());
    let mut last = None;
    for to in ["192.0.2.2:7", "[2001:db8::2]:7"] {
        let udp = Head::udp(mac_of(&rig.b), to);
        for head in [udp, udp.tcp(), Head { vlan: Some(5), ..udp }] {
            let payload = pattern(1, 33);
            let (good, blank) = (head.with(&payload), head.unsummed(&payload));
            let mut spoilt = good.clone();
            *spoilt.last_mut().unwrap() ^= 1;
            for (sent, offload, arrives) in
                [(&blank, Offload::Checksums, &good), (&spoilt, Offload::None, &spoilt)]
            {
                a.send.send_frame(Inline(sent), offload, Request::silent(0)).unwrap();
                let Done::Lent(message, frame) = b.cq.next() else { panic!("nothing was lent") };
                assert_eq!((&frame, message.checksums_ok), (arrives, *arrives == good), "{head:?}");
                assert!(last.replace(message.time) < Some(message.time));
            }
        }
    }
}

fn a_frame_is_gathered_and_scattered_at_any_cut<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let options = QpOptions { max_parts: 3, max_receive_parts: 2, ..QpOptions::default() };
    let [mut a, mut b] = [&rig.a, &rig.b].map(|node| Tap::new(node, &options));
    let _flow = b.steer(Filter::default());
    let (head, payload) = (Head::udp(mac_of(&rig.b), "192.0.2.2:7"), pattern(2, 1200));
    let (blank, good) = (head.unsummed(&payload), head.with(&payload));
    for cut in 0..40 {
        b.receive.post([(); 2].map(|()| b.pool.take().unwrap()), 1).unwrap();
        let parts = [&blank[..cut], &blank[cut..300], &blank[300..]].map(|bytes| {
            let mut buf = a.pool.take().unwrap();
            buf.copy_from(bytes).map(|()| buf).unwrap()
        });
        a.send.send_frame(parts, Offload::Checksums, Request::signalled(2)).unwrap();
        assert_eq!(a.cq.sent(2).len(), 3);
        let Done::Scattered(_, parts) = b.cq.next() else { panic!("nothing was scattered") };
        assert_eq!([&*parts[0], &*parts[1]].concat(), good, "cut at {cut}");
    }
}

fn frames_of_every_kind_wrap_both_rings<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let [mut a, mut b] = [&rig.a, &rig.b].map(Tap::lending);
    let _flow = b.steer(Filter::default());
    let (head, mut random) =
        (Head::udp(mac_of(&rig.b), "192.0.2.2:7"), fastrand::Rng::with_seed(3));
    for tag in 0..600 {
        let payload = pattern(tag, random.usize(18..=86));
        let (blank, request) = (head.unsummed(&payload), Request::signalled(tag));
        match random.u8(..3) {
            0 => a.send.send_frame(Inline(&blank), Offload::Checksums, request).unwrap(),
            1 => {
                let mut buf = a.pool.take().unwrap();
                buf.copy_from(&blank).unwrap();
                a.send.batch().send_frame(buf, Offload::Checksums, request).unwrap();
            }
            _ => {
                let template = head.with(&vec![0; payload.len()]);
                drop(a.send.prepare_frame(&template, Offload::None, request).unwrap());
                let mut order =
                    a.send.prepare_frame(&template, Offload::Checksums, request).unwrap();
                order.write(template.len() - payload.len(), &payload).unwrap();
                order.fire();
            }
        }
        match a.cq.next() {
            Done::Sent(sent, _) => assert_eq!((sent.qp, sent.tag), (a.control.number(), tag)),
            other => panic!("{other:?}"),
        }
        let Done::Lent(_, frame) = b.cq.next() else { panic!("nothing was lent") };
        assert_eq!(frame, head.with(&payload));
    }
    a.send
        .send_frame(Inline(&head.frame()), Offload::None, Request::signalled(1).rehearse_if(true))
        .unwrap();
    a.cq.sent(1);
    b.cq.expect_nothing();
}

fn a_frame_that_is_too_long_fails_alone<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let head = Head::udp(mac_of(&rig.b), "192.0.2.2:7");
    let mut a = Tap::lending(&rig.a);
    for lends in [true, false] {
        let (mut b, mut small) = (Tap::new(&rig.b, &shallow(4)), rig.b.domain.pool(4, 64).unwrap());
        let _flow = b.steer(Filter::default());
        if lends {
            b.receive.lend(&mut small).unwrap();
        }
        for tag in (0..4).cycle().take(18) {
            if !lends {
                b.receive.post(small.take().unwrap(), tag).unwrap();
            }
            if tag == 1 {
                a.transmit(&head.with(&[0; 80]));
                let (failure, bufs) = b.cq.failed(tag, Cause::LocalLength);
                // The adapter will fill a lent buffer again, so it must not come back.
                assert_eq!((failure.qp, bufs.len()), (b.control.number(), usize::from(!lends)));
            } else {
                a.transmit(&head.frame());
                match b.cq.next() {
                    Done::Lent(_, frame) => assert_eq!(frame, head.frame()),
                    Done::Received(_, buf) => assert_eq!(*buf, head.frame()),
                    other => panic!("{other:?}"),
                }
            }
        }
    }
}

fn frames_without_a_receive_are_counted<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let (mut a, mut b) = (Tap::lending(&rig.a), Tap::new(&rig.b, &shallow(4)));
    let _flow = b.steer(Filter::default());
    b.receive.lend(&mut b.pool).unwrap();
    (0..7).for_each(|_| a.transmit(&plain_frame(mac_of(&rig.b))));
    assert_eq!((b.heard().len(), rig.b.counter("out_of_buffer")), (4, 3));
}

fn stopping_or_dropping_flushes<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    for stops in [true, false] {
        let tap = Tap::lending(&rig.a);
        let flow = tap.steer(Filter::everything());
        let Tap { control, mut send, receive, mut pool, mut cq } = tap;
        let (number, depth) = (control.number(), receive.depth() as usize);
        if stops {
            control.stop().and(control.stop()).unwrap();
            send.send_frame(pool.take().unwrap(), Offload::None, Request::silent(0)).unwrap();
        } else {
            drop((control, send, receive));
            cq.expect_nothing();
            drop(flow);
        }
        let receives = cq.rest().into_iter().filter(|done| match done {
            Done::Failed(failure, _) if (failure.qp, failure.cause) == (number, Cause::Flushed) => {
                failure.work == Work::Receive
            }
            other => panic!("{other:?}"),
        });
        assert_eq!(receives.count(), depth);
        assert_eq!(pool.available(), BUFFERS);
    }
}

fn options_out_of_range_are_refused<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let (cq, foreign) = (rig.a.cq(), rig.b.cq());
    let make = |options| rig.a.domain.ethernet_pair(cq.handle(), cq.handle(), &options);
    let shared = Some(rig.a.domain.shared_queue(cq.handle(), 4, 1).unwrap().handle().clone());
    assert_says(refusal(make(QpOptions { shared, ..shallow(4) })), &["shared queue"]);
    assert_says(refusal(make(QpOptions { max_inline: u32::MAX, ..shallow(4) })), &["max_inline"]);
    assert_says(refusal(make(shallow(0))), &["send_depth"]);
    let (sends, receives) = rig.a.adapter.completions_for_ethernet(&shallow(4096)).unwrap();
    assert_says(refusal(make(shallow(4096))), &[&format!("{} completions", sends + receives)]);
    let mixed = rig.a.domain.ethernet_pair(cq.handle(), foreign.handle(), &shallow(4));
    assert_says(refusal(mixed), &["another adapter"]);
}

#[test]
fn an_infiniband_port_says_that_it_has_no_raw_ethernet() {
    let rig = MLX5_INFINIBAND.rig();
    let cq = rig.a.cq();
    assert!(!rig.a.adapter.info().features.raw_ethernet);
    let pair = rig.a.domain.ethernet_pair(cq.handle(), cq.handle(), &QpOptions::default());
    assert_says(refusal(pair), &["raw Ethernet", "InfiniBand"]);
}
