//! Queues on threads of their own, and sleeping on a completion queue.

use std::os::fd::AsRawFd;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use hcakit::{Access, Completion, Inline, Post, Request, Transition, Transport, Wake};
use hcakit_verbs::driver::Family;
use hcakit_verbs::{CompletionQueue, QueuePair};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::rig::{BUFFERS, End, Subject, assert_says, connect, filled, pattern, refusal, shallow};

cases!(
    posting_and_polling_work_on_separate_threads,
    threads_make_and_drop_objects_while_events_arrive,
    a_queue_pair_is_reset_while_another_thread_polls,
    a_sleeper_is_woken_only_by_what_it_asked_for,
    the_next_completion_is_waited_for_and_a_failure_is_an_error,
    descriptors_close_on_exec,
);

/// Sleeps between polls, so a lost wake-up fails the test.
fn take<F: Family>(cq: &mut CompletionQueue<F>, count: u64, mut each: impl FnMut(Completion<'_>)) {
    let mut taken = 0;
    while taken < count {
        assert!(cq.wait(Wake::Any, Some(Duration::from_secs(30))).unwrap(), "after {taken}");
        taken += u64::from(cq.poll_each(5, &mut each));
    }
}

fn posting_and_polling_work_on_separate_threads<F: Family>(subject: &Subject<F>) {
    const MESSAGES: u64 = 5000;
    let rig = subject.threaded_rig();
    let (mut a, mut b) = rig.sized_pair(shallow(16));
    let ((room, has_room), (emptied, empties)) = (mpsc::channel(), mpsc::channel());
    b.post_receives(0..16);
    thread::scope(|scope| {
        let (send, pool, receive) = (&mut a.send, &mut a.pool, &mut b.receive);
        let (sends, receives) = (&mut a.cq.queue, &mut b.cq.queue);
        scope.spawn(move || {
            for tag in 0..MESSAGES {
                if tag >= 16 {
                    has_room.recv().unwrap();
                }
                send.send(filled(pool, tag, 100), Request::signalled(tag)).unwrap();
            }
        });
        scope.spawn(move || {
            let mut tags = 0..;
            take(sends, MESSAGES, |completion| {
                let Completion::Sent(sent, freed) = completion else { panic!("{completion:?}") };
                assert_eq!(Some(sent.tag), tags.next());
                assert!(freed.map(|buf| buf.to_vec()).eq([pattern(sent.tag, 100)]));
                let _ = room.send(());
            });
        });
        scope.spawn(move || {
            empties.iter().zip(16..).for_each(|(buf, tag)| receive.post(buf, tag).unwrap());
        });
        scope.spawn(move || {
            take(receives, MESSAGES, |completion| {
                let Completion::Received(message, buf) = completion else {
                    panic!("{completion:?}")
                };
                assert_eq!(*buf, pattern(message.tag, 100));
                emptied.send(buf).unwrap();
            });
        });
    });
    assert_eq!(a.pool.available(), BUFFERS);
}

/// The last owner of a pool is then a completion queue that was never polled, with an event due.
fn threads_make_and_drop_objects_while_events_arrive<F: Family>(subject: &Subject<F>) {
    let rig = subject.threaded_rig();
    let region = rig.b.domain.region(8, Access::ATOMIC).unwrap();
    let turn = |wait: bool| {
        let (mut a, b) = (rig.a.end(&shallow(2)), rig.b.end(&shallow(2)));
        connect(&a.control, &b.control);
        let (word, add) = (filled(&mut a.pool, 0, 8), wait.into());
        drop(a.pool);
        a.cq.queue.arm(Wake::Any).unwrap();
        a.send.fetch_add(word, region.remote(), add, Request::signalled(0)).unwrap();
        take(&mut a.cq.queue, wait.into(), |done| assert!(matches!(done, Completion::Sent(..))));
    };
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..10).for_each(|count| turn(count % 2 == 0)));
        }
    });
    assert_eq!(region.load(0).unwrap(), 20);
}

/// The poller is still in its handler, with the old life's buffers, when the new life starts.
fn a_queue_pair_is_reset_while_another_thread_polls<F: Family>(subject: &Subject<F>) {
    const LIVES: u64 = 30;
    let rig = subject.threaded_rig();
    let End { control, send, receive, mut pool, mut cq } = rig.a.end(&shallow(4));
    let mut qp = QueuePair { control, send, receive };
    let region = rig.b.domain.region(8, Access::WRITE).unwrap();
    let (seen, completions) = mpsc::channel();
    thread::scope(|scope| {
        let cq = &mut cq.queue;
        scope.spawn(move || {
            take(cq, 2 * LIVES, |completion| {
                seen.send(()).unwrap();
                thread::yield_now();
                match completion {
                    Completion::Sent(sent, freed) => {
                        assert!(freed.map(|buf| buf.to_vec()).eq(vec![pattern(sent.tag, 8); 3]));
                    }
                    Completion::Failed(_, freed) => assert_eq!(freed.count(), 1),
                    other => panic!("{other:?}"),
                }
            });
        });
        for life in 0..LIVES {
            let peer = rig.b.end(&shallow(1));
            connect(&qp.control, &peer.control);
            qp.receive.post(pool.take().unwrap(), life).unwrap();
            for last in [false, false, true] {
                let request = Request::silent(life).signal_if(last);
                qp.send.write(filled(&mut pool, life, 8), region.remote(), request).unwrap();
            }
            completions.recv().unwrap();
            qp.control.modify(&Transition::Error).unwrap();
            completions.recv().unwrap();
            qp.reset().unwrap();
        }
    });
    assert_eq!(pool.available(), BUFFERS);
}

fn is_awake<F: Family>(end: &End<'_, F>) -> bool {
    end.cq.node.run(Duration::from_millis(1));
    let descriptor = end.cq.queue.descriptor().unwrap();
    poll(&mut [PollFd::new(&descriptor, PollFlags::IN)], Some(&Timespec::default())).unwrap() > 0
}

fn a_sleeper_is_woken_only_by_what_it_asked_for<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let (mut a, mut b) = rig.pair();
    b.receive.lend(&mut rig.b.domain.pool(128, 8).unwrap()).unwrap();
    b.cq.expect_nothing();
    // More turns than the arming's sequence number has values.
    for _ in 0..6 {
        assert!(!b.cq.queue.wait(Wake::Solicited, Some(Duration::ZERO)).unwrap());
        a.send.send(Inline(b"quiet"), Request::silent(0)).unwrap();
        assert!(!is_awake(&b));
        a.send.send(Inline(b"loud"), Request::silent(0).solicited()).unwrap();
        assert!(is_awake(&b));

        // A completion that was there before the arming counts too.
        b.cq.next();
        b.cq.queue.arm(Wake::Any).unwrap();
        assert!(is_awake(&b));
        b.cq.next();
    }
    b.cq.queue.arm(Wake::Any).unwrap();
    assert!(!is_awake(&b));
    drop((b.control, b.send, b.receive));
    assert!(b.cq.queue.wait(Wake::Any, Some(Duration::ZERO)).unwrap());
}

fn the_next_completion_is_waited_for_and_a_failure_is_an_error<F: Family>(subject: &Subject<F>) {
    let (rig, options) = (subject.threaded_rig(), shallow(64));
    let mut cq = rig.a.adapter.completion_queue_for(3, Transport::Reliable, &options).unwrap();
    let [mut a, _, _] =
        [(); 3].map(|()| rig.a.domain.queue_pair(cq.handle(), cq.handle(), &options).unwrap());
    let b = rig.b.end(&options);
    connect(&a.control, &b.control);
    assert_says(refusal(cq.next(Some(Duration::from_millis(5)), |_| ())), &["5ms", "signalled"]);

    let region = rig.b.domain.region(8, Access::WRITE).unwrap();
    for tag in 0..2 {
        let to = region.remote().offset(8 * tag);
        a.send.write(Inline(b"x"), to, Request::signalled(tag)).unwrap();
    }
    let own = |done: Completion<'_>| matches!(done, Completion::Sent(sent, _) if sent.qp == a.send.number());
    assert!(cq.next(None, own).unwrap());
    assert_says(refusal(cq.next(None, own)), &["write with tag 1", "denied"]);
}

fn descriptors_close_on_exec<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let (adapter, cq) = (&rig.a.adapter, rig.a.cq());
    let own = [cq.descriptor().unwrap(), adapter.event_descriptor()].map(|own| own.as_raw_fd());
    for descriptor in adapter.service().descriptors().into_iter().chain(own) {
        let info = std::fs::read_to_string(format!("/proc/self/fdinfo/{descriptor}")).unwrap();
        let flags = info.lines().find_map(|line| line.strip_prefix("flags:")).unwrap();
        assert_ne!(i32::from_str_radix(flags.trim(), 8).unwrap() & libc::O_CLOEXEC, 0);
    }
}

#[test]
fn a_pinned_thread_runs_on_its_cpu_alone() {
    use rustix::thread::{sched_getaffinity, sched_getcpu};
    let pinned = thread::spawn(|| {
        let cpu = sched_getcpu();
        hcakit::pin_thread(cpu).unwrap();
        let allowed = sched_getaffinity(None).unwrap();
        assert!(allowed.is_set(cpu) && allowed.count() == 1);
    });
    pinned.join().unwrap();
}
