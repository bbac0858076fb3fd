//! Work requests and what becomes of them.

use hcakit_wire::{Atomic, Extra, Packet, Path, Qkey, Qpn, Remote};

/// An entry of a send queue.
#[derive(Clone, Copy, Debug)]
pub struct Request<S> {
    /// Whatever the adapter needs to find the entry and its memory again.
    pub handle: S,
    /// What to do.
    pub operation: Operation,
    /// The bytes in its gather or scatter list. An atomic operation needs 8.
    pub length: u32,
    /// Wait until all earlier reads and atomic operations are complete.
    pub fence: bool,
    /// Ask the receiver for a completion event.
    pub solicited: bool,
}

/// What a send queue entry asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// Send into the peer's next receive buffer. Only RC can invalidate.
    Send(Extra),
    /// Write to the peer's memory (RC and UC). Immediate data uses up a receive.
    Write(Remote, Option<u32>),
    /// Read the peer's memory (RC).
    Read(Remote),
    /// Change eight bytes of the peer's memory and fetch what they were (RC).
    Atomic(Remote, Atomic),
    /// Send nothing: [`crate::Adapter::execute_local`] runs once all earlier entries are complete,
    /// and before any later one starts.
    Local,
    /// The entry is malformed, and fails in its turn with this status.
    Invalid(Status),
}

impl Operation {
    /// Whether only a response with data can complete it.
    #[inline]
    pub(crate) fn fetches(&self) -> bool {
        matches!(self, Self::Read(_) | Self::Atomic(..))
    }
}

/// Where a UD send goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Datagram {
    /// The addresses.
    pub path: Path,
    /// The receiving queue pair.
    pub qpn: Qpn,
    /// The key to present. With its top bit set it stands for the sender's own.
    pub qkey: Qkey,
}

/// An entry of a receive queue.
#[derive(Clone, Copy, Debug)]
pub struct Receive<R> {
    /// Whatever the adapter needs to find the entry and its memory again.
    pub handle: R,
    /// The bytes in its scatter list.
    pub capacity: u32,
}

/// A message that has used up a receive.
#[derive(Clone, Copy, Debug)]
pub struct Received<'a> {
    /// The bytes in the message. A datagram counts [`crate::GRH_BYTES`] more.
    pub length: u32,
    /// It was an RDMA write with immediate data, so the buffer is untouched.
    pub written: bool,
    /// The immediate data, or the key that was invalidated.
    pub extra: Extra,
    /// The sending queue pair.
    pub source: Qpn,
    /// The last packet, with the sender's addresses and the solicited flag.
    pub packet: &'a Packet<'a>,
}

/// Why a work request failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Status {
    /// The message is too long for the service, or for the receive buffer.
    LocalLength,
    /// The entry is malformed, or the queue pair cannot do such an operation.
    LocalOperation,
    /// A local key does not grant the access.
    LocalProtection,
    /// An incoming write with immediate data was refused by its key.
    LocalAccess,
    /// A memory key could not be changed.
    MemoryBind,
    /// The queue pair was in an error state.
    Flushed,
    /// A response does not fit its request.
    BadResponse,
    /// The responder found the request malformed, too long or not enabled.
    RemoteInvalidRequest,
    /// The responder's key does not grant the access.
    RemoteAccess,
    /// The responder failed on its own account.
    RemoteOperation,
    /// Nothing was acknowledged, however often it was sent.
    RetriesExceeded,
    /// The responder had no receive posted, however often it was asked.
    RnrRetriesExceeded,
}

/// What a peer wants to do to memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// An RDMA read.
    Read,
    /// An RDMA write.
    Write,
}

/// Something that happened to a queue pair and that no completion tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// The first packet of a connection arrived before the queue pair was ready to send.
    Established,
    /// The send queue has drained.
    Drained,
    /// The peer sent an invalid request, which ends the connection.
    InvalidRequest,
    /// The peer's request was refused by a key, which ends the connection.
    AccessViolation,
    /// The queue pair is in the error state and will take nothing more from a shared receive queue.
    LastReceiveReached,
}
