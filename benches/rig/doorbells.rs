//! A function whose doorbells can go to plain memory, so that posting costs no trap.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use hcakit::hal::{DmaAccess, EventFd, IommuInfo, Iova, PciFunction, Result, Window};

#[repr(align(4096))]
struct Page(UnsafeCell<[u8; 4096]>);

// SAFETY: it is only written, through volatile stores.
unsafe impl Sync for Page {}

/// Passes everything on, until [`divert`](Self::divert).
#[derive(Debug)]
pub struct PlainDoorbells<F> {
    function: F,
    diverted: AtomicBool,
}

impl<F> PlainDoorbells<F> {
    pub fn new(function: F) -> Arc<Self> {
        Arc::new(Self { function, diverted: AtomicBool::new(false) })
    }

    /// Makes each page of registers that is mapped from now on plain memory.
    pub fn divert(&self) {
        self.diverted.store(true, Ordering::Relaxed);
    }
}

impl<F: PciFunction> PciFunction for PlainDoorbells<F> {
    fn map_registers(&self, bar: u8, offset: u64, len: usize) -> Result<Window> {
        if !self.diverted.load(Ordering::Relaxed) {
            return self.function.map_registers(bar, offset, len);
        }
        let page = Arc::new(Page(UnsafeCell::new([0; 4096])));
        let base = NonNull::new(page.0.get().cast()).expect("an allocation is not at 0");
        // SAFETY: the page is aligned, and the window keeps it.
        Ok(unsafe { Window::mapped(base, len.min(4096), page) })
    }

    fn name(&self) -> &str {
        self.function.name()
    }

    fn read_config(&self, offset: u16, data: &mut [u8]) -> Result<()> {
        self.function.read_config(offset, data)
    }

    fn write_config(&self, offset: u16, data: &[u8]) -> Result<()> {
        self.function.write_config(offset, data)
    }

    fn iommu(&self) -> IommuInfo {
        self.function.iommu()
    }

    unsafe fn map_dma(
        &self,
        host: NonNull<u8>,
        at: Iova,
        len: usize,
        may: DmaAccess,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.function.map_dma(host, at, len, may) }
    }

    fn unmap_dma(&self, iova: Iova, len: usize) -> Result<()> {
        self.function.unmap_dma(iova, len)
    }

    fn enable_msix(&self, vectors: u16) -> Result<Vec<EventFd>> {
        self.function.enable_msix(vectors)
    }

    fn reset(&self) -> Result<()> {
        self.function.reset()
    }

    fn release_request(&self) -> Option<&EventFd> {
        self.function.release_request()
    }

    fn numa_node(&self) -> Option<u32> {
        self.function.numa_node()
    }

    fn now(&self) -> Duration {
        self.function.now()
    }

    fn pause(&self, at_most: Duration) {
        self.function.pause(at_most);
    }
}
