//! Requests that are written ahead of the moment at which they matter.
#![allow(unsafe_code)]

use std::mem::ManuallyDrop;

use crate::driver::{Cursor, Family, Operation, SendRing};
use crate::{
    Connected, Datagram, Destination, Error, Ethernet, Inline, Offload, Remote, Request, Result,
    SendQueue,
};

/// An inline request that is in its queue already, so that only its last bytes and the doorbell
/// remain. Dropping it withdraws it.
#[derive(Debug)]
#[must_use = "it is withdrawn unless it is fired"]
pub struct Prepared<'a, F: Family> {
    ring: &'a mut F::Sends,
    cursor: Cursor,
    /// Where its payload is in the request.
    start: usize,
    len: usize,
}

impl<F: Family> Prepared<'_, F> {
    /// Replaces the payload's bytes from `offset` on.
    #[inline(always)]
    pub fn write(&mut self, offset: usize, data: &[u8]) -> Result<()> {
        let end = offset.saturating_add(data.len());
        Error::check("the end of a change to a payload", end as u64, 0, self.len as u64)?;
        // SAFETY: the bytes are within the inline data of the batch's only request.
        unsafe { self.ring.patch(self.start + offset, data) };
        Ok(())
    }

    /// Rings the doorbell.
    #[inline(always)]
    pub fn fire(self) {
        let this = &mut *ManuallyDrop::new(self);
        // SAFETY: the cursor is the ring's, which has been borrowed since `begin`.
        unsafe { this.ring.ring(this.cursor) }
    }
}

impl<F: Family> Drop for Prepared<'_, F> {
    fn drop(&mut self) {
        self.ring.abandon();
    }
}

impl<F: Family, K> SendQueue<F, K> {
    /// # Safety
    ///
    /// The operation must suit `K`, and only read local memory.
    #[inline(always)]
    unsafe fn prepare(
        &mut self,
        operation: Operation<'_>,
        template: &[u8],
        request: Request,
    ) -> Result<Prepared<'_, F>> {
        let (ring, len) = (&mut self.ring, template.len());
        let mut cursor = ring.begin();
        // SAFETY: the cursor is the ring's, and the caller promises the rest.
        unsafe { ring.push::<_, false>(&mut cursor, operation, Inline(template), request) }?;
        Ok(Prepared { start: ring.inline_offset(&operation), ring, cursor, len })
    }
}

impl<F: Family> SendQueue<F, Connected> {
    /// Prepares a [`send`](crate::Post::send) whose payload starts as a copy of `template`.
    pub fn prepare_send(&mut self, template: &[u8], request: Request) -> Result<Prepared<'_, F>> {
        // SAFETY: it suits a connection.
        unsafe { self.prepare(Operation::Send, template, request) }
    }

    /// Prepares a [`write`](crate::Post::write) whose payload starts as a copy of `template`.
    pub fn prepare_write(
        &mut self,
        template: &[u8],
        to: Remote,
        request: Request,
    ) -> Result<Prepared<'_, F>> {
        // SAFETY: it suits a connection.
        unsafe { self.prepare(Operation::Write(to), template, request) }
    }
}

impl<F: Family> SendQueue<F, Datagram> {
    /// Prepares a [`send_to`](crate::PostDatagram::send_to) that starts as a copy of `template`.
    pub fn prepare_send_to(
        &mut self,
        template: &[u8],
        to: &Destination,
        request: Request,
    ) -> Result<Prepared<'_, F>> {
        // SAFETY: it suits datagrams.
        unsafe { self.prepare(Operation::SendTo(to), template, request) }
    }
}

impl<F: Family> SendQueue<F, Ethernet> {
    /// Prepares a [`send_frame`](crate::PostFrame::send_frame) that starts as a copy of `template`.
    /// With [`Offload::Checksums`], later changes need no care for the checksums.
    pub fn prepare_frame(
        &mut self,
        template: &[u8],
        offload: Offload,
        request: Request,
    ) -> Result<Prepared<'_, F>> {
        // SAFETY: it suits Ethernet.
        unsafe { self.prepare(offload.operation(), template, request) }
    }
}
