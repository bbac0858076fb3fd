//! A function's IOMMU domain, and the mappings in it.
#![allow(unsafe_code)]

use std::any::Any;
use std::path::Path;
use std::ptr::NonNull;
use std::sync::Arc;
use std::{io, iter, mem, process};

use hcakit_hal::{DmaAccess, Iova, PciFunction};
use parking_lot::Mutex;

use crate::iova::Addresses;
use crate::pages::{Pages, host_page_size};
use crate::{Error, Placement, Result, limits};

/// The largest page in an adapter's translation tables.
const LARGEST_PAGE: usize = 2 << 30;

/// What a [`DmaSpace`](crate::DmaSpace) has mapped, leaks included.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// IOMMU mappings.
    pub mappings: usize,
    /// The bytes in them.
    pub bytes: u64,
}

#[derive(Debug)]
pub(crate) struct Domain {
    pub function: Arc<dyn PciFunction>,
    /// The larger of the host's page and the IOMMU's.
    pub page_size: usize,
    pub usage: Mutex<Usage>,
    addresses: Mutex<Addresses>,
    process: u32,
}

/// How far a mapping's IOVA must agree with its host address.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Congruence {
    /// As far as free addresses allow.
    Best,
    /// Modulo its whole length, a power of two.
    Natural,
}

impl Domain {
    pub fn new(function: Arc<dyn PciFunction>) -> Result<Arc<Self>> {
        let iommu = function.iommu();
        let page_size = iommu.page_size.max(host_page_size()).next_power_of_two();
        let addresses = Addresses::new(&iommu, page_size as u64);
        if addresses.longest_run() == 0 {
            return Err(Error::NoAddresses { needed: page_size as u64, longest: 0 });
        }
        let (addresses, usage) = (Mutex::new(addresses), Mutex::default());
        Ok(Arc::new(Self { function, page_size, usage, addresses, process: process::id() }))
    }

    /// Fails in a forked child, which must neither touch the adapter nor take a lock.
    pub fn check_process(&self) -> Result<()> {
        if process::id() == self.process { Ok(()) } else { Err(hcakit_hal::Error::Forked.into()) }
    }

    /// Rounds `len` up to at least one `page`, and refuses what the IOMMU has no room for.
    pub fn whole_pages(&self, len: usize, page: usize) -> Result<usize> {
        self.check_process()?;
        let longest = self.addresses.lock().longest_run();
        let rounded = len.max(1).checked_next_multiple_of(page);
        rounded
            .filter(|&rounded| rounded as u64 <= longest.min(isize::MAX as u64))
            .ok_or(Error::NoAddresses { needed: rounded.unwrap_or(len) as u64, longest })
    }

    /// Allocates and maps at least `len` bytes, and returns their host address too.
    pub fn allocate(
        self: &Arc<Self>,
        len: usize,
        placement: Placement,
        congruence: Congruence,
    ) -> Result<(NonNull<u8>, Mapping)> {
        let len = self.whole_pages(len, placement.pages.pooled().unwrap_or(self.page_size))?;
        let align = congruence.modulus(len);
        let pages = Pages::new(len, align, placement, self.function.numa_node())?;
        let host = pages.start();
        // SAFETY: the mapping gets the pages, and frees them only after unmapping them.
        let mut mapping = unsafe { self.map(host, len, placement.access, congruence) }?;
        mapping.pages = Some(Box::new(pages));
        Ok((host, mapping))
    }

    /// Maps whole pages.
    ///
    /// # Safety
    ///
    /// As for [`PciFunction::map_dma`].
    pub unsafe fn map(
        self: &Arc<Self>,
        host: NonNull<u8>,
        len: usize,
        access: DmaAccess,
        congruence: Congruence,
    ) -> Result<Mapping> {
        let iova = self.reserve(host.addr().get() as u64, len, congruence)?;
        // SAFETY: the caller's promise.
        if let Err(error) = unsafe { self.function.map_dma(host, iova, len, access) } {
            self.addresses.lock().give_back(iova, len as u64);
            return Err(self.explain(error, len));
        }
        let mut usage = self.usage.lock();
        usage.mappings += 1;
        usage.bytes += len as u64;
        Ok(Mapping { domain: Some(self.clone()), iova, len, pages: None })
    }

    fn reserve(&self, host: u64, len: usize, congruence: Congruence) -> Result<Iova> {
        let best = congruence.modulus(len);
        let least = match congruence {
            Congruence::Best => self.page_size,
            Congruence::Natural => best,
        };
        let mut addresses = self.addresses.lock();
        iter::successors(Some(best), |&modulus| (modulus > least).then_some(modulus / 2))
            .find_map(|modulus| addresses.take(len as u64, host, modulus as u64))
            .ok_or_else(|| Error::NoAddresses {
                needed: (len + (least - self.page_size)) as u64,
                longest: addresses.longest_run(),
            })
    }

    /// The kernel answers with a bare errno, and tells only its log which limit was met.
    fn explain(&self, error: hcakit_hal::Error, len: usize) -> Error {
        let errno = match &error {
            hcakit_hal::Error::Os { cause, .. } => io::Error::raw_os_error(cause),
            _ => None,
        };
        match errno {
            Some(libc::ENOSPC) => Error::TooManyMappings { limit: self.usage.lock().mappings },
            Some(libc::ENOMEM) => limits::memlock_exceeded(Path::new("/proc/self"), len as u64)
                .unwrap_or(error.into()),
            _ => error.into(),
        }
    }
}

impl Congruence {
    fn modulus(self, len: usize) -> usize {
        match self {
            Self::Best => len.min(LARGEST_PAGE).next_power_of_two(),
            Self::Natural => len,
        }
    }
}

/// One IOMMU mapping, and what owns the pages behind it unless a caller does.
#[derive(Debug)]
pub(crate) struct Mapping {
    /// `None` once unmapped or leaked.
    domain: Option<Arc<Domain>>,
    pub iova: Iova,
    len: usize,
    pub pages: Option<Box<dyn Any + Send + Sync>>,
}

impl Mapping {
    /// Hides the memory from the adapter and then frees it, or else leaks it.
    pub fn unmap(&mut self) -> Result<()> {
        let Some(domain) = self.domain.take() else { return Ok(()) };
        let pages = mem::ManuallyDrop::new(self.pages.take());
        domain.check_process()?;
        domain.function.unmap_dma(self.iova, self.len)?;
        drop(mem::ManuallyDrop::into_inner(pages));
        domain.addresses.lock().give_back(self.iova, self.len as u64);
        let mut usage = domain.usage.lock();
        usage.mappings -= 1;
        usage.bytes -= self.len as u64;
        Ok(())
    }

    /// Leaves the memory mapped and allocated for good, but lets the function close.
    pub fn leak(&mut self) {
        self.domain = None;
        mem::forget(self.pages.take());
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // A failure has leaked the memory, which is all that can be done.
        let _ = self.unmap();
    }
}
