//! Connections by address: the InfiniBand CM, and the RDMA CM's IP ports above it.
//!
//! The application makes a queue pair, posts its receives, and hands its control side to
//! [`Network::connect`](crate::Network::connect) or [`Request::accept`]. Each blocking call has a
//! twin that returns at once, on a handle with a descriptor.

mod active;
mod closing;
mod connection;
mod listener;
mod lookup;
mod machine;
mod options;
mod passive;
mod record;
mod rejection;
mod time_wait;

pub use connection::{Connection, ConnectionEvent, Ending};
pub use hcakit_wire::cm::Reason;
pub use listener::{Listener, Request};
pub use lookup::{DatagramService, Lookup};
pub(crate) use machine::Cm;
pub use options::{CmOptions, ConnectionInfo, Service, Target};
