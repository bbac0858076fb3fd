//! From a function that has been reset to one that carries traffic, and back.

use std::sync::Arc;
use std::sync::atomic::AtomicU8;

use hcakit_hal::{PciFunction, config};
use hcakit_layouts::Layout;
use hcakit_layouts::mlx5::{
    DisableHcaIn, EnableHcaIn, InitHcaIn, Opcode, QueryAdapterIn, QueryAdapterOut, QueryIssiIn,
    QueryIssiOut, Register, RegisterHostEndianness, SetIssiIn, TeardownHcaIn,
};
use hcakit_verbs::driver::Kept;
use hcakit_verbs::{AdapterInfo, Error, Push, Result};
use parking_lot::Mutex;

use crate::Options;
use crate::blueflame::Mode;
use crate::capabilities::{self, Capabilities};
use crate::counters::Counters;
use crate::ethernet::Steering;
use crate::firmware::{EVENTS, Firmware, Stage};
use crate::port::Port;
use crate::products::product;
use crate::uar::{Uar, Uars};

const LOG_EVENT_QUEUE: u8 = 12;

/// A running adapter. Each object holds it, so it is closed after the last.
#[derive(Debug)]
pub(crate) struct Hca {
    pub firmware: Arc<Firmware>,
    pub caps: Capabilities,
    pub info: AdapterInfo,
    pub port: Port,
    pub steering: Steering,
    pub uars: Uars,
    /// Where event and completion queues are armed.
    pub control_uar: Arc<Uar>,
    event_eq: u8,
    pub completion_eq: u8,
    pub counters: Counters,
    pub blueflame: Option<Mode>,
    pub keys_made: AtomicU8,
    pub companions: Mutex<Vec<Kept>>,
}

impl Hca {
    /// If a step fails, dropping the firmware resets the function.
    pub fn open(function: Arc<dyn PciFunction>, options: &Options) -> Result<Self> {
        let id = config::id(&*function)?;
        let product = product(id).ok_or_else(|| {
            Error::Invalid(format!("{} is no ConnectX-4 or later: {id:x?}", function.name()))
        })?;
        let firmware = Arc::new(Firmware::start(function.clone())?);

        let embedded_cpu = firmware.greeting.embedded_cpu;
        firmware
            .tell(Opcode::EnableHca, EnableHcaIn::ZERO.with_embedded_cpu_function(embedded_cpu))?;
        choose_interface_step(&firmware)?;
        firmware.give_startup_pages(Stage::Boot)?;

        // The card has one such register, which belongs to its physical functions. Zero is little.
        if !product.virtual_function {
            firmware.write_register(Register::HostEndianness, RegisterHostEndianness::ZERO)?;
        }
        capabilities::negotiate(&firmware)?;
        firmware.give_startup_pages(Stage::Init)?;
        let owner = if capabilities::wants_owner_id(&firmware)? { fastrand::u128(1..) } else { 0 };
        firmware.tell(Opcode::InitHca, InitHcaIn::ZERO.with_sw_owner_id(owner.to_be_bytes()))?;
        let caps = Capabilities::query(&firmware)?;

        // Any later command may wait for pages, and firmware asks for those through this queue.
        let uars = Uars::new(&caps.general);
        let control_uar = uars.allocate(&firmware)?;
        let log_size = LOG_EVENT_QUEUE.min(caps.general.log_max_eq_sz());
        let event_eq = firmware.create_eq(&control_uar, log_size, EVENTS)?;
        let completion_eq = firmware.create_eq(&control_uar, log_size, &[])?;
        let counters = Counters::new(&firmware, &caps.general)?;

        let (port, node_guid) = Port::raise(&firmware, &caps, product.virtual_function, options)?;

        let board: QueryAdapterOut = firmware.ask(Opcode::QueryAdapter, QueryAdapterIn::ZERO)?;
        let board_id = board.query_adapter_struct().vsd_contd_psid();
        let board_id = board_id.split(|byte| *byte == 0).next().unwrap_or_default();
        let info = AdapterInfo {
            name: function.name().into(),
            family: "mlx5",
            product: product.name,
            vendor_id: id.vendor,
            device_id: id.device,
            virtual_function: product.virtual_function,
            firmware: firmware.greeting.version.clone(),
            board_id: board_id.trim_ascii().escape_ascii().to_string(),
            node_guid,
            numa_node: function.numa_node(),
            link_layer: caps.link_layer(),
            clock_khz: match caps.lacks_free_running_clock() {
                true => 0,
                false => caps.general.device_frequency_khz(),
            },
            push: Push::NotRequested,
            features: caps.features(),
            limits: caps.limits(),
        };
        Ok(Self {
            firmware,
            caps,
            info,
            port,
            steering: Steering::default(),
            uars,
            control_uar,
            event_eq,
            completion_eq,
            counters,
            blueflame: None,
            keys_made: AtomicU8::new(0),
            companions: Mutex::default(),
        })
    }

    fn close(&self) -> Result<()> {
        let firmware = &self.firmware;
        self.counters.free(firmware)?;
        for eq in [self.completion_eq, self.event_eq] {
            firmware.forget_eq(eq);
            firmware.destroy(Opcode::DestroyEq, eq.into())?;
        }
        self.uars.free_all(firmware)?;
        firmware.tell(Opcode::TeardownHca, TeardownHcaIn::ZERO)?;
        firmware.reclaim_pages()?;
        let embedded_cpu = firmware.greeting.embedded_cpu;
        firmware.tell(
            Opcode::DisableHca,
            DisableHcaIn::ZERO.with_embedded_cpu_function(embedded_cpu),
        )?;
        firmware.stop()
    }
}

impl Drop for Hca {
    fn drop(&mut self) {
        let companions = std::mem::take(self.companions.get_mut());
        if self.firmware.check_process().is_err() {
            // They may be threads, which a forked child does not have.
            return std::mem::forget(companions);
        }
        drop(companions);
        if let Err(error) = self.close() {
            self.firmware.give_up(error.to_string());
        }
    }
}

/// Moves to step 1 of the command interface, which every layout here assumes.
fn choose_interface_step(firmware: &Firmware) -> Result<()> {
    let steps = match firmware.ask::<QueryIssiOut>(Opcode::QueryIssi, QueryIssiIn::ZERO) {
        Ok(answer) => answer.supported_issi_dw0(),
        // The oldest firmware has only step 0, and does not know the question.
        Err(Error::Firmware { status_name: "BAD_OP_ERR", .. }) => 1,
        Err(error) => return Err(error),
    };
    if steps & 1 << 1 == 0 {
        return Err(Error::Unsupported(
            "step 1 of the command interface; update its firmware".into(),
        ));
    }
    firmware.tell(Opcode::SetIssi, SetIssiIn::ZERO.with_current_issi(1))
}
