//! Connections by address, through [`Network::listen`](crate::Network::listen) and
//! [`Network::connect`](crate::Network::connect).

use hcakit_fabric::cm;
pub use hcakit_fabric::cm::{
    CmOptions, ConnectionEvent, ConnectionInfo, DatagramService, Ending, Reason, Service, Target,
};

use crate::AnyFamily;

/// Where requests arrive.
pub type Listener = cm::Listener<AnyFamily>;
/// A peer's request, to accept or to reject.
pub type Request = cm::Request<AnyFamily>;
/// A connection between two queue pairs. Dropping it disconnects.
pub type Connection = cm::Connection<AnyFamily>;
/// A question about a datagram service.
pub type Lookup = cm::Lookup<AnyFamily>;
