//! The conversation with firmware: commands, pages, events and health.
//!
//! There is one answer to anything that leaves firmware's state in doubt: reset the function. Only
//! then is memory that the adapter knew about released, and if the reset fails it never is.
//!
//! Locks are taken in this order: commands, event queues, pager, state.

mod command;
mod event_queue;
mod initial;
mod pages;
mod service;
mod slot;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;
use std::{mem, process};

use hcakit_dma::DmaSpace;
use hcakit_hal::{EventFd, PciFunction, config};
use hcakit_layouts::Layout;
use hcakit_layouts::mlx5::CmdQueueEntry;
use hcakit_layouts::mlx5::registers::PAGE;
use hcakit_verbs::driver::{CqShared, EventInbox};
use hcakit_verbs::{Error, Event, Qpn, Result};
use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};

pub(crate) use self::command::{Command, Reply};
use self::event_queue::EventQueue;
use self::initial::{GONE, Greeting, Initial};
use self::pages::Pager;
pub(crate) use self::pages::Stage;
pub(crate) use self::service::EVENTS;
use self::service::Pulse;
use self::slot::Slot;

const INTERFACE_REVISION: u16 = 5;
const BOOT_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Debug)]
enum State {
    Running,
    Closed,
    /// `quiet` is whether the function is known to do no more DMA.
    Stopped {
        reason: String,
        quiet: bool,
    },
}

impl State {
    fn check_running(&self) -> Result<()> {
        match self {
            Self::Running => Ok(()),
            Self::Closed => Err(Error::Failed("it has been closed".into())),
            Self::Stopped { reason, .. } => Err(Error::Failed(reason.clone())),
        }
    }
}

/// The memory that firmware may use until it is quiet.
#[derive(Debug)]
struct Lent {
    commands: Mutex<Slot>,
    event_queues: Mutex<Vec<EventQueue>>,
    pager: Mutex<Pager>,
}

#[derive(Debug)]
pub(crate) struct Firmware {
    pub space: Arc<DmaSpace>,
    pub greeting: Greeting,
    pub initial: Initial,
    lent: Arc<Lent>,
    signs_replies: AtomicBool,
    state: Mutex<State>,
    /// Why firmware did not get pages that it asked for during this command.
    starved: Mutex<Option<Error>>,
    pulse: Mutex<Pulse>,
    interrupts: Vec<EventFd>,
    inbox: EventInbox,
    cqs: Mutex<FxHashMap<u32, Arc<CqShared>>>,
    /// The queue pairs that will take nothing more from their shared queues.
    past_last_receive: Mutex<FxHashSet<Qpn>>,
    port_events: AtomicU64,
    opener: u32,
}

impl Firmware {
    /// Waits for firmware to boot, and gives it a command queue.
    pub fn start(function: Arc<dyn PciFunction>) -> Result<Self> {
        // Opening a function leaves bus mastering off, and firmware fetches commands by DMA.
        config::enable_dma(&*function)?;
        let initial = Initial::map(&*function)?;
        wait_until_ready(&*function, &initial, BOOT_TIMEOUT)?;

        let greeting = initial.greeting();
        let Greeting { interface_revision, log_slots, log_stride, .. } = greeting;
        let queue_bytes = 1usize << (log_slots + log_stride);
        if interface_revision != INTERFACE_REVISION
            || !(1..=5).contains(&log_slots)
            || 1 << log_stride < CmdQueueEntry::SIZE
            || queue_bytes > PAGE
        {
            return Err(Error::Unsupported(format!("this driver's command queue: {greeting:?}")));
        }

        let interrupts = function.enable_msix(1)?;
        let space = DmaSpace::new(function)?;
        let queue = Arc::new(space.allocate_small(PAGE)?);
        let firmware = Self {
            lent: Arc::new(Lent {
                commands: Mutex::new(Slot::new(&queue, 0, log_stride)),
                event_queues: Mutex::default(),
                pager: Mutex::new(Pager::new(Slot::new(&queue, (1 << log_slots) - 1, log_stride))),
            }),
            space,
            greeting,
            initial,
            signs_replies: AtomicBool::new(false),
            state: Mutex::new(State::Running),
            starved: Mutex::default(),
            pulse: Mutex::default(),
            interrupts,
            inbox: EventInbox::new()?,
            cqs: Mutex::default(),
            past_last_receive: Mutex::default(),
            port_events: AtomicU64::new(0),
            opener: process::id(),
        };
        firmware.initial.publish_queue(queue.iova());
        let function = &**firmware.space.function();
        wait_until_ready(function, &firmware.initial, firmware.greeting.queue_timeout)?;
        Ok(firmware)
    }

    pub fn expect_signatures(&self, signed: bool) {
        self.signs_replies.store(signed, Ordering::Relaxed);
    }

    /// A forked child shares the card, but neither the memory nor the right to stop it.
    pub fn check_process(&self) -> Result<()> {
        if process::id() == self.opener { Ok(()) } else { Err(hcakit_hal::Error::Forked.into()) }
    }

    pub fn check_running(&self) -> Result<()> {
        self.state.lock().check_running()
    }

    /// Whether the adapter has stopped without proof that its DMA has.
    pub fn is_at_large(&self) -> bool {
        self.check_process().is_err()
            || matches!(*self.state.lock(), State::Stopped { quiet: false, .. })
    }

    /// Resets the function, unless it has stopped already, and gives the first reason.
    #[allow(unsafe_code)]
    pub fn give_up(&self, mut reason: String) -> Error {
        if let Err(forked) = self.check_process() {
            return forked;
        }
        let mut state = self.state.lock();
        if let Err(stopped) = state.check_running() {
            return stopped;
        }
        let reset = self.space.reset_function();
        if let Err(error) = &reset {
            reason = format!("{reason}; its memory is leaked, as the reset failed too: {error}");
        }
        tracing::error!("{}: {reason}", self.space.function().name());
        *state = State::Stopped { reason: reason.clone(), quiet: reset.is_ok() };
        drop(state);
        self.inbox.push(Event::Fatal(reason.clone()));
        for cq in self.cqs.lock().values().filter(|_| reset.is_ok()) {
            // SAFETY: the function has been reset.
            unsafe { cq.abandon() };
        }
        Error::Failed(reason)
    }

    /// Ends an orderly teardown.
    pub fn stop(&self) -> Result<()> {
        config::disable_dma(&**self.space.function())?;
        *self.state.lock() = State::Closed;
        Ok(())
    }

    pub fn wait(
        &self,
        timeout: Duration,
        done: impl FnMut(Duration) -> Result<bool>,
    ) -> Result<bool> {
        wait(&**self.space.function(), timeout, done)
    }
}

impl Drop for Firmware {
    /// Firmware still runs here only if bring-up did not finish.
    fn drop(&mut self) {
        let running = matches!(self.state.get_mut(), State::Running);
        if self.is_at_large() || running && self.space.reset_function().is_err() {
            mem::forget(self.lent.clone());
        }
    }
}

/// Asks `done` ever less often, and is false if `timeout` passes first. `done` gets the time so far.
fn wait(
    function: &dyn PciFunction,
    timeout: Duration,
    mut done: impl FnMut(Duration) -> Result<bool>,
) -> Result<bool> {
    let start = function.now();
    loop {
        let waited = function.now().saturating_sub(start);
        if done(waited)? {
            return Ok(true);
        }
        if waited >= timeout {
            return Ok(false);
        }
        function.pause((waited / 8).clamp(Duration::from_micros(10), Duration::from_millis(50)));
    }
}

fn wait_until_ready(
    function: &dyn PciFunction,
    initial: &Initial,
    timeout: Duration,
) -> Result<()> {
    // A card can read as all ones for a moment after a reset.
    let ready = wait(function, timeout, |waited| match initial.is_gone() {
        true if waited > Duration::from_secs(2) => Err(Error::Failed(GONE.into())),
        gone => Ok(!gone && !initial.is_busy()),
    })?;
    let cure = "power-cycle the host, and check the card's firmware";
    ready.then_some(()).ok_or(Error::Timeout {
        what: "firmware's start".into(),
        after: timeout,
        cure,
    })
}
