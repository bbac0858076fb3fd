//! A send ring.
//!
//! One comparison decides whether a request can be written straight in. Wrapping, a ring that is
//! nearly full and every refusal are left to a path out of line.
#![allow(unsafe_code)]

mod keys;
mod shape;
mod slow;

use std::any::Any;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use hcakit_hal::{Doorbell, barrier};
use hcakit_verbs::driver::{self, Cursor, KeyChange, Operation, Record, SendLedger, SendWindow};
use hcakit_verbs::{Inline, Payload, Qpn, Refused, Request, Why};

pub(crate) use self::keys::KEY_BLOCKS;
use self::keys::Keys;
pub(crate) use self::shape::{SendShape, inline_capacity};
use self::slow::Pending;
use super::wqe::{self, QpWord};
use super::{BLOCK, Bell, RawRing, SEGMENT};

const SEGMENTS_IN_BLOCK: u32 = BLOCK / SEGMENT;

// Each size of payload has a copy of the fast path, from which the compiler removes what that size
// settles.
const EMPTY: u8 = 0;
/// Inline data that every ring takes, in a known number of blocks.
const SHORT: u8 = 1;
const OTHER: u8 = 2;
const SHORT_BYTES: usize = 28;
const NO_KEY: u64 = u64::MAX;

/// The send ring of an mlx5 queue pair or Ethernet queue.
#[derive(Debug)]
#[repr(C, align(64))]
pub struct SendRing {
    /// The ring, moved back so that any position in this lap indexes it without a mask.
    lap_start: *mut u8,
    qp: QpWord,
    window: SendWindow,
    record: Record,
    /// It is `None` where `bell` has more to do than one store.
    doorbell: Option<Doorbell>,
    shape: SendShape,
    start: NonNull<u8>,
    bell: Bell,
    owner: Owner,
    keys: Option<Box<Keys>>,
    /// Where the last change of a key ends, or `NO_KEY`.
    key_end: u64,
}

// SAFETY: the pointers are into memory that `owner` keeps, and that only this ring writes.
unsafe impl Send for SendRing {}

/// The object in firmware that a send ring belongs to.
#[derive(Debug)]
pub(crate) struct Owner {
    /// A queue pair's number, or an Ethernet send queue's.
    pub number: Qpn,
    /// What its completions carry.
    pub user_index: u32,
    pub _object: Arc<dyn Any + Send + Sync>,
}

impl SendRing {
    /// # Safety
    ///
    /// `start` must be the blocks of `owner`'s send ring, and the rest that ring's too.
    pub(crate) unsafe fn new(
        start: NonNull<u8>,
        shape: SendShape,
        window: SendWindow,
        record: Record,
        bell: Bell,
        owner: Owner,
    ) -> Self {
        let (qp, doorbell) = (QpWord::new(owner.number), bell.plain());
        let (lap_start, keys, key_end) = (start.as_ptr(), None, NO_KEY);
        Self { lap_start, qp, window, record, doorbell, shape, start, bell, owner, keys, key_end }
    }

    #[doc(hidden)]
    pub fn raw(&self) -> RawRing {
        let (record, user_index) = (self.record.as_ptr(), self.owner.user_index);
        RawRing { start: self.start, entries: self.shape.blocks, stride: BLOCK, record, user_index }
    }

    #[inline(always)]
    fn check(&self, payload: &impl Payload) -> Result<(), Why> {
        let count = |count: usize| u32::try_from(count).unwrap_or(u32::MAX);
        let SendShape { max_inline, max_parts, .. } = self.shape;
        match (payload.inline().map(<[u8]>::len), payload.parts().count()) {
            (Some(len), _) if len > max_inline as usize => {
                Err(Why::InlineTooLong { requested: count(len), max: max_inline })
            }
            (None, parts @ 2..) if parts > max_parts as usize => {
                Err(Why::TooManyParts { requested: count(parts), max: max_parts })
            }
            _ => Ok(()),
        }
    }

    /// # Safety
    ///
    /// As for `push`, and `SIZE` must be the payload's.
    #[inline(always)]
    unsafe fn push_sized<P: Payload, const ALONE: bool, const SIZE: u8>(
        &mut self,
        cursor: &mut Cursor,
        operation: Operation<'_>,
        payload: P,
        request: Request,
    ) -> Result<(), Refused<P>> {
        let data = if SIZE == EMPTY { 0 } else { wqe::payload_segments(&payload) };
        let header = wqe::header_segments(&operation);
        let (head, segments) = (cursor.head, header + data);
        // Short data has one or two segments, and after no header that it follows does that matter.
        let most = if SIZE == SHORT { header + 2 } else { segments };
        let blocks = most.div_ceil(SEGMENTS_IN_BLOCK.into());
        debug_assert_eq!(blocks, segments.div_ceil(SEGMENTS_IN_BLOCK.into()));
        // SAFETY: the cursor is this ring's, and a clear request lies in free blocks of this lap.
        let Cursor { head, doorbell } = unsafe {
            let allowed = SIZE != OTHER || self.check(&payload).is_ok();
            if allowed && self.window.is_clear::<P>(head + blocks) {
                let to = self.lap_start.wrapping_add(bytes(head));
                let (place, silent) = ((self.qp, head, segments), request.signal_if(false));
                let doorbell = match SIZE == EMPTY {
                    true => wqe::write(to.cast(), place, operation, &Inline(&[]), silent),
                    false => wqe::write(to.cast(), place, operation, &payload, silent),
                };
                self.window.record(head, blocks, request, payload.hold());
                // The window has just branched on this, which makes it free here.
                if request.signalled {
                    std::hint::cold_path();
                    to.add(wqe::FLAGS_AT).write(wqe::flags(request));
                }
                Cursor { head: head + blocks, doorbell }
            } else {
                let pending = Pending { cursor: *cursor, operation, payload, request };
                cursor.doorbell = 0;
                self.push_slowly(pending)?
            }
        };
        // SAFETY: a WQE's first word holds its size, which is not 0.
        unsafe { std::hint::assert_unchecked(doorbell != 0) };
        if ALONE {
            // SAFETY: the request has been written and recorded.
            unsafe { driver::SendRing::ring(self, Cursor { head, doorbell }) };
        } else {
            *cursor = Cursor { head: barrier::opaque(head), doorbell };
        }
        Ok(())
    }

    #[inline(never)]
    fn ring_bell(&mut self, doorbell: u64, head: u64) {
        let last = head.wrapping_sub(1) & u64::from(self.shape.blocks - 1);
        // SAFETY: the block is in the ring, and only this ring writes it.
        let block = unsafe { self.start.add(bytes(last)).cast().as_ref() };
        self.bell.ring(doorbell, head, block);
    }
}

#[inline(always)]
fn bytes(blocks: u64) -> usize {
    blocks.wrapping_mul(BLOCK.into()) as usize
}

impl driver::SendRing for SendRing {
    fn number(&self) -> Qpn {
        self.owner.number
    }

    fn depth(&self) -> u32 {
        self.window.depth()
    }

    fn max_inline(&self) -> u32 {
        self.shape.max_inline
    }

    #[inline(always)]
    fn begin(&self) -> Cursor {
        Cursor { head: self.window.head(), doorbell: 0 }
    }

    #[inline(always)]
    unsafe fn push<P: Payload, const ALONE: bool>(
        &mut self,
        cursor: &mut Cursor,
        operation: Operation<'_>,
        payload: P,
        request: Request,
    ) -> Result<(), Refused<P>> {
        let inline = payload.inline().map(<[u8]>::len);
        // SAFETY: the caller's promise.
        unsafe {
            if matches!(inline, Some(1..=SHORT_BYTES)) {
                self.push_sized::<P, ALONE, SHORT>(cursor, operation, payload, request)
            } else if inline.unwrap_or(payload.parts().count()) > 0 {
                self.push_sized::<P, ALONE, OTHER>(cursor, operation, payload, request)
            } else {
                std::hint::cold_path();
                self.push_sized::<P, ALONE, EMPTY>(cursor, operation, payload, request)
            }
        }
    }

    unsafe fn push_key(
        &mut self,
        cursor: &mut Cursor,
        change: &KeyChange<'_>,
        request: Request,
    ) -> Result<(), Why> {
        // SAFETY: the caller's promise.
        let written = unsafe { self.write_key(cursor.head, change, request) };
        if written.is_err() {
            // SAFETY: as above. The caller may wait for room before it drops the batch.
            unsafe { self.ring(*cursor) };
            cursor.doorbell = 0;
        }
        written.map(|after| *cursor = after)
    }

    fn ledger(&self) -> &Arc<SendLedger> {
        self.window.ledger()
    }

    #[inline(always)]
    unsafe fn ring(&mut self, Cursor { head, doorbell }: Cursor) {
        if doorbell == 0 {
            return;
        }
        // SAFETY: the caller's promise.
        unsafe { self.window.publish(head) };
        self.record.publish(u32::from(head as u16));
        barrier::publish();
        match &self.doorbell {
            Some(register) => register.ring(doorbell),
            None => {
                std::hint::cold_path();
                self.ring_bell(doorbell, head);
            }
        }
    }

    fn inline_offset(&self, operation: &Operation<'_>) -> usize {
        match operation {
            Operation::Frame { .. } if self.shape.inline_header > 0 => wqe::FRAME_AT,
            _ => (wqe::header_segments(operation) * 16) as usize + wqe::INLINE_HEADER as usize,
        }
    }

    #[inline(always)]
    unsafe fn patch(&mut self, offset: usize, data: &[u8]) {
        let size = bytes(self.shape.blocks.into());
        let at = bytes(self.window.head()).wrapping_add(offset) & (size - 1);
        let (first, second) = data.split_at(data.len().min(size - at));
        // SAFETY: both are inside the ring, in a request that the adapter has not been told of.
        unsafe {
            ptr::copy_nonoverlapping(first.as_ptr(), self.start.add(at).as_ptr(), first.len());
            if !second.is_empty() {
                ptr::copy_nonoverlapping(second.as_ptr(), self.start.as_ptr(), second.len());
            }
        }
    }

    fn abandon(&mut self) {
        self.window.abandon();
    }

    fn is_idle(&self) -> bool {
        self.window.is_idle()
    }

    unsafe fn rewind(&mut self) -> Arc<SendLedger> {
        self.window.renew();
        self.record.publish(0);
        self.bell.rewind();
        self.key_end = NO_KEY;
        self.window.ledger().clone()
    }
}
