//! Faults that a test can inject, and what it can count.
//!
//! Reach these methods through [`Adapter::with_model`](hcakit_model_core::Adapter::with_model).

use std::collections::VecDeque;
use std::time::Duration;

use hcakit_layouts::mlx5::{Opcode, Status};
use hcakit_model_core::{Context, Deadline, Frame};

use crate::ConnectX5;

/// How many frames wait while DMA is delayed. Later ones are lost.
const HELD_FRAMES: usize = 4096;

/// What goes wrong with a command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CommandFault {
    /// It ends with this status and has no effect.
    Fail(Status),
    /// It runs this much later.
    Delay(Duration),
    /// It keeps its slot and mailboxes until [`ConnectX5::release_commands`] or a reset.
    Hang,
}

/// What an adapter holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Census {
    /// Pages of host memory.
    pub firmware_pages: usize,
    /// User access regions.
    pub uars: usize,
    /// Protection domains.
    pub pds: usize,
    /// Memory keys.
    pub keys: usize,
    /// Event queues.
    pub eqs: usize,
    /// Completion queues.
    pub cqs: usize,
    /// Queue pairs.
    pub qps: usize,
    /// Shared receive queues.
    pub srqs: usize,
    /// Ethernet queues and all that steers frames to them, L2 table entries included.
    pub ethernet_objects: usize,
    /// Sets of queue counters.
    pub counter_sets: usize,
}

#[derive(Debug)]
struct Planned {
    opcode: Option<Opcode>,
    skip: u32,
    fault: CommandFault,
}

#[derive(Debug)]
pub(crate) struct Faults {
    planned: Vec<Planned>,
    commands: u64,
    frozen_at: Option<Duration>,
    syndrome: Option<u8>,
    dma_resumes: Duration,
    held_frames: VecDeque<Frame>,
    random: fastrand::Rng,
}

impl Faults {
    pub(crate) fn new(seed: u64) -> Self {
        Self {
            planned: Vec::new(),
            commands: 0,
            frozen_at: None,
            syndrome: None,
            dma_resumes: Duration::ZERO,
            held_frames: VecDeque::new(),
            random: fastrand::Rng::with_seed(seed),
        }
    }

    /// Faults for commands outlast a reset, so that they can be planned before a driver opens.
    pub(crate) fn after_reset(self) -> Self {
        let Self { planned, commands, random, .. } = self;
        Self { planned, commands, random, ..Self::new(0) }
    }

    /// Counts a command, and says what goes wrong with it.
    pub(crate) fn for_command(&mut self, code: u16) -> Option<CommandFault> {
        self.commands += 1;
        let mut fault = None;
        self.planned.retain_mut(|planned| {
            if planned.opcode.is_some_and(|opcode| opcode as u16 != code) {
                true
            } else if planned.skip == 0 && fault.is_none() {
                fault = Some(planned.fault);
                false
            } else {
                planned.skip = planned.skip.saturating_sub(1);
                true
            }
        });
        fault
    }

    pub(crate) fn last_heartbeat(&self, now: Duration) -> Duration {
        self.frozen_at.unwrap_or(now)
    }

    pub(crate) fn syndrome(&self) -> Option<u8> {
        self.syndrome
    }

    pub(crate) fn is_fatal(&self) -> bool {
        self.syndrome.is_some()
    }

    /// When the data path goes on, if it is stopped.
    #[inline]
    pub(crate) fn dma_delayed(&self, now: Duration) -> Deadline {
        (now < self.dma_resumes).then_some(self.dma_resumes)
    }

    /// Takes a frame if the data path is stopped.
    #[inline]
    pub(crate) fn holds_back(&mut self, now: Duration, frame: &[u8]) -> bool {
        let delayed = self.dma_delayed(now).is_some();
        if delayed && self.held_frames.len() < HELD_FRAMES {
            self.held_frames.push_back(frame.to_vec());
        }
        delayed
    }

    pub(crate) fn next_held_frame(&mut self) -> Option<Frame> {
        self.held_frames.pop_front()
    }

    /// For this fraction of payloads, a copy with one byte flipped.
    #[inline]
    pub(crate) fn corrupt(&mut self, fraction: f64, payload: &[u8]) -> Option<Vec<u8>> {
        (fraction > 0.0 && !payload.is_empty() && self.random.f64() < fraction).then(|| {
            let mut copy = payload.to_vec();
            copy[self.random.usize(..payload.len())] ^= 0xff;
            copy
        })
    }
}

impl ConnectX5 {
    /// Lets `skip` commands pass and spoils the next, counting only those with this opcode if one
    /// is given. It is no violation, and the plan outlasts resets.
    pub fn inject(&mut self, opcode: Option<Opcode>, skip: u32, fault: CommandFault) {
        self.faults.planned.push(Planned { opcode, skip, fault });
    }

    /// Lets every command that hangs or is delayed complete now.
    pub fn release_commands(&mut self) {
        self.commands.release_all();
    }

    /// How many commands have been delivered, across resets.
    pub fn commands_delivered(&self) -> u64 {
        self.faults.commands
    }

    /// Stops the health counter until a reset. Everything else goes on, DMA included.
    pub fn freeze_health(&mut self, context: &Context) {
        self.faults.frozen_at.get_or_insert(context.now());
    }

    /// Crashes firmware until a reset: the health buffer shows `syndrome` and asks for a reset, the
    /// counter stops and no command completes. Queues go on, DMA included.
    pub fn raise_fatal(&mut self, context: &Context, syndrome: u8) {
        self.freeze_health(context);
        self.faults.syndrome = Some(syndrome);
    }

    /// Asks the driver for pages or, with a negative count, to take back some that are spare.
    pub fn request_pages(&mut self, context: &Context, count: i32) {
        let pages = count.unsigned_abs() as usize;
        if count < 0 {
            self.offer_pages(context, pages)
        } else {
            self.ask_for_pages(context, pages)
        }
    }

    /// Stops the data path for a while. Posted work and arriving frames wait, and commands do not.
    pub fn delay_dma(&mut self, context: &Context, delay: Duration) {
        self.faults.dma_resumes = context.now().saturating_add(delay);
    }

    /// Counts the live objects.
    pub fn census(&self) -> Census {
        Census {
            firmware_pages: self.pages.held(),
            uars: self.objects.uars.len(),
            pds: self.objects.pds.len(),
            keys: self.objects.keys.len(),
            eqs: self.objects.eqs.len(),
            cqs: self.objects.cqs.len(),
            qps: self.qps.len(),
            srqs: self.objects.srqs.len(),
            ethernet_objects: self.ethernet.objects(),
            counter_sets: self.objects.counters.len(),
        }
    }
}
