//! An emulated adapter as a driver in this process sees it, with the manners of kernel VFIO.

use std::io::{self, ErrorKind};
use std::ops::RangeInclusive;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use hcakit_hal::{DmaAccess, Error, EventFd, IommuInfo, Iova, PciFunction, Result, Trap, Window};

use super::config::{COMMAND, CONFIG_SIZE, MEMORY_SPACE};
use crate::{Adapter, Host, Mapping};

/// A 39-bit IOMMU, less the window where x86 takes interrupt messages.
const RANGES: [RangeInclusive<Iova>; 2] =
    [Iova(0)..=Iova(0xfedf_ffff), Iova(0xfef0_0000)..=Iova((1 << 39) - 1)];
const PAGE_SIZE: usize = 4096;

/// How the host is to fail its driver.
#[derive(Debug)]
pub(crate) struct Faults {
    pub(crate) maps_before_failure: Option<usize>,
    pub(crate) mapping_limit: usize,
    pub(crate) resets_fail: bool,
}

impl Default for Faults {
    fn default() -> Self {
        Self { maps_before_failure: None, mapping_limit: 65_535, resets_fail: false }
    }
}

/// An emulated adapter's [`PciFunction`].
#[derive(Debug)]
pub struct EmulatedFunction {
    name: String,
    host: Host,
    /// How far the fabric had got when `pause` last returned.
    seen: AtomicU64,
}

impl EmulatedFunction {
    pub(crate) fn new(name: String, host: Host) -> Self {
        host.write_config(COMMAND as u16, &[MEMORY_SPACE]);
        Self { name, host, seen: AtomicU64::new(0) }
    }

    /// The adapter, for a test to inspect or to make fail.
    pub fn adapter(&self) -> &Adapter {
        self.host.adapter()
    }

    fn refusal(&self, action: impl Into<String>, kind: ErrorKind, why: &str) -> Error {
        Error::os(format!("{} on {}", action.into(), self.name), io::Error::new(kind, why))
    }

    fn check_config(&self, offset: u16, len: usize) -> Result<()> {
        if usize::from(offset) + len > CONFIG_SIZE {
            let action = format!("reach configuration space at {offset:#x}..+{len:#x}");
            return Err(self.refusal(action, ErrorKind::InvalidInput, "it has 4 KiB"));
        }
        Ok(())
    }

    /// Why the IOMMU would not take a mapping, overlap aside.
    fn objection(&self, host: usize, iova: Iova, len: usize) -> Option<(ErrorKind, &'static str)> {
        let mappings = self.adapter().mappings();
        let mut faults = self.adapter().0.faults.lock();
        let injected = faults.maps_before_failure == Some(0);
        faults.maps_before_failure = faults.maps_before_failure.and_then(|n| n.checked_sub(1));
        let last = len.checked_sub(1).and_then(|len| iova.0.checked_add(len as u64)).map(Iova);
        let holds = |range: &RangeInclusive<Iova>| {
            range.contains(&iova) && last.is_some_and(|last| range.contains(&last))
        };
        if !(host | iova.0 as usize | len).is_multiple_of(PAGE_SIZE) {
            Some((ErrorKind::InvalidInput, "a mapping starts and ends on a 4 KiB page"))
        } else if !RANGES.iter().any(holds) {
            Some((ErrorKind::InvalidInput, "that is not within one of the IOMMU's ranges"))
        } else if mappings >= faults.mapping_limit {
            Some((ErrorKind::StorageFull, "dma_entry_limit is reached; map fewer, larger regions"))
        } else {
            injected.then_some((ErrorKind::OutOfMemory, "the emulated IOMMU was told to fail"))
        }
    }
}

struct Bar(Adapter, u8);

impl Trap for Bar {
    fn read(&self, offset: u64, data: &mut [u8]) {
        self.0.read_bar(self.1, offset, data);
    }

    fn write(&self, offset: u64, data: &[u8]) {
        self.0.write_bar(self.1, offset, data);
    }
}

impl PciFunction for EmulatedFunction {
    fn name(&self) -> &str {
        &self.name
    }

    fn read_config(&self, offset: u16, data: &mut [u8]) -> Result<()> {
        self.check_config(offset, data.len()).map(|()| self.host.read_config(offset, data))
    }

    fn write_config(&self, offset: u16, data: &[u8]) -> Result<()> {
        self.check_config(offset, data.len()).map(|()| self.host.write_config(offset, data))
    }

    fn map_registers(&self, bar: u8, offset: u64, len: usize) -> Result<Window> {
        if offset.saturating_add(len as u64) > self.adapter().pci().bar_size(bar) {
            return Err(Error::NoSuchRegisters { bar, offset, len });
        }
        Ok(Window::trapped(Arc::new(Bar(self.adapter().clone(), bar)), offset, len))
    }

    fn iommu(&self) -> IommuInfo {
        IommuInfo { ranges: RANGES.to_vec(), page_size: PAGE_SIZE }
    }

    #[allow(unsafe_code)]
    unsafe fn map_dma(
        &self,
        host: NonNull<u8>,
        iova: Iova,
        len: usize,
        access: DmaAccess,
    ) -> Result<()> {
        let (kind, why) = match self.objection(host.addr().get(), iova, len) {
            Some(objection) => objection,
            // SAFETY: the caller keeps the memory until `unmap_dma` or the drop of `self.host`,
            // and each of those removes the mapping.
            None if self.host.map(unsafe { Mapping::new(host, iova, len, access, None) }) => {
                return Ok(());
            }
            None => (ErrorKind::AlreadyExists, "it overlaps another mapping"),
        };
        Err(self.refusal(format!("map {len} bytes at {iova:?}"), kind, why))
    }

    fn unmap_dma(&self, iova: Iova, len: usize) -> Result<()> {
        if !self.adapter().inspect(|slot| slot.context.memory.has_mapping(iova, len as u64)) {
            let action = format!("unmap {len} bytes at {iova:?}");
            return Err(self.refusal(action, ErrorKind::InvalidInput, "that is not one mapping"));
        }
        self.host.unmap(iova, len as u64);
        Ok(())
    }

    fn enable_msix(&self, vectors: u16) -> Result<Vec<EventFd>> {
        let enable = |vector| {
            let event = crate::fabric::event()?;
            self.host.set_vector(vector, Some(event.try_clone()?));
            Ok(event)
        };
        let vectors = 0..vectors.min(self.adapter().pci().msix.vectors);
        vectors.map(enable).collect::<io::Result<_>>().map_err(|e| Error::os("enable MSI-X", e))
    }

    fn reset(&self) -> Result<()> {
        let told_to_fail = self.adapter().0.faults.lock().resets_fail;
        if told_to_fail || self.adapter().inspect(|slot| slot.removed) {
            return Err(self.refusal("reset", ErrorKind::TimedOut, "the adapter does not answer"));
        }
        // The kernel restores memory decoding after a reset.
        self.adapter().change(|slot| {
            slot.reset();
            slot.write_config(COMMAND, &[MEMORY_SPACE]);
        });
        Ok(())
    }

    fn release_request(&self) -> Option<&EventFd> {
        Some(&self.adapter().0.release)
    }

    fn numa_node(&self) -> Option<u32> {
        None
    }

    fn now(&self) -> Duration {
        self.adapter().fabric().now()
    }

    fn pause(&self, at_most: Duration) {
        self.adapter().fabric().pause(at_most, &self.seen);
    }
}
