//! Drives RDMA adapters wholly from userspace through VFIO, with a safe API and lock-free hot paths.
//!
//! [`open`] gives an [`Adapter`]. Its [`Domain`]s make memory and [`QueuePair`]s, which complete on
//! its [`CompletionQueue`]s. A posted [`Buf`] belongs to its queue until a completion hands it back.
//! Its [`Network`] finds peers by address, and [connects](cm) to them.
//!
//! ```
#![doc = include_str!("../examples/hello.rs")]
//! ```

mod any;
pub mod cm;
#[cfg(feature = "emu")]
pub mod emu;
mod host;
mod network;
mod open;
mod service;
mod spec;

pub use any::AnyFamily;
pub use hcakit_fabric::stream::StreamOptions;
pub use hcakit_fabric::{Group, HostAddress, NetworkOptions, Traffic};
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
pub use network::Networked;
pub use open::{OpenOptions, ServiceMode, open};
pub use service::pin_thread;
pub use spec::DeviceSpec;

use hcakit_fabric as fabric;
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
/// An adapter's place in its network, from [`Networked::network`].
pub type Network = fabric::Network<AnyFamily>;
/// The port's place in an IP multicast group, from [`Network::subscribe`].
pub type Subscription = fabric::Subscription<AnyFamily>;
/// Keeps a port in an InfiniBand multicast group.
pub type GroupMember = fabric::GroupMember<AnyFamily>;
/// A reliable byte stream, which is used like a socket.
pub type Stream = fabric::stream::Stream<AnyFamily>;
/// A [`Stream`] that has been asked for, and not yet accepted.
pub type Connecting = fabric::stream::Connecting<AnyFamily>;
/// Takes [`Stream`]s at a port.
pub type StreamListener = fabric::stream::StreamListener<AnyFamily>;
