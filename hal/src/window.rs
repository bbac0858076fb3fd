//! Register access. Every load from and store to a BAR is in this file.
//!
//! Values are passed as the bytes that cross the bus, so the caller chooses the byte order. An
//! access that is misaligned or outside its window acts as one to a missing device does: it reads
//! as all ones, and a write is lost.
#![allow(unsafe_code)]

use std::any::Any;
use std::fmt;
use std::ptr::NonNull;
use std::sync::Arc;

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

    /// The 64-byte register at `offset`, with its checks done ahead of the hot path.
    pub fn doorbell(&self, offset: usize) -> Option<Doorbell> {
        let register = match &self.target {
            _ if !self.holds(offset, 64) => return None,
            // SAFETY: inside the mapping.
            Target::Mapped { base, .. } => Some(unsafe { base.add(offset) }.cast()),
            Target::Trapped { .. } => None,
        };
        Some(Doorbell { register, cold: Box::new((self.clone(), offset)) })
    }
}

impl fmt::Debug for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Window").field("len", &self.len).finish_non_exhaustive()
    }
}

/// One register on a hot path: a store costs one predictable branch.
#[derive(Debug)]
pub struct Doorbell {
    register: Option<NonNull<u64>>,
    cold: Box<(Window, usize)>,
}

// SAFETY: the pointer is into the window that `cold` holds.
unsafe impl Send for Doorbell {}
// SAFETY: as above.
unsafe impl Sync for Doorbell {}

impl Doorbell {
    /// Stores `value` as it lies in memory.
    #[inline(always)]
    pub fn ring(&self, value: u64) {
        match self.register {
            // SAFETY: `Window::doorbell` checked the address, and `cold` keeps it mapped.
            Some(register) => unsafe { register.write_volatile(value) },
            None => trap(&self.cold, value),
        }
    }
}

#[cold]
#[inline(never)]
fn trap((window, offset): &(Window, usize), value: u64) {
    window.write64(*offset, value.to_ne_bytes());
}
