//! The initial segment of BAR 0: firmware's state, the command queue's registers and health.

use std::time::Duration;

use hcakit_hal::{Iova, PciFunction, Window, barrier};
use hcakit_layouts::Layout;
use hcakit_layouts::mlx5::HealthBuffer;
use hcakit_layouts::mlx5::registers::{InitialSegment, register_of};
use hcakit_verbs::{Error, Result, Ticks};

const VERSION: usize = register_of("fw_major");
const REVISION: usize = register_of("cmd_interface_rev");
const QUEUE_HIGH: usize = register_of("cmdq_addr_h");
const QUEUE_LOW: usize = register_of("cmdq_addr_31_12");
const DOORBELL: usize = register_of("cmd_dbell");
const BUSY: usize = register_of("busy");
const HEALTH: usize = register_of("health");
const TIMEOUTS: usize = register_of("cmd_exec_to");
const HEARTBEAT: usize = register_of("heartbeat");
const FREE_RUNNING: usize = register_of("internal_timer_h");
const REAL_TIME: usize = register_of("real_time_h");

const INTERFACE_DISABLED: u8 = 1;
const INTERFACE_RESETTING: u8 = 7;

/// What firmware says once it has booted.
#[derive(Debug)]
pub(crate) struct Greeting {
    pub version: String,
    pub interface_revision: u16,
    /// Whether this driver runs on a BlueField's own processor.
    pub embedded_cpu: bool,
    pub log_slots: u8,
    pub log_stride: u8,
    pub queue_timeout: Duration,
    pub command_timeout: Duration,
}

#[derive(Debug)]
pub(crate) struct Initial(Window);

impl Initial {
    pub fn map(function: &dyn PciFunction) -> Result<Self> {
        Ok(Self(function.map_registers(0, 0, REAL_TIME + 8)?))
    }

    /// A copy of the segment in which only the registers at `offsets` have been read.
    fn read(&self, offsets: impl IntoIterator<Item = usize>) -> InitialSegment {
        let mut segment = InitialSegment::ZERO;
        for offset in offsets {
            segment.0[offset..][..4].copy_from_slice(&self.0.read32(offset));
        }
        segment
    }

    pub fn is_gone(&self) -> bool {
        self.0.read32(VERSION) == [0xff; 4]
    }

    pub fn is_busy(&self) -> bool {
        self.read([BUSY]).busy()
    }

    pub fn greeting(&self) -> Greeting {
        let segment = self.read([VERSION, REVISION, QUEUE_LOW, BUSY, TIMEOUTS, TIMEOUTS + 4]);
        let (major, minor, subminor) =
            (segment.fw_major(), segment.fw_minor(), segment.fw_subminor());
        // Older firmware publishes no limits of its own.
        let limit = |register: u32, default: u64| {
            let unit = [1, 1000, 60_000, 3_600_000][(register >> 29 & 3) as usize];
            Duration::from_millis((u64::from(register & 0xf_ffff) * unit).max(default))
        };
        Greeting {
            version: format!("{major}.{minor}.{subminor:04}"),
            interface_revision: segment.cmd_interface_rev(),
            embedded_cpu: segment.embedded_cpu(),
            log_slots: segment.log_cmdq_size(),
            log_stride: segment.log_cmdq_stride(),
            queue_timeout: limit(segment.cmd_q_init_to(), 2000),
            command_timeout: limit(segment.cmd_exec_to(), 60_000),
        }
    }

    /// Firmware acts on the low half, so that goes last.
    pub fn publish_queue(&self, queue: Iova) {
        barrier::publish();
        self.0.write32(QUEUE_HIGH, ((queue.0 >> 32) as u32).to_be_bytes());
        self.0.write32(QUEUE_LOW, (queue.0 as u32).to_be_bytes());
    }

    pub fn ring(&self, slot: u32) {
        barrier::publish();
        self.0.write32(DOORBELL, (1u32 << slot).to_be_bytes());
    }

    pub fn heartbeat(&self) -> u32 {
        self.read([HEARTBEAT]).heartbeat()
    }

    /// Its halves are read apart, so the low one is read again if it carried in between.
    pub fn clock(&self, real_time: bool) -> Result<Ticks> {
        let at = if real_time { REAL_TIME } else { FREE_RUNNING };
        let read = |offset| u64::from(u32::from_be_bytes(self.0.read32(offset)));
        let (before, low, high) = (read(at), read(at + 4), read(at));
        match high << 32 | if high == before { low } else { read(at + 4) } {
            u64::MAX => Err(Error::Failed(GONE.into())),
            ticks => Ok(Ticks(ticks)),
        }
    }

    /// Why firmware will not work again, if it will not.
    pub fn fatal_sign(&self) -> Option<String> {
        if self.is_gone() {
            return Some(GONE.into());
        }
        // The last two registers of the health buffer hold its verdict.
        let verdict = HEALTH + HealthBuffer::SIZE - 8;
        let segment = self.read([QUEUE_LOW, verdict, verdict + 4]);
        let health = segment.health();
        match segment.nic_interface() {
            _ if health.synd() != 0 && health.rfr() => Some(format!(
                "firmware asks for a reset, with syndrome {:#x} and extended syndrome {:#x}",
                health.synd(),
                health.ext_synd(),
            )),
            INTERFACE_DISABLED => Some("firmware has disabled the function".into()),
            INTERFACE_RESETTING => Some("another function is resetting the card".into()),
            _ => None,
        }
    }
}

pub(crate) const GONE: &str = "its registers read as all ones, so it has left the PCI bus";
