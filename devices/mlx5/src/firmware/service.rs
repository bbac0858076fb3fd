//! What firmware needs between commands: its events answered, and its health watched.

use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use hcakit_layouts::Layout;
use hcakit_layouts::mlx5::{
    CompletionEvent, CqErrorEvent, Eqe, EventType, PageEvent, PortChange, QueueEvent,
};
use hcakit_verbs::driver::{CqShared, EventInbox, Service};
use hcakit_verbs::{Error, Event, Qpn, Result};

use super::pages::PageRequest;
use super::{Firmware, State};

const HEALTH_INTERVAL: Duration = Duration::from_secs(2);
/// How many looks in a row may find the health counter where it was.
const STALLS: u32 = 3;
const LAST_RECEIVE_TIMEOUT: Duration = Duration::from_secs(1);

/// The events that [`Firmware::handle`] knows, but for completions.
pub(crate) const EVENTS: &[EventType] = &[
    EventType::PageRequest,
    EventType::PortChange,
    EventType::CommEst,
    EventType::CqError,
    EventType::WqCatasError,
    EventType::WqInvalReqError,
    EventType::WqAccessError,
    EventType::SrqCatasError,
    EventType::SrqLastWqe,
    EventType::SrqRqLimit,
];

#[derive(Debug, Default)]
pub(super) struct Pulse {
    due: Duration,
    counter: u32,
    stalls: u32,
}

/// Routes a completion queue's events to it, and tells it if the adapter fails, until dropped.
///
/// A queue's state can be the last owner of buffers, and so of a key. It is released here, because
/// a thread that is delivering an event cannot run a command.
#[derive(Debug)]
pub(crate) struct CqWatch {
    firmware: Arc<Firmware>,
    number: u32,
}

impl Drop for CqWatch {
    fn drop(&mut self) {
        // In a forked child the lock may be held for good.
        if self.firmware.check_process().is_ok() {
            let cq = self.firmware.cqs.lock().remove(&self.number);
            drop(cq);
        }
    }
}

impl Firmware {
    /// The watch must be dropped before the queue is destroyed and its number is free.
    pub fn watch_cq(self: &Arc<Self>, number: u32, cq: &Arc<CqShared>) -> CqWatch {
        self.cqs.lock().insert(number, cq.clone());
        CqWatch { firmware: self.clone(), number }
    }

    /// How often the port has changed.
    pub fn port_events(&self) -> u64 {
        if self.check_process().and_then(|()| self.check_running()).is_ok() {
            self.drain_events();
        }
        self.port_events.load(Ordering::Relaxed)
    }

    /// Forgets what was reported about an earlier life of this number.
    pub fn forget_last_receive(&self, qp: Qpn) {
        self.past_last_receive.lock().remove(&qp);
    }

    /// Waits a while for a failed queue pair to have done with its shared queue.
    pub fn await_last_receive(&self, qp: Qpn) -> Result<()> {
        let reported = |_| {
            self.check_running()?;
            self.drain_events();
            Ok(self.past_last_receive.lock().remove(&qp))
        };
        self.wait(LAST_RECEIVE_TIMEOUT, reported).map(drop)
    }

    pub(super) fn drain_events(&self) {
        self.drain(false);
    }

    fn drain(&self, rearm: bool) {
        // The lock is held throughout, so that events keep their order.
        let mut queues = self.lent.event_queues.lock();
        let mut events = Vec::new();
        if let Err(error) = queues.iter_mut().try_for_each(|queue| queue.drain(&mut events, rearm))
        {
            self.fail(error.to_string());
        }
        events.iter().for_each(|event| self.handle(event));
    }

    fn handle(&self, event: &Eqe) {
        let data = event.data();
        let queue = QueueEvent::read(&data).qp_srq_n() & Qpn::MAX.get();
        let qp = Qpn::wrapping(queue);
        let Some(kind) = EventType::from_code(event.event_type()) else { return };
        if kind != EventType::Comp {
            tracing::debug!("event {} {event:?}", kind.name());
        }
        self.inbox.push(match kind {
            EventType::Comp => {
                let number = CompletionEvent::read(&data).cqn() & 0xff_ffff;
                return self.cqs.lock().get(&number).map_or((), |cq| cq.notify());
            }
            EventType::PageRequest => {
                let wish = PageEvent::read(&data);
                let request = PageRequest {
                    function: wish.func_id(),
                    embedded_cpu: wish.ec_function() & 0x8000 != 0,
                    pages: wish.num_pages().cast_signed(),
                };
                // Firmware has been told, and fails the command that needed them.
                if let Err(error) = self.answer(request) {
                    *self.starved.lock() = Some(error);
                }
                return;
            }
            // Completions have been lost, so buffers can come back only through a reset.
            EventType::CqError => {
                return self
                    .fail(format!("a completion queue broke: {:?}", CqErrorEvent::read(&data)));
            }
            EventType::SrqCatasError => return self.fail(format!("shared queue {queue} broke")),
            EventType::PortChange => {
                self.port_events.fetch_add(1, Ordering::Relaxed);
                match PortChange::from_code(event.sub_type()) {
                    Some(PortChange::Active) => Event::PortUp,
                    Some(PortChange::Down | PortChange::Initialized) => Event::PortDown,
                    _ => Event::PortChanged,
                }
            }
            EventType::CommEst => Event::Established(qp),
            EventType::WqCatasError => Event::QpFailed(qp, "the adapter could not process it"),
            EventType::WqInvalReqError => Event::QpFailed(qp, "its peer sent an invalid request"),
            EventType::WqAccessError => Event::QpFailed(qp, "its peer broke an access rule"),
            EventType::SrqLastWqe => {
                self.past_last_receive.lock().insert(qp);
                Event::LastReceive(qp)
            }
            EventType::SrqRqLimit => Event::SharedQueueLow(queue),
            _ => return,
        });
    }

    /// Gives up on firmware that shows a fatal sign.
    pub(super) fn check_signs(&self) {
        if let Some(reason) = self.initial.fatal_sign() {
            self.fail(reason);
        }
    }

    /// Says how long until the next check.
    fn check_health(&self) -> Duration {
        let (mut pulse, now) = (self.pulse.lock(), self.space.function().now());
        if now >= pulse.due {
            self.check_signs();
            let counter = self.initial.heartbeat();
            let stalls = if counter == pulse.counter { pulse.stalls + 1 } else { 0 };
            *pulse = Pulse { due: now + HEALTH_INTERVAL, counter, stalls };
            if stalls >= STALLS {
                self.fail("firmware's health counter has stopped".into());
            }
        }
        pulse.due - now
    }
}

impl Service for Firmware {
    fn run(&self) -> Duration {
        if self.check_process().is_err() {
            return Duration::MAX;
        }
        if self.space.function().release_request().is_some_and(|fd| fd.read().is_ok()) {
            self.fail("the system has asked for it back".into());
        }
        // An interrupt disarms its queue, even if a waiting command has taken the events.
        let interrupted = self.interrupts.iter().any(|vector| vector.read().is_ok());
        if self.check_running().is_err() {
            return Duration::MAX;
        }
        self.drain(interrupted);
        self.check_health()
    }

    fn descriptors(&self) -> Vec<RawFd> {
        let release = self.space.function().release_request();
        self.interrupts.iter().chain(release).map(AsRawFd::as_raw_fd).collect()
    }

    fn events(&self) -> &EventInbox {
        &self.inbox
    }

    fn fail(&self, reason: String) {
        self.give_up(reason);
    }

    fn check_closed(&self) -> Result<()> {
        self.check_process()?;
        match &*self.state.lock() {
            State::Closed => Ok(()),
            state => state.check_running().and(Err(Error::Invalid(
                "the adapter is still in use; drop its queues, pools, buffers and domains first"
                    .into(),
            ))),
        }
    }
}
