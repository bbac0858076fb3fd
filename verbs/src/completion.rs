//! What polling delivers.

use crate::{Buf, Failure, Freed, Lid, Qpn, RemoteKey};

/// A reading of an adapter's clock, which a [`Clock`](crate::Clock) converts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticks(pub u64);

/// A request of a send queue that succeeded, as did every request before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sent {
    /// The queue pair.
    pub qp: Qpn,
    /// The request's tag.
    pub tag: u64,
    /// When it completed.
    pub time: Ticks,
}

/// A message that arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Received {
    /// The queue pair.
    pub qp: Qpn,
    /// The receive's tag.
    pub tag: u64,
    /// The message's length. A datagram's counts the [header](crate::DATAGRAM_HEADER) before its
    /// payload.
    pub len: u32,
    /// Whether it was a write with immediate data, whose bytes went to a region and not to the
    /// receive's buffer.
    pub written: bool,
    /// The sender's immediate data.
    pub immediate: Option<u32>,
    /// The key that the sender invalidated.
    pub invalidated: Option<RemoteKey>,
    /// The queue pair that sent a datagram.
    pub source_qp: Qpn,
    /// The port that sent a datagram, on InfiniBand.
    pub source_lid: Lid,
    /// A datagram's service level, on InfiniBand.
    pub service_level: u8,
    /// Whether a datagram had a network header, as all have on Ethernet. Its room is left anyway.
    pub global_header: bool,
    /// Whether a frame is TCP or UDP over IP, with every checksum right.
    pub checksums_ok: bool,
    /// The hash by which a frame was spread over several queues.
    pub hash: u32,
    /// When it arrived.
    pub time: Ticks,
}

/// Takes the completions of [`CompletionQueue::poll`](crate::CompletionQueue::poll).
///
/// A handler may post, as the request's room in its queue is already free. Buffers that it drops go
/// back to their pool with an atomic operation, which [`Pool::put`](crate::Pool::put) avoids.
pub trait Handler {
    /// A signalled request succeeded. `freed` has its buffers and those of the silent ones before it.
    #[inline(always)]
    fn sent(&mut self, sent: Sent, freed: Freed<'_>) {
        let _ = (sent, freed);
    }

    /// A message arrived in one buffer, whose length is now the message's.
    #[inline(always)]
    fn received(&mut self, message: Received, buf: Buf) {
        let _ = (message, buf);
    }

    /// A message arrived in a [lending](crate::ReceiveQueue::lend) queue, which takes the memory
    /// back on return.
    #[inline(always)]
    fn lent(&mut self, message: Received, data: &[u8]) {
        let _ = (message, data);
    }

    /// A message arrived in spans, or in a list of buffers, each with the length that it received.
    #[inline(always)]
    fn scattered(&mut self, message: Received, parts: Freed<'_>) {
        let _ = (message, parts);
    }

    /// A request failed. `freed` has its buffers and those of the silent ones before it.
    fn failed(&mut self, failure: Failure, freed: Freed<'_>);
}

/// A completion as one value, with a variant for each method of [`Handler`].
#[derive(Debug)]
pub enum Completion<'a> {
    /// See [`Handler::sent`].
    Sent(Sent, Freed<'a>),
    /// See [`Handler::received`].
    Received(Received, Buf),
    /// See [`Handler::lent`].
    Lent(Received, &'a [u8]),
    /// See [`Handler::scattered`].
    Scattered(Received, Freed<'a>),
    /// See [`Handler::failed`].
    Failed(Failure, Freed<'a>),
}

/// A closure as a handler.
pub(crate) struct Each<F>(pub F);

impl<F: FnMut(Completion<'_>)> Handler for Each<F> {
    #[inline(always)]
    fn sent(&mut self, sent: Sent, freed: Freed<'_>) {
        self.0(Completion::Sent(sent, freed));
    }

    #[inline(always)]
    fn received(&mut self, message: Received, buf: Buf) {
        self.0(Completion::Received(message, buf));
    }

    #[inline(always)]
    fn lent(&mut self, message: Received, data: &[u8]) {
        self.0(Completion::Lent(message, data));
    }

    #[inline(always)]
    fn scattered(&mut self, message: Received, parts: Freed<'_>) {
        self.0(Completion::Scattered(message, parts));
    }

    fn failed(&mut self, failure: Failure, freed: Freed<'_>) {
        self.0(Completion::Failed(failure, freed));
    }
}
