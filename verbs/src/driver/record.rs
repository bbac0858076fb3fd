//! A doorbell record: a counter in host memory that the adapter reads.
#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use hcakit_dma::DmaMemory;
use hcakit_hal::barrier;

use crate::Result;

/// One big-endian word of DMA memory, with its checks done ahead of the hot path.
#[derive(Clone, Debug)]
pub struct Record {
    word: NonNull<AtomicU32>,
    _memory: Arc<DmaMemory>,
}

// SAFETY: the word is atomic, and the memory is kept alive.
unsafe impl Send for Record {}
// SAFETY: as above.
unsafe impl Sync for Record {}

impl Record {
    /// The word at `offset`, which it sets to 0.
    pub fn new(memory: &Arc<DmaMemory>, offset: usize) -> Result<Self> {
        memory.store_be32(offset, 0)?;
        // SAFETY: the store has checked the offset.
        Ok(Self { word: unsafe { memory.as_ptr().add(offset) }.cast(), _memory: memory.clone() })
    }

    /// Where it is.
    pub fn as_ptr(&self) -> NonNull<u32> {
        self.word.cast()
    }

    /// Stores `value` after everything that the adapter will read because of it.
    #[inline(always)]
    pub fn publish(&self, value: u32) {
        barrier::publish();
        self.store(value);
    }

    /// Stores `value` after every read of what it hands back to the adapter.
    #[inline(always)]
    pub fn release(&self, value: u32) {
        barrier::consume();
        self.store(value);
    }

    #[inline(always)]
    fn store(&self, value: u32) {
        // SAFETY: the word is aligned, and inside the memory that `self` keeps alive.
        unsafe { self.word.as_ref() }.store(value.to_be(), Ordering::Release);
    }
}
