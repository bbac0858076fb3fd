//! The hot path beyond the compared cases: many queue pairs, other sizes, small rings, two threads,
//! and the spread of single turns.

use std::hint::black_box;
use std::sync::mpsc;
use std::thread;

use criterion::Criterion;
use hcakit::{
    Adapter, CompletionQueue, ConnectOptions, Inline, Post, QpOptions, QueuePair, Request, Result,
    SendQueue,
};

use crate::report;
use crate::rig::app::{App, MESSAGE, OPS, Tally};
use crate::rig::cases::{CASES, Run, Scenario};
use crate::rig::clock::Clock;
use crate::rig::device::{FakeCq, FakeQp};

/// Posts `ops` signalled inline sends, to each queue in turn.
struct Sender {
    queues: Vec<SendQueue>,
    /// Each in turn, so that requests of several sizes can meet the ring's end.
    payloads: Vec<Vec<u8>>,
    ops: usize,
}

impl Sender {
    fn post(&mut self) {
        let mut payloads = self.payloads.iter().cycle();
        for _ in 0..self.ops / self.queues.len() {
            for (queue, payload) in self.queues.iter_mut().zip(&mut payloads) {
                assert!(queue.send(Inline(payload), Request::signalled(0)).is_ok());
            }
        }
    }
}

/// Plays the adapter for a `Sender`, and polls.
struct Poller {
    cq: CompletionQueue,
    tally: Tally,
    fake_cq: FakeCq,
    fakes: Vec<FakeQp>,
    ops: usize,
}

impl Poller {
    fn complete(&mut self) {
        for fake in &mut self.fakes {
            fake.drain_sends(Some(&mut self.fake_cq), None);
        }
    }

    fn poll(&mut self) {
        assert_eq!(self.tally.poll(&mut self.cq, u32::MAX) as usize, self.ops);
    }
}

/// `qps` queue pairs on one completion queue, each for `depth` inline sends of the given sizes.
fn queues(adapter: &Adapter, qps: u32, depth: u32, sizes: &[usize]) -> Result<(Sender, Poller)> {
    let max_inline = sizes.iter().copied().max().unwrap_or(0) as u32;
    let options =
        QpOptions { send_depth: depth, receive_depth: 0, max_inline, ..Default::default() };
    let (entries, _) = adapter.completions_for(hcakit::Transport::Reliable, &options)?;
    let (domain, cq) = (adapter.domain()?, adapter.completion_queue(qps * entries)?);
    let (mut queues, mut fakes) = (Vec::new(), Vec::new());
    for _ in 0..qps {
        let qp: QueuePair = domain.queue_pair(cq.handle(), cq.handle(), &options)?;
        qp.control.connect(&qp.control.endpoint()?, &ConnectOptions::default())?;
        fakes.push(FakeQp::of(&qp, None, false));
        queues.push(qp.send);
    }
    // A pass over the queues posts one request to each, and half the depth keeps them from filling.
    let ops = (qps * depth / 2) as usize;
    let payloads = sizes.iter().map(|size| vec![7; *size]).collect();
    let tally = Tally { pool: domain.pool(1, MESSAGE)?, sum: 0 };
    let poller = Poller { fake_cq: FakeCq::of(&cq), cq, tally, fakes, ops };
    Ok((Sender { queues, payloads, ops }, poller))
}

/// The nanoseconds of a post, and of a poll.
fn round(clock: &Clock, (sender, poller): &mut (Sender, Poller)) -> (f64, f64) {
    let post = clock.time(Sender::post, sender);
    poller.complete();
    (post / sender.ops as f64, clock.time(Poller::poll, poller) / sender.ops as f64)
}

pub fn run(criterion: &mut Criterion, clock: &Clock, adapter: &Adapter) -> Result<()> {
    for (qps, depth) in [(1, 512), (64, 16), (4096, 16)] {
        let rig = &mut queues(adapter, qps, depth, &[MESSAGE])?;
        report(criterion, "width", &format!("post/{qps}_qps"), || round(clock, rig).0);
        report(criterion, "width", &format!("poll/{qps}_qps"), || round(clock, rig).1);
    }
    for size in
        [0, 1, 8, 16, 32, 44, 64, 128, 256, 512, adapter.info().limits.inline_bytes as usize]
    {
        let rig = &mut queues(adapter, 1, 256, &[size])?;
        report(criterion, "width", &format!("inline/{size}"), || round(clock, rig).0);
    }
    for depth in [16, 256] {
        let rig = &mut queues(adapter, 16, depth, &[8, 150, 64])?;
        report(criterion, "width", &format!("wrap/depth_{depth}"), || round(clock, rig).0);
    }
    two_threads(criterion, clock, queues(adapter, 1, 512, &[MESSAGE])?);
    echo_spread(criterion, clock, adapter)
}

/// Each side finds what the other touched in the other core's cache.
fn two_threads(
    criterion: &mut Criterion,
    clock: &Clock,
    (mut sender, mut poller): (Sender, Poller),
) {
    let ((posted, to_poll), (polled, times)) = (mpsc::channel(), mpsc::channel());
    thread::scope(|scope| {
        scope.spawn(move || {
            // Pinning may fail on a host with one CPU, where the figure is then that of one thread.
            let _ = hcakit::pin_thread(1);
            for () in to_poll {
                poller.complete();
                polled.send(clock.time(Poller::poll, &mut poller)).expect("the sender waits");
            }
        });
        let (go, rounds) = mpsc::channel::<()>();
        let (done, results) = mpsc::channel();
        scope.spawn(move || {
            let _ = hcakit::pin_thread(0);
            for () in rounds {
                let post = clock.time(Sender::post, &mut sender);
                posted.send(()).expect("the poller waits");
                let (poll, ops) = (times.recv().expect("the poller answers"), sender.ops as f64);
                done.send((post / ops, poll / ops)).expect("the benchmark waits");
            }
        });
        let round = || go.send(()).ok().and(results.recv().ok()).expect("both threads run");
        report(criterion, "width", "two_threads/post", || round().0);
        report(criterion, "width", "two_threads/poll", || round().1);
    });
}

/// Times turns one by one, which keeps each from overlapping the next.
fn echo_spread(criterion: &mut Criterion, clock: &Clock, adapter: &Adapter) -> Result<()> {
    const ROUNDS: usize = 40;
    let case = CASES.iter().find(|case| case.scenario == Scenario::Echo).expect("there is one");
    let mut run = Run::new(adapter, *case)?;
    let mut turns = || {
        let mut times = Vec::with_capacity(ROUNDS * OPS as usize);
        for _ in 0..ROUNDS {
            run.before();
            times.extend((0..OPS).map(|_| clock.time(App::echo_turn, black_box(&mut run.app))));
            run.after(None);
        }
        times.sort_by(f64::total_cmp);
        times
    };
    for (name, fraction) in [("p50", 0.5), ("p99", 0.99), ("p99.9", 0.999)] {
        report(criterion, "width", &format!("echo_turn/{name}"), || {
            let times = turns();
            times[(times.len() as f64 * fraction) as usize]
        });
    }
    Ok(())
}
