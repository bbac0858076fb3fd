//! What the engine needs from the adapter around it.

use hcakit_wire::{Atomic, Remote};

use crate::{Access, Counter, Datagram, Event, Receive, Received, Request, Status};

/// One queue pair's view of its work queues, completion queues, keys and memory.
///
/// Every entry that is handed out comes back once, in order, through a completion. No method is
/// ever asked to move zero bytes or to check a key for them.
pub trait Adapter {
    /// Names a send queue entry until it is complete. A retransmission reads its memory again.
    type Send;
    /// Names a receive queue entry until it is complete.
    type Receive;

    /// Takes the next entry from the send queue.
    fn next_request(&mut self) -> Option<Request<Self::Send>>;

    /// Where a UD send goes.
    fn destination(&mut self, request: &Self::Send) -> Result<Datagram, Status>;

    /// Appends `length` bytes of a request's message, from `offset` on, to `frame`.
    fn gather(
        &mut self,
        request: &Self::Send,
        offset: u32,
        length: u32,
        frame: &mut Vec<u8>,
    ) -> Result<(), Status>;

    /// Stores part of what a read fetched.
    fn scatter_response(
        &mut self,
        request: &Self::Send,
        offset: u32,
        data: &[u8],
    ) -> Result<(), Status>;

    /// Stores what an atomic operation found, by default in the host's byte order.
    fn scatter_atomic(&mut self, request: &Self::Send, original: u64) -> Result<(), Status> {
        self.scatter_response(request, 0, &original.to_ne_bytes())
    }

    /// Carries out an [`Operation::Local`](crate::Operation::Local).
    fn execute_local(&mut self, request: &Self::Send) -> Result<(), Status>;

    /// Retires a send queue entry, whether or not it asked for a completion.
    fn complete_request(&mut self, request: Request<Self::Send>, outcome: Result<(), Status>);

    /// Takes the next entry from the receive queue, which may be shared.
    fn next_receive(&mut self) -> Option<Receive<Self::Receive>>;

    /// Stores part of a message, which is known to fit.
    fn scatter(&mut self, receive: &Self::Receive, offset: u32, data: &[u8]) -> Result<(), Status>;

    /// Retires a receive queue entry.
    fn complete_receive(&mut self, receive: Self::Receive, outcome: Result<Received<'_>, Status>);

    /// Whether the key grants the peer this access to a whole message, before any of it moves.
    fn permits(&mut self, access: Access, remote: Remote, length: u32) -> bool;

    /// Appends memory to `frame` for the peer. `false` if the key does not grant it, or no longer.
    fn read_remote(&mut self, remote: Remote, length: u32, frame: &mut Vec<u8>) -> bool;

    /// Writes memory for the peer. `false` if the key does not grant it, or no longer.
    fn write_remote(&mut self, remote: Remote, data: &[u8]) -> bool;

    /// Applies an operation to eight aligned bytes and returns what they were. `None` if the key
    /// does not grant it.
    fn atomic(&mut self, remote: Remote, atomic: Atomic) -> Option<u64>;

    /// Invalidates a key for the peer. `false` if it may not.
    fn invalidate(&mut self, rkey: u32) -> bool;

    /// Reports an asynchronous event.
    fn event(&mut self, event: Event);

    /// Adds one to a counter.
    fn count(&mut self, counter: Counter);
}
