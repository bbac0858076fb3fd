//! Whom to connect to, and on what terms.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use hcakit_verbs::{ConnectOptions, Error, Gid, Mtu, Qpn, Result};
use hcakit_wire::cm::PortSpace;

/// What a listener offers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    /// An IP port, as the RDMA CM has them. To a listener, an unspecified address is every address
    /// of either version, and port 0 is any free one.
    Ip(SocketAddr),
    /// A plain service id, whose private data is all the application's.
    Id(u64),
}

impl Service {
    pub(super) fn id(self, space: PortSpace) -> u64 {
        match self {
            Self::Ip(address) => space.service(address.port()),
            Self::Id(id) => id,
        }
    }

    pub(super) fn ip(self) -> Option<IpAddr> {
        match self {
            Self::Ip(address) => Some(address.ip().to_canonical()),
            Self::Id(_) => None,
        }
    }
}

impl From<SocketAddr> for Service {
    fn from(address: SocketAddr) -> Self {
        Self::Ip(address)
    }
}

impl fmt::Display for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ip(address) => address.fmt(f),
            Self::Id(id) => write!(f, "service {id:#x}"),
        }
    }
}

/// A service on some port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target {
    /// The service.
    pub service: Service,
    /// The port. Only an IP service on Ethernet can do without it.
    pub gid: Option<Gid>,
    /// The address to come from. `None` takes the one that suits the peer.
    pub source: Option<IpAddr>,
}

impl Target {
    /// A plain service id on a port, which on Ethernet is named by an IP address.
    pub fn by_id(port: impl Into<Gid>, id: u64) -> Self {
        Self { service: Service::Id(id), gid: Some(port.into()), source: None }
    }
}

impl From<SocketAddr> for Target {
    fn from(address: SocketAddr) -> Self {
        Self { service: address.into(), gid: None, source: None }
    }
}

/// The options of one end of a connection.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CmOptions {
    /// Bytes for the peer's application: 56 to an IP port, 92 to a service id, and 196 when
    /// accepting.
    pub private_data: Vec<u8>,
    /// The most reads and atomics in flight, each way. `None` is the adapter's limit.
    pub read_depth: Option<u8>,
    /// The queue pair's settings. Its MTU is an upper limit, and a class or a priority of 0 leaves
    /// the network's. As the protocol has it, `rnr_retries` is for the peer's queue pair, and the
    /// connecting end's `retries` and `ack_timeout` are for both.
    pub queue_pair: ConnectOptions,
    /// How long to wait for each answer, from 1 ms to 1 minute. The default is 1 s.
    pub response_timeout: Duration,
    /// How often to ask again, from 0 to 15. The default is 7.
    pub retries: u8,
}

impl Default for CmOptions {
    fn default() -> Self {
        Self {
            private_data: Vec::new(),
            read_depth: None,
            queue_pair: ConnectOptions::default(),
            response_timeout: Duration::from_secs(1),
            retries: 7,
        }
    }
}

impl CmOptions {
    pub(super) fn check(&self, private_bytes: usize) -> Result<()> {
        let millis = self.response_timeout.as_millis().try_into().unwrap_or(u64::MAX);
        Error::check("`response_timeout` in milliseconds", millis, 1, 60_000)?;
        Error::check("the CM's `retries`", self.retries.into(), 0, 15)?;
        check_private(&self.private_data, private_bytes)
    }

    /// How long all the tries take.
    pub(super) fn patience(&self) -> Duration {
        self.response_timeout * (u32::from(self.retries) + 1)
    }
}

pub(super) fn check_private(data: &[u8], most: usize) -> Result<()> {
    Error::check("the private data's length", data.len() as u64, 0, most as u64)
}

/// What the two ends have said. Until a connection is established, the terms are only an offer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConnectionInfo {
    /// This end's address, for an IP service.
    pub local: Option<SocketAddr>,
    /// The peer's.
    pub peer: Option<SocketAddr>,
    /// The peer's port.
    pub peer_gid: Gid,
    /// The peer's queue pair.
    pub peer_qp: Qpn,
    /// The service id on the wire.
    pub service_id: u64,
    /// The path MTU.
    pub mtu: Mtu,
    /// How many reads and atomics this end serves at once.
    pub reads_in: u8,
    /// How many it may have in flight.
    pub reads_out: u8,
    /// The peer's private data, padded with zeros to all that its message holds.
    pub private_data: Vec<u8>,
}

impl ConnectionInfo {
    pub(super) fn new(peer_gid: Gid, service_id: u64) -> Self {
        Self {
            local: None,
            peer: None,
            peer_gid,
            peer_qp: Qpn::default(),
            service_id,
            mtu: Mtu::B4096,
            reads_in: 0,
            reads_out: 0,
            private_data: Vec::new(),
        }
    }

    /// The peer, as errors name it.
    pub(super) fn peer_name(&self) -> String {
        match self.peer {
            Some(address) => address.to_string(),
            None => format!("{} (service {:#x})", self.peer_gid.to_ip(), self.service_id),
        }
    }
}
