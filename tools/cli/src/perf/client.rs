//! The end that starts each exchange, and keeps the time.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use hcakit::cm::Target;
use hdrhistogram::Histogram;

use super::channel::{PATIENCE, TICK};
use super::end::{End, Role};
use super::lane::Lane;
use super::peer::Peer;
use super::plan::{Length, Plan};
use super::report::{Measurement, Reporter};
use crate::device::Device;

/// The most messages behind one doorbell and one completion,
const BURST: u32 = 32;
/// and the most bytes.
const BURST_BYTES: u32 = 256 << 10;
/// On an unreliable transport, the silence after which the client asks what has arrived.
const SILENCE: Duration = Duration::from_millis(10);
/// A test that moves fewer bytes a second than this has stalled.
const SLOWEST: u64 = 8 << 20;

/// Runs a plan against `peer`, and reports it.
pub fn run(
    device: &Device,
    plan: Plan,
    peer: &mut Peer<'_>,
    target: Option<Target>,
    reporter: &mut Reporter,
) -> Result<()> {
    let mut end = End::new(device, plan, Role::Client)?;
    let (offer, mtu) = peer.begin(device, &mut end, target)?;
    reporter.begin(&plan, mtu, &offer);
    let mut client = Client::new(end)?;
    peer.keep_in_touch()?;
    tracing::debug!("measuring {plan:?}");
    let measurement = client.measure(peer, reporter)?;
    let tally = peer.finish(&measurement)?;
    reporter.result(&plan, &measurement, tally);
    reporter.plot(&client.latencies);
    Ok(())
}

#[derive(Debug)]
struct Client {
    end: End,
    /// How many messages each lane may post.
    quota: u64,
    window: u64,
    burst: u64,
    /// Messages over all lanes: those posted, and those that are complete, answered or known lost.
    posted: u64,
    settled: u64,
    /// When the one message in flight of a latency test was posted.
    timing: Option<Instant>,
    /// In nanoseconds.
    latencies: Histogram<u64>,
}

fn settled(lane: &Lane, answered: bool) -> u64 {
    if answered { lane.seen.min(lane.posted) } else { lane.completed }
}

impl Client {
    fn new(end: End) -> Result<Self> {
        let plan = end.plan;
        let burst = (plan.window() / 4).min(BURST_BYTES / plan.bytes.max(1)).clamp(1, BURST);
        Ok(Self {
            end,
            quota: if let Length::Messages(count) = plan.length { count } else { u64::MAX },
            window: plan.window().into(),
            burst: burst.into(),
            posted: 0,
            settled: 0,
            timing: None,
            latencies: Histogram::new_with_max(3600 * 1_000_000_000, 3)?,
        })
    }

    fn measure(&mut self, peer: &mut Peer<'_>, reporter: &Reporter) -> Result<Measurement> {
        let plan = self.end.plan;
        let in_turn = u64::from(plan.bytes) * u64::from(plan.queue_pairs);
        let patience = PATIENCE + 8 * plan.ack_timeout + Duration::from_secs(in_turn / SLOWEST);
        let goal = self.quota.saturating_mul(plan.queue_pairs.into());
        let start = Instant::now();
        let (mut moved, mut ticked, mut asked) = (start, start, start);
        let (mut time_is_up, mut busy) = (false, false);

        while self.settled < if time_is_up { self.posted } else { goal } {
            if !time_is_up {
                if plan.test.latency { self.ping()? } else { self.pour()? }
            }
            if let Some(server) = peer.server() {
                busy |= server.turn()?;
            }
            let polled = self.end.poll()?;
            let now = Instant::now();
            if polled && self.settle(now)? {
                moved = now;
            } else if !(polled || busy) {
                self.end.idle(peer.end())?;
            }
            busy = false;

            // The first message is posted whatever the time.
            time_is_up = matches!(plan.length, Length::Time(time) if now - start >= time);
            if !plan.is_reliable() && now - moved.max(asked) > SILENCE {
                self.ask()?;
                asked = now;
            }
            // Chores wait for the end of a timed exchange, unless that is slow anyway.
            if now - ticked > if self.timing.is_some() { 2 * TICK } else { TICK } {
                peer.keep_in_touch()?;
                ensure!(
                    now - moved < patience,
                    "no message has got through for {} s; check that the two ports can reach each \
                     other, with packets of this MTU",
                    patience.as_secs(),
                );
                reporter.progress(match plan.length {
                    Length::Messages(_) => self.settled as f64 / goal as f64,
                    Length::Time(time) => (now - start).div_duration_f64(time),
                });
                ticked = now;
            }
        }
        let retransmissions = self.end.tally()?.retransmissions;
        Ok(Measurement::new(self.posted, moved - start, retransmissions, &self.latencies))
    }

    /// Posts the next message of a latency test, on the next lane, unless one is in flight.
    #[inline]
    fn ping(&mut self) -> Result<()> {
        if self.timing.is_none() {
            let End { plan, lanes, memory, .. } = &mut self.end;
            let lane = &mut lanes[(self.posted % u64::from(plan.queue_pairs)) as usize];
            let (message, start) = (lane.posted, Instant::now());
            lane.post(plan, memory, message..message + 1)?;
            if lane.posted > message {
                self.posted += 1;
                self.timing = Some(start);
            }
        }
        Ok(())
    }

    /// Fills each lane's window with whole bursts.
    #[inline]
    fn pour(&mut self) -> Result<()> {
        let End { plan, lanes, memory, .. } = &mut self.end;
        let answered = plan.is_answered();
        for lane in lanes {
            loop {
                let burst = lane.posted..self.quota.min(lane.posted + self.burst);
                if burst.is_empty() || burst.end > settled(lane, answered) + self.window {
                    break;
                }
                lane.post(plan, memory, burst.clone())?;
                self.posted += lane.posted - burst.start;
                if lane.posted < burst.end {
                    break;
                }
            }
        }
        Ok(())
    }

    /// Takes what was polled at `now`, and says whether that settled any message.
    #[inline]
    fn settle(&mut self, now: Instant) -> Result<bool> {
        let (answered, before) = (self.end.plan.is_answered(), self.settled);
        let mut echoed = false;
        self.end.digest(|heard| echoed |= heard.message)?;
        self.settled = self.end.lanes.iter().map(|lane| settled(lane, answered)).sum();
        if let Some(start) = self.timing.take_if(|_| self.settled == self.posted) {
            let round_trip = (now - start).as_nanos() as u64;
            match (answered, echoed) {
                (false, _) => self.latencies.saturating_record(round_trip),
                (true, true) => self.latencies.saturating_record(round_trip / 2),
                // Only a note came back, so the message or its echo was lost.
                (true, false) => {}
            }
        }
        Ok(self.settled > before)
    }

    /// Follows unanswered messages with a note. Its answer shows that those before it are lost.
    #[cold]
    fn ask(&mut self) -> Result<()> {
        for lane in &mut self.end.lanes {
            if lane.seen < lane.posted && lane.completed == lane.posted {
                lane.note(lane.posted)?;
            }
        }
        Ok(())
    }
}
