//! A model in its slot: what stands between the bus and the model's own registers.

use std::time::Duration;

use super::config::ConfigSpace;
use crate::context::BusMaster;
use crate::{Context, Deadline, Model, PciDescription, Report};

pub(crate) struct Slot {
    pub(crate) model: Box<dyn Model>,
    pub(crate) context: Context,
    pci: PciDescription,
    config: ConfigSpace,
    /// What the model's last step asked for.
    pub(crate) deadline: Deadline,
    pub(crate) cable_out: bool,
    pub(crate) removed: bool,
}

impl Slot {
    pub(crate) fn new(mut model: Box<dyn Model>, mac: [u8; 6], now: Duration) -> Self {
        let pci = model.pci();
        let mut context = Context { now, mac, ..Context::default() };
        context.vectors.resize_with(pci.msix.vectors.into(), || None);
        model.reset(&mut context);
        let config = ConfigSpace::new(&pci);
        Self { model, context, pci, config, deadline: None, cable_out: false, removed: false }
    }

    pub(crate) fn report(&self) -> Report {
        let firmware_pages = self.model.firmware_pages();
        Report { firmware_pages, ..self.context.report.borrow().clone() }
    }

    pub(crate) fn reset(&mut self) {
        self.config = ConfigSpace::new(&self.pci);
        let context = &mut self.context;
        context.report.get_mut().pages_at_reset += self.model.firmware_pages();
        context.bus_master = BusMaster::Off;
        context.port_disabled = false;
        context.outgoing.clear();
        context.looped.clear();
        self.model.reset(context);
    }

    pub(crate) fn read_config(&self, offset: usize, data: &mut [u8]) {
        if self.removed { data.fill(0xff) } else { self.config.read(offset, data) }
    }

    pub(crate) fn write_config(&mut self, offset: usize, data: &[u8]) {
        if self.removed {
            return;
        }
        if self.config.write(offset, data) {
            self.reset();
        }
        self.context.bus_master = match self.context.bus_master {
            _ if self.config.bus_master() => BusMaster::On,
            BusMaster::On => BusMaster::Stopping,
            off => off,
        };
    }

    /// Whether an access reaches the model's registers.
    fn decodes(&self, bar: u8, offset: u64, len: usize) -> bool {
        let end = offset.saturating_add(len as u64);
        let problem = match () {
            () if self.removed => return false,
            () if !self.config.decodes_memory() => "memory decoding is off",
            () if end > self.pci.bar_size(bar) => "outside the BAR",
            () => return !self.is_msix(bar, offset),
        };
        self.context.violation(format_args!("access to BAR {bar} at {offset:#x}: {problem}"));
        false
    }

    /// The host keeps the MSI-X table and pending bits, as VFIO and QEMU both do.
    fn is_msix(&self, bar: u8, offset: u64) -> bool {
        let msix = self.pci.msix;
        let within = |start: u32, len: u64| offset.wrapping_sub(start.into()) < len;
        let vectors = u64::from(msix.vectors);
        bar == msix.bar
            && (within(msix.table, 16 * vectors) || within(msix.pending, 8 * vectors.div_ceil(64)))
    }

    pub(crate) fn read_bar(&mut self, bar: u8, offset: u64, data: &mut [u8]) {
        if self.decodes(bar, offset, data.len()) {
            data.fill(0);
            self.model.read_bar(&mut self.context, bar, offset, data);
        } else {
            data.fill(0xff);
        }
    }

    pub(crate) fn write_bar(&mut self, bar: u8, offset: u64, data: &[u8]) {
        if self.decodes(bar, offset, data.len()) {
            if self.context.bus_master == BusMaster::Stopping {
                // The driver asks for new work, so it no longer merely waits for the old to stop.
                self.context.bus_master = BusMaster::Off;
            }
            self.model.write_bar(&mut self.context, bar, offset, data);
        }
    }

    /// Steps the model, and returns whether it had work to do.
    pub(crate) fn step(&mut self) -> bool {
        if self.removed {
            self.deadline = None;
            return false;
        }
        let due = self.deadline.is_some_and(|deadline| deadline <= self.context.now);
        self.deadline = self.model.step(&mut self.context);
        let looped = self.context.looped.len();
        for _ in 0..looped {
            let Some(frame) = self.context.looped.pop_front() else { break };
            self.model.receive(&mut self.context, &frame);
            self.context.recycle(frame);
        }
        due || looped > 0
    }
}
