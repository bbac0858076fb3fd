//! The adapters in this host.

use hcakit_hal::{HostFunction, Sysfs};

use crate::{Adapter, Result};

/// What the board id of each of hcakit's emulated adapters starts with.
const EMULATED_BOARD: &str = "HCAKIT";

/// A PCI function that hcakit has a driver for.
#[derive(Clone, Debug)]
pub struct HostAdapter {
    /// What sysfs says about it.
    pub function: HostFunction,
    /// The driver, such as `mlx5`.
    pub family: &'static str,
    /// The product, such as `ConnectX-5`.
    pub product: &'static str,
}

/// The adapters in `sysfs`, whatever they are bound to. It opens none.
pub fn host_adapters(sysfs: &Sysfs) -> Result<Vec<HostAdapter>> {
    Ok(sysfs.functions()?.into_iter().filter_map(supported).collect())
}

pub(crate) fn supported(function: HostFunction) -> Option<HostAdapter> {
    let product = hcakit_mlx5::product_name(function.id)?;
    Some(HostAdapter { function, family: "mlx5", product })
}

/// Whether it is one of hcakit's emulated adapters, in this process or behind vfio-pci in a guest.
pub fn is_emulated(adapter: &Adapter) -> bool {
    adapter.info().board_id.starts_with(EMULATED_BOARD)
}
