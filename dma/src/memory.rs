//! Checked access to memory that an adapter shares.
//!
//! The adapter may change the memory at any time, so no slice of it is ever formed. Bytes are
//! copied in and out, and single values are atomic.
#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::atomic::{AtomicU8, AtomicU32, Ordering};

use hcakit_hal::{Iova, barrier};
use vm_memory::VolatileSlice;

use crate::{DmaMapping, Error, Result};

/// Pinned memory that an adapter can reach.
///
/// Dropping it unmaps and then frees it. It is leaked instead if the unmapping fails, or in a
/// forked child, which inherits it only if it was adopted.
#[derive(Debug)]
pub struct DmaMemory {
    host: NonNull<u8>,
    pub(crate) mapping: DmaMapping,
}

// SAFETY: the mapping owns the memory, and every access is volatile or atomic.
unsafe impl Send for DmaMemory {}
// SAFETY: as above.
unsafe impl Sync for DmaMemory {}

/// Checks that `len` bytes at `offset` lie within `size`.
#[inline]
pub(crate) fn check_bounds(offset: usize, len: usize, size: usize) -> Result<()> {
    match offset.checked_add(len) {
        Some(end) if end <= size => Ok(()),
        _ => Err(Error::OutOfBounds { offset, len, size }),
    }
}

impl DmaMemory {
    /// # Safety
    ///
    /// `mapping` must keep its length from `host` allocated.
    pub(crate) unsafe fn new(host: NonNull<u8>, mapping: DmaMapping) -> Self {
        Self { host, mapping }
    }

    /// The adapter's address for the first byte.
    #[inline]
    pub fn iova(&self) -> Iova {
        self.mapping.iova()
    }

    /// The length in bytes: what `allocate` was asked for, or what `allocate_small` rounded up to.
    #[inline]
    pub fn len(&self) -> usize {
        self.mapping.len()
    }

    /// Whether the length is 0.
    pub fn is_empty(&self) -> bool {
        self.mapping.is_empty()
    }

    /// The host's address for the first byte.
    #[inline]
    pub fn as_ptr(&self) -> NonNull<u8> {
        self.host
    }

    #[inline]
    fn at(&self, offset: usize, len: usize) -> Result<*mut u8> {
        check_bounds(offset, len, self.len())?;
        Ok(self.host.as_ptr().wrapping_add(offset))
    }

    #[inline]
    fn view(&self, offset: usize, len: usize) -> Result<VolatileSlice<'_>> {
        let start = self.at(offset, len)?;
        // SAFETY: the range is inside memory that lives as long as `self`.
        Ok(unsafe { VolatileSlice::new(start, len) })
    }

    #[inline]
    fn byte(&self, offset: usize) -> Result<&AtomicU8> {
        let byte = self.at(offset, 1)?;
        // SAFETY: the byte is inside memory that lives as long as `self`.
        Ok(unsafe { AtomicU8::from_ptr(byte) })
    }

    /// Copies bytes out.
    #[inline]
    pub fn read(&self, offset: usize, data: &mut [u8]) -> Result<()> {
        self.view(offset, data.len())?.copy_to(data);
        Ok(())
    }

    /// Copies bytes in.
    #[inline]
    pub fn write(&self, offset: usize, data: &[u8]) -> Result<()> {
        self.view(offset, data.len())?.copy_from(data);
        Ok(())
    }

    /// Sets `len` bytes to `byte`.
    pub fn fill(&self, offset: usize, len: usize, byte: u8) -> Result<()> {
        check_bounds(offset, len, self.len())?;
        let pattern = [byte; 1024];
        (0..len).step_by(pattern.len()).try_for_each(|done| {
            self.write(offset + done, &pattern[..pattern.len().min(len - done)])
        })
    }

    /// Loads an owner byte. Later reads see all that the adapter wrote before it.
    #[inline]
    pub fn load_acquire(&self, offset: usize) -> Result<u8> {
        let value = self.byte(offset)?.load(Ordering::Acquire);
        barrier::consume();
        Ok(value)
    }

    /// Stores an owner byte. An adapter that sees it sees all earlier writes too.
    #[inline]
    pub fn store_release(&self, offset: usize, value: u8) -> Result<()> {
        barrier::publish();
        self.byte(offset)?.store(value, Ordering::Release);
        Ok(())
    }

    /// Stores a big-endian word at once, after all earlier writes, as a doorbell record needs.
    #[inline]
    pub fn store_be32(&self, offset: usize, value: u32) -> Result<()> {
        let word = self.at(offset, 4)?.cast::<u32>();
        if !word.is_aligned() {
            return Err(Error::Misaligned { offset });
        }
        barrier::publish();
        // SAFETY: the word is aligned, and inside memory that lives as long as `self`.
        unsafe { AtomicU32::from_ptr(word) }.store(value.to_be(), Ordering::Release);
        Ok(())
    }

    /// Keeps the memory mapped until [`reset_function`](crate::DmaSpace::reset_function) succeeds,
    /// or else for ever. It is for memory that the adapter may still use.
    pub fn quarantine(self) {
        self.mapping.quarantine();
    }
}
