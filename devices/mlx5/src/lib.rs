//! The hcakit driver for ConnectX-4 and later adapters, and BlueField's.
//!
//! Applications open it through the `hcakit` crate. To read it, start with `bring_up.rs`.

mod blueflame;
mod bring_up;
mod capabilities;
mod counters;
mod cq;
mod device;
mod ethernet;
mod firmware;
mod key;
mod object;
mod port;
mod products;
mod qp;
mod qp_state;
mod rings;
mod srq;
mod uar;

use std::sync::Arc;

use hcakit_hal::PciFunction;
use hcakit_verbs::Result;

use bring_up::Hca;
pub use products::product_name;
pub use rings::{CompletionRing, RawRing, ReceiveRing, SendRing, SharedRing};

/// How to open an adapter.
#[derive(Clone, Debug)]
pub struct Options {
    /// The largest IP packet of an Ethernet port.
    pub ethernet_mtu: Option<u16>,
    /// The same if none is given, as far as the port allows.
    pub default_ethernet_mtu: u16,
    /// Whether to push small requests with one 64-byte store, if a probe shows that it works.
    pub blueflame: bool,
}

/// An open adapter. A clone is the same adapter.
#[derive(Clone, Debug)]
pub struct Mlx5(Arc<Hca>);

impl Mlx5 {
    /// Starts the firmware of a function that has just been reset, and raises its port.
    pub fn open(function: Arc<dyn PciFunction>, options: &Options) -> Result<Self> {
        let adapter = Self(Arc::new(Hca::open(function, options)?));
        if options.blueflame { blueflame::enable(adapter) } else { Ok(adapter) }
    }
}
