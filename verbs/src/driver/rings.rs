//! The hot path, as a family provides it. The safe queues are thin layers over these traits.
#![allow(unsafe_code)]

use std::fmt::Debug;
use std::sync::Arc;

use hcakit_dma::Iova;

use super::{Handle, ReceiveWindow, SendLedger};
use crate::{
    Access, Cause, Destination, Payload, Qpn, Received, Refused, Remote, RemoteKey, Request,
    Target, Ticks, Wake, Why, Work,
};

/// What a request of a send queue does.
#[derive(Clone, Copy, Debug)]
pub enum Operation<'a> {
    /// Nothing, in its turn.
    Nothing,
    /// A send on a connection.
    Send,
    /// A send that also invalidates one of the peer's keys.
    SendInvalidate(RemoteKey),
    /// A datagram.
    SendTo(&'a Destination),
    /// An Ethernet frame.
    Frame {
        /// Whether the adapter fills in the checksums.
        checksums: bool,
        /// Empty, unless the driver has moved the frame's first bytes here.
        header: &'a [u8],
    },
    /// A write.
    Write(Remote),
    /// A read.
    Read(Remote),
    /// A compare-and-swap.
    CompareSwap {
        /// The word.
        at: Remote,
        /// What it must hold.
        expected: u64,
        /// What it then becomes.
        new: u64,
    },
    /// A fetch-and-add.
    FetchAdd {
        /// The word.
        at: Remote,
        /// What is added.
        add: u64,
    },
}

/// A request that binds or invalidates a [`FastKey`](crate::FastKey).
#[derive(Clone, Copy, Debug)]
pub struct KeyChange<'a> {
    /// The key's domain.
    pub domain: &'a Handle,
    /// Its number once this is done.
    pub key: RemoteKey,
    /// `None` invalidates it.
    pub binding: Option<Binding>,
}

/// What a key is bound to.
#[derive(Clone, Copy, Debug)]
pub struct Binding {
    /// The memory's virtual address.
    pub address: u64,
    /// Where the adapter sees it, all in one range.
    pub iova: Iova,
    /// Its length in bytes, which is not 0.
    pub len: u64,
    /// Whether the adapter may write it.
    pub writable: bool,
    /// What peers may do.
    pub access: Access,
}

/// How far a batch has come. It lives in registers.
#[derive(Clone, Copy, Debug)]
pub struct Cursor {
    /// The next block of the ring.
    pub head: u64,
    /// What to write to the doorbell, or 0 if nothing has been posted.
    pub doorbell: u64,
}

/// The posting side of a send ring.
pub trait SendRing: Debug + Send {
    /// The number that its completions are reported with.
    fn number(&self) -> Qpn;

    /// How many of its largest requests fit.
    fn depth(&self) -> u32;

    /// The most inline bytes in a request.
    fn max_inline(&self) -> u32;

    /// Starts a batch.
    fn begin(&self) -> Cursor;

    /// Adds a request. With `ALONE` it is the whole batch, which is rung if it is accepted.
    ///
    /// # Safety
    ///
    /// `cursor` must be from the latest `begin`, and changed only by `push`. The operation must suit
    /// the transport, and one that writes local memory needs a [`Target`].
    unsafe fn push<P: Payload, const ALONE: bool>(
        &mut self,
        cursor: &mut Cursor,
        operation: Operation<'_>,
        payload: P,
        request: Request,
    ) -> Result<(), Refused<P>>;

    /// Adds a change of a key, for which later requests wait. A key of another domain is refused.
    ///
    /// # Safety
    ///
    /// As for `push`. The key must exist until the request is done, and keep the memory mapped.
    unsafe fn push_key(
        &mut self,
        cursor: &mut Cursor,
        change: &KeyChange<'_>,
        request: Request,
    ) -> Result<(), Why>;

    /// What it has outstanding.
    fn ledger(&self) -> &Arc<SendLedger>;

    /// Hands the batch to the adapter.
    ///
    /// # Safety
    ///
    /// As for `push`, and the cursor is not used again.
    unsafe fn ring(&mut self, cursor: Cursor);

    /// How far into a request its inline data starts.
    fn inline_offset(&self, operation: &Operation<'_>) -> usize;

    /// Changes bytes of the batch's first request.
    ///
    /// # Safety
    ///
    /// They must be inline data, and the batch must have only that request, not yet rung.
    unsafe fn patch(&mut self, offset: usize, data: &[u8]);

    /// Ends a batch that is never to be rung.
    fn abandon(&mut self);

    /// Whether every request has completed.
    fn is_idle(&self) -> bool;

    /// Starts again from the first block, with a new ledger.
    ///
    /// # Safety
    ///
    /// The ring must be idle, and the adapter must have reset the queue.
    unsafe fn rewind(&mut self) -> Arc<SendLedger>;
}

/// The posting side of a receive ring.
pub trait ReceiveRing: Debug + Send {
    /// How many receives fit.
    fn depth(&self) -> u32;

    /// Starts a batch, and gives the count of receives so far.
    fn begin(&self) -> u64;

    /// Adds a receive.
    ///
    /// # Safety
    ///
    /// `head` must be from the latest `begin`, and changed only by `push`. With `lent`, the target
    /// must be one `Buf`, and the batch must fill an empty ring that is not shared.
    unsafe fn push<T: Target>(
        &mut self,
        head: &mut u64,
        target: T,
        tag: u64,
        lent: bool,
    ) -> Result<(), Refused<T>>;

    /// Hands the batch to the adapter.
    ///
    /// # Safety
    ///
    /// As for `push`, and `head` is not used again.
    unsafe fn ring(&mut self, head: u64);

    /// Its side of the ledger.
    ///
    /// # Safety
    ///
    /// It must not be replaced.
    unsafe fn window(&mut self) -> &mut ReceiveWindow;
}

/// The oldest entry of a completion ring. `seat` is the number that its [`Attachment`] has.
///
/// [`Attachment`]: super::Attachment
#[derive(Clone, Copy, Debug)]
pub enum Entry {
    /// The ring is empty.
    None,
    /// A request of a send ring succeeded.
    Sent {
        /// Which queue.
        seat: u32,
        /// Its queue pair.
        qp: Qpn,
        /// The request's first block.
        counter: u16,
        /// When.
        time: Ticks,
    },
    /// A message arrived.
    Received {
        /// Which queue.
        seat: u32,
        /// The receive's place in its ring.
        counter: u16,
        /// The bytes that went into the receive's memory.
        filled: u32,
        /// The message, but for its tag.
        message: Received,
    },
    /// Anything else.
    Other,
}

/// An entry that reports a failure.
#[derive(Clone, Copy, Debug)]
pub struct Fault {
    /// Which queue.
    pub seat: u32,
    /// Its queue pair.
    pub qp: Qpn,
    /// The request's place in its ring.
    pub counter: u16,
    /// What the request was.
    pub work: Work,
    /// What went wrong.
    pub cause: Cause,
    /// The vendor's more exact code.
    pub vendor_syndrome: u8,
}

/// A completion ring.
pub trait CompletionRing: Debug + Send {
    /// Reads the oldest entry.
    fn peek(&self) -> Entry;

    /// Reads the oldest entry as a failure. It is `None` if the entry is not one.
    fn fault(&self) -> Option<Fault>;

    /// Gives the oldest entry back to the adapter.
    fn advance(&mut self);

    /// How many entries have been given back, modulo 2^32.
    fn consumed(&self) -> u32;

    /// Asks for one event at the next entry that is worth waking for, unless the ring has one, in
    /// which case it is true. `events` is how many there have been.
    fn arm(&mut self, wake: Wake, events: u32) -> bool;
}
