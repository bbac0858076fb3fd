//! Each request of a reliable connection.

use hcakit::{Access, Buf, Inline, Post, QpOptions, Request};
use hcakit_verbs::driver::Family;

use crate::rig::{BUFFER, BUFFERS, Done, Subject, contents, filled, pattern, shallow};

cases!(
    sends_writes_and_reads_carry_every_size,
    a_message_of_many_packets_moves_between_regions,
    immediate_data_arrives_with_sends_and_writes,
    empty_requests_complete_with_no_bytes,
    lists_gather_and_scatter_around_empty_parts,
    spans_gather_and_scatter,
    one_completion_frees_the_silent_requests_before_it,
    a_batch_is_sent_when_it_is_dropped,
    a_lending_queue_posts_itself_again,
    atomics_return_the_old_word,
    completions_are_stamped_in_order,
);

/// Each side of a segment, a block and a packet.
const SIZES: [usize; 13] = [0, 1, 15, 16, 17, 63, 64, 1023, 1025, 4095, 4096, 4097, BUFFER];

fn sends_writes_and_reads_carry_every_size<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let (mut a, mut b) = rig.pair();
    let region = rig.b.domain.region(BUFFER + 2, Access::READ | Access::WRITE).unwrap();
    let place = region.remote().offset(1);
    for (tag, len) in (0..).zip(SIZES) {
        b.post_receives([!tag]);
        a.send.send(filled(&mut a.pool, tag, len), Request::signalled(tag)).unwrap();
        let (message, buf) = b.cq.received(!tag);
        assert_eq!((message.qp, message.len as usize), (b.control.number(), len));
        assert_eq!((message.immediate, message.written), (None, false));
        assert_eq!(*buf, pattern(tag, len));
        assert_eq!(a.cq.sent(tag).len(), 1);

        a.send.write(filled(&mut a.pool, !tag, len), place, Request::signalled(1)).unwrap();
        a.cq.sent(1);
        assert_eq!(contents(&region, 0, len + 2), [&[0], &*pattern(!tag, len), &[0]].concat());

        a.send.read(filled(&mut a.pool, 0, len), place, Request::signalled(2)).unwrap();
        assert_eq!(*a.cq.sent(2)[0], pattern(!tag, len));
    }
    assert_eq!((a.pool.available(), b.pool.available()), (BUFFERS, BUFFERS));
}

fn a_message_of_many_packets_moves_between_regions<F: Family>(subject: &Subject<F>) {
    const LEN: usize = (3 << 20) + 5;
    let rig = subject.rig();
    let (mut a, _b) = rig.pair();
    let local = rig.a.domain.region(2 * LEN, Access::LOCAL).unwrap();
    let remote = rig.b.domain.region(LEN, Access::READ | Access::WRITE).unwrap();
    local.write(0, &pattern(1, LEN)).unwrap();
    a.send.write(local.span(..LEN).unwrap(), remote.remote(), Request::silent(1)).unwrap();
    a.send.read(local.span(LEN..).unwrap(), remote.remote(), Request::signalled(2)).unwrap();
    assert!(a.cq.sent(2).is_empty());
    assert!(contents(&local, LEN, LEN) == pattern(1, LEN));
}

fn immediate_data_arrives_with_sends_and_writes<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let (mut a, mut b) = rig.pair();
    let region = rig.b.domain.region(2 * BUFFER, Access::WRITE).unwrap();
    b.post_receives([1, 2]);

    a.send.send(Inline(b"sent"), Request::silent(1).with_immediate(0x0102_0304)).unwrap();
    let (message, buf) = b.cq.received(1);
    assert_eq!((message.immediate, message.written), (Some(0x0102_0304), false));
    assert_eq!(&*buf, b"sent");

    // It is longer than the receive's buffer, which it does not use.
    let parts = [filled(&mut a.pool, 1, BUFFER), filled(&mut a.pool, 2, 9)];
    a.send.write(parts, region.remote(), Request::silent(2).with_immediate(0)).unwrap();
    let (message, buf) = b.cq.received(2);
    assert_eq!((message.immediate, message.written), (Some(0), true));
    assert_eq!((message.len as usize, buf.len()), (BUFFER + 9, 0));
    assert_eq!(contents(&region, BUFFER, 9), pattern(2, 9));
}

fn empty_requests_complete_with_no_bytes<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let (mut a, mut b) = rig.pair();
    let there = rig.b.domain.region(8, Access::READ | Access::WRITE).unwrap();
    let here = rig.a.domain.region(8, Access::LOCAL).unwrap();
    let nothing = here.span(4..4).unwrap();
    b.post_receives(0..4);
    a.send.send(Inline(&[]), Request::silent(0)).unwrap();
    a.send.send(nothing, Request::silent(1)).unwrap();
    a.send.send(Vec::<Buf>::new(), Request::silent(2)).unwrap();
    a.send.write(nothing, there.remote(), Request::silent(3).with_immediate(7)).unwrap();
    a.send.read(nothing, there.remote(), Request::signalled(4)).unwrap();
    a.cq.sent(4);
    for tag in 0..4 {
        let (message, buf) = b.cq.received(tag);
        assert_eq!((message.len, buf.len()), (0, 0));
    }

    b.receive.post(there.span(..0).unwrap(), 5).unwrap();
    a.send.send(nothing, Request::silent(5)).unwrap();
    assert!(matches!(b.cq.next(), Done::Scattered(message, _) if message.len == 0));
}

fn lists_gather_and_scatter_around_empty_parts<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let (mut a, mut b) =
        rig.sized_pair(QpOptions { max_parts: 5, max_receive_parts: 4, ..Default::default() });
    let mut small = rig.b.domain.pool(3, 100).unwrap();
    for lens in [[0, 70, 80], [70, 0, 80], [70, 80, 0], [1, 2, 297], [0, 0, 0]] {
        b.receive.post(small.take_many(3).collect::<Vec<_>>(), 1).unwrap();
        let parts = lens.map(|len| filled(&mut a.pool, len as u64, len));
        let whole: Vec<u8> = parts.iter().flat_map(|part| part.to_vec()).collect();
        a.send.send(parts, Request::signalled(2)).unwrap();

        let Done::Scattered(message, parts) = b.cq.next() else { panic!("not scattered") };
        assert_eq!((message.len as usize, parts.len()), (whole.len(), 3));
        assert_eq!(parts.iter().flat_map(|part| part.to_vec()).collect::<Vec<_>>(), whole);
        assert_eq!(a.cq.sent(2).iter().map(|part| part.len()).collect::<Vec<_>>(), lens);
    }
}

fn spans_gather_and_scatter<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let (mut a, _b) = rig.sized_pair(QpOptions { max_parts: 3, ..Default::default() });
    let here = rig.a.domain.region(16, Access::LOCAL).unwrap();
    let there = rig.b.domain.region(8, Access::READ | Access::WRITE).unwrap();
    here.write(0, b"abcdefgh........").unwrap();
    let from = [5..8, 3..3, 0..5].map(|range| here.span(range).unwrap());
    let into = [14..16, 8..14].map(|range| here.span(range).unwrap());
    a.send.write(&from[..], there.remote(), Request::silent(1)).unwrap();
    a.send.read(&into[..], there.remote(), Request::signalled(2)).unwrap();
    a.cq.sent(2);
    assert_eq!(contents(&there, 0, 8), b"fghabcde");
    assert_eq!(contents(&here, 8, 8), b"habcdefg");
}

fn one_completion_frees_the_silent_requests_before_it<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let (mut a, mut b) = rig.pair();
    b.post_receives(0..12);
    for tag in 0..6 {
        let request = Request::silent(tag).signal_if(tag == 3);
        a.send.send(Inline(&[0; 60]), Request::silent(tag)).unwrap();
        a.send.send(filled(&mut a.pool, 0, tag as usize), request).unwrap();
    }
    let lens = |bufs: Vec<Buf>| bufs.iter().map(|buf| buf.len()).collect::<Vec<_>>();
    assert_eq!(lens(a.cq.sent(3)), [0, 1, 2, 3]);
    a.cq.expect_nothing();
    assert_eq!(a.pool.available(), BUFFERS - 2);
    a.send.nothing(Request::signalled(9)).unwrap();
    assert_eq!(lens(a.cq.sent(9)), [4, 5]);
}

fn a_batch_is_sent_when_it_is_dropped<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let (mut a, mut b) = rig.pair();
    let mut receives = b.receive.batch();
    for (buf, tag) in b.pool.take_many(20).zip(0..) {
        receives.post(buf, tag).unwrap();
    }
    drop(receives);

    drop(a.send.batch());
    let mut batch = a.send.batch();
    for tag in 0..20 {
        batch
            .send(filled(&mut a.pool, tag, 99), Request::silent(tag).signal_if(tag == 19))
            .unwrap();
    }
    b.cq.expect_nothing();
    drop(batch);
    assert_eq!(a.cq.sent(19).len(), 20);
    assert_eq!(b.cq.queue.poll_each(0, |_| unreachable!()), 0);
    assert_eq!(b.cq.queue.poll_each(7, |_| {}), 7);
    for tag in 7..20 {
        assert_eq!(*b.cq.received(tag).1, pattern(tag, 99));
    }
}

fn a_lending_queue_posts_itself_again<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let (mut a, mut b) = rig.sized_pair(shallow(4));
    let depth = b.receive.depth();
    assert!(b.receive.lend(&mut rig.b.domain.pool(depth as usize - 1, 8).unwrap()).is_err());
    b.receive.lend(&mut b.pool).unwrap();
    assert!(b.receive.lend(&mut b.pool).is_err());
    assert!(b.receive.post(b.pool.take().unwrap(), 0).is_err());
    for turn in 0..40 {
        let len = SIZES[turn as usize % SIZES.len()];
        a.send.send(filled(&mut a.pool, turn, len), Request::signalled(turn)).unwrap();
        let Done::Lent(message, data) = b.cq.next() else { panic!("not lent") };
        assert_eq!((message.tag, data), (turn % u64::from(depth), pattern(turn, len)));
        a.cq.sent(turn);
    }
    drop((b.control, b.send, b.receive));
    assert_eq!(b.cq.rest().len(), depth as usize);
    assert_eq!(b.pool.available(), BUFFERS);
}

fn atomics_return_the_old_word<F: Family>(subject: &Subject<F>) {
    const FIRST: u64 = 0x0102_0304_0506_07ff;
    let rig = subject.rig();
    let (mut a, _b) = rig.pair();
    let region = rig.b.domain.region(16, Access::ATOMIC).unwrap();
    let (at, request) = (region.remote().offset(8), Request::signalled(0));
    region.store(8, FIRST).unwrap();
    let mut words = rig.a.domain.pool(3, 8).unwrap();
    a.send.fetch_add(words.take().unwrap(), at, 2, request).unwrap();
    a.send.compare_swap(words.take().unwrap(), at, FIRST, 5, request).unwrap();
    a.send.compare_swap(words.take().unwrap(), at, FIRST + 2, 6, request).unwrap();
    for old in [FIRST, FIRST + 2, FIRST + 2] {
        assert_eq!(*a.cq.sent(0)[0], old.to_ne_bytes());
    }
    assert_eq!((region.load(0).unwrap(), region.load(8).unwrap()), (0, 6));
}

fn completions_are_stamped_in_order<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let (mut a, _b) = rig.pair();
    let [first, second] = [(); 2].map(|()| {
        a.send.nothing(Request::signalled(0)).unwrap();
        let [Done::Sent(sent, _)] = &a.cq.rest()[..] else { panic!("not sent") };
        sent.time.0
    });
    let milliseconds = (second - first) / u64::from(rig.a.adapter.info().clock_khz);
    assert!((999..=1001).contains(&milliseconds), "a second took {milliseconds} ms");
}
