//! A completion ring.
#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use hcakit_hal::barrier;
use hcakit_layouts::Layout;
use hcakit_layouts::mlx5::registers::{PAGE, UAR_CQ_ARM};
use hcakit_layouts::mlx5::{Cqe, CqeOpcode, CqeSyndrome, ErrorCqe, WqeOpcode};
use hcakit_verbs::driver::{self, Entry, Fault, Record};
use hcakit_verbs::{Cause, Lid, Qpn, Received, RemoteKey, Result, Ticks, Wake, Work};

use super::{RawRing, RingMemory};
use crate::uar::Uar;

/// The adapter counts entries in 24 bits.
const COUNT: u32 = 0xff_ffff;
/// How many entries ahead to fetch.
const LOOK_AHEAD: usize = 16;

/// In a frame's CQE: the IP and the TCP or UDP checksum are right.
const CHECKSUMS_OK: u8 = 0b110;

const STALE: u8 = 1;
const OPCODE: u8 = 0xf0;
const SENT: u8 = (CqeOpcode::Req as u8) << 4;
const WRITTEN: u8 = (CqeOpcode::RespWrImm as u8) << 4;
const RECEIVED: u8 = (CqeOpcode::RespSend as u8) << 4;
const IMMEDIATE: u8 = (CqeOpcode::RespSendImm as u8) << 4;
const INVALIDATED: u8 = (CqeOpcode::RespSendInv as u8) << 4;
/// The first opcode of a failure.
const FAILED: u8 = CqeOpcode::ReqErr as u8;
const UNWRITTEN: u8 = (CqeOpcode::Invalid as u8) << 4;

/// The ring of an mlx5 completion queue.
///
/// Entries go back to the adapter a page at a time, so an entry costs only the step of a pointer.
#[derive(Debug)]
#[repr(C, align(64))]
pub struct CompletionRing {
    oldest: NonNull<Cqe>,
    /// The owner bit of this lap's entries.
    owner: u8,
    /// The entries before the page that `oldest` is in.
    returned: u32,
    /// A power of two.
    entries: u32,
    start: NonNull<Cqe>,
    record: Record,
    arm_record: Record,
    number: u32,
    uar: Arc<Uar>,
    _memory: Arc<RingMemory>,
}

// SAFETY: the pointers are into `_memory`.
unsafe impl Send for CompletionRing {}

impl CompletionRing {
    /// The entries that cannot hold a completion: all but one of a page may have been read and not
    /// yet given back, and the adapter takes a ring with every entry in use for an overflow.
    pub(crate) const SPARE: u32 = (PAGE / Cqe::SIZE) as u32;

    pub(crate) fn new(
        memory: Arc<RingMemory>,
        entries: u32,
        number: u32,
        uar: Arc<Uar>,
    ) -> Result<Self> {
        assert!(entries.is_power_of_two() && entries as usize * Cqe::SIZE == memory.ring.len());
        let start = memory.ring.as_ptr().cast();
        Ok(Self {
            oldest: start,
            owner: 0,
            returned: 0,
            entries,
            start,
            record: memory.record(0)?,
            arm_record: memory.record(4)?,
            number,
            uar,
            _memory: memory,
        })
    }

    #[doc(hidden)]
    pub fn raw(&self) -> RawRing {
        let (start, record) = (self.start.cast(), self.record.as_ptr());
        RawRing { start, entries: self.entries, stride: Cqe::SIZE as u32, record, user_index: 0 }
    }

    /// The oldest entry's last byte, with its owner bit turned into whether it is of the last lap.
    #[inline(always)]
    fn state(&self) -> u8 {
        // SAFETY: the entry is inside the ring.
        self.owner ^ unsafe { last_byte(self.oldest) }
    }

    /// The entries that have been written and not read.
    fn waiting(&self) -> impl Iterator<Item = &Cqe> {
        (0..self.entries).map_while(|ahead| {
            let position = driver::CompletionRing::consumed(self).wrapping_add(ahead);
            // SAFETY: the entry is inside the ring, and is read only as in `entry`.
            unsafe {
                let entry = self.start.add((position % self.entries) as usize);
                let written = (last_byte(entry) & STALE != 0) == (position & self.entries != 0);
                barrier::consume();
                if written { Some(entry.as_ref()) } else { None }
            }
        })
    }

    /// # Safety
    ///
    /// `state` must have shown that the entry is of this lap.
    #[inline(always)]
    unsafe fn entry(&self) -> &Cqe {
        barrier::consume();
        // SAFETY: the adapter writes the last byte last, and then leaves the entry alone until it
        // is given back, which takes `&mut self`.
        unsafe { self.oldest.as_ref() }
    }

    #[inline(always)]
    fn turn_page(&mut self) {
        self.returned = self.returned.wrapping_add(Self::SPARE);
        self.record.release(self.returned & COUNT);
        if self.returned & (self.entries - 1) == 0 {
            (self.oldest, self.owner) = (self.start, self.owner ^ STALE);
        }
    }
}

/// # Safety
///
/// `entry` must be in a ring.
#[inline(always)]
unsafe fn last_byte(entry: NonNull<Cqe>) -> u8 {
    // SAFETY: the caller's promise.
    unsafe { AtomicU8::from_ptr(entry.cast().add(Cqe::SIZE - 1).as_ptr()) }.load(Ordering::Acquire)
}

#[inline(always)]
fn time(cqe: &Cqe) -> Ticks {
    Ticks(u64::from(cqe.timestamp_h()) << 32 | u64::from(cqe.timestamp_l()))
}

#[inline(always)]
fn sent(cqe: &Cqe) -> Entry {
    let (seat, qp) = (cqe.user_index(), Qpn::wrapping(cqe.qpn()));
    Entry::Sent { seat, qp, counter: cqe.wqe_counter(), time: time(cqe) }
}

#[inline(always)]
fn received(cqe: &Cqe, state: u8) -> Entry {
    let message = Received {
        qp: Qpn::wrapping(cqe.qpn()),
        tag: 0,
        len: cqe.byte_cnt(),
        written: state == WRITTEN,
        immediate: matches!(state, WRITTEN | IMMEDIATE).then_some(cqe.immediate()),
        invalidated: (state == INVALIDATED).then_some(RemoteKey(cqe.immediate())),
        source_qp: Qpn::wrapping(cqe.remote_qpn()),
        source_lid: Lid(cqe.slid()),
        service_level: cqe.sl(),
        global_header: cqe.grh() != 0,
        checksums_ok: cqe.hds_ip_ext() & CHECKSUMS_OK == CHECKSUMS_OK,
        hash: cqe.rss_hash_result(),
        time: time(cqe),
    };
    let filled = if message.written { 0 } else { message.len };
    Entry::Received { seat: cqe.user_index(), counter: cqe.wqe_counter(), filled, message }
}

impl driver::CompletionRing for CompletionRing {
    #[inline(always)]
    fn peek(&self) -> Entry {
        let state = self.state();
        // SAFETY: none of the states that read the entry is stale.
        let cqe = || unsafe { self.entry() };
        if state == RECEIVED {
            received(cqe(), RECEIVED)
        } else if state == SENT {
            sent(cqe())
        } else if state & STALE != 0 {
            Entry::None
        } else {
            std::hint::cold_path();
            match state & OPCODE {
                SENT => sent(cqe()),
                opcode @ ..=INVALIDATED => received(cqe(), opcode),
                UNWRITTEN => Entry::None,
                _ => Entry::Other,
            }
        }
    }

    fn fault(&self) -> Option<Fault> {
        // SAFETY: it is not stale.
        let cqe = (self.state() & STALE == 0).then(|| unsafe { self.entry() })?;
        let work = match CqeOpcode::from_code(cqe.opcode())? {
            CqeOpcode::RespErr => Work::Receive,
            CqeOpcode::ReqErr => work(cqe.wqe_opcode()),
            _ => return None,
        };
        let error = ErrorCqe(cqe.0);
        Some(Fault {
            seat: cqe.user_index(),
            qp: Qpn::wrapping(cqe.qpn()),
            counter: cqe.wqe_counter(),
            work,
            cause: cause(error.syndrome()),
            vendor_syndrome: error.vendor_err_synd(),
        })
    }

    #[inline(always)]
    fn advance(&mut self) {
        // SAFETY: it goes at most to the end of the ring, which is that of a page.
        self.oldest = unsafe { self.oldest.add(1) };
        // An entry that the adapter has just written is in no cache of this core.
        barrier::prefetch(self.oldest.as_ptr().wrapping_add(LOOK_AHEAD));
        if self.oldest.addr().get().is_multiple_of(PAGE) {
            std::hint::cold_path();
            self.turn_page();
        }
    }

    fn consumed(&self) -> u32 {
        self.returned.wrapping_add((self.oldest.addr().get() % PAGE / Cqe::SIZE) as u32)
    }

    fn arm(&mut self, wake: Wake, events: u32) -> bool {
        // The adapter raises no second event for an entry that was there at the last. One that
        // comes after this look is newer than that event, and so raises its own.
        if self.waiting().any(|cqe| wake == Wake::Any || cqe.solicited() || cqe.opcode() >= FAILED)
        {
            return true;
        }
        let word =
            (events & 3) << 28 | u32::from(wake == Wake::Solicited) << 24 | self.consumed() & COUNT;
        self.arm_record.publish(word);
        barrier::publish();
        let doorbell = u64::from(word) << 32 | u64::from(self.number);
        self.uar.window.write64(UAR_CQ_ARM, doorbell.to_be_bytes());
        false
    }
}

fn work(opcode: u8) -> Work {
    match WqeOpcode::from_code(opcode) {
        Some(WqeOpcode::Send | WqeOpcode::SendImm | WqeOpcode::SendInval) => Work::Send,
        Some(WqeOpcode::RdmaWrite | WqeOpcode::RdmaWriteImm) => Work::Write,
        Some(WqeOpcode::RdmaRead) => Work::Read,
        Some(WqeOpcode::AtomicCs | WqeOpcode::AtomicFa) => Work::Atomic,
        Some(WqeOpcode::Umr) => Work::Key,
        _ => Work::Other,
    }
}

fn cause(syndrome: u8) -> Cause {
    match CqeSyndrome::from_code(syndrome) {
        Some(CqeSyndrome::WrFlushErr) => Cause::Flushed,
        Some(CqeSyndrome::LocalLengthErr) => Cause::LocalLength,
        Some(CqeSyndrome::LocalQpOpErr) => Cause::LocalOperation,
        Some(CqeSyndrome::LocalProtErr) => Cause::LocalProtection,
        Some(CqeSyndrome::LocalAccessErr) => Cause::LocalAccess,
        Some(CqeSyndrome::MwBindErr) => Cause::KeyOperation,
        Some(CqeSyndrome::BadRespErr) => Cause::BadResponse,
        Some(CqeSyndrome::RemoteInvalReqErr) => Cause::RemoteInvalidRequest,
        Some(CqeSyndrome::RemoteAccessErr) => Cause::RemoteAccess,
        Some(CqeSyndrome::RemoteOpErr) => Cause::RemoteOperation,
        Some(CqeSyndrome::TransportRetryExcErr) => Cause::RetriesExceeded,
        Some(CqeSyndrome::RnrRetryExcErr) => Cause::ReceiverNotReady,
        Some(CqeSyndrome::RemoteAbortedErr) => Cause::RemoteAborted,
        None => Cause::Unknown(syndrome),
    }
}
