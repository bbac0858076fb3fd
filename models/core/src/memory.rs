//! An adapter's IOMMU. Every access that a model makes to host memory is in this file.
//!
//! The memory belongs to a driver that runs meanwhile, so it is never behind a Rust reference. It
//! is copied, and the words that hand it from one side to the other are atomic.
#![allow(unsafe_code)]

use std::any::Any;
use std::cell::Cell;
use std::collections::BTreeMap;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicU32, Ordering};

use hcakit_hal::{DmaAccess, Iova};

/// Enough for the rings, doorbell records and buffers of one flow.
const RECENT: usize = 8;

/// A DMA that the IOMMU refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DmaFault {
    /// The function may not start DMA.
    #[error("bus mastering is off")]
    BusMasterOff,
    /// Nothing is mapped at this address.
    #[error("{0:?} is not mapped")]
    Unmapped(Iova),
    /// The address is mapped for reading only.
    #[error("{0:?} is mapped read-only")]
    ReadOnly(Iova),
    /// A word that must be read at once is not aligned to its size.
    #[error("{0:?} is misaligned")]
    Misaligned(Iova),
}

/// Host memory that an adapter may reach.
#[derive(Clone, Debug)]
pub struct Mapping {
    span: Span,
    owner: Option<Arc<dyn Any + Send + Sync>>,
}

impl Mapping {
    /// Shows `len` bytes at `host` to an adapter at `iova`.
    ///
    /// # Safety
    ///
    /// The memory must take such accesses as `access` allows, from any thread, for as long as the
    /// mapping lives. `owner` lives as long.
    pub unsafe fn new(
        host: NonNull<u8>,
        iova: Iova,
        len: usize,
        access: DmaAccess,
        owner: Option<Arc<dyn Any + Send + Sync>>,
    ) -> Self {
        let writable = access == DmaAccess::ReadWrite;
        Self { span: Span { start: iova.0, len: len as u64, host: host.as_ptr(), writable }, owner }
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct Span {
    start: u64,
    len: u64,
    host: *mut u8,
    writable: bool,
}

// SAFETY: `Mapping::new` requires memory that any thread may use.
unsafe impl Send for Span {}

impl Span {
    fn holds(&self, address: u64) -> bool {
        address.wrapping_sub(self.start) < self.len
    }

    fn end(&self) -> u64 {
        self.start + self.len
    }

    /// The part from `address` on, which this span holds.
    fn from(self, address: u64) -> Self {
        let skipped = address - self.start;
        let host = self.host.wrapping_add(skipped as usize);
        Self { start: address, len: self.len - skipped, host, ..self }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Memory {
    mappings: BTreeMap<u64, Mapping>,
    recent: [Cell<Span>; RECENT],
    oldest: Cell<usize>,
}

impl Memory {
    pub(crate) fn mappings(&self) -> usize {
        self.mappings.len()
    }

    /// The last mapping that has a byte in `start..end`.
    fn last_within(&self, start: u64, end: u64) -> Option<Span> {
        let (_, mapping) = self.mappings.range(..end).next_back()?;
        (start < end && mapping.span.end() > start).then_some(mapping.span)
    }

    /// Adds a mapping, unless it is empty, wraps around or overlaps another.
    pub(crate) fn map(&mut self, mapping: Mapping) -> bool {
        let Span { start, len, .. } = mapping.span;
        let end = start.checked_add(len).filter(|_| len > 0);
        let free = end.is_some_and(|end| self.last_within(start, end).is_none());
        if free {
            self.mappings.insert(start, mapping);
        }
        free
    }

    /// Whether one mapping covers exactly this range.
    pub(crate) fn has_mapping(&self, iova: Iova, len: u64) -> bool {
        self.mappings.get(&iova.0).is_some_and(|mapping| mapping.span.len == len)
    }

    /// Removes a range, which may cover many mappings, parts of them, or none.
    pub(crate) fn unmap(&mut self, Iova(start): Iova, len: u64) {
        let end = start.saturating_add(len);
        self.recent = Default::default();
        while let Some(span) = self.last_within(start, end) {
            let owner = self.mappings.remove(&span.start).and_then(|mapping| mapping.owner);
            if span.end() > end {
                self.mappings.insert(end, Mapping { span: span.from(end), owner: owner.clone() });
            }
            if span.start < start {
                let span = Span { len: start - span.start, ..span };
                self.mappings.insert(span.start, Mapping { span, owner });
            }
        }
    }

    /// What is mapped contiguously from `iova` on.
    #[inline]
    fn translate(&self, iova: Iova, write: bool) -> Result<Span, DmaFault> {
        let recent = self.recent.iter().map(Cell::get).find(|span| span.holds(iova.0));
        let span = recent.or_else(|| self.look_up(iova.0)).ok_or(DmaFault::Unmapped(iova))?;
        if write && !span.writable {
            return Err(DmaFault::ReadOnly(iova));
        }
        Ok(span.from(iova.0))
    }

    #[cold]
    fn look_up(&self, address: u64) -> Option<Span> {
        let span = self.last_within(address, address.saturating_add(1))?;
        self.recent[self.oldest.replace((self.oldest.get() + 1) % RECENT)].set(span);
        Some(span)
    }

    /// Calls `copy` with the host address, offset and length of each contiguous piece of a range.
    #[inline]
    fn pieces(
        &self,
        iova: Iova,
        len: usize,
        write: bool,
        mut copy: impl FnMut(*mut u8, usize, usize),
    ) -> Result<(), DmaFault> {
        let mut done = 0;
        while done < len {
            let span = self.translate(iova + done as u64, write)?;
            let piece = (len - done).min(span.len as usize);
            copy(span.host, done, piece);
            done += piece;
        }
        Ok(())
    }

    pub(crate) fn check(&self, iova: Iova, len: usize, write: bool) -> Result<(), DmaFault> {
        self.pieces(iova, len, write, |_, _, _| {})
    }

    #[inline]
    pub(crate) fn read(&self, iova: Iova, data: &mut [u8]) -> Result<(), DmaFault> {
        self.pieces(iova, data.len(), false, |host, offset, len| {
            // SAFETY: the piece is mapped, and lies within `data`.
            unsafe { ptr::copy(host, data.as_mut_ptr().add(offset), len) }
        })
    }

    #[inline]
    pub(crate) fn append(&self, iova: Iova, len: usize, to: &mut Vec<u8>) -> Result<(), DmaFault> {
        self.pieces(iova, len, false, |host, _, len| {
            to.reserve(len);
            // SAFETY: the piece is mapped, and it fills the room that was just reserved.
            unsafe {
                ptr::copy(host, to.as_mut_ptr().add(to.len()), len);
                to.set_len(to.len() + len);
            }
        })
    }

    #[inline]
    pub(crate) fn write(&self, iova: Iova, data: &[u8]) -> Result<(), DmaFault> {
        self.pieces(iova, data.len(), true, |host, offset, len| {
            // SAFETY: the piece is mapped writable, and lies within `data`.
            unsafe { ptr::copy(data.as_ptr().add(offset), host, len) }
        })
    }

    #[inline]
    pub(crate) fn store_release(&self, iova: Iova, byte: u8) -> Result<(), DmaFault> {
        let host = self.translate(iova, true)?.host;
        // SAFETY: the byte is mapped writable.
        unsafe { AtomicU8::from_ptr(host) }.store(byte, Ordering::Release);
        Ok(())
    }

    #[inline]
    pub(crate) fn load_acquire(&self, iova: Iova) -> Result<[u8; 4], DmaFault> {
        let span = self.translate(iova, false)?;
        let word = span.host.cast::<AtomicU32>();
        if !word.is_aligned() || span.len < 4 {
            return Err(DmaFault::Misaligned(iova));
        }
        // SAFETY: the word is mapped and aligned. Only a relaxed load may touch read-only pages.
        let value = unsafe { &*word }.load(Ordering::Relaxed);
        std::sync::atomic::fence(Ordering::Acquire);
        Ok(value.to_ne_bytes())
    }
}
