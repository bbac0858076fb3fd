//! The host's PCI functions, as sysfs shows them. Nothing here writes to it.

use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::address::AddressPattern;
use crate::{Blocker, Error, PciAddress, PciId, Result};

/// A sysfs tree.
#[derive(Clone, Debug)]
pub struct Sysfs {
    root: PathBuf,
}

/// A PCI function of the host.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct HostFunction {
    /// Where it is.
    pub address: PciAddress,
    /// What it is.
    pub id: PciId,
    /// The kernel driver that it is bound to.
    pub driver: Option<String>,
    /// Its IOMMU group, if the IOMMU is on.
    pub iommu_group: Option<u32>,
    /// The NUMA node nearest to it, if the host says.
    pub numa_node: Option<u32>,
    /// The network interfaces that its kernel driver made.
    pub interfaces: Vec<String>,
    /// The RDMA devices that its kernel driver made.
    pub rdma_devices: Vec<String>,
    /// Whether it is an SR-IOV virtual function.
    pub is_virtual: bool,
}

impl HostFunction {
    /// Whether it is bound to vfio-pci, or to a variant such as mlx5_vfio_pci.
    pub fn is_bound_to_vfio(&self) -> bool {
        self.driver.as_deref().is_some_and(is_vfio)
    }
}

fn is_vfio(driver: &str) -> bool {
    driver.replace('_', "-").ends_with("vfio-pci")
}

fn attribute(path: PathBuf) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().to_owned())
}

fn link_name(path: PathBuf) -> Option<String> {
    Some(fs::read_link(path).ok()?.file_name()?.to_str()?.to_owned())
}

/// The sorted names in a folder, of which a missing one has none.
fn names_in(folder: &Path) -> io::Result<Vec<String>> {
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?,
    };
    let mut names: Vec<_> =
        entries.flatten().map(|entry| entry.file_name().to_string_lossy().into_owned()).collect();
    names.sort();
    Ok(names)
}

impl Sysfs {
    /// This host's `/sys`.
    pub fn host() -> Self {
        Self::at("/sys")
    }

    /// The tree at `root`.
    pub fn at(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into() }
    }

    fn list(&self, folder: &str) -> Result<Vec<String>> {
        let folder = self.root.join(folder);
        names_in(&folder).map_err(|cause| Error::os(format!("list {}", folder.display()), cause))
    }

    /// Every function, in the order of their addresses.
    pub fn functions(&self) -> Result<Vec<HostFunction>> {
        let names = self.list("bus/pci/devices")?;
        // A function that is being removed may vanish between the listing and the reading.
        let mut functions: Vec<_> =
            names.iter().filter_map(|name| self.function(name.parse().ok()?).ok()).collect();
        functions.sort_by_key(|function| function.address);
        Ok(functions)
    }

    /// The function at `address`.
    pub fn function(&self, address: PciAddress) -> Result<HostFunction> {
        let folder = self.root.join(format!("bus/pci/devices/{address}"));
        let id = |name| {
            attribute(folder.join(name))
                .and_then(|text| u16::from_str_radix(text.strip_prefix("0x")?, 16).ok())
                .ok_or_else(|| Error::NoSuchFunction(address.to_string()))
        };
        Ok(HostFunction {
            address,
            id: PciId { vendor: id("vendor")?, device: id("device")? },
            driver: link_name(folder.join("driver")),
            iommu_group: link_name(folder.join("iommu_group")).and_then(|name| name.parse().ok()),
            // -1 says that there is none.
            numa_node: attribute(folder.join("numa_node")).and_then(|text| text.parse().ok()),
            interfaces: names_in(&folder.join("net")).unwrap_or_default(),
            rdma_devices: names_in(&folder.join("infiniband")).unwrap_or_default(),
            is_virtual: folder.join("physfn").is_symlink(),
        })
    }

    /// Finds the one function that a user means by a [`PciAddress`], an interface name or an RDMA
    /// device name.
    pub fn resolve(&self, text: &str) -> Result<PciAddress> {
        let (text, functions) = (text.trim(), self.functions()?);
        let only = |fits: &dyn Fn(&HostFunction) -> bool| {
            let candidates: Vec<_> =
                functions.iter().filter(|it| fits(it)).map(|it| it.address).collect();
            match candidates[..] {
                [] => None,
                [address] => Some(Ok(address)),
                _ => Some(Err(Error::Ambiguous { text: text.to_owned(), candidates })),
            }
        };
        let not_an_address = match AddressPattern::parse(text) {
            Ok(pattern) => {
                return only(&|function| pattern.matches(function.address))
                    .unwrap_or_else(|| Err(Error::NoSuchFunction(pattern.to_string())));
            }
            Err(error) => error,
        };

        // UCX prints a port as mlx5_0:1, and `rdma link` as mlx5_0/1.
        let port = text.split_once([':', '/']).filter(|(name, port)| {
            port.parse::<u8>().is_ok() && !name.bytes().all(|digit| digit.is_ascii_hexdigit())
        });
        let name = port.map_or(text, |(name, _)| name);
        let named = |same: fn(&str, &str) -> bool| {
            only(&|it| it.interfaces.iter().chain(&it.rdma_devices).any(|own| same(own, name)))
        };
        let interfaces = self.list("class/net")?;
        let is_interface = |same: fn(&str, &str) -> bool| {
            interfaces
                .iter()
                .any(|own| same(own, name))
                .then(|| Err(Error::VirtualInterface(name.into())))
        };
        // Names may differ in letter case alone, so the exact one wins.
        [str::eq, str::eq_ignore_ascii_case]
            .into_iter()
            .find_map(|same| named(same).or_else(|| is_interface(same)))
            .unwrap_or_else(|| match port.is_none() && text.contains(':') {
                true => Err(not_an_address),
                false => Err(Error::NoSuchName(text.to_owned())),
            })
    }

    /// Returns a function's IOMMU group if sysfs shows nothing that keeps VFIO from opening it, and
    /// otherwise the first thing to cure.
    pub fn check_vfio(&self, function: &HostFunction) -> Result<u32> {
        let address = function.address;
        let Some(group) = function.iommu_group else { return Err(Error::IommuOff(address)) };
        let folder = format!("kernel/iommu_groups/{group}");
        if attribute(self.root.join(&folder).join("name")).as_deref() == Some("vfio-noiommu") {
            return Err(Error::NoIommuMode(address));
        }
        if !function.is_bound_to_vfio() {
            return Err(Error::NotBound { address, driver: function.driver.clone() });
        }
        let members = format!("{folder}/devices");
        let blocker = |name: String| {
            let device = self.root.join(&members).join(&name);
            let driver = link_name(device.join("driver"))?;
            let is_bridge =
                attribute(device.join("class")).is_some_and(|it| it.starts_with("0x0604"));
            (!is_bridge && !is_vfio(&driver) && driver != "pci-stub")
                .then_some(Blocker { name, driver })
        };
        let blockers: Vec<_> = self.list(&members)?.into_iter().filter_map(blocker).collect();
        if blockers.is_empty() {
            Ok(group)
        } else {
            Err(Error::SharedGroup { address, group, blockers })
        }
    }
}
