//! Fast registration and both kinds of invalidation.

use std::sync::Arc;
use std::time::Duration;

use hcakit::{
    Access, Cause, DmaAccess, Error, FastKey, Inline, Placement, Post, QpOptions, Region, Remote,
    Request, Why, Work,
};
use hcakit_verbs::driver::Family;

use crate::rig::{
    BUFFER, End, Node, Rig, Subject, assert_says, contents, filled, pattern, refusal, shallow,
};

cases!(
    a_key_gives_one_part_with_one_access_at_a_time,
    a_peer_uses_a_key_and_invalidates_it,
    a_peer_cannot_invalidate_a_regions_own_key,
    a_valid_key_cannot_be_bound,
    a_wrong_binding_is_refused_and_changes_nothing,
    a_dropped_key_outlives_its_requests,
);

const LEN: usize = 3 * BUFFER;

fn pair<F: Family>(rig: &Rig<F>) -> (End<'_, F>, End<'_, F>) {
    rig.sized_pair(QpOptions { fast_keys: true, max_inline: 12, ..shallow(2) })
}

fn keyed<F: Family>(node: &Node<F>) -> (Arc<Region>, FastKey) {
    let region = Arc::new(node.domain.register(vec![0; LEN], Access::LOCAL).unwrap());
    let key = node.domain.fast_key(&region).unwrap();
    (region, key)
}

/// Tries one request of `a`'s on a connection of its own, as a refusal ends that.
fn is_allowed<F: Family>(rig: &Rig<F>, access: Access, at: Remote) -> bool {
    let (mut a, _b) = rig.pair();
    let request = Request::signalled(1);
    match access {
        Access::READ => a.send.read(filled(&mut a.pool, 0, 1), at, request).unwrap(),
        Access::WRITE => a.send.write(filled(&mut a.pool, 0, 1), at, request).unwrap(),
        _ => a.send.fetch_add(filled(&mut a.pool, 0, 8), at, 1, request).unwrap(),
    }
    match a.cq.next() {
        crate::rig::Done::Failed(failure, _) => assert_eq!(failure.cause, Cause::RemoteAccess),
        _ => return true,
    }
    false
}

fn a_key_gives_one_part_with_one_access_at_a_time<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let (_a, mut b) = pair(&rig);
    let (region, mut key) = keyed(&rig.b);
    let mut last = Remote { key: key.key(), ..region.remote() };
    let kinds = [Access::ATOMIC, Access::READ, Access::WRITE];
    for (access, range) in kinds.into_iter().zip([0..LEN, 4088..4104, BUFFER + 8..LEN - 1]) {
        assert!(!is_allowed(&rig, Access::WRITE, last));
        let at = b.send.bind(&mut key, range.clone(), access, Request::signalled(1)).unwrap();
        b.cq.sent(1);
        assert_eq!(at.address, region.remote().address + range.start as u64);
        assert_eq!(kinds.map(|kind| is_allowed(&rig, kind, at)), kinds.map(|kind| kind == access));
        assert!(!is_allowed(&rig, access, Remote { key: last.key, ..at }));
        if access != Access::ATOMIC {
            let edges = [u64::MAX, range.len() as u64 - 1, range.len() as u64];
            assert_eq!(
                edges.map(|by| is_allowed(&rig, access, at.offset(by))),
                [false, true, false]
            );
        }
        b.send.invalidate(&mut key, Request::signalled(2)).unwrap();
        b.cq.sent(2);
        assert!(!is_allowed(&rig, access, at));
        last = at;
    }
}

/// More turns than a key has numbers, on a ring so small that requests straddle its end.
fn a_peer_uses_a_key_and_invalidates_it<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let (mut a, mut b) = pair(&rig);
    let (region, mut key) = keyed(&rig.b);
    let first = key.key().0;
    for turn in 0..150 {
        let (start, len) = (turn as usize * 211, 1 + turn as usize * 97);
        a.post_receives([1]);
        b.post_receives([2]);
        let mut batch = b.send.batch();
        let at = batch.bind(&mut key, start..start + len, Access::WRITE, Request::silent(0));
        batch.send(Inline(&at.unwrap().to_bytes()), Request::signalled(3)).unwrap();
        drop(batch);
        b.cq.sent(3);
        assert_eq!(key.key().0 & !0xfe, first & !0xfe);

        let at = Remote::from_bytes((*a.cq.received(1).1).try_into().unwrap());
        a.send.write(filled(&mut a.pool, turn, len), at, Request::silent(0)).unwrap();
        a.send.send_invalidate(Inline(b"done"), at.key, Request::signalled(4)).unwrap();
        a.cq.sent(4);
        let (message, _) = b.cq.received(2);
        assert_eq!((message.invalidated, message.immediate), (Some(key.key()), None));
        assert_eq!(contents(&region, start, len), pattern(turn, len));
        assert!(turn % 50 != 0 || !is_allowed(&rig, Access::WRITE, at));
    }
}

fn a_peer_cannot_invalidate_a_regions_own_key<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let (mut a, mut b) = pair(&rig);
    let region = rig.b.domain.region(8, Access::READ).unwrap();
    b.post_receives([1]);
    a.send.send_invalidate(Inline(b"x"), region.remote().key, Request::silent(2)).unwrap();
    a.cq.failed(2, Cause::RemoteAccess);
    assert!(is_allowed(&rig, Access::READ, region.remote()));
}

fn a_valid_key_cannot_be_bound<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let (_a, mut b) = pair(&rig);
    let (_region, mut key) = keyed(&rig.b);
    let first = b.send.bind(&mut key, ..8, Access::READ, Request::silent(1)).unwrap();
    let second = b.send.bind(&mut key, 8.., Access::READ, Request::silent(2)).unwrap();
    let (failure, _) = b.cq.failed(2, Cause::KeyOperation);
    assert_eq!(failure.work, Work::Key);
    assert_says(failure, &["invalidated first"]);
    assert_says(rig.b.card.take_violations().concat(), &["not free"]);
    assert_eq!([first, second].map(|at| is_allowed(&rig, Access::READ, at)), [true, false]);
    drop(key);
    assert!(!is_allowed(&rig, Access::READ, first));
}

fn a_wrong_binding_is_refused_and_changes_nothing<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let ((mut a, mut b), (_c, mut plain)) = (pair(&rig), rig.pair());
    let (region, mut key) = keyed(&rig.b);
    let (number, request) = (key.key(), Request::signalled(1));
    let read = Access::READ;
    assert_says(refusal(b.send.bind(&mut key, ..=LEN, read, request)), &[&LEN.to_string()]);
    assert_says(refusal(b.send.bind(&mut key, 5..5, read, request)), &["length is 0"]);
    assert_says(refusal(plain.send.bind(&mut key, .., read, request)), &["`fast_keys`"]);
    assert_says(refusal(a.send.invalidate(&mut key, request)), &["another domain"]);
    assert_says(refusal(rig.a.domain.fast_key(&region)), &["another adapter"]);
    let (cq, options) = (rig.b.cq(), QpOptions { fast_keys: true, ..shallow(1) });
    let unreliable = rig.b.domain.unreliable_pair(cq.handle(), cq.handle(), &options);
    assert_says(refusal(unreliable), &["reliable connection"]);
    let placement = Placement { access: DmaAccess::Read, ..Placement::default() };
    let read_only = Arc::new(rig.b.domain.region_in(8, Access::LOCAL, placement).unwrap());
    let mut other = rig.b.domain.fast_key(&read_only).unwrap();
    assert_says(refusal(b.send.bind(&mut other, .., Access::WRITE, request)), &["read-only"]);

    let at = b.send.bind(&mut key, .., read, request.rehearse_if(true)).unwrap();
    b.cq.sent(1);
    assert!(!is_allowed(&rig, read, at));
    while b.send.nothing(Request::silent(0)).is_ok() {}
    assert!(matches!(b.send.bind(&mut key, .., read, request), Err(Error::Refused(Why::Full))));
    assert_eq!(key.key(), number);
}

/// Otherwise a binding that ran late would give the next key this one's memory.
fn a_dropped_key_outlives_its_requests<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let (_a, mut b) = pair(&rig);
    let (region, mut key) = keyed(&rig.b);
    (subject.delay_dma)(&rig.b.card, Duration::from_millis(100));
    let at = b.send.bind(&mut key, .., Access::READ, Request::signalled(1)).unwrap();
    drop(key);
    let (_other, mut next) = keyed(&rig.b);
    assert_eq!(Arc::strong_count(&region), 2);
    b.cq.sent(1);
    b.send.bind(&mut next, .., Access::READ, Request::signalled(2)).unwrap();
    b.cq.sent(2);
    assert!(!is_allowed(&rig, Access::READ, at));
    assert_eq!(Arc::into_inner(region).unwrap().into_vec().unwrap().len(), LEN);
}
