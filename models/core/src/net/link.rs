//! A cable, with what may befall a frame on it.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::time::Duration;

use fastrand::Rng;

use crate::frame::FramePool;
use crate::{Deadline, Error, Frame, Result, earliest};

/// A delayed frame lets up to this many others pass,
const OVERTAKEN_BY: u8 = 3;
/// and waits this long for them.
const DELAY: Duration = Duration::from_micros(100);

/// An adapter's link. Each fraction applies to each direction.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LinkOptions {
    /// The fraction of frames that are lost.
    pub loss: f64,
    /// The fraction of frames that up to three later ones overtake.
    pub reorder: f64,
    /// The fraction of frames that arrive twice.
    pub duplicate: f64,
    /// Decides which frames those are, in place of the fabric's seed.
    pub seed: Option<u64>,
    /// A file for every frame that enters the link, even if it is then lost. Links may share one.
    pub pcap: Option<PathBuf>,
    /// A listening UNIX socket that the link goes to, instead of the fabric's switch.
    pub wire: Option<PathBuf>,
}

impl LinkOptions {
    pub(crate) fn check(&self) -> Result<()> {
        [("loss", self.loss), ("reorder", self.reorder), ("duplicate", self.duplicate)]
            .into_iter()
            .find(|(_, value)| !(0.0..=1.0).contains(value))
            .map_or(Ok(()), |(option, value)| Err(Error::NotAFraction { option, value }))
    }
}

/// Which way a frame travels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From the adapter.
    Transmit,
    /// To the adapter.
    Receive,
}

/// What becomes of a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It takes its chances with the link's fractions.
    Pass,
    /// It is lost.
    Drop,
    /// It arrives twice.
    Duplicate,
    /// Up to three later frames overtake it.
    Delay,
}

/// What has entered a link in one direction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    /// How many frames, whatever became of them.
    pub frames: u64,
    /// Their bytes.
    pub bytes: u64,
    /// How many were lost.
    pub lost: u64,
    /// How many were delayed.
    pub reordered: u64,
    /// How many arrived twice.
    pub duplicated: u64,
}

/// What has entered a link.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LinkCounters {
    /// From the adapter.
    pub transmit: Traffic,
    /// To the adapter.
    pub receive: Traffic,
}

struct Delayed {
    frame: Frame,
    until: Duration,
    to_pass: u8,
}

/// One direction.
struct Lane {
    rng: Rng,
    traffic: Traffic,
    delayed: VecDeque<Delayed>,
    arrived: VecDeque<Frame>,
}

impl Lane {
    fn chance(&mut self, options: &LinkOptions) -> Verdict {
        let mut happens = |fraction: f64| fraction > 0.0 && self.rng.f64() < fraction;
        match () {
            () if happens(options.loss) => Verdict::Drop,
            () if happens(options.reorder) => Verdict::Delay,
            () if happens(options.duplicate) => Verdict::Duplicate,
            () => Verdict::Pass,
        }
    }
}

type Filter = Box<dyn FnMut(Direction, &mut Frame) -> Verdict + Send>;

pub(crate) struct Link {
    options: LinkOptions,
    lanes: [Lane; 2],
    pub(crate) filter: Option<Filter>,
}

impl Link {
    pub(super) fn new(options: LinkOptions, seed: u64) -> Self {
        let mut rng = Rng::with_seed(options.seed.unwrap_or(seed));
        let lanes = [rng.fork(), rng.fork()].map(|rng| {
            let (traffic, delayed, arrived) = Default::default();
            Lane { rng, traffic, delayed, arrived }
        });
        Self { options, lanes, filter: None }
    }

    pub(crate) fn counters(&self) -> LinkCounters {
        let [transmit, receive] = self.lanes.each_ref().map(|lane| lane.traffic);
        LinkCounters { transmit, receive }
    }

    #[inline]
    pub(super) fn enter(
        &mut self,
        direction: Direction,
        mut frame: Frame,
        now: Duration,
        pool: &mut FramePool,
    ) {
        let lane = &mut self.lanes[direction as usize];
        lane.traffic.frames += 1;
        lane.traffic.bytes += frame.len() as u64;
        lane.delayed.iter_mut().for_each(|late| late.to_pass = late.to_pass.saturating_sub(1));
        let scripted = self.filter.as_mut().map(|filter| filter(direction, &mut frame));
        let scripted = scripted.filter(|verdict| *verdict != Verdict::Pass);
        match scripted.unwrap_or_else(|| lane.chance(&self.options)) {
            Verdict::Pass => lane.arrived.push_back(frame),
            Verdict::Drop => {
                lane.traffic.lost += 1;
                pool.recycle(frame);
            }
            Verdict::Duplicate => {
                lane.traffic.duplicated += 1;
                lane.arrived.extend([pool.copy_of(&frame), frame]);
            }
            Verdict::Delay => {
                lane.traffic.reordered += 1;
                let to_pass = lane.rng.u8(1..=OVERTAKEN_BY);
                lane.delayed.push_back(Delayed { frame, until: now + DELAY, to_pass });
            }
        }
    }

    /// The next frame that has reached the far end.
    #[inline]
    pub(super) fn leave(&mut self, direction: Direction, now: Duration) -> Option<Frame> {
        let lane = &mut self.lanes[direction as usize];
        lane.arrived.pop_front().or_else(|| {
            let due = lane.delayed.iter().position(|late| late.to_pass == 0 || late.until <= now);
            lane.delayed.remove(due?).map(|late| late.frame)
        })
    }

    /// When a delayed frame next arrives.
    pub(super) fn deadline(&self) -> Deadline {
        let [a, b] = self.lanes.each_ref().map(|lane| lane.delayed.front().map(|late| late.until));
        earliest(a, b)
    }
}
