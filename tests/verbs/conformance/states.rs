//! Every change of a queue pair's state, draining, and reuse after a reset.

use std::time::Duration;

use hcakit::emu::Verdict;
use hcakit::{
    Access, Cause, DATAGRAM_HEADER, Event, Inline, Path, Post, PostDatagram, QpOptions, QpState,
    Request, Retries, Transition, Why,
};
use hcakit_verbs::driver::Family;
use hcakit_verbs::{QpControl, QueuePair};

use crate::rig::{
    BUFFER, BUFFERS, Done, End, Subject, assert_says, connect, filled, pattern, refusal, shallow,
};

cases!(
    each_state_takes_only_its_own_changes_and_can_be_reset,
    each_step_of_a_connection_takes_effect,
    a_drain_returns_every_silent_request,
    a_reset_waits_until_everything_is_back,
    a_lending_queue_lends_again_after_a_reset,
    a_reset_gives_a_half_filled_shared_receive_back,
    unreliable_queue_pairs_can_be_reset,
);

const UPDATE: Transition = Transition::Update { access: None, rnr_delay: None, qkey: None };
const TO_SEND: Transition = Transition::ReadyToSend {
    read_depth: 1,
    ack_timeout: Some(Duration::from_millis(10)),
    retries: 7,
    rnr_retries: Retries::Forever,
};

fn to_receive_from<F: Family>(peer: &QpControl<F>) -> Transition {
    let peer = peer.endpoint().unwrap();
    Transition::ReadyToReceive {
        path: Path { route: peer.address.into(), qp: peer.qp, mtu: peer.mtu },
        psn: peer.psn,
        access: Access::READ,
        read_depth: 1,
        rnr_delay: Duration::from_micros(100),
    }
}

fn reset<F: Family, K>(end: End<'_, F, K>) -> End<'_, F, K> {
    let End { control, send, receive, pool, cq } = end;
    let mut qp = QueuePair { control, send, receive };
    qp.reset().unwrap();
    End { control: qp.control, send: qp.send, receive: qp.receive, pool, cq }
}

/// An odd number of messages each way, which leaves every ring away from its start.
fn converse<'a, F: Family>(a: &mut End<'a, F>, b: &mut End<'a, F>) {
    let (mut from, mut to) = (a, b);
    for tag in 0..14 {
        to.post_receives([tag]);
        from.send.send(filled(&mut from.pool, tag, 5000), Request::signalled(tag)).unwrap();
        assert_eq!(*to.cq.received(tag).1, pattern(tag, 5000));
        from.cq.sent(tag);
        (from, to) = (to, from);
    }
}

fn each_state_takes_only_its_own_changes_and_can_be_reset<F: Family>(subject: &Subject<F>) {
    use QpState::{Error, Init, ReadyToReceive, ReadyToSend};
    let rig = subject.rig();
    let (mut a, mut b) = (rig.a.end(&shallow(4)), rig.b.end(&shallow(4)));
    let number = a.control.number();
    for (steps, start) in [
        (&[][..], Init),
        (&[0], ReadyToReceive),
        (&[0, 1], ReadyToSend),
        (&[3], Error),
        (&[0, 3], Error),
        (&[0, 1, 3], Error),
    ] {
        for (change, from, to) in [
            (0, Init, ReadyToReceive),
            (1, ReadyToReceive, ReadyToSend),
            (2, ReadyToSend, ReadyToSend),
            (3, start, Error),
        ] {
            let changes = [to_receive_from(&b.control), TO_SEND, UPDATE, Transition::Error];
            steps.iter().for_each(|step| a.control.modify(&changes[*step]).unwrap());
            let outcome = a.control.modify(&changes[change]);
            if from == start {
                outcome.unwrap();
            } else {
                assert_says(refusal(outcome), &[&format!("{start:?},"), &format!("{from:?}")]);
            }
            assert_eq!(a.control.query().unwrap().state, if from == start { to } else { start });

            a = reset(a);
            let status = a.control.query().unwrap();
            assert_eq!((status.state, status.path, a.control.number()), (Init, None, number));
            assert_eq!(a.send.nothing(Request::silent(0)), Err(Why::NotConnected));
            connect(&a.control, &b.control);
            converse(&mut a, &mut b);
            (a, b) = (reset(a), reset(b));
        }
    }
}

fn each_step_of_a_connection_takes_effect<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let (mut a, mut b) = (rig.a.end(&shallow(4)), rig.b.end(&shallow(4)));
    let region = rig.b.domain.region(8, Access::WRITE).unwrap();
    b.post_receives([1]);
    b.control.modify(&to_receive_from(&a.control)).unwrap();
    a.control.connect(&b.control.endpoint().unwrap(), &Default::default()).unwrap();
    a.send.send(Inline(b"first"), Request::silent(0)).unwrap();
    b.cq.received(1);
    assert_eq!(rig.b.events(), [Event::Established(b.control.number())]);
    assert_eq!(b.send.nothing(Request::silent(0)), Err(Why::NotConnected));
    b.control.modify(&TO_SEND).unwrap();

    for access in [Access::WRITE, Access::READ] {
        let update = Transition::Update { access: Some(access), rnr_delay: None, qkey: None };
        b.control.modify(&update).unwrap();
        assert_eq!(b.control.query().unwrap().access, access);
        a.send.write(Inline(b"x"), region.remote(), Request::signalled(2)).unwrap();
        assert_eq!(matches!(a.cq.next(), Done::Sent(..)), access.write);
    }
}

fn a_drain_returns_every_silent_request<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let (mut a, mut b) = rig.pair();
    for tag in 0..5 {
        a.send.send(filled(&mut a.pool, tag, 8), Request::silent(tag)).unwrap();
    }
    a.send.nothing(Request::signalled(9)).unwrap();
    b.post_receives(0..4);
    a.cq.expect_nothing();
    b.post_receives(4..6);
    assert_eq!(a.cq.sent(9).len(), 5);
    assert_eq!(b.cq.rest().len(), 5);
}

fn a_reset_waits_until_everything_is_back<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let (mut a, mut b) = rig.sized_pair(shallow(4));
    a.post_receives([1]);
    b.post_receives([2]);
    a.send.send(filled(&mut a.pool, 0, 8), Request::silent(3)).unwrap();
    b.cq.received(2);

    let End { control, send, receive, pool, mut cq } = a;
    let mut qp = QueuePair { control, send, receive };
    assert_says(refusal(qp.reset()), &["outstanding", "error state"]);
    qp.control.modify(&Transition::Error).unwrap();
    cq.failed(1, Cause::Flushed);
    assert_says(refusal(qp.reset()), &["signalled"]);
    qp.send.nothing(Request::signalled(4)).unwrap();
    assert_eq!(cq.failed(4, Cause::Flushed).1.len(), 1);
    std::mem::swap(&mut qp.send, &mut b.send);
    assert_says(refusal(qp.reset()), &["different queue pairs"]);
    std::mem::swap(&mut qp.send, &mut b.send);

    let a = End { control: qp.control, send: qp.send, receive: qp.receive, pool, cq };
    let (mut a, mut b) = (reset(a), reset(b));
    assert_eq!(a.pool.available(), BUFFERS);
    connect(&a.control, &b.control);
    converse(&mut a, &mut b);
}

fn a_lending_queue_lends_again_after_a_reset<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let (mut a, mut b) = rig.sized_pair(shallow(4));
    for _ in 0..3 {
        b.receive.lend(&mut b.pool).unwrap();
        for turn in 0..7 {
            a.send.send(Inline(&[turn]), Request::signalled(0)).unwrap();
            assert!(matches!(b.cq.next(), Done::Lent(_, data) if data == [turn]));
            a.cq.sent(0);
        }
        b.control.modify(&Transition::Error).unwrap();
        assert_eq!(b.cq.rest().len(), 4);
        assert_eq!(b.pool.available(), BUFFERS);
        (a, b) = (reset(a), reset(b));
        connect(&a.control, &b.control);
    }
    converse(&mut a, &mut b);
}

fn a_reset_gives_a_half_filled_shared_receive_back<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let cq = rig.b.cq();
    let mut queue = rig.b.domain.shared_queue(cq.handle(), 3, 1).unwrap();
    let options = QpOptions { shared: Some(queue.handle().clone()), ..shallow(4) };
    let mut b = rig.b.seat(rig.b.domain.queue_pair(cq.handle(), cq.handle(), &options), cq);
    for _ in 0..3 {
        let mut a = rig.a.end(&shallow(4));
        connect(&a.control, &b.control);
        (1..=2).for_each(|tag| queue.post(b.pool.take().unwrap(), tag).unwrap());
        let mut verdicts = [Verdict::Pass; 3].into_iter();
        rig.a.card.set_filter(move |_, _| verdicts.next().unwrap_or(Verdict::Drop));
        a.send.send(Inline(b"whole"), Request::signalled(0)).unwrap();
        a.cq.sent(0);
        a.send.send(filled(&mut a.pool, 0, BUFFER), Request::silent(0)).unwrap();
        rig.b.run(Duration::from_millis(1));
        b = reset(b);
        assert_eq!(&*b.cq.received(1).1, b"whole");
        assert_eq!(b.cq.failed(2, Cause::Flushed).1.len(), 1);
    }
}

fn unreliable_queue_pairs_can_be_reset<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let [mut a, mut b] = [&rig.a, &rig.b].map(|node| node.unreliable_end(&shallow(4)));
    let region = rig.b.domain.region(8, Access::READ).unwrap();
    for _ in 0..2 {
        connect(&a.control, &b.control);
        converse(&mut a, &mut b);
        a.send.read(filled(&mut a.pool, 0, 8), region.remote(), Request::silent(1)).unwrap();
        a.cq.failed(1, Cause::LocalOperation);
        assert_eq!(a.control.query().unwrap().state, QpState::SendError);
        (a, b) = (reset(a), reset(b));
    }

    let [mut a, mut b] = [&rig.a, &rig.b].map(|node| node.datagram_end(&shallow(4)));
    let to = rig.a.destination(&b.control);
    for _ in 0..3 {
        assert_says(refusal(a.control.modify(&TO_SEND)), &["ReadyToSend,"]);
        b.post_receives([1]);
        a.send.send_to(Inline(b"again"), &to, Request::signalled(2)).unwrap();
        assert_eq!(&b.cq.received(1).1[DATAGRAM_HEADER..], b"again");
        a.cq.sent(2);
        b.control.modify(&Transition::Error).unwrap();
        (a, b) = (reset(a), reset(b));
    }
}
