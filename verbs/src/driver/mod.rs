//! What a driver implements, and the bookkeeping that drivers share. Applications need none of it.
#![allow(unsafe_code)]

mod drain;
mod receive_ledger;
mod record;
mod rings;
mod roster;
mod seats;
mod send_ledger;
mod signal;
mod table;

use std::any::Any;
use std::fmt::Debug;
use std::os::fd::RawFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use hcakit_dma::{DmaSpace, Iova};
use parking_lot::Mutex;

pub use self::drain::Drain;
pub use self::receive_ledger::{ReceiveLedger, ReceiveWindow, Vacancy};
pub use self::record::Record;
pub use self::rings::{
    Binding, CompletionRing, Cursor, Entry, Fault, KeyChange, Operation, ReceiveRing, SendRing,
};
pub use self::roster::{Attachment, CqShared};
pub(crate) use self::seats::{Seats, Step};
pub use self::send_ledger::{Room, SendLedger, SendWindow};
pub use self::signal::{EventInbox, Signal};
pub use crate::ethernet::{EthernetDriver, EthernetPlan, FRAME_MARK, NewEthernet};
pub use crate::memory::{Held, Sge};
use crate::{
    Access, AdapterInfo, Address, Cause, Counter, CqHandle, Destination, Filter, Gid, Lid,
    LocalAddress, LocalKey, Management, Mtu, Path, Pkey, PortInfo, Psn, Qkey, QpOptions, QpStatus,
    Qpn, RemoteKey, Result, Route, SrqHandle, Ticks, Transition, Transport,
};

/// Something that is only kept alive.
pub type Kept = Box<dyn Any + Send + Sync>;

/// An open adapter of one family. A clone is the same adapter.
///
/// # Safety
///
/// Its rings must complete a request only once the adapter is done with the request's memory.
pub unsafe trait Family: Clone + Debug + Send + Sync + 'static {
    /// A queue pair's send ring.
    type Sends: SendRing;
    /// A queue pair's receive ring.
    type Receives: ReceiveRing;
    /// A shared receive ring.
    type Shared: ReceiveRing;
    /// A completion ring.
    type Completions: CompletionRing;

    /// The rest of the control path.
    fn device(&self) -> &dyn Device;

    /// Makes a completion ring for `entries` completions, on a NUMA node if one is given.
    fn create_cq(&self, entries: u32, node: Option<u32>) -> Result<(Self::Completions, CqHandle)>;

    /// Makes a queue pair. A connected one is left in `Init`, and a datagram one in `ReadyToSend`.
    fn create_qp(&self, plan: &QpPlan<'_>) -> Result<NewQp<Self::Sends, Self::Receives>>;

    /// Makes a pair of Ethernet queues, both ready, on an adapter that has the feature.
    fn create_ethernet(
        &self,
        plan: &EthernetPlan<'_>,
    ) -> Result<NewEthernet<Self::Sends, Self::Receives>>;

    /// Makes a shared receive ring that completes on `cq`.
    fn create_srq(
        &self,
        domain: &Handle,
        cq: &CqHandle,
        depth: u32,
        parts: u32,
    ) -> Result<(Self::Shared, SrqHandle)>;
}

/// The calls of an adapter that involve no ring.
pub trait Device: Debug + Send + Sync {
    /// What it is.
    fn info(&self) -> &AdapterInfo;

    /// Its view of memory.
    fn space(&self) -> &Arc<DmaSpace>;

    /// Its background work.
    fn service(&self) -> Arc<dyn Service>;

    /// Keeps `companion` until just before the adapter is closed.
    fn keep(&self, companion: Kept);

    /// Its port as it is now.
    fn port(&self) -> Result<PortInfo>;

    /// The address that queue pairs offer, and the largest MTU.
    fn address(&self) -> Result<(Address, Mtu)>;

    /// Gives an Ethernet port another address.
    fn add_address(&self, address: LocalAddress) -> Result<()>;

    /// See [`Adapter::process_mad`](crate::Adapter::process_mad).
    fn process_mad(&self, request: &[u8; 256]) -> Result<[u8; 256]>;

    /// See [`Adapter::port_changes`](crate::Adapter::port_changes).
    fn port_changes(&self) -> u64;

    /// The keys of the partitions that its port is in.
    fn partitions(&self) -> Result<Vec<Pkey>>;

    /// Sets or clears the connection manager's bit in an InfiniBand port's capability mask.
    fn announce_connection_manager(&self, running: bool) -> Result<()>;

    /// Its transport counters.
    fn counters(&self) -> Result<Vec<Counter>>;

    /// The clock that stamps its completions, now.
    fn read_clock(&self) -> Result<Ticks>;

    /// The entries that a queue pair would reserve for its sends and for its receives.
    fn completions_for(&self, transport: Transport, options: &QpOptions) -> Result<(u32, u32)>;

    /// The same for a pair of Ethernet queues.
    fn completions_for_ethernet(&self, options: &QpOptions) -> Result<(u32, u32)>;

    /// Steers a [completed](Filter::completed) filter's frames to one or more `queues`, which may
    /// be another adapter's, until the result is dropped.
    fn steer(&self, filter: &Filter, queues: &[Arc<dyn EthernetDriver>]) -> Result<Kept>;

    /// Makes a protection domain.
    fn create_domain(&self) -> Result<Handle>;

    /// Makes a key for `memory`, addressed as the host addresses it.
    ///
    /// # Safety
    ///
    /// `memory` must be true, and its owner must keep it mapped.
    unsafe fn register(&self, domain: &Handle, memory: Memory) -> Result<Registration>;

    /// Makes a key that is not valid until a send ring binds it. `owner` is as in [`Memory`].
    fn create_fast_key(&self, domain: &Handle, relaxed: bool, owner: Kept) -> Result<NewFastKey>;

    /// Encodes a datagram's destination.
    fn destination(&self, route: &Route, qp: Qpn, qkey: Qkey) -> Result<Destination>;
}

/// The work that an adapter needs between calls: events, firmware's requests and its health.
///
/// It does not keep the adapter open.
pub trait Service: Debug + Send + Sync {
    /// Does what is due, and says how long until it must be called again. It must also be called
    /// when one of [`descriptors`](Self::descriptors) is readable.
    fn run(&self) -> Duration;

    /// Called while the application waits for the port, which a subnet manager activates only if
    /// it is answered. A service that answers, and has no thread, runs here.
    fn run_for_port(&self) {}

    /// What to watch. They stay open as long as `self`.
    fn descriptors(&self) -> Vec<RawFd>;

    /// The events that the application has not read.
    fn events(&self) -> &EventInbox;

    /// Gives up on the adapter and resets it.
    fn fail(&self, reason: String);

    /// Succeeds once the adapter has been closed in good order.
    fn check_closed(&self) -> Result<()>;
}

/// The control side of a queue pair.
pub trait QpDriver: Debug + Send + Sync {
    /// Its number.
    fn number(&self) -> Qpn;

    /// Changes its state.
    fn modify(&self, transition: &Transition) -> Result<()>;

    /// Asks the adapter about it. The path is left for the caller to fill in.
    fn query(&self) -> Result<QpStatus>;

    /// Makes the adapter forget its state, and its place in each ring.
    fn reset(&self) -> Result<()>;

    /// Takes it from `Reset` to where a new one is.
    ///
    /// # Safety
    ///
    /// The ledgers must be those of its rewound rings.
    unsafe fn restart(
        &self,
        sends: Arc<SendLedger>,
        receives: Option<Arc<ReceiveLedger>>,
    ) -> Result<()>;

    /// Joins or leaves a multicast group.
    fn set_membership(&self, group: Gid, lid: Lid, member: bool) -> Result<()>;
}

/// The control side of a shared receive queue.
pub trait SrqDriver: Debug + Send + Sync {
    /// Its number.
    fn number(&self) -> u32;

    /// Asks for one event when fewer than `limit` receives are left.
    fn set_limit(&self, limit: u32) -> Result<()>;
}

/// A numbered object in an adapter, destroyed with its last clone.
#[derive(Clone, Debug)]
pub struct Handle {
    /// The adapter's number for it.
    pub number: u32,
    /// Destroys it when dropped.
    pub owner: Arc<dyn Any + Send + Sync>,
}

/// Mapped memory that is to get a key.
#[derive(Debug)]
pub struct Memory {
    /// Its virtual address.
    pub address: u64,
    /// Where the adapter sees it, all in one range.
    pub iova: Iova,
    /// Its length in bytes.
    pub len: u64,
    /// Whether the adapter may write it.
    pub writable: bool,
    /// Whether the bus may reorder the adapter's accesses to it.
    pub relaxed: bool,
    /// What peers may do with a region. `None` is a pool, whose key must be one that no region, on
    /// any adapter, can have.
    pub access: Option<Access>,
    /// Keeps it mapped. It must be leaked unless the key is known to be gone.
    pub owner: Kept,
}

/// A key and the memory under it.
#[derive(Debug)]
pub struct Registration {
    /// The key for this adapter's requests.
    pub local: LocalKey,
    /// The key for peers.
    pub remote: RemoteKey,
    /// Destroys the key and then releases the memory when dropped.
    pub owner: Kept,
}

/// A key that has not been bound.
#[derive(Debug)]
pub struct NewFastKey {
    /// Its number. Any other with the same upper 24 bits and low bit must be one that no pool has.
    pub key: RemoteKey,
    /// The most that a binding can allow.
    pub most: Access,
    /// Destroys it and then releases its owner.
    pub object: Handle,
}

/// All that [`Family::create_qp`] needs. The handles are the same adapter's.
#[derive(Debug)]
pub struct QpPlan<'a> {
    /// The protection domain.
    pub domain: &'a Handle,
    /// The transport.
    pub transport: Transport,
    /// The role of a datagram queue pair that carries MADs.
    pub management: Option<Management>,
    /// Where sends complete.
    pub send_cq: &'a CqHandle,
    /// Where receives complete.
    pub receive_cq: &'a CqHandle,
    /// Sizes and the rest.
    pub options: &'a QpOptions,
    /// What the queue pair's parts share.
    pub notes: &'a Arc<QpNotes>,
}

/// The parts of a new queue pair.
#[derive(Debug)]
pub struct NewQp<S, R> {
    /// Its control side.
    pub control: Arc<dyn QpDriver>,
    /// Its send ring.
    pub sends: S,
    /// Its receive ring.
    pub receives: R,
}

/// What a queue pair's parts share, off the hot path.
#[derive(Debug, Default)]
pub struct QpNotes {
    pub(crate) ready_to_send: AtomicBool,
    pub(crate) psn: Mutex<Psn>,
    pub(crate) path: Mutex<Option<Path>>,
    pub(crate) first_failure: Mutex<Option<Cause>>,
    queues: Mutex<drain::Queues>,
}

impl QpNotes {
    /// Those of a new queue pair, with a random first PSN unless one is given.
    pub(crate) fn start(&self, ready_to_send: bool, psn: Option<Psn>) {
        *self.psn.lock() = psn.unwrap_or_else(|| Psn::wrapping(fastrand::u32(..)));
        (*self.path.lock(), *self.first_failure.lock()) = (None, None);
        self.ready_to_send.store(ready_to_send, Ordering::Release);
    }

    /// The first PSN to send.
    pub fn first_psn(&self) -> Psn {
        *self.psn.lock()
    }
}

/// A value with a cache line, and the one that is fetched with it, to itself.
#[derive(Debug, Default)]
#[repr(align(128))]
struct Alone<T>(T);
