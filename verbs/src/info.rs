//! What an adapter says about itself.

use std::fmt;
use std::net::IpAddr;

use crate::{Gid, Guid, Lid, MacAddr, Mtu, Qpn};

/// The facts about an adapter that never change while it is open.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct AdapterInfo {
    /// Its PCI address, or an emulated adapter's name.
    pub name: String,
    /// The driver, such as `mlx5`.
    pub family: &'static str,
    /// The product, such as `ConnectX-5`.
    pub product: &'static str,
    /// The PCI vendor id.
    pub vendor_id: u16,
    /// The PCI device id.
    pub device_id: u16,
    /// Whether it is a virtual function.
    pub virtual_function: bool,
    /// The firmware's version.
    pub firmware: String,
    /// The board's id (PSID).
    pub board_id: String,
    /// The node's GUID.
    pub node_guid: Guid,
    /// The NUMA node nearest to it.
    pub numa_node: Option<u32>,
    /// What the port speaks.
    pub link_layer: LinkLayer,
    /// The rate of the clock behind [`Ticks`](crate::Ticks), or 0 if they are seconds in the
    /// high half and nanoseconds in the low.
    pub clock_khz: u32,
    /// How a request reaches the adapter.
    pub push: Push,
    /// What it can do.
    pub features: Features,
    /// How much of it.
    pub limits: Limits,
}

/// How a single small request reaches the adapter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "snake_case"))]
pub enum Push {
    /// A doorbell, after which the adapter fetches the request. Pushing was not asked for.
    NotRequested,
    /// A doorbell, because the adapter cannot take a pushed request.
    NoRegister,
    /// A doorbell, because the processor has no 64-byte store.
    NoInstruction,
    /// A doorbell, because the probe's store did not reach the adapter whole.
    ArrivedInPieces,
    /// The whole request in one MOVDIR64B store.
    Movdir64b,
    /// The whole request in one AVX-512 store.
    Avx512,
}

impl fmt::Display for Push {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NotRequested => "doorbell (BlueFlame was not asked for)",
            Self::NoRegister => "doorbell (the adapter has no BlueFlame)",
            Self::NoInstruction => "doorbell (the processor has no 64-byte store)",
            Self::ArrivedInPieces => "doorbell (a 64-byte store did not arrive whole)",
            Self::Movdir64b => "BlueFlame by MOVDIR64B",
            Self::Avx512 => "BlueFlame by AVX-512",
        })
    }
}

/// The optional features of an adapter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Features {
    /// Unreliable connected queue pairs.
    pub unreliable_connected: bool,
    /// Datagram queue pairs.
    pub datagrams: bool,
    /// Shared receive queues.
    pub shared_receive_queues: bool,
    /// Compare-and-swap and fetch-and-add.
    pub atomics: bool,
    /// [`FastKey`](crate::FastKey)s.
    pub fast_keys: bool,
    /// [`Domain::with_relaxed_ordering`](crate::Domain::with_relaxed_ordering).
    pub relaxed_ordering: bool,
    /// Datagram queue pairs can join groups.
    pub multicast: bool,
    /// Completions carry the time.
    pub timestamps: bool,
    /// Queues of whole Ethernet frames, with steering and checksum offload.
    pub raw_ethernet: bool,
    /// Two of its own RC queue pairs can be connected while the link is down.
    pub loopback_without_link: bool,
}

/// The largest values that an adapter accepts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Limits {
    /// Queue pairs.
    pub queue_pairs: u32,
    /// [`QpOptions::send_depth`](crate::QpOptions::send_depth), for the smallest requests.
    pub send_depth: u32,
    /// [`QpOptions::receive_depth`](crate::QpOptions::receive_depth).
    pub receive_depth: u32,
    /// [`QpOptions::max_inline`](crate::QpOptions::max_inline) of a connected queue pair.
    pub inline_bytes: u32,
    /// The same for a datagram queue pair or an Ethernet pair.
    pub datagram_inline_bytes: u32,
    /// The buffers in one request.
    pub parts: u32,
    /// The entries of a completion queue.
    pub completion_entries: u32,
    /// The bytes in a message.
    pub message_bytes: u32,
    /// The reads and atomics that a queue pair has in flight, in each direction.
    pub read_depth: u8,
}

/// What a port speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "lowercase"))]
pub enum LinkLayer {
    /// RoCEv2.
    Ethernet,
    /// Native InfiniBand.
    InfiniBand,
}

/// Whether a port carries traffic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "lowercase"))]
pub enum PortState {
    /// There is no link.
    Down,
    /// There is an InfiniBand link, which no subnet manager has configured.
    Init,
    /// A subnet manager is activating the port.
    Armed,
    /// It carries traffic.
    Active,
}

/// A port as it is now.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct PortInfo {
    /// Whether it carries traffic.
    pub state: PortState,
    /// The largest path MTU that fits.
    pub mtu: Mtu,
    /// On Ethernet, the largest IP packet.
    pub ethernet_mtu: Option<u16>,
    /// The link's rate in Mb/s, if it is known.
    pub speed_mbps: Option<u32>,
    /// On Ethernet, its address.
    pub mac: Option<MacAddr>,
    /// On InfiniBand, its LID.
    pub lid: Option<Lid>,
    /// On InfiniBand, its subnet manager's LID.
    pub sm_lid: Option<Lid>,
    /// On InfiniBand, the service level that reaches its subnet manager.
    pub sm_service_level: Option<u8>,
    /// Its GIDs. Queue pairs offer the last unless they are given another.
    pub gids: Vec<Gid>,
}

/// An IP address of an Ethernet port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LocalAddress {
    /// The address.
    pub ip: IpAddr,
    /// The VLAN that it is on.
    pub vlan: Option<u16>,
}

impl From<IpAddr> for LocalAddress {
    fn from(ip: IpAddr) -> Self {
        Self { ip, vlan: None }
    }
}

/// One count since the adapter was opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Counter {
    /// Its name in Linux's `rdma statistic`.
    pub name: &'static str,
    /// The count.
    pub value: u64,
}

/// Something that happened outside any request.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// The port became active.
    PortUp,
    /// The port stopped being active.
    PortDown,
    /// A subnet manager changed the port's LID, GIDs or partitions.
    PortChanged,
    /// A queue pair that was only ready to receive got its first packet.
    Established(Qpn),
    /// A queue pair went to the error state, for this reason.
    QpFailed(Qpn, &'static str),
    /// A failed queue pair will take nothing more from its shared queue.
    LastReceive(Qpn),
    /// The shared queue with this number fell below its limit.
    SharedQueueLow(u32),
    /// The adapter has failed for this reason. Every outstanding request will fail.
    Fatal(String),
    /// This many events were dropped because nobody read them.
    Lost(u64),
}
