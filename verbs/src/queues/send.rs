//! Send queues and their batches.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::sync::Arc;

use crate::driver::{Cursor, Family, KeyChange, Operation, QpNotes, SendLedger, SendRing};
use crate::{Inline, Payload, Qpn, Refused, Request, Why};

/// Marks the queue of an RC or UC queue pair.
#[derive(Debug)]
pub enum Connected {}

/// Marks the queue of a UD queue pair.
#[derive(Debug)]
pub enum Datagram {}

/// Marks a queue of raw Ethernet frames.
#[derive(Debug)]
pub enum Ethernet {}

/// The sending half of a queue pair. Its requests are the methods of [`Post`], [`PostDatagram`] or
/// [`PostFrame`], and each rings the doorbell.
///
/// [`Post`]: crate::Post
/// [`PostDatagram`]: crate::PostDatagram
/// [`PostFrame`]: crate::PostFrame
#[derive(Debug)]
pub struct SendQueue<F: Family, K = Connected> {
    pub(crate) ring: F::Sends,
    pub(crate) notes: Arc<QpNotes>,
    kind: PhantomData<K>,
}

impl<F: Family, K> SendQueue<F, K> {
    pub(crate) fn new(ring: F::Sends, notes: Arc<QpNotes>) -> Self {
        Self { ring, notes, kind: PhantomData }
    }

    /// The number by which its completions name it.
    pub fn number(&self) -> Qpn {
        self.ring.number()
    }

    /// How many requests of the largest size fit. More small ones may.
    pub fn depth(&self) -> u32 {
        self.ring.depth()
    }

    /// The most bytes of [`Inline`] data in a request: at least what was asked for.
    pub fn max_inline(&self) -> u32 {
        self.ring.max_inline()
    }

    /// Collects requests, and rings one doorbell for them all when it is dropped.
    ///
    /// A batch that is forgotten leaks its buffers, and the completion of a request that it had
    /// signalled may be waited for in vain.
    #[inline(always)]
    pub fn batch(&mut self) -> Batch<'_, F, K> {
        Batch { cursor: self.ring.begin(), ring: &mut self.ring, kind: PhantomData }
    }

    /// Posts a request that sends nothing. Signalled, it drains the queue: its completion shows that
    /// every request before it is done, and hands their buffers back.
    pub fn nothing(&mut self, request: Request) -> Result<(), Why> {
        // SAFETY: every transport has this operation, and it touches no memory.
        unsafe { self.push(Operation::Nothing, Inline(&[]), request) }.map_err(|refused| refused.0)
    }

    /// The driver's own ring.
    #[doc(hidden)]
    pub fn ring(&self) -> &F::Sends {
        &self.ring
    }
}

/// Requests that share a doorbell, from [`SendQueue::batch`].
#[derive(Debug)]
pub struct Batch<'a, F: Family, K = Connected> {
    ring: &'a mut F::Sends,
    cursor: Cursor,
    kind: PhantomData<K>,
}

impl<F: Family, K> Drop for Batch<'_, F, K> {
    #[inline(always)]
    fn drop(&mut self) {
        /// Out of line, so that dropping is small enough to inline even where a panic unwinds.
        /// Otherwise the whole batch would have to live in memory.
        #[inline(never)]
        unsafe fn finish(ring: &mut impl SendRing, cursor: Cursor) {
            // SAFETY: the caller's promise.
            unsafe { ring.ring(cursor) }
        }
        // SAFETY: the cursor is the ring's, which the batch has borrowed since `begin`.
        unsafe { finish(self.ring, self.cursor) }
    }
}

/// What queues and batches have in common. It cannot be named outside this crate.
pub trait Push {
    /// `Connected`, `Datagram` or `Ethernet`.
    type Kind;

    /// # Safety
    ///
    /// The operation must suit `Kind`, and one that writes local memory needs a `Target`.
    unsafe fn push<P: Payload>(
        &mut self,
        operation: Operation<'_>,
        payload: P,
        request: Request,
    ) -> Result<(), Refused<P>>;

    /// Gives the ledger that has the request, and where it ends there.
    ///
    /// # Safety
    ///
    /// As for [`SendRing::push_key`].
    unsafe fn push_key(
        &mut self,
        change: &KeyChange<'_>,
        request: Request,
    ) -> Result<(&Arc<SendLedger>, u64), Why>;
}

impl<F: Family, K> Push for Batch<'_, F, K> {
    type Kind = K;

    #[inline(always)]
    unsafe fn push<P: Payload>(
        &mut self,
        operation: Operation<'_>,
        payload: P,
        request: Request,
    ) -> Result<(), Refused<P>> {
        // SAFETY: the cursor is the ring's, and the caller promises the rest.
        unsafe { self.ring.push::<P, false>(&mut self.cursor, operation, payload, request) }
    }

    unsafe fn push_key(
        &mut self,
        change: &KeyChange<'_>,
        request: Request,
    ) -> Result<(&Arc<SendLedger>, u64), Why> {
        self.ring.ledger().release_orphans();
        // SAFETY: as above.
        unsafe { self.ring.push_key(&mut self.cursor, change, request) }?;
        Ok((self.ring.ledger(), self.cursor.head))
    }
}

impl<F: Family, K> Push for SendQueue<F, K> {
    type Kind = K;

    #[inline(always)]
    unsafe fn push<P: Payload>(
        &mut self,
        operation: Operation<'_>,
        payload: P,
        request: Request,
    ) -> Result<(), Refused<P>> {
        let mut cursor = self.ring.begin();
        // SAFETY: the cursor is the ring's, and the caller promises the rest.
        unsafe { self.ring.push::<P, true>(&mut cursor, operation, payload, request) }
    }

    unsafe fn push_key(
        &mut self,
        change: &KeyChange<'_>,
        request: Request,
    ) -> Result<(&Arc<SendLedger>, u64), Why> {
        let mut batch = self.batch();
        // SAFETY: the caller's promise.
        let (_, end) = unsafe { batch.push_key(change, request) }?;
        drop(batch);
        Ok((self.ring.ledger(), end))
    }
}
