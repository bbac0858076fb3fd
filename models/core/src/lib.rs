//! What hcakit's emulated adapters share: the PCI host, the IOMMU and the switch.
//!
//! An emulated adapter implements [`Model`], and works through a [`Context`]. Plugging it into a
//! [`Fabric`] gives an [`Adapter`], which a driver in this process [opens](Adapter::open) and a
//! server [claims](Host::claim). The adapter's [`Report`] says what its drivers did wrong.

mod adapter;
mod context;
mod error;
mod fabric;
mod frame;
mod host;
mod memory;
mod model;
mod net;
mod report;

pub use adapter::Adapter;
pub use context::Context;
pub use error::{Error, Result};
pub use fabric::{Fabric, WeakFabric};
pub use frame::Frame;
pub use host::{CONFIG_SIZE, EmulatedFunction, Host};
pub use memory::{DmaFault, Mapping};
pub use model::{Deadline, LinkType, Model, Msix, PciDescription, earliest};
pub use net::{
    Direction, Egress, InfinibandSwitch, LinkCounters, LinkOptions, PortId, SocketFile,
    SubnetManager, Switch, Traffic, Verdict,
};
pub use report::Report;
