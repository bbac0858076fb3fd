//! The RC, UC and UD state machines, without I/O or a clock.
//!
//! A [`QueuePair`] is driven by two calls. [`QueuePair::receive`] takes a packet, and
//! [`QueuePair::transmit`] builds the next one to send, if there is one. Call the second until it
//! has nothing more: after a doorbell, after received packets, and at [`QueuePair::deadline`]. All
//! the packets received in between share one acknowledgement.
//!
//! Work queues, keys and memory stay with the caller, behind [`Adapter`]. Payload is copied once
//! each way, between that memory and the frame. Times are durations since any fixed moment.

#![forbid(unsafe_code)]

mod adapter;
mod counters;
mod queue_pair;
mod requester;
mod responder;
mod work;

pub use adapter::Adapter;
pub use counters::{Counter, Counters};
pub use queue_pair::{Attributes, Discard, QueuePair, Rights, State};
pub use work::{Access, Datagram, Event, Operation, Receive, Received, Request, Status};

/// The most bytes that a message may have.
pub const MAX_MESSAGE: u32 = 1 << 31;

/// How many bytes at the start of a datagram's receive buffer are kept for its network header.
pub const GRH_BYTES: u32 = 40;
