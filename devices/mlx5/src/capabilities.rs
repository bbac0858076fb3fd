//! What firmware can do, and what this driver asks of it.

use hcakit_layouts::Layout;
use hcakit_layouts::mlx5::ethernet::{
    FlowTableNicCap, FlowTablePropLayout, PerProtocolNetworkingOffloadCaps,
};
use hcakit_layouts::mlx5::{AtomicCaps, CmdHcaCap, CmdOut, Opcode, QueryHcaCapIn, RoceCap};
use hcakit_verbs::driver::SendLedger;
use hcakit_verbs::{Error, Features, Limits, LinkLayer, Result};

use crate::firmware::{Command, Firmware};
use crate::rings::{SEGMENT, inline_capacity};

/// The bytes of a capability in a command, whatever its layout uses.
const CAPABILITY: usize = 4096;
/// More queue pairs cost firmware pages that few programs would use.
const LOG_QUEUE_PAIRS: u8 = 18;
const SIGN_AND_VERIFY: u8 = 3;
const HOST_BYTE_ORDER: u8 = 1;
/// The bit for 8 bytes among the sizes of an atomic, and the mode that selects it.
pub(crate) const ATOMIC_8_BYTES: u8 = 3;

trait Capability: Layout {
    const KIND: u16;
}

impl Capability for CmdHcaCap {
    const KIND: u16 = 0;
}

impl Capability for PerProtocolNetworkingOffloadCaps {
    const KIND: u16 = 1;
}

impl Capability for AtomicCaps {
    const KIND: u16 = 3;
}

impl Capability for RoceCap {
    const KIND: u16 = 4;
}

impl Capability for FlowTableNicCap {
    const KIND: u16 = 7;
}

fn query<C: Capability>(firmware: &Firmware, current: bool) -> Result<C> {
    let input = QueryHcaCapIn::ZERO.with_op_mod(C::KIND << 1 | u16::from(current));
    let command = Command::new(Opcode::QueryHcaCap, input).expecting(CAPABILITY);
    Ok(firmware.run::<CmdOut>(&command)?.body())
}

/// Writes back the current values as `edit` changes them, given the maximum ones.
fn adjust<C: Capability>(firmware: &Firmware, edit: impl FnOnce(C, C) -> C) -> Result<C> {
    let (current, most) = (query::<C>(firmware, true)?, query(firmware, false)?);
    let wanted = edit(current, most);
    if wanted.bytes() != current.bytes() {
        let input = QueryHcaCapIn::ZERO.with_op_mod(C::KIND << 1);
        firmware.run::<CmdOut>(
            &Command::new(Opcode::SetHcaCap, input).with_body(&wanted, CAPABILITY),
        )?;
    }
    Ok(wanted)
}

/// Tells firmware how to run. It must come before the init pages, whose number it changes.
pub(crate) fn negotiate(firmware: &Firmware) -> Result<()> {
    let general = adjust(firmware, |now: CmdHcaCap, most| {
        now.with_log_max_qp(most.log_max_qp().min(LOG_QUEUE_PAIRS))
            .with_pkey_table_size(0)
            .with_cmdif_checksum(most.cmdif_checksum())
            // UARs are reached through one mapping of the BAR, so the host's page size is no matter.
            .with_log_uar_page_sz(0)
            .with_roce(if now.roce_rw_supported() { most.roce() } else { now.roce() })
    })?;
    if general.atomic() {
        adjust(firmware, |now: AtomicCaps, _| {
            match now.supported_atomic_req_8b_endianness_mode_1() {
                true => now.with_atomic_req_8b_endianness_mode(HOST_BYTE_ORDER),
                false => now,
            }
        })?;
    }
    if general.roce() {
        adjust(firmware, |now: RoceCap, most| {
            now.with_sw_r_roce_src_udp_port(most.sw_r_roce_src_udp_port())
        })?;
    }
    Ok(())
}

/// Whether `INIT_HCA` wants to be told who owns the function.
pub(crate) fn wants_owner_id(firmware: &Firmware) -> Result<bool> {
    Ok(query::<CmdHcaCap>(firmware, true)?.sw_owner_id())
}

/// The values in force. A group that the adapter lacks is all zeros.
#[derive(Debug)]
pub(crate) struct Capabilities {
    pub general: CmdHcaCap,
    pub roce: RoceCap,
    atomic: AtomicCaps,
    pub offloads: PerProtocolNetworkingOffloadCaps,
    /// Those for received frames.
    pub flow_tables: FlowTablePropLayout,
}

impl Capabilities {
    pub fn query(firmware: &Firmware) -> Result<Self> {
        let general: CmdHcaCap = query(firmware, true)?;
        firmware.expect_signatures(general.cmdif_checksum() == SIGN_AND_VERIFY);
        if general.cqe_version() != 1 || general.log_pg_sz() > 12 {
            return Err(Error::Unsupported(
                "completions of version 1 on 4 KiB pages; update its firmware".into(),
            ));
        }
        let roce = if general.roce() { query(firmware, true)? } else { RoceCap::ZERO };
        let atomic = if general.atomic() { query(firmware, true)? } else { AtomicCaps::ZERO };
        let (offloads, tables) = match general.eth_net_offloads() && general.nic_flow_table() {
            true => (query(firmware, true)?, query(firmware, true)?),
            false => (PerProtocolNetworkingOffloadCaps::ZERO, FlowTableNicCap::ZERO),
        };
        let flow_tables = tables.flow_table_properties_nic_receive();
        Ok(Self { general, roce, atomic, offloads, flow_tables })
    }

    pub fn link_layer(&self) -> LinkLayer {
        if self.general.port_type() == 0 { LinkLayer::InfiniBand } else { LinkLayer::Ethernet }
    }

    /// Whether queue pairs can stamp completions only with the real-time clock.
    pub fn lacks_free_running_clock(&self) -> bool {
        const REAL_TIME_ONLY: u8 = 1;
        REAL_TIME_ONLY
            == match self.link_layer() {
                LinkLayer::Ethernet => self.roce.qp_ts_format(),
                LinkLayer::InfiniBand => self.general.sq_ts_format(),
            }
    }

    pub fn features(&self) -> Features {
        const COMPARE_SWAP_AND_FETCH_ADD: u16 = 0b11;
        let Self { general, roce, atomic, .. } = self;
        Features {
            unreliable_connected: general.uc(),
            datagrams: general.ud(),
            shared_receive_queues: general.log_max_srq_sz() > 0,
            atomics: atomic.atomic_operations() & COMPARE_SWAP_AND_FETCH_ADD
                == COMPARE_SWAP_AND_FETCH_ADD
                && atomic.atomic_size_qp() & 1 << ATOMIC_8_BYTES != 0
                && atomic.atomic_req_8b_endianness_mode() == HOST_BYTE_ORDER,
            // Each binding sets its own page size.
            fast_keys: !general.umr_modify_entity_size_disabled(),
            relaxed_ordering: general.relaxed_ordering_write()
                || general.relaxed_ordering_read()
                || general.relaxed_ordering_read_pci_enabled(),
            multicast: general.ud() && general.log_max_mcg() > 0,
            timestamps: general.device_frequency_khz() != 0 || self.lacks_free_running_clock(),
            raw_ethernet: self.link_layer() == LinkLayer::Ethernet
                && self.offloads.csum_cap()
                && self.flow_tables.ft_support(),
            loopback_without_link: self.link_layer() == LinkLayer::InfiniBand
                || roce.fl_rc_qp_when_roce_enabled(),
        }
    }

    /// Whether binding a key can give and take atomic access.
    pub fn binds_atomics(&self) -> bool {
        self.general.atomic() && !self.general.umr_modify_atomic_disabled()
    }

    /// The 16-byte segments of the largest send WQE, whose size field has six bits.
    pub fn send_segments(&self) -> u32 {
        (u32::from(self.general.max_wqe_sz_sq()) / SEGMENT).min(63)
    }

    pub fn limits(&self) -> Limits {
        let general = &self.general;
        let depth = power(general.log_max_qp_sz(), SendLedger::MAX_BLOCKS);
        let log_reads = general.log_max_ra_req_qp().min(general.log_max_ra_res_qp());
        let receive_parts = u32::from(general.max_wqe_sz_rq()) / SEGMENT;
        Limits {
            queue_pairs: power(general.log_max_qp(), 1 << 24),
            send_depth: depth,
            receive_depth: depth,
            inline_bytes: inline_capacity(self.send_segments(), false),
            datagram_inline_bytes: inline_capacity(self.send_segments(), true),
            // A read's WQE may not exceed 512 bytes.
            parts: 30
                .min(self.send_segments().saturating_sub(4))
                .min(receive_parts.saturating_sub(1)),
            completion_entries: power(general.log_max_cq_sz(), 1 << 22)
                .saturating_sub(crate::CompletionRing::SPARE),
            message_bytes: power(general.log_max_msg(), 1 << 30),
            read_depth: power(log_reads, 128) as u8,
        }
    }
}

/// Two to the power of `log`, but at most `most`.
pub(crate) fn power(log: u8, most: u32) -> u32 {
    1u32.checked_shl(log.into()).map_or(most, |value| value.min(most))
}
