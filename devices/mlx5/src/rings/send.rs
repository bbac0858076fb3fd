//! A send ring.
//!
//! One comparison decides whether a request can be written straight in. Wrapping, a ring that is
//! nearly full and every refusal are left to a path out of line.
#![allow(unsafe_code)]

use std::ptr::{self, NonNull};
use std::sync::Arc;

use hcakit_hal::{Doorbell, barrier};
use hcakit_verbs::driver::{self, Cursor, Operation, QpDriver, Record, SendLedger, SendWindow};
use hcakit_verbs::{Inline, Payload, QpOptions, Refused, Request, Why};

use super::wqe::{self, INLINE_HEADER, QpWord};
use super::{BLOCK, Bell, RawRing, SEGMENT};
use crate::qp_state::Qp;

const SEGMENTS_IN_BLOCK: u32 = BLOCK / SEGMENT;

/// The most segments before the payload, but for an atomic's, which always fit one block.
const fn header(datagram: bool) -> u32 {
    if datagram { 4 } else { 2 }
}

/// The inline bytes that fit a WQE of `segments`.
pub(crate) fn inline_capacity(segments: u32, datagram: bool) -> u32 {
    (segments.saturating_sub(header(datagram)) * SEGMENT).saturating_sub(INLINE_HEADER)
}

/// The sizes of a send ring.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SendShape {
    pub blocks: u32,
    /// The blocks of the largest request.
    pub largest: u32,
    max_inline: u32,
    max_parts: u32,
}

impl SendShape {
    /// A ring for one request. Its limits grow to fill whole blocks, as far as the adapter's allow.
    pub fn new(options: &QpOptions, datagram: bool, most_segments: u32, most_parts: u32) -> Self {
        let inline = (options.max_inline + INLINE_HEADER).div_ceil(SEGMENT);
        let largest =
            (header(datagram) + inline.max(options.max_parts)).div_ceil(SEGMENTS_IN_BLOCK);
        let segments = (largest * SEGMENTS_IN_BLOCK).min(most_segments);
        let max_parts = segments.saturating_sub(header(datagram)).min(most_parts);
        Self {
            blocks: largest,
            largest,
            max_inline: inline_capacity(segments, datagram),
            max_parts,
        }
    }
}

/// The send ring of an mlx5 queue pair.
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
    owner: Arc<Qp>,
}

// SAFETY: the pointers are into memory that `owner` keeps, and that only this ring writes.
unsafe impl Send for SendRing {}

/// A request on its way to the slow path. Building it only there keeps the fast one in registers.
struct Pending<'a, P> {
    cursor: Cursor,
    operation: Operation<'a>,
    payload: P,
    request: Request,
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
        owner: Arc<Qp>,
    ) -> Self {
        let (qp, doorbell) = (QpWord::new(owner.number()), bell.plain());
        Self { lap_start: start.as_ptr(), qp, window, record, doorbell, shape, start, bell, owner }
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
    /// As for `push`, and `EMPTY` must be whether the payload is.
    #[inline(always)]
    unsafe fn push_either<P: Payload, const EMPTY: bool>(
        &mut self,
        cursor: &mut Cursor,
        operation: Operation<'_>,
        payload: P,
        request: Request,
    ) -> Result<(), Refused<P>> {
        let data = if EMPTY { 0 } else { wqe::payload_segments(&payload) };
        let segments = wqe::header_segments(&operation) + data;
        let (head, blocks) = (cursor.head, segments.div_ceil(SEGMENTS_IN_BLOCK.into()));
        // SAFETY: the cursor is this ring's, and a clear request lies in free blocks of this lap.
        let doorbell = unsafe {
            if self.check(&payload).is_ok() && self.window.is_clear::<P>(head + blocks) {
                let to = self.lap_start.wrapping_add(bytes(head)).cast();
                let place = (self.qp, head, segments);
                let doorbell = match EMPTY {
                    true => wqe::write(to, place, operation, &Inline(&[]), request),
                    false => wqe::write(to, place, operation, &payload, request),
                };
                self.window.record(head, blocks, request, payload.hold());
                doorbell
            } else {
                let pending = Pending { cursor: *cursor, operation, payload, request };
                cursor.doorbell = 0;
                self.push_slowly(pending)?
            }
        };
        // SAFETY: a WQE's first word holds its size, which is not 0.
        unsafe { std::hint::assert_unchecked(doorbell != 0) };
        *cursor = Cursor { head: barrier::opaque(head + blocks), doorbell };
        Ok(())
    }

    /// Gives the request's doorbell.
    ///
    /// # Safety
    ///
    /// As for `push`.
    #[cold]
    #[inline(never)]
    unsafe fn push_slowly<P: Payload>(
        &mut self,
        pending: Pending<'_, P>,
    ) -> Result<u64, Refused<P>> {
        let Pending { cursor, operation, payload, request } = pending;
        let segments = wqe::header_segments(&operation) + wqe::payload_segments(&payload);
        let (head, blocks) = (cursor.head, segments.div_ceil(SEGMENTS_IN_BLOCK.into()));
        // SAFETY: `head` is the end of the last request.
        let room =
            self.check(&payload).and_then(|()| unsafe { self.window.make_room::<P>(head, blocks) });
        let room = match room {
            Ok(room) => room,
            Err(why) => {
                // The caller may wait for room before it drops the batch.
                // SAFETY: the caller's promise.
                unsafe { driver::SendRing::ring(self, cursor) };
                return Err(Refused(why, payload));
            }
        };
        let request = request.signal_if(request.signalled || room.must_signal);
        self.lap_start = self.start.as_ptr().wrapping_sub(bytes(room.lap));

        let (offset, place) = (bytes(head - room.lap), (self.qp, head, segments));
        let (len, before_end) = (segments as usize * 16, bytes(self.shape.blocks.into()) - offset);
        // SAFETY: the blocks are free, and `check` has shown that they are few enough. A WQE that
        // straddles the end is built aside and copied in two parts.
        unsafe {
            let (start, mut aside) =
                (self.start.as_ptr(), std::mem::MaybeUninit::<Aside>::uninit());
            let (in_ring, aside) = (start.add(offset), aside.as_mut_ptr().cast::<u8>());
            let to = if len <= before_end {
                in_ring
            } else {
                aside.write_bytes(0, len);
                aside
            };
            let doorbell = wqe::write(to.cast(), place, operation, &payload, request);
            if len > before_end {
                ptr::copy_nonoverlapping(aside, in_ring, before_end);
                ptr::copy_nonoverlapping(aside.add(before_end), start, len - before_end);
            }
            self.window.record(head, blocks, request, payload.hold());
            Ok(doorbell)
        }
    }

    #[inline(never)]
    fn ring_bell(&mut self, doorbell: u64, head: u64) {
        let last = head.wrapping_sub(1) & u64::from(self.shape.blocks - 1);
        // SAFETY: the block is in the ring, and only this ring writes it.
        let block = unsafe { self.start.add(bytes(last)).cast().as_ref() };
        self.bell.ring(doorbell, head, block);
    }
}

/// Room for the largest WQE.
#[repr(C, align(64))]
struct Aside([u8; (SendLedger::MAX_REQUEST_BLOCKS * BLOCK) as usize]);

#[inline(always)]
fn bytes(blocks: u64) -> usize {
    blocks.wrapping_mul(BLOCK.into()) as usize
}

impl driver::SendRing for SendRing {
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
    unsafe fn push<P: Payload>(
        &mut self,
        cursor: &mut Cursor,
        operation: Operation<'_>,
        payload: P,
        request: Request,
    ) -> Result<(), Refused<P>> {
        let is_empty = payload.inline().map_or(payload.parts().count() == 0, <[u8]>::is_empty);
        // SAFETY: the caller's promise.
        unsafe {
            if is_empty {
                // On its own, so that the usual request need not ask again.
                std::hint::cold_path();
                return self.push_either::<P, true>(cursor, operation, payload, request);
            }
            self.push_either::<P, false>(cursor, operation, payload, request)
        }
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
}
