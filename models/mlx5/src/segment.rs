//! The initial segment: the registers at the start of BAR 0.

use std::time::Duration;

use hcakit_hal::Iova;
use hcakit_layouts::Layout;
use hcakit_layouts::mlx5::HealthBuffer;
use hcakit_layouts::mlx5::registers::{InitialSegment, register_of};
use hcakit_model_core::{Context, Model};

use crate::firmware::queue::{LOG_SLOTS, LOG_STRIDE};
use crate::{ConnectX5, clock};

pub(crate) const SIZE: u64 = InitialSegment::SIZE as u64;

const QUEUE_HIGH: usize = register_of("cmdq_addr_h");
const QUEUE_LOW: usize = register_of("cmdq_addr_31_12");
const DOORBELL: usize = register_of("cmd_dbell");

/// States of the interface.
const FULL_DRIVER: u8 = 0;
const DISABLED: u8 = 1;
const SOFTWARE_RESET: u8 = 7;

const FIRMWARE: [u16; 3] = [16, 35, 4030];
const INTERFACE_REVISION: u16 = 5;
/// How long `initializing` is set after a reset, and after the queue's address is written.
const BOOT_TIME: Duration = Duration::from_millis(3);
const QUEUE_TIME: Duration = Duration::from_micros(200);

#[derive(Debug, Default)]
pub(crate) struct Segment {
    busy_until: Duration,
    queue_high: u32,
    queue_low: u32,
    interface: u8,
}

impl Segment {
    pub(crate) fn start_booting(&mut self, now: Duration) {
        self.busy_until = now + BOOT_TIME;
    }

    /// Whether the driver has stopped the function through this segment.
    pub(crate) fn is_disabled(&self) -> bool {
        self.interface == DISABLED
    }
}

impl ConnectX5 {
    pub(crate) fn read_segment(&self, context: &Context, offset: u64, data: &mut [u8]) {
        let now = context.now();
        let [major, minor, subminor] = FIRMWARE;
        let mut registers = InitialSegment::ZERO;
        registers.set_fw_major(major);
        registers.set_fw_minor(minor);
        registers.set_fw_subminor(subminor);
        registers.set_cmd_interface_rev(INTERFACE_REVISION);
        registers.set_cmdq_addr_h(self.segment.queue_high);
        registers.set_cmdq_addr_31_12(self.segment.queue_low);
        registers.set_nic_interface(self.segment.interface);
        registers.set_log_cmdq_size(LOG_SLOTS);
        registers.set_log_cmdq_stride(LOG_STRIDE);
        registers.set_busy(now < self.segment.busy_until);
        registers.set_heartbeat(self.faults.last_heartbeat(now).as_millis() as u32 & 0xff_ffff);
        registers.set_internal_timer_h((clock::ticks(now) >> 32) as u32);
        registers.set_internal_timer_l(clock::ticks(now) as u32);
        if self.config.real_time_clock {
            registers.set_real_time_h((clock::real_time(now) >> 32) as u32);
            registers.set_real_time_l(clock::real_time(now) as u32);
        }
        if let Some(syndrome) = self.faults.syndrome() {
            registers
                .set_health(HealthBuffer::ZERO.with_synd(syndrome).with_rfr(true).with_valid(true));
        }
        match registers.bytes().get(offset as usize..offset as usize + data.len()) {
            Some(bytes) => data.copy_from_slice(bytes),
            None => context.violation(format_args!("nothing can be read at {offset:#x} in BAR 0")),
        }
    }

    pub(crate) fn write_segment(&mut self, context: &mut Context, offset: usize, data: &[u8]) {
        if data.len() != 4 || ![QUEUE_HIGH, QUEUE_LOW, DOORBELL].contains(&offset) {
            let len = data.len();
            return context.violation(format_args!("{len} bytes cannot be stored at {offset:#x}"));
        }
        let mut written = InitialSegment::ZERO;
        written.0[offset..][..4].copy_from_slice(data);
        // rdma-core may store the high half second, which is harmless if it changes nothing.
        let idle = offset == QUEUE_HIGH && written.cmdq_addr_h() == self.segment.queue_high;
        if context.now() < self.segment.busy_until && !idle {
            return context.violation(format_args!("a store at {offset:#x} while initializing"));
        }
        match (offset, written.nic_interface()) {
            (QUEUE_HIGH, _) => self.segment.queue_high = written.cmdq_addr_h(),
            // This store makes firmware take the address, so the high half must come first.
            (QUEUE_LOW, FULL_DRIVER) => {
                self.segment.queue_low = written.cmdq_addr_31_12();
                self.segment.interface = FULL_DRIVER;
                self.segment.busy_until = context.now() + QUEUE_TIME;
                let (high, low) = (self.segment.queue_high, self.segment.queue_low);
                self.commands.address = Some(Iova(u64::from(high) << 32 | u64::from(low) << 12));
            }
            // Either ends everything, and a driver waits to read that the interface is disabled.
            (QUEUE_LOW, DISABLED | SOFTWARE_RESET) => {
                self.reset(context);
                self.segment.interface = DISABLED;
            }
            (QUEUE_LOW, state) => context.violation(format_args!("no interface state is {state}")),
            _ if context.bus_master() => self.commands.ring(context, written.cmd_dbell()),
            _ => context.violation("a command was rung while bus mastering was off"),
        }
    }
}
