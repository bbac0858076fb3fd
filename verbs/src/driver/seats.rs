//! The poller's table of queues, and everything that it does but for plain successes.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::receive_ledger::ReceiveSeat;
use super::roster::{Change, Side};
use super::send_ledger::SendSeat;
use super::table::Table;
use super::{CompletionRing, CqShared, Entry, FRAME_MARK, Fault};
use crate::{Cause, Failure, Freed, Qpn, Work};

/// What the poller does next.
pub(crate) enum Step<'a> {
    Stop,
    Again,
    Report(Failure, Freed<'a>),
}

#[derive(Debug)]
pub(crate) struct Seats {
    sends: Table<SendSeat>,
    receives: Table<ReceiveSeat>,
    pub shared: Arc<CqShared>,
    /// Seats whose queues are gone, each with the ring's position when that was learnt.
    retiring: VecDeque<(Side, u32, u32)>,
    /// Where to look for the next request to fail once the adapter is dead.
    sweep: usize,
}

impl Seats {
    pub fn new(shared: Arc<CqShared>) -> Self {
        let (sends, receives) = Default::default();
        Self { sends, receives, shared, retiring: VecDeque::new(), sweep: 0 }
    }

    #[inline(always)]
    pub fn sends(&mut self, seat: u32, qp: Qpn) -> Option<&mut SendSeat> {
        self.sends.find(seat, qp)
    }

    #[inline(always)]
    pub fn receives(&mut self, seat: u32, qp: Qpn) -> Option<&mut ReceiveSeat> {
        self.receives.find(seat, qp)
    }

    #[inline(always)]
    pub fn has_chores(&self) -> bool {
        self.shared.attention.load(Ordering::Relaxed)
    }

    /// Deals with an entry that is no plain success of a known queue.
    ///
    /// # Safety
    ///
    /// The result must be dropped before `self` is used again.
    #[cold]
    #[inline(never)]
    pub unsafe fn unusual_entry<'a>(&mut self, ring: &mut impl CompletionRing) -> Step<'a> {
        if self.apply_changes(ring.consumed()) {
            return Step::Again;
        }
        let (entry, fault) = (ring.peek(), ring.fault());
        ring.advance();
        // SAFETY: the adapter is done with a request that it has reported.
        fault.and_then(|fault| unsafe { self.fail(fault) }).unwrap_or_else(|| {
            let what = fault.map_or_else(|| format!("{entry:?}"), |fault| format!("{fault:?}"));
            self.shared.service.fail(format!("a completion matches no request ({what})"));
            Step::Again
        })
    }

    /// Retires seats, and fails what a dead adapter never will. The ring has just been seen empty.
    ///
    /// # Safety
    ///
    /// As for `unusual_entry`.
    #[cold]
    #[inline(never)]
    pub unsafe fn chores<'a>(&mut self, ring: &impl CompletionRing) -> Step<'a> {
        self.shared.attention.store(false, Ordering::SeqCst);
        self.apply_changes(ring.consumed());
        let dead = self.shared.dead.load(Ordering::SeqCst);
        let asked = self.shared.asked.load(Ordering::SeqCst);
        // Only a look at the ring after the news shows that a queue's last entries are out of it.
        let drained = matches!(ring.peek(), Entry::None);
        // SAFETY: the adapter has forgotten a retiring queue, and a dead one has been reset.
        let report = unsafe {
            self.retire(ring.consumed(), drained)
                .or_else(|| if dead && drained { self.sweep() } else { None })
        };
        if drained && report.is_none() {
            self.shared.answered.store(asked, Ordering::SeqCst);
        }
        if dead || !self.retiring.is_empty() || self.shared.answered.load(Ordering::SeqCst) != asked
        {
            self.shared.attention.store(true, Ordering::SeqCst);
        }
        report.unwrap_or(if drained { Step::Stop } else { Step::Again })
    }

    fn apply_changes(&mut self, consumed: u32) -> bool {
        let changes = mem::take(&mut *self.shared.changes.lock());
        let any = !changes.is_empty();
        for change in changes {
            match change {
                Change::Sends(number, qp, seat) => self.sends.insert(number, qp, seat),
                Change::Receives(number, qp, seat) => self.receives.insert(number, qp, seat),
                Change::Retire(side, number) => self.retiring.push_back((side, number, consumed)),
            }
        }
        any
    }

    unsafe fn retire<'a>(&mut self, consumed: u32, drained: bool) -> Option<Step<'a>> {
        while let Some(&(side, number, since)) = self.retiring.front()
            && (drained || consumed.wrapping_sub(since) >= self.shared.entries)
        {
            // SAFETY: the caller's promise.
            if let Some(report) = unsafe { self.flush(side, number, Cause::Flushed) } {
                return Some(report);
            }
            match side {
                Side::Send => drop(self.sends.remove(number)),
                Side::Receive => drop(self.receives.remove(number)),
            }
            self.shared.vacate(side, number);
            self.retiring.pop_front();
        }
        None
    }

    unsafe fn sweep<'a>(&mut self) -> Option<Step<'a>> {
        let cells = self.sends.cells().max(self.receives.cells());
        (0..cells).find_map(|_| {
            let number = self.sweep as u32;
            let report = [Side::Send, Side::Receive].into_iter().find_map(|side| {
                // SAFETY: the caller's promise.
                unsafe { self.flush(side, number, Cause::AdapterFailed) }
            });
            if report.is_none() {
                self.sweep = (self.sweep + 1) % cells;
            }
            report
        })
    }

    /// Fails a queue's oldest request without the adapter's word.
    unsafe fn flush<'a>(&mut self, side: Side, seat: u32, cause: Cause) -> Option<Step<'a>> {
        let (work, (qp, counter)) = match side {
            Side::Send => {
                (Work::Other, self.sends.occupant(seat).map(|(qp, own)| (qp, own.oldest()))?)
            }
            Side::Receive => {
                (Work::Receive, self.receives.occupant(seat).map(|(qp, own)| (qp, own.oldest()))?)
            }
        };
        // SAFETY: the caller's promise.
        unsafe { self.fail(Fault { seat, qp, counter: counter?, work, cause, vendor_syndrome: 0 }) }
    }

    unsafe fn fail<'a>(&mut self, fault: Fault) -> Option<Step<'a>> {
        let Fault { seat, qp, counter, work, cause, vendor_syndrome } = fault;
        // SAFETY: the caller promises that the adapter is done with the request.
        let (qp, notes, (tag, freed)) = unsafe {
            if work != Work::Receive {
                let own = self.sends(seat, qp)?;
                (qp, own.notes(), own.complete(counter)?)
            } else if let Some(own) = self.receives(seat, FRAME_MARK) {
                // A failure has no mark, and need not stop an Ethernet queue. So it is no first
                // failure either.
                let over = matches!(cause, Cause::Flushed | Cause::AdapterFailed);
                let failed = if over { own.abandon(counter) } else { own.skip(counter) };
                (own.qp, Arc::default(), failed?)
            } else {
                let own = self.receives(seat, qp)?;
                (qp, own.notes(), own.abandon(counter)?)
            }
        };
        let mut first = notes.first_failure.lock();
        let after = first.filter(|_| cause == Cause::Flushed);
        if cause != Cause::Flushed {
            *first = Some(cause);
        }
        let path = *notes.path.lock();
        Some(Step::Report(Failure { qp, tag, work, cause, vendor_syndrome, path, after }, freed))
    }
}
