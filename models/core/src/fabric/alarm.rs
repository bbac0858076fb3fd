//! How a fabric's thread sleeps and wakes.

use std::io;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};
use std::time::{Duration, Instant};

use vmm_sys_util::epoll::{ControlOperation, Epoll, EpollEvent, EventSet};
use vmm_sys_util::eventfd::{EFD_CLOEXEC, EFD_NONBLOCK, EventFd};
use vmm_sys_util::timerfd::TimerFd;

/// How long the thread looks out for a doorbell before it sleeps. It spans the turn of a driver on
/// another core. A driver on the same core cannot ring meanwhile, so spins in vain grow rarer.
const SPIN: Duration = Duration::from_micros(20);
const LONGEST_BACKOFF: u32 = 255;

const AWAKE: u8 = 0;
const RUNG: u8 = 1;
const ASLEEP: u8 = 2;

/// A non-blocking descriptor that no child program inherits.
pub(crate) fn event() -> io::Result<EventFd> {
    EventFd::new(EFD_NONBLOCK | EFD_CLOEXEC)
}

#[derive(Debug)]
pub(crate) struct Alarm {
    state: AtomicU8,
    epoll: Epoll,
    bell: EventFd,
}

impl Alarm {
    pub(super) fn new() -> io::Result<Self> {
        let alarm = Self { state: AtomicU8::new(AWAKE), epoll: Epoll::new()?, bell: event()? };
        alarm.watch_for(&alarm.bell, EventSet::IN)?;
        Ok(alarm)
    }

    /// Ends a sleep whenever a socket gets data or room, until the socket is closed.
    pub(crate) fn watch(&self, socket: &impl AsRawFd) -> io::Result<()> {
        self.watch_for(socket, EventSet::IN | EventSet::OUT)
    }

    fn watch_for(&self, source: &impl AsRawFd, events: EventSet) -> io::Result<()> {
        let event = EpollEvent::new(events | EventSet::EDGE_TRIGGERED, 0);
        self.epoll.ctl(ControlOperation::Add, source.as_raw_fd(), event)
    }

    /// Ends the present or the next wait. It makes a system call only if the thread sleeps.
    #[inline]
    pub(super) fn ring(&self) {
        if self.state.swap(RUNG, Ordering::AcqRel) == ASLEEP {
            // The counter is 64 bits wide, so it never fills.
            let _ = self.bell.write(1);
        }
    }
}

/// The thread's side of an [`Alarm`].
pub(super) struct Sleeper {
    alarm: Arc<Alarm>,
    /// Finer than epoll's own timeout, which counts whole milliseconds.
    timer: TimerFd,
    timer_due: Option<Instant>,
    /// How many waits go without a spin after one in vain, and how many of those are left.
    backoff: u32,
    to_skip: u32,
}

impl Sleeper {
    pub(super) fn new(alarm: Arc<Alarm>) -> io::Result<Self> {
        let timer = TimerFd::new()?;
        alarm.watch_for(&timer, EventSet::IN)?;
        Ok(Self { alarm, timer, timer_due: None, backoff: 0, to_skip: 0 })
    }

    /// Returns after a ring, news from a socket or `deadline`, and sometimes earlier.
    pub(super) fn wait(&mut self, deadline: Option<Instant>) {
        self.spin(deadline);
        if self.alarm.state.swap(ASLEEP, Ordering::AcqRel) != RUNG
            && deadline.is_none_or(|deadline| self.set_timer(deadline))
        {
            // A signal is one more early return.
            let _ = self.alarm.epoll.wait(-1, &mut [EpollEvent::default(); 16]);
        }
        self.alarm.state.swap(AWAKE, Ordering::AcqRel);
    }

    fn spin(&mut self, deadline: Option<Instant>) {
        if self.to_skip > 0 {
            self.to_skip -= 1;
            return;
        }
        let give_up = Instant::now() + SPIN;
        while self.alarm.state.load(Ordering::Relaxed) != RUNG {
            let now = Instant::now();
            if deadline.is_some_and(|deadline| now >= deadline) {
                return;
            }
            if now >= give_up {
                self.backoff = (2 * self.backoff + 1).min(LONGEST_BACKOFF);
                self.to_skip = self.backoff;
                return;
            }
            std::hint::spin_loop();
        }
        self.backoff /= 2;
    }

    /// Returns whether the timer is yet to go off, at `deadline` or before.
    fn set_timer(&mut self, deadline: Instant) -> bool {
        let now = Instant::now();
        if self.timer_due.is_some_and(|due| now < due && due <= deadline) {
            return true;
        }
        let is_set = now < deadline && self.timer.reset(deadline - now, None).is_ok();
        self.timer_due = is_set.then_some(deadline);
        is_set
    }
}
