//! InfiniBand management: datagrams, their attributes, and the agents that answer them.
//!
//! An [`Agent`] holds what a subnet manager reads and sets on one node, and counts its ports'
//! traffic. A switch and an adapter's firmware are the same agent with different [`Node`]s.

pub mod administration;
mod agent;
pub mod attribute;
mod forwarding;
mod mad;
mod performance;
mod port;
pub mod rmpp;
mod subnet;

pub use agent::{Agent, Disposition, Node, NodeKind};
pub use forwarding::Forwarding;
pub use mad::{Class, Field, Hop, Mad, Method, Status};
pub use performance::{PortCounter, PortCounters};
pub use port::{Change, PhysicalState, Port, PortState};
