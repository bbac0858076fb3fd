//! Drives RDMA adapters wholly from userspace through VFIO, with a safe API and lock-free hot paths.
//!
//! [`open`] gives an [`Adapter`]. Its [`Domain`]s make memory and [`QueuePair`]s, which complete on
//! its [`CompletionQueue`]s. A posted [`Buf`] belongs to its queue until a completion hands it back.
//!
//! ```
#![doc = include_str!("../examples/hello.rs")]
//! ```

mod any;
#[cfg(feature = "emu")]
pub mod emu;
mod host;
mod open;
mod service;
mod spec;

pub use any::AnyFamily;
pub use hcakit_hal as hal;
pub use hcakit_verbs::{
    Access, AdapterInfo, Address, Buf, Cause, Clock, Completion, ConnectOptions, Connected,
    Counter, CqHandle, DATAGRAM_HEADER, Datagram, Destination, DmaAccess, Endpoint, Error,
    Ethernet, EthernetControl, Event, Failure, FastKey, Features, Filter, Flow, ForeignRegion,
    Freed, Gid, Guid, Handler, Inline, Lid, Limits, LinkLayer, LocalAddress, LocalKey, MacAddr,
    Mtu, NotRegistered, Offload, PageSize, Path, Payload, Pkey, Placement, Pool, PortInfo,
    PortState, Post, PostDatagram, PostFrame, Protocol, Psn, Push, Qkey, QpOptions, QpState,
    QpStatus, Qpn, Received, Refused, Region, Remote, RemoteKey, Request, Result, Retries, Route,
    Sent, Span, SrqHandle, Target, Ticks, Transition, Transport, Wake, Why, Work, driver::Service,
};
pub use host::{HostAdapter, host_adapters, is_emulated};
pub use open::{OpenOptions, ServiceMode, open};
pub use service::pin_thread;
pub use spec::DeviceSpec;

use hcakit_verbs as verbs;

/// An open adapter, from [`open`]. A clone is the same adapter.
pub type Adapter = verbs::Adapter<AnyFamily>;
/// Queue pairs, and the memory that they and their peers can use.
pub type Domain = verbs::Domain<AnyFamily>;
/// Where requests complete.
pub type CompletionQueue = verbs::CompletionQueue<AnyFamily>;
/// The three parts of a queue pair, [`Connected`] or [`Datagram`].
pub type QueuePair<K = Connected> = verbs::QueuePair<AnyFamily, K>;
/// The three parts of a pair of queues for whole Ethernet frames.
pub type EthernetPair = verbs::EthernetPair<AnyFamily>;
/// The control side of a queue pair.
pub type QpControl = verbs::QpControl<AnyFamily>;
/// The sending half of a queue pair. Its requests are the methods of [`Post`] or [`PostDatagram`].
pub type SendQueue<K = Connected> = verbs::SendQueue<AnyFamily, K>;
/// Requests that share a doorbell.
pub type Batch<'a, K = Connected> = verbs::Batch<'a, AnyFamily, K>;
/// An inline request that is written, and lacks only its last bytes and the doorbell.
pub type Prepared<'a> = verbs::Prepared<'a, AnyFamily>;
/// The receiving half of a queue pair.
pub type ReceiveQueue = verbs::ReceiveQueue<AnyFamily>;
/// Receives that several queue pairs draw on.
pub type SharedQueue = verbs::SharedQueue<AnyFamily>;
