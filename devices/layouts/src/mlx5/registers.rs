//! BAR 0: the initial segment and the user access regions (UARs).

use super::HealthBuffer;
use crate::Layout;

/// The adapter's own page, whatever the host's.
pub const PAGE: usize = 4096;

/// In a UAR: arms a completion queue.
pub const UAR_CQ_ARM: usize = 0x20;
/// In a UAR: reports an event queue's consumer index and arms it.
pub const UAR_EQ_ARM: usize = 0x40;
/// In a UAR: reports an event queue's consumer index only.
pub const UAR_EQ_UPDATE: usize = 0x48;
/// In a UAR: the first send register.
pub const UAR_SEND: usize = 0x800;

/// The register of BAR 0 that holds a field of [`InitialSegment`]. Use it in constants, where a
/// wrong name fails the build.
pub const fn register_of(field: &str) -> usize {
    let mut fields = InitialSegment::DESCRIPTION.fields;
    while !fields[0].name.eq_ignore_ascii_case(field) {
        fields = fields.split_at(1).1;
    }
    fields[0].offset / 32 * 4
}

layouts! {
    /// The start of BAR 0. It is accessed a 32-bit register at a time.
    InitialSegment("mlx5_init_seg", 0x10080) {
        fw_minor: u16 = 0x0 + 16 in "fw_rev",
        fw_major: u16 = 0x10 + 16 in "fw_rev",
        cmd_interface_rev: u16 = 0x20 + 16 in "cmdif_rev_fw_sub",
        fw_subminor: u16 = 0x30 + 16 in "cmdif_rev_fw_sub",
        cmdq_addr_h: u32 = 0x80 + 32,
        cmdq_addr_31_12: u32 = 0xa0 + 20 in "cmdq_addr_l_sz",
        /// It is 0 for a full driver, 1 for disabled and 7 for a software reset.
        nic_interface: u8 = 0xb5 + 3 in "cmdq_addr_l_sz",
        log_cmdq_size: u8 = 0xb8 + 4 in "cmdq_addr_l_sz",
        log_cmdq_stride: u8 = 0xbc + 4 in "cmdq_addr_l_sz",
        cmd_dbell: u32 = 0xc0 + 32,
        busy: bool = 0xfe0 + 1 in "initializing",
        embedded_cpu: bool = 0xfe8 + 1 in "initializing",
        health: HealthBuffer = 0x1000 + 512,
        cmd_exec_to: u32 = 0x7fc0 + 32,
        cmd_q_init_to: u32 = 0x7fe0 + 32,
        internal_timer_h: u32 = 0x8000 + 32,
        internal_timer_l: u32 = 0x8020 + 32,
        heartbeat: u32 = 0x8088 + 24 in "health_counter",
        real_time_h: u32 = 0x8200 + 32,
        real_time_l: u32 = 0x8220 + 32,
    }
}
