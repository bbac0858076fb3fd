//! Descriptors that an application sleeps on.

use std::collections::VecDeque;
use std::mem;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Weak};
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
    watchers: Mutex<Vec<Weak<Self>>>,
}

impl EventInbox {
    const CAPACITY: usize = 1 << 16;

    /// An empty one.
    pub fn new() -> Result<Self> {
        Ok(Self { unread: Mutex::default(), signal: Signal::new()?, watchers: Mutex::default() })
    }

    /// Another inbox that gets a copy of each later event, so that a protocol can follow them and
    /// take none from the application.
    pub fn watch(&self) -> Result<Arc<Self>> {
        let copy = Arc::new(Self::new()?);
        self.watchers.lock().push(Arc::downgrade(&copy));
        Ok(copy)
    }

    /// Adds an event.
    pub fn push(&self, event: Event) {
        self.watchers
            .lock()
            .retain(|copy| copy.upgrade().map(|copy| copy.push(event.clone())).is_some());
        let (events, lost) = &mut *self.unread.lock();
        if events.len() == Self::CAPACITY {
            events.pop_front();
            *lost += 1;
        }
        events.push_back(event);
        self.signal.raise();
    }

    /// Takes the oldest event.
    pub fn pop(&self) -> Option<Event> {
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

/// Readable while there is an event.
impl AsFd for EventInbox {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.signal.as_fd()
    }
}
