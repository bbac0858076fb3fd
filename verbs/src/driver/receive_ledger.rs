//! What a receive ring has outstanding, shared by the thread that posts and the one that polls.
//!
//! The slots themselves are the hand-over: the poster fills a vacant one, and the poller clears it.
#![allow(unsafe_code)]

use std::fmt;
use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::{Alone, Held, QpNotes, Record};
use crate::memory::Slot;
use crate::{Freed, Handler, Qpn, Received};

/// A slot's note: it holds one buffer, which the handler gets.
const SINGLE: usize = 1;
/// It holds one buffer, which stays.
const LENT: usize = 2;
/// It holds any number of buffers.
const LIST: usize = 4;

/// The state that both sides of a receive ring see. Dropping it releases the buffers still in it.
pub struct ReceiveLedger {
    /// How many receives have completed.
    done: Alone<AtomicU64>,
    slots: Box<[Slot]>,
    /// How many receives have been posted, modulo 2^16, for the adapter.
    record: Record,
    /// A shared ring completes in any order.
    shared: bool,
}

impl ReceiveLedger {
    pub(super) fn is_idle(&self) -> bool {
        self.slots.iter().all(|slot| slot.contents().is_vacant())
    }
}

impl fmt::Debug for ReceiveLedger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ReceiveLedger({:?} done)", self.done.0)
    }
}

/// The poster's side of a ledger.
#[derive(Debug)]
#[repr(C)]
pub struct ReceiveWindow {
    head: u64,
    mask: u64,
    slots: *const Slot,
    record: Record,
    ledger: Arc<ReceiveLedger>,
}

// SAFETY: the pointer is into the ledger, which is `Sync`.
unsafe impl Send for ReceiveWindow {}

impl ReceiveWindow {
    /// The ledger of a ring of `entries`, a power of two.
    pub fn new(entries: u32, record: Record, shared: bool) -> Self {
        assert!(entries.is_power_of_two() && entries <= 1 << 15);
        let (done, slots) = (Alone::default(), Slot::many(entries as usize));
        let ledger = Arc::new(ReceiveLedger { done, slots, record: record.clone(), shared });
        Self { head: 0, mask: u64::from(entries - 1), slots: ledger.slots.as_ptr(), record, ledger }
    }

    /// A ledger with no room, for a queue pair that has no receive ring.
    pub fn closed(record: Record) -> Self {
        let mut window = Self::new(1, record, false);
        window.close();
        window
    }

    /// Leaves it with no vacancy, for good.
    pub fn close(&mut self) {
        static TAKEN: Slot = Slot::taken();
        (self.slots, self.mask) = (&raw const TAKEN, 0);
    }

    /// Whether no receive is outstanding.
    pub fn is_idle(&self) -> bool {
        self.ledger.is_idle()
    }

    /// Starts a new ledger, and tells the adapter that nothing is posted.
    ///
    /// # Safety
    ///
    /// It must be idle, and the adapter must have reset the queue.
    pub unsafe fn renew(&mut self) {
        *self = Self::new(self.ledger.slots.len() as u32, self.record.clone(), self.ledger.shared);
        self.record.publish(0);
    }

    /// The shared state.
    pub fn ledger(&self) -> &Arc<ReceiveLedger> {
        &self.ledger
    }

    /// How many receives have been handed to the adapter.
    #[inline(always)]
    pub fn head(&self) -> u64 {
        self.head
    }

    /// How many receives have completed.
    #[inline(always)]
    pub fn done(&self) -> u64 {
        self.ledger.done.0.load(Ordering::Acquire)
    }

    /// The ring's entry for a position.
    #[inline(always)]
    pub fn index(&self, position: u64) -> usize {
        (position & self.mask) as usize
    }

    #[inline(always)]
    fn slot(&self, position: u64) -> &Slot {
        // SAFETY: the mask keeps the index inside the slots.
        unsafe { &*self.slots.add(self.index(position)) }
    }

    /// The entry for a position, if it is free.
    #[inline(always)]
    pub fn vacancy(&self, position: u64) -> Option<Vacancy<'_>> {
        let slot = self.slot(position);
        slot.contents().is_vacant().then_some(Vacancy(slot))
    }

    /// The same in a ring that completes in order, where what a forgotten batch has left in an
    /// entry can be told from a receive, and is leaked.
    #[inline(always)]
    pub fn vacancy_in_order(&self, position: u64) -> Option<Vacancy<'_>> {
        let slot = self.slot(position);
        if !slot.contents().is_vacant() {
            std::hint::cold_path();
            if self.slots != self.ledger.slots.as_ptr() || position > self.done() + self.mask {
                return None;
            }
        }
        Some(Vacancy(slot))
    }

    /// Where the doorbell record is.
    pub fn record_ptr(&self) -> NonNull<u32> {
        self.record.as_ptr()
    }

    /// Hands receives up to `head` to the adapter.
    ///
    /// # Safety
    ///
    /// That many must have been written and recorded.
    #[inline(always)]
    pub unsafe fn publish(&mut self, head: u64) {
        self.head = head;
        self.record.publish(u32::from(head as u16));
    }
}

/// A free entry of a receive ring.
pub struct Vacancy<'a>(&'a Slot);

impl Vacancy<'_> {
    /// Remembers the receive that has been written there.
    ///
    /// # Safety
    ///
    /// With `lent`, as for [`ReceiveRing::push`](super::ReceiveRing::push).
    #[inline(always)]
    pub unsafe fn fill(self, tag: u64, held: Held, lent: bool) {
        let note = match held.is_single() {
            true if lent => LENT,
            true => SINGLE,
            false => LIST,
        };
        self.0.fill(tag, held, note);
    }
}

impl fmt::Debug for Vacancy<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Vacancy")
    }
}

/// The poller's side of a ledger. The seats of a shared ring are all in one completion queue.
#[derive(Debug)]
pub(crate) struct ReceiveSeat {
    /// The number that its completions are reported with.
    pub qp: Qpn,
    mask: usize,
    /// The bits of a counter that must follow the one before: none in a shared ring.
    ordered: u16,
    slots: *const Slot,
    ledger: Arc<ReceiveLedger>,
    /// Whether the ring ends with this seat. A shared one outlives its queue pairs.
    owner: bool,
    /// Where to look for the next receive to flush from a shared ring.
    sweep: u16,
    notes: Arc<QpNotes>,
}

// SAFETY: the pointer is into the ledger, which is `Sync`.
unsafe impl Send for ReceiveSeat {}

impl ReceiveSeat {
    pub fn new(qp: Qpn, ledger: Arc<ReceiveLedger>, owner: bool, notes: Arc<QpNotes>) -> Self {
        let mask = ledger.slots.len() - 1;
        let ordered = if ledger.shared { 0 } else { mask as u16 };
        Self { qp, mask, ordered, slots: ledger.slots.as_ptr(), ledger, owner, sweep: 0, notes }
    }

    pub fn notes(&self) -> Arc<QpNotes> {
        self.notes.clone()
    }

    #[inline(always)]
    fn slot(&self, counter: u16) -> &Slot {
        // SAFETY: the mask keeps the index inside the slots.
        unsafe { &*self.slots.add(usize::from(counter) & self.mask) }
    }

    #[inline(always)]
    fn done(&self) -> u64 {
        self.ledger.done.0.load(Ordering::Relaxed)
    }

    /// Gives `handler` the receive at `counter`, filled to `len`, once `accept` has run. It is false, and does
    /// neither, if that receive is not due or is too short.
    ///
    /// # Safety
    ///
    /// The adapter must be done with the receive.
    #[inline(always)]
    pub unsafe fn deliver(
        &self,
        counter: u16,
        len: u32,
        message: Received,
        accept: impl FnOnce(),
        handler: &mut impl Handler,
    ) -> bool {
        let (slot, ledger) = (self.slot(counter), &*self.ledger);
        let (contents, done) = (slot.contents(), ledger.done.0.load(Ordering::Relaxed));
        let message = Received { qp: self.qp, tag: slot.tag(), ..message };
        let accept = || {
            ledger.done.0.store(ledger.done.0.load(Ordering::Relaxed) + 1, Ordering::Release);
            accept();
        };
        // SAFETY: the note says what the slot holds, and only this completion queue empties it.
        unsafe {
            if (counter ^ done as u16) & self.ordered != 0 {
                std::hint::cold_path();
                return false;
            } else if contents.note() & SINGLE != 0 {
                let Some(buf) = contents.single(SINGLE, len) else { return false };
                slot.clear();
                accept();
                handler.received(message, ManuallyDrop::into_inner(buf));
            } else if contents.note() & LENT != 0 {
                let Some(data) = contents.peek(LENT, len) else { return false };
                accept();
                let _loan = Loan(self);
                handler.lent(message, data);
            } else {
                std::hint::cold_path();
                if contents.is_vacant() || !contents.spread(len) {
                    return false;
                }
                slot.clear();
                accept();
                handler.scattered(message, contents.into_freed());
            }
        }
        true
    }

    /// The counter of a receive to flush, if this seat's ring has one.
    pub fn oldest(&mut self) -> Option<u16> {
        let (from, span) = if self.ledger.shared {
            (self.sweep, self.mask as u16)
        } else {
            (self.done() as u16, 0)
        };
        self.sweep = (0..=span)
            .map(|ahead| from.wrapping_add(ahead))
            .find(|&counter| self.owner && !self.slot(counter).contents().is_vacant())?;
        Some(self.sweep)
    }

    /// Fails the oldest receive of a ring that goes on after it. A lending ring keeps the buffer,
    /// as the adapter will come round to it again.
    ///
    /// # Safety
    ///
    /// As for [`abandon`](Self::abandon).
    pub unsafe fn skip<'a>(&mut self, counter: u16) -> Option<(u64, Freed<'a>)> {
        let done = self.done();
        let slot = self.slot(done as u16);
        if slot.contents().note() & LENT == 0 {
            // SAFETY: the caller's promise.
            return unsafe { self.abandon(counter) };
        }
        self.ledger.done.0.store(done + 1, Ordering::Release);
        let _loan = Loan(self);
        // SAFETY: a new slot holds no buffer.
        Some((slot.tag(), unsafe { Slot::default().contents().into_freed() }))
    }

    /// Fails a receive: the one at `counter` in a shared ring, and otherwise the oldest.
    ///
    /// # Safety
    ///
    /// The adapter must be done with it.
    pub unsafe fn abandon<'a>(&mut self, counter: u16) -> Option<(u64, Freed<'a>)> {
        let done = self.done();
        let slot = self.slot(if self.ledger.shared { counter } else { done as u16 });
        let contents = slot.contents();
        if contents.is_vacant() {
            return None;
        }
        let tag = slot.tag();
        slot.clear();
        self.ledger.done.0.store(done + 1, Ordering::Release);
        // SAFETY: the slot has been cleared, and the caller promises the rest.
        Some((tag, unsafe { contents.into_freed() }))
    }
}

/// Gives the adapter its lent buffers back, even if the handler panics.
struct Loan<'a>(&'a ReceiveSeat);

impl Drop for Loan<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        let posted = self.0.done() as usize + self.0.mask + 1;
        self.0.ledger.record.release(u32::from(posted as u16));
    }
}
