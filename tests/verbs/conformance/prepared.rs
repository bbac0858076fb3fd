//! Requests that are written ahead, and requests that are only rehearsed.

use hcakit::{Access, DATAGRAM_HEADER, Error, Inline, Post, PostDatagram, QpOptions, Request, Why};
use hcakit_verbs::driver::Family;

use crate::rig::{Subject, assert_says, contents, filled, pattern, refusal, shallow};

cases!(
    a_prepared_request_is_changed_across_the_end_of_the_ring,
    a_prepared_datagram_is_changed_across_the_end_of_the_ring,
    a_withdrawn_request_is_never_sent_and_takes_no_room,
    a_rehearsal_completes_and_sends_nothing,
);

const LONGEST: usize = 200;

fn roomy() -> QpOptions {
    QpOptions { max_inline: LONGEST as u32, ..shallow(2) }
}

/// Templates of many lengths, each with where to change it and what it then is.
fn changes() -> impl Iterator<Item = (Vec<u8>, usize, Vec<u8>)> {
    let mut random = fastrand::Rng::with_seed(1);
    (0..100).map(move |seed| {
        let template = pattern(seed, random.usize(..=LONGEST));
        let offset = random.usize(..=template.len().min(20));
        let changed = [&template[..offset], &pattern(!seed, template.len() - offset)].concat();
        (template, offset, changed)
    })
}

fn a_prepared_request_is_changed_across_the_end_of_the_ring<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let (mut a, mut b) = rig.sized_pair(roomy());
    let region = rig.b.domain.region(LONGEST, Access::WRITE).unwrap();
    for (template, offset, changed) in changes() {
        b.post_receives([1]);
        for write in [false, true] {
            let mut prepared = match write {
                false => a.send.prepare_send(&template, Request::signalled(2)),
                true => a.send.prepare_write(&template, region.remote(), Request::signalled(2)),
            }
            .unwrap();
            a.cq.expect_nothing();
            assert_says(refusal(prepared.write(offset + 1, &changed[offset..])), &["payload"]);
            prepared.write(offset, &changed[offset..]).unwrap();
            prepared.fire();
            a.cq.sent(2);
        }
        assert_eq!(*b.cq.received(1).1, changed);
        assert_eq!(contents(&region, 0, changed.len()), changed);
    }
}

fn a_prepared_datagram_is_changed_across_the_end_of_the_ring<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let [mut a, mut b] = [&rig.a, &rig.b].map(|node| node.datagram_end(&roomy()));
    let to = rig.a.destination(&b.control);
    for (template, offset, changed) in changes() {
        b.post_receives([1]);
        let mut prepared = a.send.prepare_send_to(&template, &to, Request::signalled(2)).unwrap();
        prepared.write(offset, &changed[offset..]).unwrap();
        prepared.fire();
        a.cq.sent(2);
        assert_eq!(b.cq.received(1).1[DATAGRAM_HEADER..], changed);
    }
}

/// The withdrawn ones are signalled and the rest are not, so the queue would stay full if it counted
/// on a completion that never comes.
fn a_withdrawn_request_is_never_sent_and_takes_no_room<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let (mut a, mut b) = rig.sized_pair(roomy());
    for (template, _, changed) in changes() {
        b.post_receives([1]);
        rig.a
            .until(|| {
                a.cq.try_next();
                match a.send.prepare_send(&pattern(0, LONGEST), Request::signalled(9)) {
                    Err(Error::Refused(Why::Full)) => None,
                    prepared => Some(prepared.map(drop)),
                }
            })
            .unwrap();
        drop(a.send.prepare_send(&template, Request::signalled(9)).unwrap());
        a.send.send(Inline(&changed), Request::silent(2)).unwrap();
        assert_eq!(*b.cq.received(1).1, changed);
    }
    assert_says(refusal(a.send.prepare_send(&[0; 999], Request::silent(0))), &["`max_inline`"]);
}

fn a_rehearsal_completes_and_sends_nothing<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let (mut a, mut b) = rig.pair();
    let mut datagrams = rig.a.datagram_end(&QpOptions::default());
    let to = rig.a.destination(&rig.b.datagram_end(&QpOptions::default()).control);
    let region = rig.b.domain.region(8, Access::READ | Access::WRITE | Access::ATOMIC).unwrap();
    let (at, silent) = (region.remote(), Request::silent(0).rehearse_if(true));
    let (wire, psn) = (rig.a.card.counters(), a.control.query().unwrap().send_psn);
    b.post_receives([1]);

    a.send.send(filled(&mut a.pool, 1, 8), silent.with_immediate(7)).unwrap();
    a.send.write(filled(&mut a.pool, 1, 8), at, silent).unwrap();
    a.send.read(filled(&mut a.pool, 1, 8), at, silent).unwrap();
    a.send.fetch_add(filled(&mut a.pool, 1, 8), at, 1, silent).unwrap();
    a.send.prepare_send(b"not this", silent).unwrap().fire();
    a.send.send(Inline(b"nor this"), silent.signal_if(true)).unwrap();
    assert!(a.cq.sent(0).iter().map(|buf| buf.to_vec()).eq(vec![pattern(1, 8); 4]));
    datagrams.send.send_to(Inline(b"nor this"), &to, silent.signal_if(true)).unwrap();
    datagrams.cq.sent(0);
    b.cq.expect_nothing();
    assert_eq!((rig.a.card.counters(), a.control.query().unwrap().send_psn), (wire, psn));

    a.send.send(Inline(b"this"), silent.rehearse_if(false)).unwrap();
    assert_eq!((&*b.cq.received(1).1, region.load(0).unwrap()), (&b"this"[..], 0));
}
