//! Posting sends, writes, reads and atomics.
#![allow(unsafe_code)]

use std::marker::PhantomData;

use crate::driver::{Cursor, Family, Operation, SendRing};
use crate::{Destination, Inline, Payload, Refused, Remote, RemoteKey, Request, Target, Why};

/// Marks the queue of an RC or UC queue pair.
#[derive(Debug)]
pub enum Connected {}

/// Marks the queue of a UD queue pair.
#[derive(Debug)]
pub enum Datagram {}

/// The sending half of a queue pair. Its requests are the methods of [`Post`] or [`PostDatagram`],
/// and each rings the doorbell.
#[derive(Debug)]
pub struct SendQueue<F: Family, K = Connected> {
    ring: F::Sends,
    kind: PhantomData<K>,
}

impl<F: Family, K> SendQueue<F, K> {
    pub(crate) fn new(ring: F::Sends) -> Self {
        Self { ring, kind: PhantomData }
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
    /// `Connected` or `Datagram`.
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
        unsafe { self.ring.push(&mut self.cursor, operation, payload, request) }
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
        unsafe {
            self.ring.push(&mut cursor, operation, payload, request)?;
            self.ring.ring(cursor);
        }
        Ok(())
    }
}

/// The requests of a connected [`SendQueue`] or [`Batch`]. A refused one hands its payload back.
///
/// Reads and atomics need a reliable connection, and fail on an unreliable one.
pub trait Post: Push<Kind = Connected> {
    /// Sends `payload` into the peer's oldest receive.
    #[inline(always)]
    fn send<P: Payload>(&mut self, payload: P, request: Request) -> Result<(), Refused<P>> {
        // SAFETY: it suits a connection, and only reads local memory.
        unsafe { self.push(Operation::Send, payload, request) }
    }

    /// Sends `payload` and invalidates one of the peer's keys, in place of immediate data.
    #[inline(always)]
    fn send_invalidate<P: Payload>(
        &mut self,
        payload: P,
        key: RemoteKey,
        request: Request,
    ) -> Result<(), Refused<P>> {
        // SAFETY: as in `send`.
        unsafe { self.push(Operation::SendInvalidate(key), payload, request) }
    }

    /// Writes `payload` into the peer's memory.
    #[inline(always)]
    fn write<P: Payload>(
        &mut self,
        payload: P,
        to: Remote,
        request: Request,
    ) -> Result<(), Refused<P>> {
        // SAFETY: as in `send`.
        unsafe { self.push(Operation::Write(to), payload, request) }
    }

    /// Fills `target`, to its length, from the peer's memory.
    #[inline(always)]
    fn read<T: Target>(
        &mut self,
        target: T,
        from: Remote,
        request: Request,
    ) -> Result<(), Refused<T>> {
        // SAFETY: it suits a connection, and has a target.
        unsafe { self.push(Operation::Read(from), target, request) }
    }

    /// Replaces the peer's word with `new` if it is `expected`. The 8 bytes of `target` get what it
    /// was, in the host's byte order.
    #[inline(always)]
    fn compare_swap<T: Target>(
        &mut self,
        target: T,
        at: Remote,
        expected: u64,
        new: u64,
        request: Request,
    ) -> Result<(), Refused<T>> {
        let target = word(target)?;
        // SAFETY: as in `read`.
        unsafe { self.push(Operation::CompareSwap { at, expected, new }, target, request) }
    }

    /// Adds to the peer's word. The 8 bytes of `target` get what it was, in the host's byte order.
    #[inline(always)]
    fn fetch_add<T: Target>(
        &mut self,
        target: T,
        at: Remote,
        add: u64,
        request: Request,
    ) -> Result<(), Refused<T>> {
        let target = word(target)?;
        // SAFETY: as in `read`.
        unsafe { self.push(Operation::FetchAdd { at, add }, target, request) }
    }
}

impl<Q: Push<Kind = Connected>> Post for Q {}

/// An adapter writes 8 bytes for an atomic, whatever the length that it is given.
#[inline(always)]
fn word<T: Target>(target: T) -> Result<T, Refused<T>> {
    if target.parts().map(|part| part.len).eq([8]) {
        Ok(target)
    } else {
        Err(Refused(Why::NotOneWord, target))
    }
}

/// The requests of a datagram [`SendQueue`] or [`Batch`].
pub trait PostDatagram: Push<Kind = Datagram> {
    /// Sends one packet, of at most the port's MTU.
    #[inline(always)]
    fn send_to<P: Payload>(
        &mut self,
        payload: P,
        to: &Destination,
        request: Request,
    ) -> Result<(), Refused<P>> {
        // SAFETY: it suits datagrams, and only reads local memory.
        unsafe { self.push(Operation::SendTo(to), payload, request) }
    }
}

impl<Q: Push<Kind = Datagram>> PostDatagram for Q {}
