//! A PCI function as hcakit's drivers see it, and its kernel VFIO implementation.
//!
//! [`PciFunction`] is the only seam between a driver and its adapter. A driver cannot tell whether
//! a card or an emulated adapter stands behind it.

#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
compile_error!("hcakit supports Linux on x86-64 and aarch64");

mod address;
pub mod barrier;
pub mod config;
mod error;
mod function;
mod iommu;
mod sysfs;
mod vfio;
mod wide;
mod window;

pub use address::PciAddress;
pub use config::PciId;
pub use error::{Blocker, Error, Holder, Result};
pub use function::PciFunction;
pub use iommu::{DmaAccess, IommuInfo, Iova};
pub use sysfs::{HostFunction, Sysfs};
pub use vfio::VfioFunction;
pub use vmm_sys_util::eventfd::EventFd;
pub use wide::WideStore;
pub use window::{Doorbell, Trap, Window};
