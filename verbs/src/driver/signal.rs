//! Descriptors that an application sleeps on.

use std::collections::VecDeque;
use std::mem;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use rustix::io::{Errno, read, write};

use crate::{Event, Result};

/// A descriptor that is readable from when it is raised until it is lowered.
#[derive(Debug)]
pub struct Signal(OwnedFd);

impl Signal {
    /// A lowered one.
    pub fn new() -> Result<Self> {
        let fd = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)
            .map_err(|cause| hcakit_hal::Error::os("make an eventfd", cause))?;
        Ok(Self(fd))
    }

    /// Makes it readable.
    pub fn raise(&self) {
        // It fails only when the count is full, and then it is readable already.
        let _ = write(&self.0, &1u64.to_ne_bytes());
    }

    /// Makes it unreadable.
    pub fn lower(&self) {
        // It fails only when the count is 0.
        let _ = read(&self.0, &mut [0; 8]);
    }

    /// Sleeps until it is raised or a signal arrives, and is false if `timeout` passes first.
    pub fn wait(&self, timeout: Option<Duration>) -> Result<bool> {
        let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
        match poll(&mut [PollFd::new(&self.0, PollFlags::IN)], timeout.as_ref()) {
            Ok(ready) => Ok(ready > 0),
            Err(Errno::INTR) => Ok(true),
            Err(cause) => Err(hcakit_hal::Error::os("wait for an eventfd", cause).into()),
        }
    }
}

impl AsFd for Signal {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// The events that an application has not read. When it is full the oldest make way.
#[derive(Debug)]
pub struct EventInbox {
    /// The events, and how many before them were lost.
    unread: Mutex<(VecDeque<Event>, u64)>,
    pub(crate) signal: Signal,
}

impl EventInbox {
    const CAPACITY: usize = 1 << 16;

    /// An empty one.
    pub fn new() -> Result<Self> {
        Ok(Self { unread: Mutex::default(), signal: Signal::new()? })
    }

    /// Adds an event.
    pub fn push(&self, event: Event) {
        let (events, lost) = &mut *self.unread.lock();
        if events.len() == Self::CAPACITY {
            events.pop_front();
            *lost += 1;
        }
        events.push_back(event);
        self.signal.raise();
    }

    pub(crate) fn pop(&self) -> Option<Event> {
        let (events, lost) = &mut *self.unread.lock();
        if *lost > 0 {
            return Some(Event::Lost(mem::take(lost)));
        }
        if events.len() == 1 {
            self.signal.lower();
        }
        events.pop_front()
    }
}
