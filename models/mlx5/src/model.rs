//! The adapter as the bus and the link see it.

use hcakit_hal::config::PciId;
use hcakit_layouts::Layout;
use hcakit_layouts::mlx5::registers::{UAR_CQ_ARM, UAR_EQ_ARM, UAR_EQ_UPDATE, UAR_SEND};
use hcakit_layouts::mlx5::{EventType, PortChange, PortEvent};
use hcakit_model_core::{Context, Deadline, LinkType, Model, Msix, PciDescription, earliest};

use crate::ethernet::Ethernet;
use crate::faults::Faults;
use crate::firmware::queue::CommandQueue;
use crate::firmware::{Capabilities, Pages, Phase};
use crate::infiniband::Infiniband;
use crate::objects::{Doorbell, Objects, eq, uar};
use crate::port::Port;
use crate::qp::QueuePairs;
use crate::segment::{self, Segment};
use crate::{Config, ethernet, infiniband};

pub(crate) const VENDOR: u16 = 0x15b3;
pub(crate) const VENDOR_OUI: u32 = 0x0002c9;
pub(crate) const PHYSICAL_FUNCTION: u16 = 0x1017;
const VIRTUAL_FUNCTION: u16 = 0x1018;
const SEND_REGISTER: usize = 1 << (uar::LOG_SEND_REGISTER_PAIR - 1);

/// One function of a ConnectX-5, with one port.
#[derive(Debug)]
pub struct ConnectX5 {
    pub(crate) config: Config,
    pub(crate) faults: Faults,
    pub(crate) segment: Segment,
    pub(crate) commands: CommandQueue,
    pub(crate) phase: Phase,
    /// The level of the command interface that the driver has chosen.
    pub(crate) issi: u16,
    pub(crate) pages: Pages,
    pub(crate) capabilities: Capabilities,
    pub(crate) objects: Objects,
    pub(crate) qps: QueuePairs,
    pub(crate) port: Port,
    pub(crate) ethernet: Ethernet,
    pub(crate) infiniband: Infiniband,
}

impl ConnectX5 {
    /// An adapter to plug into a fabric.
    pub fn new(config: Config) -> Self {
        let capabilities = Capabilities::new(&config);
        Self {
            faults: Faults::new(config.seed),
            segment: Segment::default(),
            commands: CommandQueue::default(),
            phase: Phase::Disabled,
            issi: 0,
            pages: Pages::default(),
            objects: Objects::new(&capabilities.current.general),
            capabilities,
            qps: QueuePairs::new(0),
            port: Port::new(&config, [0; 6], 0),
            ethernet: Ethernet::default(),
            infiniband: Infiniband::new(0),
            config,
        }
    }

    /// Tells the driver that its port has changed.
    pub(crate) fn port_event(&mut self, context: &Context, change: PortChange) {
        let event = PortEvent::ZERO.with_port_number(1);
        self.objects.eqs.raise(context, EventType::PortChange, change as u8, event);
    }

    #[inline]
    fn write_uar(&mut self, context: &Context, offset: u64, data: &[u8]) {
        let Some((uar, register)) = self.objects.uars.locate(offset) else {
            return context
                .violation(format_args!("a store at {offset:#x} is in no allocated UAR"));
        };
        let word = data.first_chunk().copied().map(u32::from_be_bytes);
        let double_word = data.first_chunk().copied().map(u64::from_be_bytes);
        match (register, word, double_word) {
            (UAR_SEND.., _, Some(_)) if register.is_multiple_of(SEND_REGISTER) => {
                let doorbell = Doorbell::new(uar, data, self.config.blueflame);
                if !self.qps.ring(context, &doorbell) && !ethernet::ring(self, context, &doorbell) {
                    let number = doorbell.queue();
                    context.violation(format_args!("a doorbell names no send queue: {number:#x}"));
                }
            }
            // The rest of a BlueFlame copy whose first piece has acted as a plain doorbell.
            (UAR_SEND.., _, Some(_)) => {}
            (UAR_CQ_ARM, _, Some(request)) => self.objects.arm_cq(context, uar, request),
            (UAR_EQ_ARM | UAR_EQ_UPDATE, Some(index), None) => {
                self.objects.eqs.doorbell(context, uar, index, register == UAR_EQ_ARM);
            }
            _ => context.violation(format_args!(
                "a UAR takes no store of {} bytes at {register:#x}",
                data.len()
            )),
        }
    }
}

impl Default for ConnectX5 {
    fn default() -> Self {
        Self::new(Config::default())
    }
}

impl Model for ConnectX5 {
    fn pci(&self) -> PciDescription {
        let device =
            if self.config.virtual_function { VIRTUAL_FUNCTION } else { PHYSICAL_FUNCTION };
        PciDescription {
            id: PciId { vendor: VENDOR, device },
            subsystem: PciId { vendor: VENDOR, device: 0x0007 },
            class: match self.config.link {
                LinkType::Ethernet => 0x02_00_00,
                LinkType::InfiniBand => 0x02_07_00,
            },
            revision: 0,
            bar_sizes: vec![uar::BAR_SIZE],
            msix: Msix { vectors: eq::VECTORS, bar: 0, table: 0x2000, pending: 0x3000 },
            vendor_capability: !self.config.virtual_function,
        }
    }

    fn link_type(&self) -> LinkType {
        self.config.link
    }

    fn reset(&mut self, context: &mut Context) {
        let fresh = Self::new(self.config.clone());
        self.faults = std::mem::replace(self, fresh).faults.after_reset();
        if context.splits_stores() {
            self.capabilities.withdraw_blueflame();
        }
        self.stop_running(context);
        self.phase = Phase::Disabled;
        self.segment.start_booting(context.now());
    }

    fn read_bar(&mut self, context: &mut Context, _bar: u8, offset: u64, data: &mut [u8]) {
        self.read_segment(context, offset, data);
    }

    #[inline]
    fn write_bar(&mut self, context: &mut Context, _bar: u8, offset: u64, data: &[u8]) {
        if offset < segment::SIZE {
            self.write_segment(context, offset as usize, data);
        } else if context.bus_master() && !self.segment.is_disabled() {
            self.write_uar(context, offset, data);
        }
    }

    #[inline]
    fn receive(&mut self, context: &mut Context, frame: &[u8]) {
        if self.phase == Phase::Running && !self.faults.holds_back(context.now(), frame) {
            self.receive_frame(context, frame);
        }
    }

    fn step(&mut self, context: &mut Context) -> Deadline {
        let commands = if self.faults.is_fatal() { None } else { self.step_commands(context) };
        if let Some(end) = self.faults.dma_delayed(context.now()) {
            return earliest(commands, Some(end));
        }
        while let Some(frame) = self.faults.next_held_frame() {
            self.receive(context, &frame);
        }
        let link = match self.config.link {
            LinkType::Ethernet => ethernet::step(self, context),
            LinkType::InfiniBand => infiniband::step(self, context),
        };
        let queue_pairs = self.step_queue_pairs(context);
        let events = self.objects.step_moderation(context);
        [commands, link, queue_pairs, events].into_iter().flatten().min()
    }

    fn link_changed(&mut self, context: &mut Context) {
        match self.config.link {
            LinkType::Ethernet if context.link_up() => self.port_event(context, PortChange::Active),
            LinkType::Ethernet => {
                self.ethernet.statistics.link_downs += 1;
                self.port_event(context, PortChange::Down);
            }
            LinkType::InfiniBand => self.infiniband.set_carrier(context.link_up()),
        }
    }

    fn firmware_pages(&self) -> usize {
        self.pages.held()
    }
}
