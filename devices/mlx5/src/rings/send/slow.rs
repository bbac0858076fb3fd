//! The requests that cannot be written straight into a send ring.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::ptr;

use hcakit_verbs::driver::{self, Cursor, Operation, SendLedger};
use hcakit_verbs::{Inline, Payload, Refused, Request, Span, Why};

use super::{SEGMENTS_IN_BLOCK, SendRing, bytes};
use crate::rings::{BLOCK, wqe};

/// The most parts that a ring takes.
const MOST_PARTS: usize = 30;

/// A request on its way to the slow path. Building it only there keeps the fast one in registers.
pub(super) struct Pending<'a, P> {
    pub cursor: Cursor,
    pub operation: Operation<'a>,
    pub payload: P,
    pub request: Request,
}

/// Room for the largest WQE.
#[repr(C, align(64))]
struct Aside([u8; (SendLedger::MAX_REQUEST_BLOCKS * BLOCK) as usize]);

impl SendRing {
    /// Gives the batch's cursor after the request.
    ///
    /// # Safety
    ///
    /// As for `push`.
    #[cold]
    #[inline(never)]
    pub(super) unsafe fn push_slowly<P: Payload>(
        &mut self,
        pending: Pending<'_, P>,
    ) -> Result<Cursor, Refused<P>> {
        let Pending { cursor, operation, payload, mut request } = pending;
        // SAFETY: the caller's promise, and `check` has passed the payload.
        let written = self.check(&payload).and_then(|()| unsafe {
            match operation {
                Operation::Frame { checksums, .. } if self.shape.inline_header > 0 => {
                    self.write_split::<P>(cursor.head, checksums, &payload, &mut request)
                }
                _ => self.write::<P>(cursor.head, operation, &payload, &mut request),
            }
        });
        match written {
            Ok(after) => {
                let blocks = after.head - cursor.head;
                if cursor.head == self.key_end {
                    // SAFETY: the batch has not been rung.
                    unsafe { self.fence_after_key(cursor.head) };
                }
                // SAFETY: `write` has made room for it.
                unsafe { self.window.record(cursor.head, blocks, request, payload.hold()) };
                Ok(after)
            }
            Err(why) => {
                // The caller may wait for room before it drops the batch.
                // SAFETY: the caller's promise.
                unsafe { driver::SendRing::ring(self, cursor) };
                Err(Refused(why, payload))
            }
        }
    }

    /// Makes room for a request that holds a `P`, and writes its WQE.
    ///
    /// # Safety
    ///
    /// `head` must be the end of the last request, and the WQE no larger than the ring's largest.
    #[inline]
    unsafe fn write<P: Payload>(
        &mut self,
        head: u64,
        operation: Operation<'_>,
        payload: &impl Payload,
        request: &mut Request,
    ) -> Result<Cursor, Why> {
        let segments = wqe::header_segments(&operation) + wqe::payload_segments(payload);
        let blocks = segments.div_ceil(SEGMENTS_IN_BLOCK.into());
        // SAFETY: the caller's promise.
        let room = unsafe { self.window.make_room::<P>(head, blocks) }?;
        if self.shape.inline_header > 0 {
            self.window.bar_shortcut();
        }
        request.signalled |= room.must_signal;
        self.lap_start = self.start.as_ptr().wrapping_sub(bytes(room.lap));

        let (offset, place) = (bytes(head - room.lap), (self.qp, head, segments));
        let (len, before_end) = (segments as usize * 16, bytes(self.shape.blocks.into()) - offset);
        let mut aside = MaybeUninit::<Aside>::uninit();
        // SAFETY: the blocks are free. A WQE that straddles the end is built aside, and copied in
        // two parts.
        let doorbell = unsafe {
            let (in_ring, aside) =
                (self.start.add(offset).as_ptr(), aside.as_mut_ptr().cast::<u8>());
            let straddles = len > before_end;
            if straddles {
                aside.write_bytes(0, len);
            }
            let to = if straddles { aside } else { in_ring };
            let doorbell = wqe::write(to.cast(), place, operation, payload, *request);
            if straddles {
                ptr::copy_nonoverlapping(aside, in_ring, before_end);
                ptr::copy_nonoverlapping(
                    aside.add(before_end),
                    self.start.as_ptr(),
                    len - before_end,
                );
            }
            doorbell
        };
        Ok(Cursor { head: head + blocks, doorbell })
    }

    /// Writes a frame whose link header must be in the WQE: all of it if it is inline anyway.
    ///
    /// # Safety
    ///
    /// As for `write`, and the payload must have passed `check`.
    #[inline(never)]
    unsafe fn write_split<P: Payload>(
        &mut self,
        head: u64,
        checksums: bool,
        payload: &P,
        request: &mut Request,
    ) -> Result<Cursor, Why> {
        if let Some(header) = payload.inline() {
            let operation = Operation::Frame { checksums, header };
            // SAFETY: the caller's promise.
            return unsafe { self.write::<P>(head, operation, &Inline(&[]), request) };
        }
        let (mut header, mut len) = ([0; u8::MAX as usize], 0);
        let mut rest = [Span::EMPTY; MOST_PARTS];
        for (part, rest) in payload.parts().zip(&mut rest) {
            let taken = part.len.min(u32::from(self.shape.inline_header) - len);
            for (index, byte) in header[len as usize..][..taken as usize].iter_mut().enumerate() {
                let address = ptr::with_exposed_provenance::<u8>(part.address() as usize + index);
                // SAFETY: a part is named by its virtual address, and is there while it is posted.
                *byte = unsafe { address.read_volatile() };
            }
            len += taken;
            // SAFETY: it is within a part.
            *rest = unsafe {
                Span::new(part.address() + u64::from(taken), part.len - taken, part.key())
            };
        }
        let operation = Operation::Frame { checksums, header: &header[..len as usize] };
        // SAFETY: the caller's promise; the ring's shape has a segment for the header.
        unsafe { self.write::<P>(head, operation, &&rest[..], request) }
    }
}
