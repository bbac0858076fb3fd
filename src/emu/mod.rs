//! Emulated adapters, for tests and for trying hcakit without a card.
//!
//! [`open`](crate::open) is enough for most uses: all the adapters that it emulates in one process
//! share a switch. Plug a [`Card`] in yourself to inject faults, to read what its driver did wrong,
//! or to run on a virtual clock.
//!
//! ```
//! use hcakit::{OpenOptions, PortState, emu};
//!
//! let card = "mlx5".parse::<emu::Spec>()?.plug(&emu::shared_fabric()?)?;
//! let adapter = OpenOptions::default().open_card(&card)?;
//! card.set_cable(false);
//! assert_eq!(adapter.port()?.state, PortState::Down);
//! drop(adapter);
//! assert!(card.report().is_clean());
//! # Ok::<(), hcakit::Error>(())
//! ```

mod spec;

use std::sync::Arc;

use hcakit_model_core::WeakFabric;
pub use hcakit_model_core::{
    Adapter as Card, Direction, Fabric, InfinibandSwitch, LinkCounters, LinkOptions, LinkType,
    Report, SubnetManager, Verdict,
};
pub use hcakit_model_mlx5 as mlx5;
use parking_lot::Mutex;

pub use self::spec::Spec;
use crate::{Adapter, Error, OpenOptions, Result};

/// An emulated switch carries jumbo frames, so a port may as well fit the largest path MTU.
const ETHERNET_MTU: u16 = 4200;

fn failed(error: hcakit_model_core::Error) -> Error {
    Error::Invalid(error.to_string())
}

/// The fabric of this process, whose thread ends with its last adapter.
pub fn shared_fabric() -> Result<Fabric> {
    static SHARED: Mutex<Option<WeakFabric>> = Mutex::new(None);
    let mut shared = SHARED.lock();
    if let Some(fabric) = shared.as_ref().and_then(WeakFabric::upgrade) {
        return Ok(fabric);
    }
    let fabric = Fabric::threaded().map_err(failed)?;
    *shared = Some(fabric.downgrade());
    Ok(fabric)
}

impl Spec {
    /// Makes the adapter, and links it to the fabric's switch or to its `wire`. A fabric that has no
    /// [`InfinibandSwitch`] gets one when it needs it, which activates ports by itself.
    pub fn plug(&self, fabric: &Fabric) -> Result<Card> {
        if self.model.link == LinkType::InfiniBand {
            fabric.add_switch(InfinibandSwitch::new(SubnetManager::BuiltIn));
        }
        fabric.plug(mlx5::ConnectX5::new(self.model.clone()), self.link.clone()).map_err(failed)
    }
}

impl OpenOptions {
    /// Opens an emulated adapter. On a virtual clock, choose [`ServiceMode::Manual`].
    ///
    /// [`ServiceMode::Manual`]: crate::ServiceMode::Manual
    pub fn open_card(&self, card: &Card) -> Result<Adapter> {
        self.start(Arc::new(card.open("emu:mlx5").map_err(failed)?), ETHERNET_MTU)
    }
}
