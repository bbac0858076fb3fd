//! The handle to a plugged model.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use hcakit_hal::EventFd;
use parking_lot::Mutex;

use crate::host::{Faults, Slot};
use crate::{
    Context, Direction, EmulatedFunction, Fabric, Frame, Host, LinkCounters, Model, PciDescription,
    PortId, Report, Result, Verdict,
};

/// A model that is plugged into a fabric. Clones name the same adapter, which is unplugged when
/// the last of them and its driver have gone.
#[derive(Clone, Debug)]
pub struct Adapter(pub(crate) Arc<Plug>);

#[derive(Debug)]
pub(crate) struct Plug {
    pub(crate) fabric: Fabric,
    pub(crate) port: PortId,
    pub(crate) pci: PciDescription,
    pub(crate) release: EventFd,
    pub(crate) faults: Mutex<Faults>,
    pub(crate) claimed: AtomicBool,
}

impl Drop for Plug {
    fn drop(&mut self) {
        if !self.fabric.is_inherited() {
            // The port may own a caller's filter, which is dropped outside the lock.
            drop(self.fabric.change(|network| network.unplug(self.port)));
        }
    }
}

impl Adapter {
    /// Gives the adapter to a driver in this process, which will know it by `name`.
    pub fn open(&self, name: impl Into<String>) -> Result<EmulatedFunction> {
        Ok(EmulatedFunction::new(name.into(), Host::claim(self)?))
    }

    /// The fabric that it is plugged into.
    pub fn fabric(&self) -> &Fabric {
        &self.0.fabric
    }

    /// How it appears on the bus.
    pub fn pci(&self) -> &PciDescription {
        &self.0.pci
    }

    /// Its factory MAC address.
    pub fn mac(&self) -> [u8; 6] {
        self.inspect(|slot| slot.context.mac())
    }

    /// The verdict on its drivers so far.
    pub fn report(&self) -> Report {
        self.inspect(|slot| slot.report())
    }

    /// The verdict so far, after which the record starts afresh.
    pub fn take_report(&self) -> Report {
        self.inspect(|slot| {
            let report = slot.report();
            slot.context.report.take();
            report
        })
    }

    /// Takes the violations out of the record, for a test that expects them.
    pub fn take_violations(&self) -> Vec<String> {
        self.inspect(|slot| {
            let report = slot.context.report.get_mut();
            report.violation_count = 0;
            std::mem::take(&mut report.violations)
        })
    }

    /// Calls `visit` with the model, if that is an `M`. The fabric stands still meanwhile, so
    /// `visit` must not use it or its adapters.
    pub fn with_model<M: Model, R>(
        &self,
        visit: impl FnOnce(&mut M, &mut Context) -> R,
    ) -> Option<R> {
        self.change(|slot| {
            let model: &mut dyn Any = slot.model.as_mut();
            Some(visit(model.downcast_mut()?, &mut slot.context))
        })
    }

    /// Plugs its cable in, or pulls it out.
    pub fn set_cable(&self, plugged: bool) {
        self.change(|slot| slot.cable_out = !plugged);
    }

    /// What has crossed its link.
    pub fn counters(&self) -> LinkCounters {
        self.fabric().inspect(|network| network.link(self.0.port).counters())
    }

    /// Has `filter` see each frame that enters its link, change it at will and decide its fate.
    /// It runs inside the fabric, so it must not use the fabric or its adapters.
    pub fn set_filter(
        &self,
        filter: impl FnMut(Direction, &mut Frame) -> Verdict + Send + 'static,
    ) {
        let filter = Box::new(filter);
        drop(self.fabric().inspect(|network| network.link(self.0.port).filter.replace(filter)));
    }

    /// Pulls it out of its slot: it does nothing more, and reads as all ones.
    pub fn remove(&self) {
        self.change(|slot| slot.removed = true);
    }

    /// Asks the driver to let go of it, as the kernel does before it unbinds a device.
    pub fn request_release(&self) {
        // This fails only on a full counter, and then the driver has been asked already.
        let _ = self.0.release.write(1);
    }

    /// Makes one call of `map_dma` fail: the next if `nth` is 0, the one after it if 1, and so on.
    pub fn fail_map(&self, nth: usize) {
        self.0.faults.lock().maps_before_failure = Some(nth);
    }

    /// Makes the driver's resets fail and change nothing, or work again.
    pub fn fail_resets(&self, fail: bool) {
        self.0.faults.lock().resets_fail = fail;
    }

    /// Lets the IOMMU hold this many mappings, instead of 65,535.
    pub fn limit_mappings(&self, limit: usize) {
        self.0.faults.lock().mapping_limit = limit;
    }

    /// How many mappings the IOMMU holds.
    pub fn mappings(&self) -> usize {
        self.inspect(|slot| slot.context.memory.mappings())
    }

    pub(crate) fn read_bar(&self, bar: u8, offset: u64, data: &mut [u8]) {
        self.inspect(|slot| slot.read_bar(bar, offset, data));
    }

    pub(crate) fn write_bar(&self, bar: u8, offset: u64, data: &[u8]) {
        self.fabric().post(self.0.port, bar, offset, data);
    }

    /// Visits the slot in a way that gives the model no new work.
    pub(crate) fn inspect<R>(&self, visit: impl FnOnce(&mut Slot) -> R) -> R {
        self.fabric().inspect(|network| visit(network.slot(self.0.port)))
    }

    /// Visits the slot, and has a step follow.
    pub(crate) fn change<R>(&self, visit: impl FnOnce(&mut Slot) -> R) -> R {
        self.fabric().change(|network| visit(network.slot(self.0.port)))
    }
}
