//! A completion ring.
#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use hcakit_hal::barrier;
use hcakit_layouts::Layout;
use hcakit_layouts::mlx5::registers::UAR_CQ_ARM;
use hcakit_layouts::mlx5::{Cqe, CqeOpcode, CqeSyndrome, ErrorCqe, WqeOpcode};
use hcakit_verbs::driver::{self, Entry, Fault, Record};
use hcakit_verbs::{Cause, Lid, Qpn, Received, RemoteKey, Result, Ticks, Wake, Work};

use super::{RawRing, RingMemory};
use crate::uar::Uar;

/// The adapter counts entries in 24 bits.
const COUNT: u32 = 0xff_ffff;
const OWNER: u8 = 1;

/// The ring of an mlx5 completion queue.
#[derive(Debug)]
#[repr(C, align(64))]
pub struct CompletionRing {
    start: NonNull<[u8; 64]>,
    consumed: u32,
    /// A power of two. Its bit of `consumed` is the owner bit of this lap's entries.
    entries: u32,
    record: Record,
    arm_record: Record,
    number: u32,
    uar: Arc<Uar>,
    _memory: Arc<RingMemory>,
}

// SAFETY: the pointer is into `_memory`.
unsafe impl Send for CompletionRing {}

impl CompletionRing {
    pub(crate) fn new(
        memory: Arc<RingMemory>,
        entries: u32,
        number: u32,
        uar: Arc<Uar>,
    ) -> Result<Self> {
        assert!(entries.is_power_of_two() && entries as usize * Cqe::SIZE <= memory.ring.len());
        let (record, arm_record) = (memory.record(0)?, memory.record(4)?);
        let start = memory.ring.as_ptr().cast();
        Ok(Self { start, consumed: 0, entries, record, arm_record, number, uar, _memory: memory })
    }

    #[doc(hidden)]
    pub fn raw(&self) -> RawRing {
        let (start, record) = (self.start.cast(), self.record.as_ptr());
        RawRing { start, entries: self.entries, stride: Cqe::SIZE as u32, record, user_index: 0 }
    }

    /// The oldest entry and its opcode, once the adapter has written it.
    #[inline(always)]
    fn oldest(&self) -> Option<(u8, Cqe)> {
        // SAFETY: the mask keeps it inside the ring. The adapter writes an entry's last byte last,
        // and then leaves the entry alone until it is given back.
        unsafe {
            let entry = self.start.add((self.consumed & (self.entries - 1)) as usize);
            let last = AtomicU8::from_ptr(entry.cast().add(63).as_ptr()).load(Ordering::Acquire);
            if (last & OWNER != 0) != (self.consumed & self.entries != 0) {
                return None;
            }
            barrier::consume();
            Some((last >> 4, Cqe(entry.read())))
        }
    }
}

impl driver::CompletionRing for CompletionRing {
    #[inline(always)]
    fn peek(&self) -> Entry {
        const SENT: u8 = CqeOpcode::Req as u8;
        const WRITTEN: u8 = CqeOpcode::RespWrImm as u8;
        const IMMEDIATE: u8 = CqeOpcode::RespSendImm as u8;
        const INVALIDATED: u8 = CqeOpcode::RespSendInv as u8;
        const UNWRITTEN: u8 = CqeOpcode::Invalid as u8;

        let Some((opcode, cqe)) = self.oldest() else { return Entry::None };
        let (seat, qp, counter) = (cqe.user_index(), Qpn::wrapping(cqe.qpn()), cqe.wqe_counter());
        let time = Ticks(u64::from(cqe.timestamp_h()) << 32 | u64::from(cqe.timestamp_l()));
        match opcode {
            SENT => Entry::Sent { seat, qp, counter, time },
            WRITTEN..=INVALIDATED => {
                let message = Received {
                    qp,
                    tag: 0,
                    len: cqe.byte_cnt(),
                    written: opcode == WRITTEN,
                    immediate: matches!(opcode, WRITTEN | IMMEDIATE).then_some(cqe.immediate()),
                    invalidated: (opcode == INVALIDATED).then_some(RemoteKey(cqe.immediate())),
                    source_qp: Qpn::wrapping(cqe.remote_qpn()),
                    source_lid: Lid(cqe.slid()),
                    time,
                };
                Entry::Received { seat, counter, message }
            }
            other => {
                std::hint::cold_path();
                if other == UNWRITTEN { Entry::None } else { Entry::Other }
            }
        }
    }

    fn fault(&self) -> Option<Fault> {
        let (opcode, cqe) = self.oldest()?;
        let work = match CqeOpcode::from_code(opcode)? {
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
        self.consumed = self.consumed.wrapping_add(1);
        self.record.release(self.consumed & COUNT);
    }

    fn consumed(&self) -> u32 {
        self.consumed
    }

    fn arm(&mut self, wake: Wake, events: u32) {
        let word =
            (events & 3) << 28 | u32::from(wake == Wake::Solicited) << 24 | self.consumed & COUNT;
        self.arm_record.publish(word);
        barrier::publish();
        let doorbell = u64::from(word) << 32 | u64::from(self.number);
        self.uar.window.write64(UAR_CQ_ARM, doorbell.to_be_bytes());
    }
}

fn work(opcode: u8) -> Work {
    match WqeOpcode::from_code(opcode) {
        Some(WqeOpcode::Send | WqeOpcode::SendImm | WqeOpcode::SendInval) => Work::Send,
        Some(WqeOpcode::RdmaWrite | WqeOpcode::RdmaWriteImm) => Work::Write,
        Some(WqeOpcode::RdmaRead) => Work::Read,
        Some(WqeOpcode::AtomicCs | WqeOpcode::AtomicFa) => Work::Atomic,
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
