//! One function's view of memory.
#![allow(unsafe_code)]

use std::any::Any;
use std::collections::BTreeMap;
use std::num::NonZero;
use std::ptr::NonNull;
use std::sync::Arc;
use std::{io, mem};

use hcakit_hal::{DmaAccess, Iova, PciFunction};
use parking_lot::Mutex;

use crate::domain::{Congruence, Domain, Mapping};
use crate::slabs::{SLAB, Slabs};
use crate::{DmaMemory, Error, Placement, Result, Usage};

/// A cache line.
const SMALLEST_BLOCK: usize = 64;

/// One function's view of memory. Make only one for a function.
#[derive(Debug)]
pub struct DmaSpace {
    domain: Arc<Domain>,
    /// By the NUMA node that was asked for.
    slabs: Mutex<BTreeMap<Option<u32>, Slabs>>,
    quarantined: Mutex<Vec<Backing>>,
}

/// What keeps a range visible to the adapter.
#[derive(Debug)]
enum Backing {
    Whole(Mapping),
    Carved { iova: Iova, len: usize, node: Option<u32> },
}

impl DmaSpace {
    /// Takes charge of a function's IOMMU domain, which must be empty.
    pub fn new(function: Arc<dyn PciFunction>) -> Result<Arc<Self>> {
        let domain = Domain::new(function)?;
        Ok(Arc::new(Self { domain, slabs: Mutex::default(), quarantined: Mutex::default() }))
    }

    /// The function that sees this memory.
    pub fn function(&self) -> &Arc<dyn PciFunction> {
        &self.domain.function
    }

    /// What is mapped now.
    pub fn usage(&self) -> Usage {
        *self.domain.usage.lock()
    }

    /// Allocates `len` zeroed bytes on whole pages of their own, in one mapping.
    ///
    /// Let N be `len` rounded up to a power of two, at most 2 GiB. The host address is a multiple
    /// of N, or of the page size for pooled huge pages. The IOVA is congruent to it modulo N, or
    /// modulo the largest smaller power of two that free addresses allow. So a key that is
    /// addressed by host address needs few translation entries.
    pub fn allocate(self: &Arc<Self>, len: usize, placement: Placement) -> Result<DmaMemory> {
        self.allocate_whole(len, placement, Congruence::Best)
    }

    /// Allocates zeroed memory for a ring or a record, sharing a mapping where it can.
    ///
    /// The length is rounded up to a power of two of at least 64. Both the IOVA and the host address
    /// are multiples of it.
    pub fn allocate_small(self: &Arc<Self>, len: usize) -> Result<DmaMemory> {
        self.allocate_small_on(len, None)
    }

    /// [`allocate_small`](Self::allocate_small) with a [`Placement::node`].
    pub fn allocate_small_on(self: &Arc<Self>, len: usize, node: Option<u32>) -> Result<DmaMemory> {
        let placement = Placement { node, ..Placement::default() };
        let len = self.domain.whole_pages(len, SMALLEST_BLOCK)?.next_power_of_two();
        if len >= SLAB {
            return self.allocate_whole(len, placement, Congruence::Natural);
        }
        let block =
            self.slabs.lock().entry(node).or_default().take(&self.domain, len, placement)?;
        let host = NonZero::new(block.host).expect("no mapping is at address 0");
        let lease = self.lease(block.iova, len, Backing::Carved { iova: block.iova, len, node });
        // SAFETY: the slab stays mapped while a block of it is out, and no two blocks overlap.
        let memory = unsafe { DmaMemory::new(NonNull::with_exposed_provenance(host), lease) };
        if block.used_before {
            memory.fill(0, len, 0)?;
        }
        Ok(memory)
    }

    /// Shows the adapter the pages around `len` bytes that the caller owns.
    ///
    /// The IOVA agrees with the host address as in [`allocate`](Self::allocate). The pages are not
    /// hidden from a forked child, as they may hold other data too.
    ///
    /// # Safety
    ///
    /// The memory must stay allocated until [`DmaMapping::unmap`] or the mapping's drop has removed
    /// it, or, if it is quarantined, until [`reset_function`](Self::reset_function) has succeeded.
    /// Until then the adapter may use it at any time, as `access` allows.
    pub unsafe fn map_foreign(
        self: &Arc<Self>,
        start: NonNull<u8>,
        len: usize,
        access: DmaAccess,
    ) -> Result<DmaMapping> {
        let page = self.domain.page_size;
        let lead_in = start.addr().get() % page;
        let span = self.domain.whole_pages(len.saturating_add(lead_in), page)?;
        let first_page = NonNull::new(start.as_ptr().wrapping_sub(lead_in)).ok_or_else(|| {
            Error::os("map the page at address 0", io::ErrorKind::InvalidInput.into())
        })?;
        // SAFETY: the caller's promise, which holds for the whole of each page.
        let mapping = unsafe { self.domain.map(first_page, span, access, Congruence::Best) }?;
        Ok(self.lease(mapping.iova + lead_in as u64, len, Backing::Whole(mapping)))
    }

    /// [`map_foreign`](Self::map_foreign) for memory that has an owner, which is dropped once the
    /// adapter cannot reach the memory, and leaked if that is never certain.
    ///
    /// # Safety
    ///
    /// The memory must stay allocated until `owner` is dropped. The result's accessors may be used
    /// only as its protection, and any references to it, allow.
    pub unsafe fn adopt(
        self: &Arc<Self>,
        start: NonNull<u8>,
        len: usize,
        access: DmaAccess,
        owner: Box<dyn Any + Send + Sync>,
    ) -> Result<DmaMemory> {
        // SAFETY: the mapping gets the owner, and drops it only after unmapping.
        unsafe {
            let mut lease = self.map_foreign(start, len, access)?;
            if let Some(Backing::Whole(mapping)) = &mut lease.backing {
                mapping.pages = Some(owner);
            }
            Ok(DmaMemory::new(start, lease))
        }
    }

    /// Whether `memory` was mapped here, so that its IOVA means something to this function.
    pub fn has(self: &Arc<Self>, memory: &DmaMemory) -> bool {
        Arc::ptr_eq(self, &memory.mapping.space)
    }

    /// Resets the function and, if that succeeds, frees what was in quarantine.
    pub fn reset_function(&self) -> Result<()> {
        self.domain.check_process()?;
        // The reset proves nothing about memory that is quarantined while it runs.
        let suspects = mem::take(&mut *self.quarantined.lock());
        if let Err(error) = self.domain.function.reset() {
            self.quarantined.lock().extend(suspects);
            return Err(error.into());
        }
        // What cannot be unmapped is leaked, and the function has been reset all the same.
        suspects.into_iter().for_each(|backing| drop(self.release(backing)));
        Ok(())
    }

    fn allocate_whole(
        self: &Arc<Self>,
        len: usize,
        placement: Placement,
        congruence: Congruence,
    ) -> Result<DmaMemory> {
        let (host, mapping) = self.domain.allocate(len, placement, congruence)?;
        // SAFETY: the mapping owns at least `len` bytes at `host`.
        Ok(unsafe { DmaMemory::new(host, self.lease(mapping.iova, len, Backing::Whole(mapping))) })
    }

    fn lease(self: &Arc<Self>, iova: Iova, len: usize, backing: Backing) -> DmaMapping {
        DmaMapping { iova, len, backing: Some(backing), space: self.clone() }
    }

    fn release(&self, backing: Backing) -> Result<()> {
        match backing {
            Backing::Whole(mut mapping) => mapping.unmap(),
            Backing::Carved { iova, len, node } => {
                self.domain.check_process()?;
                self.slabs.lock().entry(node).or_default().give_back(iova, len);
                Ok(())
            }
        }
    }
}

impl Drop for DmaSpace {
    fn drop(&mut self) {
        for backing in self.quarantined.get_mut() {
            match backing {
                Backing::Whole(mapping) => mapping.leak(),
                Backing::Carved { iova, node, .. } => {
                    self.slabs.get_mut().entry(*node).or_default().leak(*iova)
                }
            }
        }
    }
}

/// A range of memory that an adapter can reach. Dropping it takes that away.
pub struct DmaMapping {
    iova: Iova,
    len: usize,
    backing: Option<Backing>,
    space: Arc<DmaSpace>,
}

impl DmaMapping {
    /// The adapter's address for the first byte.
    #[inline]
    pub fn iova(&self) -> Iova {
        self.iova
    }

    /// The length in bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether the length is 0.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Does what dropping does, and tells whether it worked. If not, the memory must be leaked.
    pub fn unmap(mut self) -> Result<()> {
        self.release()
    }

    /// Keeps the range mapped until [`DmaSpace::reset_function`] succeeds, or else for ever. It is
    /// for memory that the adapter may still use.
    pub fn quarantine(mut self) {
        if self.space.domain.check_process().is_ok() {
            self.space.quarantined.lock().extend(self.backing.take());
        }
    }

    fn release(&mut self) -> Result<()> {
        self.backing.take().map_or(Ok(()), |backing| self.space.release(backing))
    }
}

impl Drop for DmaMapping {
    fn drop(&mut self) {
        // A failure has leaked the memory, which is all that can be done.
        let _ = self.release();
    }
}

impl std::fmt::Debug for DmaMapping {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?}..+{:#x}", self.iova, self.len)
    }
}
