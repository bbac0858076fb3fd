//! Register access. Every load from and store to a BAR goes through this file.
//!
//! Values are passed as the bytes that cross the bus, so the caller chooses the byte order. An
//! access that is misaligned or outside its window acts as one to a missing device does: it reads
//! as all ones, and a write is lost.
#![allow(unsafe_code)]

use std::any::Any;
use std::fmt;
use std::ptr::NonNull;
use std::sync::Arc;

use crate::WideStore;

/// Registers that software implements.
pub trait Trap: Send + Sync {
    /// Handles a load at `offset` in the BAR.
    fn read(&self, offset: u64, data: &mut [u8]);
    /// Handles a store at `offset` in the BAR. `data` is one whole store.
    fn write(&self, offset: u64, data: &[u8]);
}

#[derive(Clone)]
enum Target {
    Mapped { base: NonNull<u8>, _mapping: Arc<dyn Any + Send + Sync> },
    Trapped { trap: Arc<dyn Trap>, base: u64 },
}

/// A range of an adapter's registers.
#[derive(Clone)]
pub struct Window {
    target: Target,
    len: usize,
}

// SAFETY: the pointer is to registers, which take volatile accesses from any thread.
unsafe impl Send for Window {}
// SAFETY: as above.
unsafe impl Sync for Window {}

impl Window {
    /// Registers that are mapped into this process.
    ///
    /// # Safety
    ///
    /// `base` must be aligned to 64 bytes, and `len` bytes from it must take volatile accesses for
    /// as long as `mapping` lives.
    pub unsafe fn mapped(
        base: NonNull<u8>,
        len: usize,
        mapping: Arc<dyn Any + Send + Sync>,
    ) -> Self {
        Self { target: Target::Mapped { base, _mapping: mapping }, len }
    }

    /// `len` bytes of registers from `base` in a BAR that `trap` implements.
    pub fn trapped(trap: Arc<dyn Trap>, base: u64, len: usize) -> Self {
        Self { target: Target::Trapped { trap, base }, len }
    }

    fn holds(&self, offset: usize, size: usize) -> bool {
        offset.is_multiple_of(size) && offset.checked_add(size).is_some_and(|end| end <= self.len)
    }

    /// Loads 32 bits.
    pub fn read32(&self, offset: usize) -> [u8; 4] {
        let mut data = [0xff; 4];
        match &self.target {
            _ if !self.holds(offset, 4) => {}
            Target::Mapped { base, .. } => {
                // SAFETY: aligned and inside the mapping, which this window keeps alive.
                data = unsafe { base.add(offset).cast::<u32>().read_volatile() }.to_ne_bytes();
            }
            Target::Trapped { trap, base } => trap.read(base + offset as u64, &mut data),
        }
        data
    }

    /// Stores 32 bits.
    pub fn write32(&self, offset: usize, data: [u8; 4]) {
        self.write(offset, u32::from_ne_bytes(data), &data);
    }

    /// Stores 64 bits at once.
    pub fn write64(&self, offset: usize, data: [u8; 8]) {
        self.write(offset, u64::from_ne_bytes(data), &data);
    }

    fn write<T>(&self, offset: usize, value: T, data: &[u8]) {
        match &self.target {
            _ if !self.holds(offset, size_of::<T>()) => {}
            // SAFETY: aligned and inside the mapping, which this window keeps alive.
            Target::Mapped { base, .. } => unsafe { base.add(offset).cast().write_volatile(value) },
            Target::Trapped { trap, base } => trap.write(base + offset as u64, data),
        }
    }

    /// Stores 64 bytes at once, after every earlier store.
    pub fn write_block(&self, offset: usize, data: &[u8; 64], store: WideStore) {
        match &self.target {
            _ if !self.holds(offset, 64) => {}
            // SAFETY: aligned and inside the mapping, which this window keeps alive.
            Target::Mapped { base, .. } => unsafe { store.write(base.add(offset), data) },
            Target::Trapped { trap, base } => trap.write(base + offset as u64, data),
        }
    }

    /// The 64-bit register at `offset`, with its checks done ahead of the hot path. A trapped
    /// register has none.
    pub fn doorbell(&self, offset: usize) -> Option<Doorbell> {
        match &self.target {
            Target::Mapped { base, _mapping } if self.holds(offset, 8) => {
                // SAFETY: inside the mapping.
                let register = unsafe { base.add(offset) }.cast();
                Some(Doorbell { register, _mapping: _mapping.clone() })
            }
            _ => None,
        }
    }
}

impl fmt::Debug for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Window").field("len", &self.len).finish_non_exhaustive()
    }
}

/// One mapped register on a hot path.
#[derive(Debug)]
pub struct Doorbell {
    register: NonNull<u64>,
    _mapping: Arc<dyn Any + Send + Sync>,
}

// SAFETY: the pointer is to a register, which takes volatile stores from any thread.
unsafe impl Send for Doorbell {}
// SAFETY: as above.
unsafe impl Sync for Doorbell {}

impl Doorbell {
    /// Stores `value` as it lies in memory.
    #[inline(always)]
    pub fn ring(&self, value: u64) {
        // SAFETY: `Window::doorbell` checked the address, and `self` keeps it mapped.
        unsafe { self.register.write_volatile(value) }
    }
}
