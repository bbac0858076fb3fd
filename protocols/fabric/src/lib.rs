//! What a kernel would do for a port: finding peers, answering the network and making connections.
//!
//! A [`Network`] is one adapter's agents. They work on any driver, start no thread and read time
//! only from the adapter. A malformed or unexpected packet is counted and dropped, and every table
//! is bounded.

#![forbid(unsafe_code)]

mod agents;

pub mod cm;

mod ethernet;

mod infiniband;

mod mad;

mod network;

mod options;

pub use infiniband::{Group, GroupMember};
pub mod stream;

pub use mad::{MadAddress, MadPort};

pub use ethernet::Subscription;

pub use network::Network;

pub use options::{HostAddress, NetworkOptions, Traffic};
