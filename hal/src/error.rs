//! What can go wrong between a driver and its PCI function.

use std::io;
use std::path::{Path, PathBuf};

use crate::PciAddress;

/// A result whose error is an [`Error`].
pub type Result<T> = std::result::Result<T, Error>;

/// A failure to reach a PCI function. Each message names the cause and the cure.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A system call failed for a reason that has no better explanation.
    #[error("cannot {action}: {cause}")]
    Os {
        /// What was being done, to follow "cannot".
        action: String,
        /// The kernel's answer.
        cause: io::Error,
    },
    /// A driver asked for registers that the function does not have.
    #[error("BAR {bar} has no registers at {offset:#x}..+{len:#x}; is this a supported adapter?")]
    NoSuchRegisters {
        /// The BAR's index.
        bar: u8,
        /// Where the registers were to start.
        offset: u64,
        /// Their length in bytes.
        len: usize,
    },
    /// Text is not a PCI address.
    #[error(
        "{text:?} is not a PCI address: {problem}; write it as `lspci -D` does, like 0000:3b:00.0"
    )]
    BadAddress {
        /// What was given.
        text: String,
        /// What is wrong with it.
        problem: &'static str,
    },
    /// The host has no function at an address.
    #[error("this host has no PCI function at {0}; `lspci -D` lists those that it has")]
    NoSuchFunction(String),
    /// No function has an interface or RDMA device of some name.
    #[error(
        "no PCI function has an interface or RDMA device named {0:?}; give its address from \
         `lspci -D`, as a function that is bound to vfio-pci has no other name"
    )]
    NoSuchName(String),
    /// An interface, such as a bond or a VLAN, is not one PCI function's own.
    #[error("{0:?} is a virtual interface; name the physical port under it, or its PCI address")]
    VirtualInterface(String),
    /// A name fits several functions.
    #[error(
        "{text:?} could mean {}; give the whole address",
        list(candidates, " or ", PciAddress::to_string)
    )]
    Ambiguous {
        /// What was given.
        text: String,
        /// What it fits.
        candidates: Vec<PciAddress>,
    },
    /// No IOMMU covers a function.
    #[error("{0} has no IOMMU group, so the IOMMU is off; {ENABLE_IOMMU}")]
    IommuOff(PciAddress),
    /// VFIO would give a function all of memory.
    #[error(
        "VFIO is in no-IOMMU mode, where {0} could overwrite any memory, and hcakit refuses that; \
         remove the option `enable_unsafe_noiommu_mode` of the module vfio, {ENABLE_IOMMU}"
    )]
    NoIommuMode(PciAddress),
    /// The IOMMU cannot confine interrupts.
    #[error(
        "the IOMMU does not remap interrupts, so the kernel refuses to hand over {0}; enable interrupt \
         remapping in the firmware set-up and remove `intremap=off` from the kernel's command line, or \
         accept the risk with \
         `echo 1 | sudo tee /sys/module/vfio_iommu_type1/parameters/allow_unsafe_interrupts`"
    )]
    NoInterruptRemapping(PciAddress),
    /// The kernel's VFIO lacks its IOMMU back end.
    #[error("VFIO has no type 1 IOMMU driver; run `sudo modprobe vfio_iommu_type1`")]
    NoType1,
    /// A function does not belong to vfio-pci.
    #[error("{}", explain_binding(*address, driver.as_deref()))]
    NotBound {
        /// The function.
        address: PciAddress,
        /// The driver that it has.
        driver: Option<String>,
    },
    /// Other functions of an IOMMU group have kernel drivers.
    #[error(
        "{address} shares IOMMU group {group} with {}; move the adapter to a slot with a group of its own \
         or, if the host can do without them, run:\n{}",
        list(blockers, ", ", |it| format!("{} (driver {})", it.name, it.driver)),
        list(blockers, "\n", |it| unbind_command(&it.name))
    )]
    SharedGroup {
        /// The function to open.
        address: PciAddress,
        /// Its group.
        group: u32,
        /// What stands in the way.
        blockers: Vec<Blocker>,
    },
    /// An IOMMU group is open already.
    #[error("{address} is in use, as its IOMMU group {group} {}", explain_holders(*group, holders))]
    Busy {
        /// The function to open.
        address: PciAddress,
        /// Its group.
        group: u32,
        /// The processes that have it open, as far as they are visible.
        holders: Vec<Holder>,
    },
    /// A VFIO device node does not exist.
    #[error(
        "there is no {0}; run `sudo modprobe vfio-pci`, or start the container with `--device {0}`"
    )]
    NoDeviceNode(PathBuf),
    /// The user may not open a VFIO device node.
    #[error("this user may not open {0}; run `sudo {cure} {0}`", cure = permission_cure(.0))]
    NoPermission(PathBuf),
    /// More memory was to be pinned than exists.
    #[error("cannot pin {} MiB on a host with {} MiB; use less memory", requested >> 20, installed >> 20)]
    TooMuchMemory {
        /// The bytes to pin.
        requested: u64,
        /// The bytes that the host has.
        installed: u64,
    },
    /// The function belongs to the parent of this process.
    #[error("this adapter was opened before a fork, and only the parent may use it")]
    Forked,
}

/// A device whose kernel driver keeps VFIO from its IOMMU group.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Blocker {
    /// Its name in sysfs.
    pub name: String,
    /// Its driver.
    pub driver: String,
}

/// A process that has an IOMMU group open.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Holder {
    /// Its process id.
    pub pid: u32,
    /// Its command's name.
    pub command: String,
}

const ENABLE_IOMMU: &str = "enable VT-d, AMD-Vi or the SMMU in the firmware set-up (or give a virtual \
    machine an IOMMU), add `intel_iommu=on` to the kernel's command line on Intel, and reboot";

fn list<T>(items: &[T], separator: &str, show: impl Fn(&T) -> String) -> String {
    items.iter().map(show).collect::<Vec<_>>().join(separator)
}

/// The container grants nothing by itself, and is meant for everyone. A group grants its devices.
fn permission_cure(node: &Path) -> &'static str {
    if node.ends_with("vfio") { "chmod 666" } else { "chown $USER" }
}

fn unbind_command(device: &str) -> String {
    format!("  echo {device} | sudo tee /sys/bus/pci/devices/{device}/driver/unbind")
}

fn explain_binding(address: PciAddress, driver: Option<&str>) -> String {
    let (state, unbind) = match driver {
        Some(driver) => (
            format!(
                "is bound to {driver}, not to vfio-pci; to take it from the kernel, with its interfaces,"
            ),
            unbind_command(&address.to_string()) + "\n",
        ),
        None => ("is not bound to vfio-pci;".to_owned(), String::new()),
    };
    format!(
        "{address} {state} run:\n  sudo modprobe vfio-pci\n  \
         echo vfio-pci | sudo tee /sys/bus/pci/devices/{address}/driver_override\n{unbind}  \
         echo {address} | sudo tee /sys/bus/pci/drivers_probe"
    )
}

fn explain_holders(group: u32, holders: &[Holder]) -> String {
    if holders.is_empty() {
        return format!("is open in another process; `sudo fuser -v /dev/vfio/{group}` names it");
    }
    let holders = list(holders, ", ", |it| format!("process {} ({:?})", it.pid, it.command));
    format!("is open in {holders}; close it there first")
}

impl Error {
    /// An [`Error::Os`].
    pub fn os(action: impl Into<String>, cause: impl Into<io::Error>) -> Self {
        Self::Os { action: action.into(), cause: cause.into() }
    }
}
