//! A real PCI function, through the kernel's VFIO and its type 1 IOMMU driver.
#![allow(unsafe_code)]

mod group;
mod ioctl;
mod registers;

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, process, thread};

use vfio_bindings::bindings::vfio::{
    VFIO_PCI_CONFIG_REGION_INDEX, VFIO_PCI_MSIX_IRQ_INDEX, VFIO_PCI_REQ_IRQ_INDEX,
};

use self::group::Group;
use crate::{
    DmaAccess, Error, EventFd, IommuInfo, Iova, PciAddress, PciFunction, Result, Sysfs, Window,
    config,
};

/// A function that is bound to vfio-pci.
///
/// Its descriptors close on exec. In a forked child every call that would change the function
/// fails, and dropping it leaves the function alone.
#[derive(Debug)]
pub struct VfioFunction {
    name: String,
    device: Arc<File>,
    group: Group,
    /// Where configuration space is in `device`.
    config: u64,
    iommu: IommuInfo,
    release: EventFd,
    numa_node: Option<u32>,
    opened: Instant,
    process: u32,
}

fn sysconf(name: libc::c_int) -> u64 {
    // SAFETY: the call has no preconditions.
    unsafe { libc::sysconf(name) as u64 }
}

fn new_event() -> io::Result<EventFd> {
    EventFd::new(libc::EFD_NONBLOCK | libc::EFD_CLOEXEC)
}

impl VfioFunction {
    /// Takes the function at `address`, and with it its whole IOMMU group. The kernel resets the
    /// function now, and again when it is closed.
    pub fn open(address: PciAddress) -> Result<Self> {
        let sysfs = Sysfs::host();
        let function = sysfs.function(address)?;
        let group = Group::open(address, sysfs.check_vfio(&function)?)?;

        let name = address.to_string();
        let failed = |action| move |cause| Error::os(format!("{action} {address}"), cause);
        let (page_sizes, ranges) = ioctl::iommu_info(&group.container)
            .map_err(failed("get the IOMMU's address ranges for"))?;
        let iommu = IommuInfo {
            ranges: ranges.into_iter().map(|(first, last)| Iova(first)..=Iova(last)).collect(),
            page_size: (page_sizes & page_sizes.wrapping_neg()) as usize,
        };
        let device = ioctl::open_device(&group.file, &name).map_err(failed("open"))?;
        let config = ioctl::region(&device, VFIO_PCI_CONFIG_REGION_INDEX)
            .map_err(failed("find the configuration space of"))?;
        let release = new_event().map_err(failed("make an event descriptor for"))?;
        ioctl::route_interrupts(&device, VFIO_PCI_REQ_IRQ_INDEX, &[release.as_raw_fd()])
            .map_err(failed("listen for requests to release"))?;
        Ok(Self {
            name,
            device: Arc::new(device),
            group,
            config: config.file_offset,
            iommu,
            release,
            numa_node: function.numa_node,
            opened: Instant::now(),
            process: process::id(),
        })
    }

    /// Makes a call that changes the function, unless this is a forked child.
    fn change<T>(&self, action: &str, call: impl FnOnce() -> io::Result<T>) -> Result<T> {
        if process::id() != self.process {
            return Err(Error::Forked);
        }
        call().map_err(|cause| Error::os(format!("{action} {}", self.name), cause))
    }

    fn route_msix(&self, wanted: u32) -> io::Result<Vec<EventFd>> {
        let route =
            |events: &[_]| ioctl::route_interrupts(&self.device, VFIO_PCI_MSIX_IRQ_INDEX, events);
        // The count cannot change while MSI-X is on. This fails if it is off already.
        let _ = route(&[]);
        let count = wanted.min(ioctl::vector_count(&self.device, VFIO_PCI_MSIX_IRQ_INDEX)?);
        let mut events = (0..count).map(|_| new_event()).collect::<io::Result<Vec<_>>>()?;
        while !events.is_empty() {
            match route(&events.iter().map(EventFd::as_raw_fd).collect::<Vec<_>>())? {
                0 => break,
                available => events.truncate((available as usize).min(events.len() - 1)),
            }
        }
        Ok(events)
    }
}

impl PciFunction for VfioFunction {
    fn name(&self) -> &str {
        &self.name
    }

    fn read_config(&self, offset: u16, data: &mut [u8]) -> Result<()> {
        self.device
            .read_exact_at(data, self.config + u64::from(offset))
            .map_err(|cause| Error::os(format!("read the configuration of {}", self.name), cause))
    }

    fn write_config(&self, offset: u16, data: &[u8]) -> Result<()> {
        self.change("configure", || self.device.write_all_at(data, self.config + u64::from(offset)))
    }

    fn map_registers(&self, bar: u8, offset: u64, len: usize) -> Result<Window> {
        registers::window(&self.device, bar, offset, len)
    }

    fn iommu(&self) -> IommuInfo {
        self.iommu.clone()
    }

    unsafe fn map_dma(
        &self,
        host: NonNull<u8>,
        iova: Iova,
        len: usize,
        access: DmaAccess,
    ) -> Result<()> {
        // The kernel would try, until it had to kill a process.
        let installed = sysconf(libc::_SC_PHYS_PAGES).saturating_mul(sysconf(libc::_SC_PAGESIZE));
        if len as u64 > installed {
            return Err(Error::TooMuchMemory { requested: len as u64, installed });
        }
        if access == DmaAccess::Read {
            // Before Linux 6.2 a read-only pin can take the shared zero page, and the adapter would
            // miss later writes. This fails for memory that cannot be written, which has none.
            // SAFETY: the caller owns the range, whose contents do not change.
            unsafe { libc::madvise(host.as_ptr().cast(), len, libc::MADV_POPULATE_WRITE) };
        }
        // SAFETY: the caller's promise.
        let map = || unsafe { ioctl::map(&self.group.container, host.as_ptr(), iova, len, access) };
        self.change("pin and map memory for", map)
    }

    fn unmap_dma(&self, iova: Iova, len: usize) -> Result<()> {
        self.change("unmap memory from", || {
            match ioctl::unmap(&self.group.container, Some((iova, len)))? {
                removed if removed == len as u64 => Ok(()),
                _ => Err(io::Error::other(format!("{iova:?}..+{len:#x} is not a mapping"))),
            }
        })
    }

    fn enable_msix(&self, vectors: u16) -> Result<Vec<EventFd>> {
        self.change("enable the MSI-X interrupts of", || self.route_msix(vectors.into()))
    }

    fn reset(&self) -> Result<()> {
        // The kernel restores the command register after a reset, bus mastering included.
        config::disable_dma(self)?;
        self.change("reset", || {
            ioctl::reset(&self.device).map_err(|cause| match cause.raw_os_error() {
                Some(libc::EINVAL) => {
                    io::Error::other("the kernel knows no reset for this function alone")
                }
                _ => cause,
            })
        })
    }

    fn release_request(&self) -> Option<&EventFd> {
        Some(&self.release)
    }

    fn numa_node(&self) -> Option<u32> {
        self.numa_node
    }

    fn now(&self) -> Duration {
        self.opened.elapsed()
    }

    fn pause(&self, at_most: Duration) {
        thread::sleep(at_most);
    }
}

impl Drop for VfioFunction {
    /// Closing would do all this, but a window or a forked child can keep the device open.
    fn drop(&mut self) {
        let _ = config::disable_dma(self);
        let _ = self.change("unmap memory from", || ioctl::unmap(&self.group.container, None));
    }
}
