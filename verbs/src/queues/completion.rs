//! Polling and waiting for completions.
#![allow(unsafe_code)]

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};
use std::time::{Duration, Instant};

use crate::completion::Each;
use crate::driver::{CompletionRing, CqShared, Entry, Family, Handle, Seats, Signal, Step};
use crate::{Completion, Error, Handler, Result, Sent};

/// Names a [`CompletionQueue`] when queue pairs are made, on any thread.
#[derive(Clone, Debug)]
pub struct CqHandle {
    pub(crate) shared: Arc<CqShared>,
    object: Handle,
}

impl CqHandle {
    /// # Safety
    ///
    /// Both must be the same ring's.
    #[doc(hidden)]
    pub unsafe fn new(shared: Arc<CqShared>, object: Handle) -> Self {
        Self { shared, object }
    }

    #[doc(hidden)]
    pub fn shared(&self) -> &Arc<CqShared> {
        &self.shared
    }

    #[doc(hidden)]
    pub fn number(&self) -> u32 {
        self.object.number
    }
}

/// Which completions end a wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wake {
    /// Any.
    Any,
    /// A failure, or a message that was sent as [solicited](crate::Request::solicited).
    Solicited,
}

/// Where requests complete, from [`Adapter::completion_queue`](crate::Adapter::completion_queue).
///
/// It cannot overflow, as each queue that completes here has reserved its entries.
#[derive(Debug)]
#[repr(C)]
pub struct CompletionQueue<F: Family> {
    ring: F::Completions,
    seats: Seats,
    handle: CqHandle,
}

impl<F: Family> CompletionQueue<F> {
    pub(crate) fn new(ring: F::Completions, handle: CqHandle) -> Self {
        Self { ring, seats: Seats::new(handle.shared.clone()), handle }
    }

    /// What queue pairs are made with.
    pub fn handle(&self) -> &CqHandle {
        &self.handle
    }

    /// How many completions it holds: at least what was asked for.
    pub fn entries(&self) -> u32 {
        self.handle.shared.entries
    }

    /// Gives `handler` up to `max` completions, and says how many. It never waits.
    ///
    /// If the handler panics, the completion that it had is gone and the queue is still sound.
    #[inline(always)]
    pub fn poll(&mut self, max: u32, handler: &mut impl Handler) -> u32 {
        let mut count = 0;
        while count < max {
            let step = match self.ring.peek() {
                Entry::None if !self.seats.has_chores() => break,
                // SAFETY: the step ends with this turn of the loop.
                Entry::None => unsafe { self.seats.chores(&self.ring) },
                entry if self.deliver(entry, handler) => {
                    count += 1;
                    continue;
                }
                // SAFETY: as above.
                _ => unsafe { self.seats.unusual_entry(&mut self.ring) },
            };
            match step {
                Step::Stop => break,
                Step::Again => {}
                Step::Report(failure, freed) => {
                    handler.failed(failure, freed);
                    count += 1;
                }
            }
        }
        count
    }

    /// Delivers a success that matches an outstanding request, and is false for anything else.
    #[inline(always)]
    fn deliver(&mut self, entry: Entry, handler: &mut impl Handler) -> bool {
        match entry {
            Entry::Sent { seat, qp, counter, time } => {
                let Some(seat) = self.seats.sends(seat, qp) else { return false };
                // The handler is called from two places, so that the first knows its `Freed` to be
                // one request's, and has no slots to walk.
                // SAFETY: the adapter has reported it.
                if let Some((tag, freed)) = unsafe { seat.complete_oldest(counter) } {
                    self.ring.advance();
                    handler.sent(Sent { qp, tag, time }, freed);
                    return true;
                }
                std::hint::cold_path();
                // SAFETY: as above, and a handler cannot keep `freed`.
                let Some((tag, freed)) = (unsafe { seat.complete(counter) }) else { return false };
                self.ring.advance();
                handler.sent(Sent { qp, tag, time }, freed);
            }
            Entry::Received { seat, counter, filled, message } => {
                let Some(seat) = self.seats.receives(seat, message.qp) else { return false };
                // SAFETY: the adapter has reported it.
                return unsafe {
                    seat.deliver(counter, filled, message, || self.ring.advance(), handler)
                };
            }
            Entry::None | Entry::Other => return false,
        }
        true
    }

    /// [`poll`](Self::poll) with a closure for a handler.
    #[inline(always)]
    pub fn poll_each(&mut self, max: u32, each: impl FnMut(Completion<'_>)) -> u32 {
        self.poll(max, &mut Each(each))
    }

    /// Makes [`descriptor`](Self::descriptor) readable once there is a completion that has not been
    /// polled, even one that is there already, so no wake-up is lost. Call it before each sleep.
    pub fn arm(&mut self, wake: Wake) -> Result<()> {
        self.signal()?.lower();
        fence(Ordering::SeqCst);
        let shared = &self.handle.shared;
        if self.ring.arm(wake, shared.events.load(Ordering::SeqCst)) || shared.wants_attention() {
            shared.wake();
        }
        Ok(())
    }

    /// [`arm`](Self::arm), unless it has not woken since the last call. It is for a queue that is
    /// armed in no other way, and always with the same `wake`.
    pub fn keep_armed(&mut self, wake: Wake) -> Result<()> {
        match self.handle.shared.signal.get() {
            Some(signal) if !signal.wait(Some(Duration::ZERO))? => Ok(()),
            _ => self.arm(wake),
        }
    }

    /// What an event loop watches after [`arm`](Self::arm). A wake-up may find nothing to poll.
    pub fn descriptor(&self) -> Result<BorrowedFd<'_>> {
        Ok(self.signal()?.as_fd())
    }

    /// Sleeps until it is worth polling, and is false if `timeout` passes first.
    pub fn wait(&mut self, wake: Wake, timeout: Option<Duration>) -> Result<bool> {
        self.arm(wake)?;
        self.signal()?.wait(timeout)
    }

    /// Gives `take` the next completion, sleeping for up to `timeout` if there is none, and returns
    /// its result. A request that failed is an [`Error::Request`], so `take` sees only successes.
    pub fn next<T>(
        &mut self,
        timeout: Option<Duration>,
        take: impl FnOnce(Completion<'_>) -> T,
    ) -> Result<T> {
        let (mut take, mut outcome, mut start) = (Some(take), None, None);
        loop {
            let dead = self.handle.shared.is_dead();
            self.poll_each(1, |completion| {
                outcome = take.take().map(|take| match completion {
                    Completion::Failed(failure, _) => Err(failure.into()),
                    success => Ok(take(success)),
                });
            });
            if let Some(outcome) = outcome {
                return outcome;
            }
            if dead {
                return Err(Error::Failed("nothing more will complete".into()));
            }
            let waited = start.get_or_insert_with(Instant::now).elapsed();
            if let Some(after) = timeout.filter(|timeout| waited >= *timeout) {
                let cure = "check that the request is signalled, or that the peer is sending";
                return Err(Error::Timeout { what: "a completion".into(), after, cure });
            }
            self.wait(Wake::Any, timeout.map(|timeout| timeout - waited))?;
        }
    }

    /// Queues that are only polled never use up a descriptor.
    fn signal(&self) -> Result<&Signal> {
        let cell = &self.handle.shared.signal;
        match cell.get() {
            Some(signal) => Ok(signal),
            None => Signal::new().map(|signal| cell.get_or_init(|| signal)),
        }
    }

    /// The driver's own ring.
    #[doc(hidden)]
    pub fn ring(&self) -> &F::Completions {
        &self.ring
    }
}
