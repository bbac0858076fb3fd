//! Which queues complete on a completion queue, as the control path sees it.
//!
//! The poller owns the table that it reads, so others leave it changes here. A queue keeps its seat
//! number until the poller has seen the last of its completions, and so a late completion never
//! reaches a newer queue, even one with the same QP number.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::drain::Watched;
use super::receive_ledger::ReceiveSeat;
use super::send_ledger::SendSeat;
use super::table::Table;
use super::{FRAME_MARK, Kept, QpNotes, ReceiveLedger, SendLedger, Service, Signal};
use crate::{Error, Qpn, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Side {
    Send,
    Receive,
}

#[derive(Debug)]
pub(super) enum Change {
    Sends(u32, Qpn, SendSeat),
    Receives(u32, Qpn, ReceiveSeat),
    /// The adapter has forgotten the queue, whose last completions are in the ring.
    Retire(Side, u32),
}

/// The seats of one side, each with the entries that it has reserved.
#[derive(Debug, Default)]
struct Bookings {
    seats: Table<u32>,
    /// Where to look for a free number first.
    next: u32,
}

/// What a completion queue's poller shares with everybody else.
#[derive(Debug)]
pub struct CqShared {
    /// The poller has something to do even if the ring is empty.
    pub(super) attention: AtomicBool,
    /// The adapter has been reset.
    pub(super) dead: AtomicBool,
    pub(crate) events: AtomicU32,
    pub(crate) signal: OnceLock<Signal>,
    pub(crate) entries: u32,
    pub(crate) service: Arc<dyn Service>,
    /// How often somebody has asked to hear of an empty ring, and the last that was answered.
    pub(super) asked: AtomicU64,
    pub(super) answered: AtomicU64,
    free_entries: AtomicU32,
    pub(super) changes: Mutex<Vec<Change>>,
    /// Where both are locked, a send side comes first.
    sends: Mutex<Bookings>,
    receives: Mutex<Bookings>,
}

impl CqShared {
    /// For a ring that holds `entries` completions, on the adapter that `service` serves.
    pub fn new(entries: u32, service: Arc<dyn Service>) -> Arc<Self> {
        Arc::new(Self {
            attention: AtomicBool::new(false),
            dead: AtomicBool::new(false),
            events: AtomicU32::new(0),
            signal: OnceLock::new(),
            entries,
            service,
            asked: AtomicU64::new(0),
            answered: AtomicU64::new(0),
            free_entries: AtomicU32::new(entries),
            changes: Mutex::default(),
            sends: Mutex::default(),
            receives: Mutex::default(),
        })
    }

    /// Passes on the adapter's completion event.
    pub fn notify(&self) {
        self.events.fetch_add(1, Ordering::SeqCst);
        self.wake();
    }

    /// Makes the poller fail everything outstanding, now and from now on.
    ///
    /// # Safety
    ///
    /// The adapter must do no more DMA.
    pub unsafe fn abandon(&self) {
        self.dead.store(true, Ordering::SeqCst);
        self.call_poller();
    }

    pub(super) fn call_poller(&self) {
        self.attention.store(true, Ordering::SeqCst);
        self.wake();
    }

    pub(crate) fn is_dead(&self) -> bool {
        self.dead.load(Ordering::SeqCst)
    }

    pub(crate) fn wants_attention(&self) -> bool {
        self.attention.load(Ordering::SeqCst)
    }

    pub(crate) fn wake(&self) {
        if let Some(signal) = self.signal.get() {
            signal.raise();
        }
    }

    fn bookings(&self, side: Side) -> &Mutex<Bookings> {
        match side {
            Side::Send => &self.sends,
            Side::Receive => &self.receives,
        }
    }

    fn reserve(&self, needed: u32) -> Result<()> {
        self.free_entries
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |free| free.checked_sub(needed))
            .map(drop)
            .map_err(|free| Error::NoRoom { needed, free })
    }

    /// Frees a seat's number and its entries.
    pub(super) fn vacate(&self, side: Side, seat: u32) {
        let entries = self.bookings(side).lock().seats.remove(seat);
        self.free_entries.fetch_add(entries.unwrap_or(0), Ordering::Relaxed);
    }
}

/// A queue pair's seats at its completion queues.
///
/// Dropping it retires them, and hands back what is still posted. It must be leaked instead while
/// the adapter may still use the queue pair.
#[derive(Debug)]
pub struct Attachment {
    number: u32,
    send: Place,
    receive: Place,
}

#[derive(Debug)]
struct Place {
    cq: Arc<CqShared>,
    /// The ledger that the poller has been told of. It holds the posted buffers, which must outlive
    /// the queue pair even if the poller does not.
    ledger: Mutex<Option<Kept>>,
}

impl Attachment {
    /// Reserves entries in each completion queue, and a seat number that is free in both.
    pub fn new(
        (send_cq, send_entries): (&Arc<CqShared>, u32),
        (receive_cq, receive_entries): (&Arc<CqShared>, u32),
    ) -> Result<Self> {
        if Arc::ptr_eq(send_cq, receive_cq) {
            send_cq.reserve(send_entries + receive_entries)?;
        } else {
            send_cq.reserve(send_entries)?;
            receive_cq.reserve(receive_entries).inspect_err(|_| {
                send_cq.free_entries.fetch_add(send_entries, Ordering::Relaxed);
            })?;
        }
        let (mut sends, mut receives) = (send_cq.sends.lock(), receive_cq.receives.lock());
        sends.seats.make_sparse();
        receives.seats.make_sparse();
        let larger = if sends.seats.cells() >= receives.seats.cells() { &sends } else { &receives };
        let (mut number, cells) = (larger.next, larger.seats.cells() as u32);
        number %= cells;
        while !(sends.seats.has_room_for(number) && receives.seats.has_room_for(number)) {
            number = (number + 1) % cells;
        }
        for (side, entries) in [(&mut sends, send_entries), (&mut receives, receive_entries)] {
            side.seats.insert(number, Qpn::default(), entries);
            side.next = number + 1;
        }
        let place = |cq: &Arc<CqShared>| Place { cq: cq.clone(), ledger: Mutex::default() };
        Ok(Self { number, send: place(send_cq), receive: place(receive_cq) })
    }

    /// The number that the adapter must put in each completion.
    pub fn number(&self) -> u32 {
        self.number
    }

    /// Tells the poller about a send ring.
    ///
    /// # Safety
    ///
    /// The ledger must be that queue pair's, and have no other seat. One that it replaces must be
    /// idle.
    pub unsafe fn seat_sends(&self, qp: Qpn, ledger: Arc<SendLedger>) {
        ledger.notes.queues.lock().sends = Some(Watched::new(&ledger, &self.send.cq));
        let seat = SendSeat::new(ledger.clone());
        self.send.seat(Change::Sends(self.number, qp, seat), Box::new(ledger));
    }

    /// Tells the poller about a receive ring. `owner` is false for a queue pair on a shared one.
    ///
    /// # Safety
    ///
    /// The ledger must be the one that the queue pair takes from, with no seat at another queue.
    pub unsafe fn seat_receives(
        &self,
        qp: Qpn,
        ledger: Arc<ReceiveLedger>,
        owner: bool,
        notes: Arc<QpNotes>,
    ) {
        notes.queues.lock().receives = Some(Watched::new(&ledger, &self.receive.cq));
        let seat = ReceiveSeat::new(qp, ledger.clone(), owner, notes);
        self.receive.seat(Change::Receives(self.number, qp, seat), Box::new(ledger));
    }

    /// Tells the poller about an Ethernet pair's receive ring, whose completions carry
    /// [`FRAME_MARK`] and are reported with `number`.
    ///
    /// # Safety
    ///
    /// The ledger must be that pair's, and have no other seat.
    pub unsafe fn seat_frames(&self, number: Qpn, ledger: Arc<ReceiveLedger>, notes: Arc<QpNotes>) {
        let seat = ReceiveSeat::new(number, ledger.clone(), true, notes);
        self.receive.seat(Change::Receives(self.number, FRAME_MARK, seat), Box::new(ledger));
    }
}

impl Place {
    fn seat(&self, change: Change, ledger: Kept) {
        *self.ledger.lock() = Some(ledger);
        self.cq.changes.lock().push(change);
        self.cq.attention.store(true, Ordering::SeqCst);
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        for (side, place) in [(Side::Send, &mut self.send), (Side::Receive, &mut self.receive)] {
            if place.ledger.get_mut().is_some() {
                place.cq.changes.lock().push(Change::Retire(side, self.number));
                place.cq.call_poller();
            } else {
                place.cq.vacate(side, self.number);
            }
        }
    }
}
