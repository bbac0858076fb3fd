//! A function that is nothing but a strict IOMMU.

use std::collections::BTreeMap;
use std::io;
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Duration;

use hcakit_dma::DmaSpace;
use hcakit_hal::{DmaAccess, Error, EventFd, IommuInfo, Iova, PciFunction, Result, Window};
use parking_lot::Mutex;

#[derive(Clone, Copy, Debug)]
pub struct Mapped {
    pub host: usize,
    pub len: usize,
    pub access: DmaAccess,
}

#[derive(Debug, Default)]
pub struct State {
    pub mapped: BTreeMap<u64, Mapped>,
    pub map_calls: usize,
    /// Which call to fail, and with which errno.
    pub fail_map: Option<(usize, i32)>,
    pub fail_unmap: bool,
    pub fail_reset: bool,
}

#[derive(Debug)]
pub struct Iommu {
    info: IommuInfo,
    pub state: Mutex<State>,
}

pub fn space_with(ranges: &[(u64, u64)], page_size: usize) -> (Arc<Iommu>, Arc<DmaSpace>) {
    let ranges = ranges.iter().map(|&(first, last)| Iova(first)..=Iova(last)).collect();
    let iommu = Arc::new(Iommu { info: IommuInfo { ranges, page_size }, state: Mutex::default() });
    (iommu.clone(), DmaSpace::new(iommu).unwrap())
}

/// A 39-bit Intel IOMMU, with its hole for interrupts.
pub fn space() -> (Arc<Iommu>, Arc<DmaSpace>) {
    space_with(&[(0, 0xfedf_ffff), (0xfef0_0000, (1 << 39) - 1)], 4096)
}

impl Iommu {
    pub fn mappings(&self) -> usize {
        self.state.lock().mapped.len()
    }

    /// The host address that the adapter reaches at `iova`.
    pub fn translate(&self, Iova(iova): Iova) -> Option<usize> {
        let (start, mapped) =
            self.state.lock().mapped.range(..=iova).next_back().map(|(a, b)| (*a, *b))?;
        let offset = (iova - start) as usize;
        (offset < mapped.len).then_some(mapped.host + offset)
    }
}

fn refuse<T>(errno: i32) -> Result<T> {
    Err(Error::os("do that", io::Error::from_raw_os_error(errno)))
}

impl PciFunction for Iommu {
    fn name(&self) -> &str {
        "iommu"
    }

    fn read_config(&self, _: u16, _: &mut [u8]) -> Result<()> {
        refuse(libc::ENODEV)
    }

    fn write_config(&self, _: u16, _: &[u8]) -> Result<()> {
        refuse(libc::ENODEV)
    }

    fn map_registers(&self, _: u8, _: u64, _: usize) -> Result<Window> {
        refuse(libc::ENODEV)
    }

    fn iommu(&self) -> IommuInfo {
        self.info.clone()
    }

    unsafe fn map_dma(
        &self,
        host: NonNull<u8>,
        iova: Iova,
        len: usize,
        access: DmaAccess,
    ) -> Result<()> {
        let (host, last) = (host.addr().get(), iova + (len as u64 - 1));
        assert!(iova.0 != 0 && (host | len | iova.0 as usize).is_multiple_of(self.info.page_size));
        assert!(
            self.info.ranges.iter().any(|range| range.contains(&iova) && range.contains(&last))
        );
        let mut state = self.state.lock();
        let below = state.mapped.range(..=last.0).next_back();
        assert!(below.is_none_or(|(start, other)| start + other.len as u64 <= iova.0));
        state.map_calls += 1;
        if let Some((call, errno)) = state.fail_map
            && call == state.map_calls
        {
            return refuse(errno);
        }
        state.mapped.insert(iova.0, Mapped { host, len, access });
        Ok(())
    }

    fn unmap_dma(&self, iova: Iova, len: usize) -> Result<()> {
        let mut state = self.state.lock();
        if state.fail_unmap {
            return refuse(libc::EIO);
        }
        assert_eq!(state.mapped.remove(&iova.0).unwrap().len, len);
        Ok(())
    }

    fn enable_msix(&self, _: u16) -> Result<Vec<EventFd>> {
        refuse(libc::ENODEV)
    }

    fn reset(&self) -> Result<()> {
        if self.state.lock().fail_reset { refuse(libc::EIO) } else { Ok(()) }
    }

    fn release_request(&self) -> Option<&EventFd> {
        None
    }

    fn numa_node(&self) -> Option<u32> {
        Some(0)
    }

    fn now(&self) -> Duration {
        Duration::ZERO
    }

    fn pause(&self, _: Duration) {}
}
