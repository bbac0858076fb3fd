//! The host's side of an emulated adapter, for a driver in this process or behind a server.

mod config;
mod function;
mod slot;

use std::sync::atomic::Ordering;

use hcakit_hal::{EventFd, Iova};

pub use self::config::CONFIG_SIZE;
pub use self::function::EmulatedFunction;
pub(crate) use self::function::Faults;
pub(crate) use self::slot::Slot;
use crate::{Adapter, Error, Mapping, Result};

/// The one driver's hold on an adapter: what a PCI bus and an IOMMU offer.
///
/// Every call takes effect after earlier stores to registers. Dropping it
/// [releases](Self::release) the adapter.
#[derive(Debug)]
pub struct Host(Adapter);

impl Host {
    /// Takes an adapter that nothing else holds.
    pub fn claim(adapter: &Adapter) -> Result<Self> {
        if adapter.0.claimed.swap(true, Ordering::Acquire) {
            return Err(Error::AlreadyOpen);
        }
        Ok(Self(adapter.clone()))
    }

    /// Resets the adapter into a slot where no store is wider than 8 bytes, as a guest's are not.
    #[must_use]
    pub fn splitting_stores(self) -> Self {
        self.0.inspect(|slot| slot.context.splits_stores = true);
        self.reset();
        self
    }

    /// The adapter.
    pub fn adapter(&self) -> &Adapter {
        &self.0
    }

    /// Reads configuration space.
    pub fn read_config(&self, offset: u16, data: &mut [u8]) {
        self.0.inspect(|slot| slot.read_config(offset.into(), data));
    }

    /// Writes configuration space, which may start a function-level reset.
    pub fn write_config(&self, offset: u16, data: &[u8]) {
        self.0.change(|slot| slot.write_config(offset.into(), data));
    }

    /// Loads from a BAR. A load that nothing answers reads as all ones.
    pub fn read_bar(&self, bar: u8, offset: u64, data: &mut [u8]) {
        self.0.read_bar(bar, offset, data);
    }

    /// Posts a store to a BAR.
    pub fn write_bar(&self, bar: u8, offset: u64, data: &[u8]) {
        self.0.write_bar(bar, offset, data);
    }

    /// Adds a mapping and returns true, unless it is empty or overlaps another.
    #[must_use]
    pub fn map(&self, mapping: Mapping) -> bool {
        self.0.inspect(|slot| slot.context.memory.map(mapping))
    }

    /// Removes a range that may cover many mappings, parts of them, or none. No DMA to it is in
    /// progress afterwards.
    pub fn unmap(&self, iova: Iova, len: u64) {
        self.0.inspect(|slot| slot.context.memory.unmap(iova, len));
    }

    /// Says where an MSI-X vector goes, if the adapter has it.
    pub fn set_vector(&self, vector: u16, event: Option<EventFd>) {
        self.0.inspect(|slot| {
            if let Some(entry) = slot.context.vectors.get_mut(usize::from(vector)) {
                *entry = event;
            }
        });
    }

    /// Resets the adapter and its configuration space. Mappings and interrupts stay.
    pub fn reset(&self) {
        self.0.change(Slot::reset);
    }

    /// Leaves the adapter as its next driver should find it: reset, with no mapping or interrupt.
    pub fn release(&self) {
        self.0.change(|slot| {
            slot.reset();
            slot.context.memory = Default::default();
            slot.context.vectors.fill_with(|| None);
        });
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        if self.0.fabric().is_inherited() {
            return;
        }
        self.0.inspect(|slot| slot.context.splits_stores = false);
        self.release();
        self.0.0.claimed.store(false, Ordering::Release);
    }
}
