//! How a fabric's thread sleeps and wakes.

use std::io;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicU8, Ordering};
use std::time::{Duration, Instant};

use vmm_sys_util::epoll::{ControlOperation, Epoll, EpollEvent, EventSet};
use vmm_sys_util::eventfd::{EFD_CLOEXEC, EFD_NONBLOCK, EventFd};
use vmm_sys_util::timerfd::TimerFd;

/// How long the thread looks out for a doorbell before it sleeps. It spans the turn of a driver on
/// another core, and is all that a driver on the same core loses.
const SPIN: Duration = Duration::from_micros(20);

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

    /// A timer for [`wait`](Self::wait), whose own timeout counts whole milliseconds.
    pub(super) fn timer(&self) -> io::Result<TimerFd> {
        let timer = TimerFd::new()?;
        self.watch_for(&timer, EventSet::IN)?;
        Ok(timer)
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

    /// Returns after a ring, news from a socket or `at_most`, and sometimes earlier.
    pub(super) fn wait(&self, timer: &mut TimerFd, at_most: Option<Duration>) {
        let start = Instant::now();
        let spin = at_most.map_or(SPIN, |at_most| at_most.min(SPIN));
        while self.state.load(Ordering::Relaxed) != RUNG && start.elapsed() < spin {
            std::hint::spin_loop();
        }
        let left = at_most.map(|at_most| at_most.saturating_sub(start.elapsed()));
        if left != Some(Duration::ZERO)
            && self.state.swap(ASLEEP, Ordering::AcqRel) != RUNG
            && left.is_none_or(|left| timer.reset(left, None).is_ok())
        {
            // A signal is one more early return.
            let _ = self.epoll.wait(-1, &mut [EpollEvent::default(); 16]);
        }
        self.state.swap(AWAKE, Ordering::AcqRel);
    }
}
