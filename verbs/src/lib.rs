//! The contract that every hcakit driver implements, and the safe API that is built on it.
//!
//! Applications use these types through the `hcakit` crate, which names them for every family at
//! once. Code that must work on any driver is generic over [`driver::Family`].
//!
//! # Ownership
//!
//! Safe code cannot make an adapter touch freed memory, nor see memory change under a `&[u8]`:
//!
//! - A posted [`Buf`] belongs to its queue until a completion hands it back.
//! - Memory that a peer may write is a [`Region`], which has only copying accessors.
//! - Objects keep what they depend on alive, so they drop in any order. Where an adapter cannot be
//!   shown to have finished with memory, the memory is leaked.

#[cfg(target_endian = "big")]
compile_error!("hcakit builds queue entries for little-endian hosts only");

mod adapter;
mod clock;
mod completion;
mod connection;
mod domain;
pub mod driver;
mod error;
mod ethernet;
mod failure;
mod info;
mod management;
mod memory;
mod queue_pair;
mod queues;
mod request;
mod reset;
mod sender;

pub use adapter::Adapter;
pub use clock::Clock;
pub use completion::{Completion, Handler, Received, Sent, Ticks};
pub use connection::{
    Address, ConnectOptions, Endpoint, Path, QpState, QpStatus, Retries, Route, Transition,
};
pub use domain::Domain;
pub use error::{Error, Result};
pub use ethernet::{EthernetControl, EthernetPair, Filter, Flow, Protocol};
pub use failure::{Cause, Failure, Work};
pub use hcakit_dma::{DmaAccess, PageSize, Placement};
pub use hcakit_wire::{Gid, Guid, Lid, MacAddr, Mtu, Pkey, Psn, Qkey, Qpn};
pub use info::{
    AdapterInfo, Counter, Event, Features, Limits, LinkLayer, LocalAddress, PortInfo, PortState,
    Push,
};
pub use management::Management;
pub use memory::{
    Access, Buf, FastKey, ForeignRegion, Freed, LocalKey, NotRegistered, Pool, Region, Remote,
    RemoteKey, Span,
};
pub use queue_pair::{QpControl, QpOptions, QueuePair, Transport};
pub use queues::{
    Batch, CompletionQueue, Connected, CqHandle, Datagram, Ethernet, Offload, Post, PostDatagram,
    PostFrame, Prepared, ReceiveBatch, ReceiveQueue, SendQueue, SharedQueue, SrqHandle, Wake,
};
pub use request::{Destination, Inline, Payload, Refused, Request, Target, Why};
pub use sender::DATAGRAM_HEADER;
