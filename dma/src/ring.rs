//! A ring of fixed-size entries, for queues off the hot path.

use crate::memory::check_bounds;
use crate::{DmaMemory, Error, Result};

/// A power of two of entries in DMA memory. An index runs freely, and wraps with `u32`.
#[derive(Debug)]
pub struct Ring {
    memory: DmaMemory,
    entries: u32,
    entry_size: usize,
}

impl Ring {
    /// Lays `entries` entries of `entry_size` bytes over the start of `memory`.
    pub fn new(memory: DmaMemory, entries: u32, entry_size: usize) -> Result<Self> {
        if !entries.is_power_of_two() || entry_size == 0 {
            return Err(Error::RingShape { entries, entry_size });
        }
        check_bounds(0, entry_size.saturating_mul(entries as usize), memory.len())?;
        Ok(Self { memory, entries, entry_size })
    }

    /// How many entries there are.
    pub fn entries(&self) -> u32 {
        self.entries
    }

    /// The memory under the ring.
    pub fn memory(&self) -> &DmaMemory {
        &self.memory
    }

    /// Gives the memory back, for example to quarantine it.
    pub fn into_memory(self) -> DmaMemory {
        self.memory
    }

    /// The owner bit of the lap that `index` is on: 0 on the first lap, 1 on the second, and so on.
    pub fn lap_bit(&self, index: u32) -> u8 {
        u8::from(index & self.entries != 0)
    }

    fn locate(&self, index: u32, offset: usize, len: usize) -> Result<usize> {
        check_bounds(offset, len, self.entry_size)?;
        Ok((index & (self.entries - 1)) as usize * self.entry_size + offset)
    }

    /// Copies out the start of an entry.
    pub fn read(&self, index: u32, entry: &mut [u8]) -> Result<()> {
        self.memory.read(self.locate(index, 0, entry.len())?, entry)
    }

    /// Overwrites the start of an entry.
    pub fn write(&self, index: u32, entry: &[u8]) -> Result<()> {
        self.memory.write(self.locate(index, 0, entry.len())?, entry)
    }

    /// Loads the byte at `offset` in an entry, as [`DmaMemory::load_acquire`] does.
    pub fn load_acquire(&self, index: u32, offset: usize) -> Result<u8> {
        self.memory.load_acquire(self.locate(index, offset, 1)?)
    }

    /// Stores the byte at `offset` in an entry, as [`DmaMemory::store_release`] does.
    pub fn store_release(&self, index: u32, offset: usize, value: u8) -> Result<()> {
        self.memory.store_release(self.locate(index, offset, 1)?, value)
    }
}
