//! What the adapter offers, and the few choices that a driver has.

use hcakit_layouts::Layout;
use hcakit_layouts::mlx5::{AtomicCaps, CmdHcaCap, QueryHcaCapIn, RoceCap};
use hcakit_model_core::LinkType;

use super::{Command, Outcome, Refusal};
use crate::objects::{cq, eq, key, ring, srq, uar};
use crate::{Config, clock, ethernet, infiniband, objects, port, qp};

const GENERAL: u16 = 0;
const ATOMIC: u16 = 3;
const ROCE: u16 = 4;

/// Where the capabilities start in a command's input or output.
const BODY: usize = 16;
/// Signatures are made but not checked until the driver chooses, and then are off or both.
const SIGN_ONLY: u8 = 1;
const SIGN_AND_CHECK: u8 = 3;
/// Values of a timestamp capability.
const FREE_RUNNING: u8 = 0;
const REAL_TIME: u8 = 1;

#[derive(Clone, Debug)]
pub(crate) struct Groups {
    pub(crate) general: CmdHcaCap,
    pub(crate) atomic: AtomicCaps,
    pub(crate) roce: RoceCap,
}

#[derive(Debug)]
pub(crate) struct Capabilities {
    link: LinkType,
    inline_header: bool,
    maximum: Groups,
    pub(crate) current: Groups,
}

impl Capabilities {
    pub(crate) fn new(config: &Config) -> Self {
        let maximum = Groups { general: general(config), atomic: atomic(), roce: roce(config) };
        Self::starting_from(config.link, config.inline_header, maximum)
    }

    /// Forgets the driver's choices.
    pub(super) fn restore_defaults(&mut self) {
        *self = Self::starting_from(self.link, self.inline_header, self.maximum.clone());
    }

    fn starting_from(link: LinkType, inline_header: bool, maximum: Groups) -> Self {
        let mut current = maximum.clone();
        current.general.set_log_max_qp(14);
        current.general.set_cmdif_checksum(SIGN_ONLY);
        current.general.set_uar_4k(false);
        current.general.set_log_uar_page_sz(0);
        current.roce.set_sw_r_roce_src_udp_port(false);
        Self { link, inline_header, maximum, current }
    }

    /// For a host that cannot deliver a WQE in one store.
    pub(crate) fn withdraw_blueflame(&mut self) {
        self.maximum.general.set_bf(false);
        self.current.general.set_bf(false);
    }

    pub(super) fn checks_signatures(&self) -> bool {
        self.current.general.cmdif_checksum() == SIGN_AND_CHECK
    }

    pub(super) fn query(&self, command: &mut Command<'_>) -> Outcome {
        let input: QueryHcaCapIn = command.input()?;
        supported!(input => opcode, op_mod);
        let groups = if input.op_mod() & 1 == 1 { &self.current } else { &self.maximum };
        let group = input.op_mod() >> 1;
        let body = match (group, self.link) {
            (GENERAL, _) => Some(groups.general.bytes().to_vec()),
            (ATOMIC, _) => Some(groups.atomic.bytes().to_vec()),
            (ROCE, LinkType::Ethernet) => Some(groups.roce.bytes().to_vec()),
            (_, LinkType::Ethernet) => ethernet::capability_group(group, self.inline_header),
            (_, LinkType::InfiniBand) => None,
        };
        command.reply_at(BODY, &body.ok_or_else(|| no_such_group(group))?)
    }

    pub(super) fn set(&mut self, command: &Command<'_>) -> Outcome {
        let input: QueryHcaCapIn = command.input()?;
        supported!(input => opcode, op_mod);
        match (input.op_mod() >> 1, self.link) {
            (GENERAL, _) => self.set_general(command.input_at(BODY)?),
            (ATOMIC, _) => {
                let mode = command.input_at::<AtomicCaps>(BODY)?.atomic_req_8b_endianness_mode();
                require!(mode <= 1, BadParamErr, "no such byte order for atomics: {mode}");
                self.current.atomic.set_atomic_req_8b_endianness_mode(mode);
                Ok(())
            }
            (ROCE, LinkType::Ethernet) => {
                let wanted: RoceCap = command.input_at(BODY)?;
                let choice = wanted.sw_r_roce_src_udp_port();
                self.current.roce =
                    unchanged(self.current.roce.with_sw_r_roce_src_udp_port(choice), wanted)?;
                Ok(())
            }
            (group, _) => Err(no_such_group(group)),
        }
    }

    fn set_general(&mut self, wanted: CmdHcaCap) -> Outcome {
        let mut allowed = self.current.general;
        macro_rules! up_to_maximum {
            ($($field:ident),+) => {pastey::paste! {$(
                let (asked, most) = (wanted.$field(), self.maximum.general.$field());
                require!(asked <= most, BadParamErr, "{} is {asked}, over {most}", stringify!($field));
                allowed.[<set_ $field>](asked);
            )+}};
        }
        up_to_maximum!(log_max_qp, cmdif_checksum, uar_4k, log_uar_page_sz, pkey_table_size);
        let general = unchanged(allowed, wanted)?;
        let sharing = if general.uar_4k() { general.log_uar_page_sz() } else { 0 };
        self.current.general = general.with_num_of_uars_per_page(1 << sharing);
        Ok(())
    }
}

/// Refuses capabilities that differ from `allowed`, which holds every change that a driver may make.
fn unchanged<L: Layout>(allowed: L, wanted: L) -> Outcome<L> {
    let mut changed = wanted;
    changed.bytes_mut().iter_mut().zip(allowed.bytes()).for_each(|(bits, old)| *bits ^= old);
    let same = changed.bytes() == L::ZERO.bytes();
    require!(same, BadParamErr, "read-only capabilities differ in these bits: {changed:?}");
    Ok(allowed)
}

#[track_caller]
fn no_such_group(group: u16) -> Refusal {
    let status = hcakit_layouts::mlx5::Status::BadParamErr;
    Refusal::misuse(status, format_args!("capability group {group:#x} is not offered"))
}

fn timestamps(config: &Config) -> u8 {
    if config.real_time_clock { REAL_TIME } else { FREE_RUNNING }
}

fn general(config: &Config) -> CmdHcaCap {
    let on_ethernet = config.link == LinkType::Ethernet;
    let common = CmdHcaCap::ZERO
        // The function
        .with_num_ports(1)
        .with_port_type(on_ethernet.into())
        .with_cmdif_checksum(SIGN_AND_CHECK)
        .with_fast_teardown(true)
        .with_driver_version(true)
        .with_umem_uid_0(true)
        .with_log_pg_sz(12)
        .with_device_frequency_khz(clock::KHZ)
        .with_device_frequency_mhz(clock::KHZ / 1000)
        .with_sq_ts_format(timestamps(config))
        .with_rq_ts_format(timestamps(config))
        // UARs
        .with_uar_sz((uar::BAR_SIZE >> 20).ilog2() as u8)
        .with_uar_4k(config.uar_4k)
        .with_log_uar_page_sz(4)
        .with_num_of_uars_per_page(1)
        .with_bf(true)
        .with_log_bf_reg_size(uar::LOG_SEND_REGISTER_PAIR)
        // Domains and keys
        .with_log_max_pd(objects::LOG_MAX_PDS)
        .with_log_max_mkey(key::LOG_MAX_KEYS)
        .with_log_max_mrw_sz(64)
        .with_log_max_klm_list_size(16)
        .with_umr_extended_translation_offset(true)
        .with_umr_indirect_mkey_disabled(true)
        .with_repeated_block_disabled(true)
        .with_relaxed_ordering_write(true)
        .with_relaxed_ordering_read(!config.older_keys)
        .with_relaxed_ordering_read_pci_enabled(config.older_keys)
        .with_umr_modify_entity_size_disabled(config.older_keys)
        .with_relaxed_ordering_write_umr(true)
        .with_relaxed_ordering_read_umr(true)
        // Event and completion queues
        .with_log_max_eq(eq::LOG_MAX_QUEUES)
        .with_log_max_eq_sz(eq::LOG_MAX_ENTRIES)
        .with_log_max_cq(cq::LOG_MAX_QUEUES)
        .with_log_max_cq_sz(cq::LOG_MAX_ENTRIES)
        .with_cqe_version(1)
        .with_cq_oi(true)
        .with_cq_moderation(true)
        // Queue pairs
        .with_rc(true)
        .with_uc(true)
        .with_ud(true)
        .with_atomic(true)
        .with_roce(on_ethernet)
        .with_fl_rc_qp_when_roce_disabled(on_ethernet && config.forced_loopback)
        .with_log_max_qp(qp::LOG_MAX_QUEUES)
        .with_log_max_qp_sz(ring::LOG_MAX_ENTRIES)
        .with_max_wqe_sz_sq(ring::MAX_SEND_WQE as u16)
        .with_max_wqe_sz_rq(ring::MAX_RECEIVE_WQE as u16)
        .with_log_max_msg(qp::LOG_MAX_MESSAGE)
        .with_log_max_ra_req_qp(qp::LOG_MAX_READS)
        .with_log_max_ra_res_qp(qp::LOG_MAX_READS)
        .with_local_ca_ack_delay(16)
        .with_sctr_data_cqe(true)
        .with_log_max_srq(srq::LOG_MAX_QUEUES)
        .with_log_max_rmp(srq::LOG_MAX_QUEUES)
        .with_log_max_srq_sz(ring::LOG_MAX_ENTRIES)
        .with_log_max_mcg(qp::LOG_MAX_GROUPS)
        .with_max_qp_mcg(qp::MAX_GROUP_MEMBERS as u32)
        .with_block_lb_mc(true)
        // Counters
        .with_max_qp_cnt(objects::MAX_COUNTER_SETS as u16)
        .with_out_of_seq_cnt(true)
        .with_retransmission_q_counters(true)
        .with_enhanced_error_q_counters(true)
        .with_rts2rts_qp_counters_set_id(true);
    if on_ethernet {
        ethernet::advertise(common, config)
    } else {
        infiniband::advertise(common, config)
    }
}

fn atomic() -> AtomicCaps {
    const COMPARE_AND_SWAP: u16 = 1 << 0;
    const FETCH_AND_ADD: u16 = 1 << 1;
    const EIGHT_BYTES: u16 = 1 << 3;
    AtomicCaps::ZERO
        .with_supported_atomic_req_8b_endianness_mode_1(true)
        .with_atomic_operations(COMPARE_AND_SWAP | FETCH_AND_ADD)
        .with_atomic_size_qp(EIGHT_BYTES)
}

fn roce(config: &Config) -> RoceCap {
    const IPV4_AND_IPV6: u8 = 0b110;
    RoceCap::ZERO
        .with_roce_version(1 << port::ROCE_V2)
        .with_l3_type(IPV4_AND_IPV6)
        .with_roce_address_table_size(port::ROCE_ADDRESSES as u16)
        .with_r_roce_dest_udp_port(4791)
        .with_r_roce_min_src_udp_port(port::MIN_UDP_SOURCE_PORT)
        .with_r_roce_max_src_udp_port(u16::MAX)
        .with_sw_r_roce_src_udp_port(true)
        .with_fl_rc_qp_when_roce_disabled(config.forced_loopback)
        .with_fl_rc_qp_when_roce_enabled(config.forced_loopback)
        .with_qp_ts_format(timestamps(config))
}
