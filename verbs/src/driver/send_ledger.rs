//! What a send ring has outstanding, shared by the thread that posts and the one that polls.
//!
//! Positions count blocks since the ring was made, in 64 bits, so they never wrap. There are twice
//! as many slots as blocks: a completion frees its blocks before the handler runs, so that the
//! handler can post, while its slots stay untouched until the next completion.
#![allow(unsafe_code)]

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use parking_lot::Mutex;

use super::{Alone, Held, Kept, QpNotes};
use crate::memory::Slot;
use crate::{Freed, Payload, Request, Why};

/// The state that both sides of a send ring see. Dropping it releases the buffers still in it.
pub struct SendLedger {
    /// The end of the last request posted.
    head: Alone<AtomicU64>,
    /// The end of the last request completed.
    done: Alone<AtomicU64>,
    /// A request's slot is its first block's, and notes how many more blocks it has.
    slots: Box<[Slot]>,
    /// Whether any request has held a buffer. Until then, a completion has no slots to empty.
    holds: Alone<AtomicBool>,
    pub(super) notes: Arc<QpNotes>,
    /// What was dropped while a request needed it, and where that request ends.
    orphans: Mutex<Vec<(u64, Kept)>>,
    /// Spares a poster the lock.
    has_orphans: AtomicBool,
}

impl SendLedger {
    /// The most blocks in a ring, which completions count in 16 bits.
    pub const MAX_BLOCKS: u32 = 1 << 15;
    /// The most blocks in a request.
    pub const MAX_REQUEST_BLOCKS: u32 = 16;

    pub(super) fn is_idle(&self) -> bool {
        self.done.0.load(Ordering::Acquire) == self.head.0.load(Ordering::Acquire)
    }

    /// Keeps `needed` if the request that ends at `end` has not completed.
    pub(crate) fn keep_until(&self, end: u64, needed: Kept) {
        if self.done.0.load(Ordering::Acquire) < end {
            let mut orphans = self.orphans.lock();
            orphans.push((end, needed));
            self.has_orphans.store(true, Ordering::Relaxed);
        }
    }

    /// Drops what was kept for requests that have completed since.
    pub(crate) fn release_orphans(&self) {
        if self.has_orphans.load(Ordering::Relaxed) {
            let (mut orphans, done) = (self.orphans.lock(), self.done.0.load(Ordering::Acquire));
            orphans.retain(|(end, _)| done < *end);
            self.has_orphans.store(!orphans.is_empty(), Ordering::Relaxed);
        }
    }

    fn blocks(&self) -> u64 {
        self.slots.len() as u64 / 2
    }
}

impl fmt::Debug for SendLedger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SendLedger({:?}..{:?})", self.done.0, self.head.0)
    }
}

/// The poster's side of a ledger.
#[derive(Debug)]
#[repr(C)]
pub struct SendWindow {
    /// A request that ends here or before neither wraps nor takes the last of the room.
    limit: u64,
    /// The same for a request that holds buffers, but 0 until the ledger knows of one.
    holding_limit: u64,
    /// The slots, moved back so that any position in this lap indexes them without a mask.
    slots: *const Slot,
    ledger: Arc<SendLedger>,
    /// The end of the last signalled request.
    signalled: u64,
    /// The blocks of the largest request.
    largest: u64,
}

// SAFETY: the pointer is into the ledger, which is `Sync`.
unsafe impl Send for SendWindow {}

/// What [`SendWindow::make_room`] found.
#[derive(Clone, Copy, Debug)]
pub struct Room {
    /// The position of the ring's first block in this lap.
    pub lap: u64,
    /// Unless this request is signalled, the queue could stay too full for the next.
    pub must_signal: bool,
}

impl SendWindow {
    /// The ledger of a ring of `blocks`, a power of two, whose requests have at most `largest`.
    pub fn new(blocks: u32, largest: u32, notes: Arc<QpNotes>) -> Self {
        assert!(blocks.is_power_of_two() && blocks <= SendLedger::MAX_BLOCKS);
        assert!(largest <= blocks.min(SendLedger::MAX_REQUEST_BLOCKS));
        let slots = Slot::many(2 * blocks as usize);
        let (head, done, holds, orphans, has_orphans) = Default::default();
        let ledger = SendLedger { head, done, slots, holds, notes, orphans, has_orphans };
        let (slots, largest) = (std::ptr::null(), largest.into());
        Self { limit: 0, holding_limit: 0, slots, ledger: Arc::new(ledger), signalled: 0, largest }
    }

    /// The shared state.
    pub fn ledger(&self) -> &Arc<SendLedger> {
        &self.ledger
    }

    /// How many of the largest requests fit.
    pub fn depth(&self) -> u32 {
        (self.ledger.blocks() / self.largest) as u32
    }

    /// Where the next batch starts.
    #[inline(always)]
    pub fn head(&self) -> u64 {
        self.ledger.head.0.load(Ordering::Relaxed)
    }

    /// Whether a request that ends at `end` can skip [`make_room`](Self::make_room).
    #[inline(always)]
    pub fn is_clear<P: Payload>(&self, end: u64) -> bool {
        end <= if P::HOLDS { self.holding_limit } else { self.limit }
    }

    /// Looks at what has completed and moves on to the lap of `head`.
    ///
    /// # Safety
    ///
    /// As for [`publish`](Self::publish), which this does first: a batch that is then forgotten
    /// must not fall back into the lap before.
    #[inline]
    pub unsafe fn make_room<P: Payload>(&mut self, head: u64, blocks: u64) -> Result<Room, Why> {
        if !self.ledger.notes.ready_to_send.load(Ordering::Acquire) {
            return Err(Why::NotConnected);
        }
        // SAFETY: the caller's promise.
        unsafe { self.publish(head) };
        let size = self.ledger.blocks();
        let done = self.ledger.done.0.load(Ordering::Acquire);
        if head + blocks > done + size {
            return Err(Why::Full);
        }
        let lap = head & !(size - 1);
        self.slots = self.ledger.slots.as_ptr().wrapping_sub((lap & !size) as usize);
        self.limit = (done + size - self.largest).min(lap + size);
        if P::HOLDS && self.holding_limit == 0 {
            self.ledger.holds.0.store(true, Ordering::Relaxed);
        }
        if P::HOLDS || self.holding_limit != 0 {
            self.holding_limit = self.limit;
        }
        let must_signal = head + blocks + self.largest > done.max(self.signalled) + size;
        Ok(Room { lap, must_signal })
    }

    /// Makes the next request call [`make_room`](Self::make_room).
    pub fn bar_shortcut(&mut self) {
        (self.limit, self.holding_limit) = (0, 0);
    }

    /// Forgets that requests past the head were to be signalled.
    pub fn abandon(&mut self) {
        if self.signalled > self.head() {
            self.signalled = 0;
        }
    }

    /// Whether every request has completed.
    pub fn is_idle(&self) -> bool {
        self.ledger.is_idle()
    }

    /// Starts a new ledger, as the poller may not have finished with the old one's slots.
    pub fn renew(&mut self) {
        let (blocks, notes) = (self.ledger.blocks() as u32, self.ledger.notes.clone());
        *self = Self::new(blocks, self.largest as u32, notes);
    }

    /// Remembers the request in `head..head + blocks`.
    ///
    /// # Safety
    ///
    /// `head` must be the end of the request before, and `is_clear` or `make_room` must have
    /// allowed this one.
    #[inline(always)]
    pub unsafe fn record(&mut self, head: u64, blocks: u64, request: Request, held: Held) {
        // SAFETY: `head` is in the lap that `slots` was moved for.
        let slot = unsafe { &*self.slots.wrapping_add(head as usize) };
        slot.fill(request.tag, held, blocks as usize - 1);
        if request.signalled {
            std::hint::cold_path();
            self.signalled = head + blocks;
        }
    }

    /// Lets requests up to `head` complete.
    ///
    /// # Safety
    ///
    /// `head` must be the end of the last request recorded.
    #[inline(always)]
    pub unsafe fn publish(&self, head: u64) {
        self.ledger.head.0.store(head, Ordering::Release);
    }
}

/// The poller's side of a ledger. There is one for each.
#[derive(Debug)]
pub(crate) struct SendSeat {
    /// One less than the number of slots.
    mask: usize,
    /// The ledger's head when it was last read, to spare the poster's cache line.
    seen: u64,
    slots: *const Slot,
    ledger: Arc<SendLedger>,
}

// SAFETY: the pointer is into the ledger, which is `Sync`.
unsafe impl Send for SendSeat {}

impl SendSeat {
    pub fn new(ledger: Arc<SendLedger>) -> Self {
        let mask = ledger.slots.len() - 1;
        Self { mask, seen: 0, slots: ledger.slots.as_ptr(), ledger }
    }

    pub fn notes(&self) -> Arc<QpNotes> {
        self.ledger.notes.clone()
    }

    /// The counter of the oldest request, if any is outstanding.
    pub fn oldest(&self) -> Option<u16> {
        let done = self.ledger.done.0.load(Ordering::Relaxed);
        (done < self.ledger.head.0.load(Ordering::Acquire)).then_some(done as u16)
    }

    /// Completes the request at `counter` if it is the oldest, as it is unless silent ones precede
    /// it, and gives its tag.
    ///
    /// # Safety
    ///
    /// The adapter must be done with the request.
    #[inline(always)]
    pub unsafe fn complete_oldest<'a>(&mut self, counter: u16) -> Option<(u64, Freed<'a>)> {
        let (slot, ledger) = (self.slot(counter.into()), &*self.ledger);
        let (contents, done) = (slot.contents(), ledger.done.0.load(Ordering::Relaxed));
        let end = done + 1 + contents.note() as u64;
        if counter != done as u16 || end > self.seen {
            return None;
        }
        let tag = slot.tag();
        slot.clear();
        ledger.done.0.store(end, Ordering::Release);
        // SAFETY: the slot has been cleared, and the caller promises the rest.
        Some((tag, unsafe { contents.into_freed() }))
    }

    /// Completes every request up to the one at `counter`, and gives that one's tag. It is `None`
    /// if no such request is outstanding.
    ///
    /// # Safety
    ///
    /// The adapter must be done with those requests. The result must be dropped before the seat is
    /// used again or dropped.
    #[inline(always)]
    pub unsafe fn complete<'a>(&mut self, counter: u16) -> Option<(u64, Freed<'a>)> {
        let done = self.ledger.done.0.load(Ordering::Relaxed);
        let start = done + u64::from(counter.wrapping_sub(done as u16));
        if start >= self.seen {
            self.seen = self.ledger.head.0.load(Ordering::Acquire);
        }
        let slot = self.slot(start);
        let end = start + 1 + slot.contents().note() as u64;
        if end > self.seen {
            return None;
        }
        let tag = slot.tag();
        self.ledger.done.0.store(end, Ordering::Release);
        if !self.ledger.holds.0.load(Ordering::Relaxed) {
            return Some((tag, Freed::NONE));
        }
        let ring = std::ptr::slice_from_raw_parts(self.slots, self.mask + 1);
        let at = |position: u64| self.slots.wrapping_add(position as usize & self.mask);
        // SAFETY: the poster gets no further than a ring's length past `end`, which is short of
        // these slots' next turn.
        Some((tag, unsafe { Freed::range(ring, at(done), at(start)) }))
    }

    #[inline(always)]
    fn slot(&self, position: u64) -> &Slot {
        // SAFETY: the mask keeps the index inside the slots.
        unsafe { &*self.slots.add(position as usize & self.mask) }
    }
}
