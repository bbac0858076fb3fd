//! Addresses, paths and the states of a queue pair.

use std::fmt;
use std::time::Duration;

use crate::{Access, Error, Gid, Lid, MacAddr, Mtu, Pkey, Psn, Qkey, Qpn, Result};

const HOP_LIMIT: u8 = 64;

/// Where a port is. Ethernet uses the GID and the MAC; InfiniBand the LID, and the GID between
/// subnets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Address {
    /// Its GID, which on Ethernet is an IP address.
    pub gid: Gid,
    /// Its Ethernet address, or that of the router in between.
    pub mac: MacAddr,
    /// Its LID.
    pub lid: Lid,
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.lid {
            Lid(0) => write!(f, "{} via {}", self.gid.to_ip(), self.mac),
            lid => write!(f, "{} LID {lid}", self.gid),
        }
    }
}

/// All that a peer needs to connect to a queue pair. Exchange it by any means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Endpoint {
    /// The port.
    pub address: Address,
    /// The queue pair.
    pub qp: Qpn,
    /// The first PSN that it will send.
    pub psn: Psn,
    /// The largest MTU that its port takes.
    pub mtu: Mtu,
    /// How many reads and atomics it serves at once.
    pub read_depth: u8,
}

impl Endpoint {
    /// The length of [`to_bytes`](Self::to_bytes).
    pub const BYTES: usize = 32;

    /// The GID, MAC, LID, QP number, MTU code, PSN and read depth, big-endian.
    pub fn to_bytes(&self) -> [u8; Self::BYTES] {
        let mut bytes = [0; Self::BYTES];
        bytes[..16].copy_from_slice(&self.address.gid.0);
        bytes[16..22].copy_from_slice(&self.address.mac.0);
        bytes[22..24].copy_from_slice(&self.address.lid.0.to_be_bytes());
        bytes[24..28].copy_from_slice(&(self.qp.get() << 8).to_be_bytes());
        bytes[27] = self.mtu.code();
        bytes[28..].copy_from_slice(&(self.psn.get() << 8).to_be_bytes());
        bytes[31] = self.read_depth;
        bytes
    }

    /// The reverse of [`to_bytes`](Self::to_bytes).
    pub fn from_bytes(bytes: &[u8; Self::BYTES]) -> Result<Self> {
        let number = |at: usize| u32::from_be_bytes([0, bytes[at], bytes[at + 1], bytes[at + 2]]);
        let mtu = Mtu::from_code(bytes[27]).ok_or_else(|| {
            Error::Invalid("these bytes are no endpoint; does the peer use hcakit too?".into())
        })?;
        let address = Address {
            gid: Gid(std::array::from_fn(|index| bytes[index])),
            mac: MacAddr(std::array::from_fn(|index| bytes[16 + index])),
            lid: Lid(u16::from_be_bytes([bytes[22], bytes[23]])),
        };
        let (qp, psn) = (Qpn::wrapping(number(24)), Psn::wrapping(number(28)));
        Ok(Self { address, qp, psn, mtu, read_depth: bytes[31] })
    }
}

/// How packets reach a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    /// The port to reach.
    pub peer: Address,
    /// The local GID to send from. `None` takes the newest of the peer's kind. On InfiniBand, giving
    /// one adds a global route header even within the subnet, as a peer on a virtual function needs.
    pub source: Option<Gid>,
    /// The DSCP, shifted left by two.
    pub traffic_class: u8,
    /// The Ethernet priority (0 to 7), or the InfiniBand service level (0 to 15).
    pub priority: u8,
    /// On Ethernet, whether a congested switch may mark a packet instead of dropping it.
    pub ecn: bool,
    /// How many routers a packet may cross.
    pub hop_limit: u8,
    /// The InfiniBand partition of a connection, in either kind of membership. A datagram goes in
    /// that of [its queue pair](crate::QpOptions::pkey).
    pub pkey: Pkey,
}

impl From<Address> for Route {
    fn from(peer: Address) -> Self {
        Self {
            peer,
            source: None,
            traffic_class: 0,
            priority: 0,
            ecn: true,
            hop_limit: HOP_LIMIT,
            pkey: Pkey::DEFAULT,
        }
    }
}

/// How a connected queue pair reaches its peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Path {
    /// The way to the peer's port.
    pub route: Route,
    /// The peer's queue pair.
    pub qp: Qpn,
    /// The largest payload of a packet. Both ends must use the same.
    pub mtu: Mtu,
}

/// How often to try again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retries {
    /// From 0 to 6 times.
    AtMost(u8),
    /// Until it works.
    Forever,
}

/// The options of [`QpControl::connect`](crate::QpControl::connect).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConnectOptions {
    /// The path MTU, the same at both ends. `None` takes the largest that both ports allow.
    pub mtu: Option<Mtu>,
    /// What the peer may do, to regions that allow it too. The default is all that the adapter and
    /// the transport have.
    pub access: Option<Access>,
    /// How long to wait for an acknowledgement; `None` is for ever. The default is 67 ms.
    pub ack_timeout: Option<Duration>,
    /// How often to resend after a timeout, from 0 to 7, the default.
    pub retries: u8,
    /// How long the peer waits when no receive is posted here. The default is 0.12 ms.
    pub rnr_delay: Duration,
    /// How often to resend to a peer with no receive posted. The default is for ever.
    pub rnr_retries: Retries,
    /// See [`Route::source`]. The peer must be given the same GID in this end's [`Endpoint`].
    pub source: Option<Gid>,
    /// See [`Route::hop_limit`]. The default is 64.
    pub hop_limit: u8,
    /// See [`Route::traffic_class`].
    pub traffic_class: u8,
    /// See [`Route::priority`].
    pub priority: u8,
}

impl Default for ConnectOptions {
    fn default() -> Self {
        Self {
            mtu: None,
            access: None,
            ack_timeout: Some(Duration::from_millis(67)),
            retries: 7,
            rnr_delay: Duration::from_micros(120),
            rnr_retries: Retries::Forever,
            source: None,
            hop_limit: HOP_LIMIT,
            traffic_class: 0,
            priority: 0,
        }
    }
}

/// The states of a queue pair. A new one is in `Init`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QpState {
    /// It does nothing. Only a failed reset leaves it here.
    Reset,
    /// Receives can be posted.
    Init,
    /// Messages arrive.
    ReadyToReceive,
    /// It works in both directions.
    ReadyToSend,
    /// An unreliable send failed; receiving goes on.
    SendError,
    /// It flushes every request.
    Error,
}

/// A change of state, with all that the change needs. Timers are rounded up to what the wire has.
/// Fields that a transport lacks are ignored.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Transition {
    /// From `Init` to `ReadyToReceive`, for a connected queue pair.
    ReadyToReceive {
        /// The way to the peer.
        path: Path,
        /// The first PSN that the peer will send.
        psn: Psn,
        /// What the peer may do.
        access: Access,
        /// How many reads and atomics to serve at once.
        read_depth: u8,
        /// See [`ConnectOptions::rnr_delay`].
        rnr_delay: Duration,
    },
    /// From `ReadyToReceive` to `ReadyToSend`.
    ReadyToSend {
        /// How many reads and atomics to have in flight: at most what the peer serves.
        read_depth: u8,
        /// See [`ConnectOptions::ack_timeout`].
        ack_timeout: Option<Duration>,
        /// See [`ConnectOptions::retries`].
        retries: u8,
        /// See [`ConnectOptions::rnr_retries`].
        rnr_retries: Retries,
    },
    /// Changes a queue pair that is `ReadyToSend`, or brings it back there from `SendError`.
    Update {
        /// What the peer may do.
        access: Option<Access>,
        /// See [`ConnectOptions::rnr_delay`].
        rnr_delay: Option<Duration>,
        /// The key that datagrams must carry.
        qkey: Option<Qkey>,
    },
    /// From any state to `Error`.
    Error,
}

/// What the adapter says about a queue pair.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QpStatus {
    /// Its state.
    pub state: QpState,
    /// The path that it was connected by.
    pub path: Option<Path>,
    /// What the peer may do.
    pub access: Access,
    /// The next PSN that it will send.
    pub send_psn: Psn,
    /// The next PSN that it expects.
    pub receive_psn: Psn,
}
