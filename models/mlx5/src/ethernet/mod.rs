//! The Ethernet port's own queues, steering, offloads and counters.

mod flows;
mod hash;
mod headers;
mod l2_table;
mod offload;
mod queues;
mod receive;
mod routes;
mod send;
mod statistics;

use std::collections::VecDeque;

use hcakit_layouts::Layout;
use hcakit_layouts::mlx5::ethernet::{
    FlowTableFieldsSupported, FlowTableNicCap, FlowTablePropLayout,
    PerProtocolNetworkingOffloadCaps, PfccReg, Tirc, Tisc,
};
use hcakit_layouts::mlx5::{CmdHcaCap, Opcode, Register};
use hcakit_model_core::{Context, Direction};

use self::flows::Flows;
use self::routes::{LOG_MAX_OBJECTS, LOG_MAX_TABLE_SIZE};
pub(crate) use self::send::{ring, step};
pub(crate) use self::statistics::Class;
use crate::firmware::{Command, Outcome};
use crate::objects::Table;
use crate::objects::ring::LOG_MAX_ENTRIES;
use crate::port::{REGISTER_DATA, own_port};
use crate::{Config, ConnectX5};

/// It starts afresh at each reset and teardown.
#[derive(Debug)]
pub(crate) struct Ethernet {
    domains: Table<()>,
    tises: Table<Tisc>,
    tirs: Table<Tirc>,
    tables: Table<routes::QueueTable>,
    receive_queues: Table<receive::ReceiveQueue>,
    send_queues: Table<send::SendQueue>,
    flows: Flows,
    l2_table: l2_table::L2Table,
    pub(crate) statistics: statistics::Statistics,
    flow_control: PfccReg,
    /// The send queues that may have work.
    ready: VecDeque<u32>,
    /// Room that each received frame uses anew: for its TIRs with their flow tags, and for itself
    /// without its VLAN tag.
    chosen: Vec<(u32, u32)>,
    untagged: Vec<u8>,
}

impl Default for Ethernet {
    fn default() -> Self {
        // No two kinds share a number, and send queues share theirs with no queue pair.
        let numbers = |first: u32| first..first + (1 << LOG_MAX_OBJECTS);
        Self {
            domains: Table::new("transport domain", numbers(1)),
            send_queues: Table::new("SQ", numbers(0x10_0000)),
            receive_queues: Table::new("RQ", numbers(0x20_0000)),
            tises: Table::new("TIS", numbers(0x30_0000)),
            tirs: Table::new("TIR", numbers(0x40_0000)),
            tables: Table::new("RQT", numbers(0x50_0000)),
            flows: Flows::new(),
            l2_table: Default::default(),
            statistics: Default::default(),
            flow_control: PfccReg::ZERO.with_local_port(1).with_pptx(true).with_pprx(true),
            ready: VecDeque::new(),
            chosen: Vec::new(),
            untagged: Vec::new(),
        }
    }
}

impl Ethernet {
    /// How many objects of all kinds there are.
    pub(crate) fn objects(&self) -> usize {
        let queues = self.send_queues.len() + self.receive_queues.len() + self.tables.len();
        let routes = self.domains.len() + self.tises.len() + self.tirs.len();
        queues + routes + self.flows.objects() + self.l2_table.objects()
    }
}

/// Adds to the general capabilities.
pub(crate) fn advertise(general: CmdHcaCap, config: &Config) -> CmdHcaCap {
    general
        .with_eswitch_manager(config.l2_table)
        .with_log_max_l2_table(if config.l2_table { l2_table::LOG_ENTRIES } else { 0 })
        .with_eth_net_offloads(true)
        .with_nic_flow_table(true)
        .with_pad_tx_eth_packet(true)
        .with_vport_counters(true)
        .with_log_max_transport_domain(LOG_MAX_OBJECTS)
        .with_log_max_sq(LOG_MAX_OBJECTS)
        .with_log_max_rq(LOG_MAX_OBJECTS)
        .with_log_max_tis(LOG_MAX_OBJECTS)
        .with_log_max_tir(LOG_MAX_OBJECTS)
        .with_log_max_rqt(LOG_MAX_OBJECTS)
        .with_log_max_rqt_size(LOG_MAX_TABLE_SIZE)
        .with_log_max_wq_sz(LOG_MAX_ENTRIES)
        .with_log_max_current_uc_list(7)
        .with_log_max_current_mc_list(14)
        .with_log_max_vlan_list(12)
}

/// The contents of another group of capabilities, which a driver cannot change.
pub(crate) fn capability_group(group: u16, inline_header: bool) -> Option<Vec<u8>> {
    const OFFLOADS: u16 = 1;
    const FLOW_TABLES: u16 = 7;
    match group {
        OFFLOADS => Some(offloads(inline_header).bytes().to_vec()),
        FLOW_TABLES => Some(flow_tables().bytes().to_vec()),
        _ => None,
    }
}

fn offloads(inline_header: bool) -> PerProtocolNetworkingOffloadCaps {
    const AS_THE_VPORT_SAYS: u8 = 1;
    const NO_INLINE_HEADER_NEEDED: u8 = 2;
    PerProtocolNetworkingOffloadCaps::ZERO
        .with_csum_cap(true)
        .with_cqe_checksum_full(true)
        .with_vlan_cap(true)
        .with_wqe_vlan_insert(true)
        .with_self_lb_en_modifiable(true)
        .with_max_lso_cap(send::LOG_MAX_MESSAGE)
        .with_wqe_inline_mode(if inline_header {
            AS_THE_VPORT_SAYS
        } else {
            NO_INLINE_HEADER_NEEDED
        })
        .with_rss_ind_tbl_cap(LOG_MAX_TABLE_SIZE)
}

fn flow_tables() -> FlowTableNicCap {
    // The layout declares exactly the fields that are matched.
    let mut fields = FlowTableFieldsSupported::ZERO;
    for field in FlowTableFieldsSupported::DESCRIPTION.fields {
        fields.0[field.offset / 8] |= 0x80 >> (field.offset % 8);
    }
    let receive = FlowTablePropLayout::ZERO
        .with_ft_support(true)
        .with_flow_modify_en(true)
        .with_modify_root(true)
        .with_reset_root_to_default(true)
        .with_identified_miss_table_mode(true)
        .with_flow_table_modify(true)
        .with_max_ft_level(flows::MAX_LEVEL)
        .with_log_max_ft_num(flows::LOG_MAX_TABLES)
        .with_log_max_ft_size(flows::LOG_MAX_ENTRIES)
        .with_log_max_flow(flows::LOG_MAX_ENTRIES)
        .with_log_max_destination(flows::LOG_MAX_DESTINATIONS)
        .with_ft_field_support(fields)
        .with_ft_field_bitmask_support(fields);
    FlowTableNicCap::ZERO
        .with_nic_rx_multi_path_tirs(true)
        .with_flow_table_properties_nic_receive(receive)
}

/// Carries out a command, or leaves it to the common firmware.
pub(crate) fn execute(
    model: &mut ConnectX5,
    context: &mut Context,
    command: &mut Command<'_>,
) -> Option<Outcome> {
    let ethernet = &mut model.ethernet;
    Some(match command.opcode {
        Opcode::AllocTransportDomain => ethernet.allocate_domain(command),
        Opcode::DeallocTransportDomain => ethernet.free_domain(command),
        Opcode::CreateTis => ethernet.create_tis(command),
        Opcode::DestroyTis => ethernet.destroy_tis(command),
        Opcode::CreateTir => ethernet.create_tir(command),
        Opcode::ModifyTir => ethernet.modify_tir(command),
        Opcode::DestroyTir => ethernet.destroy_tir(command),
        Opcode::CreateRqt => ethernet.create_table(command),
        Opcode::ModifyRqt => ethernet.modify_table(command),
        Opcode::DestroyRqt => ethernet.destroy_table(command),
        Opcode::CreateRq => queues::create_receive(model, command),
        Opcode::ModifyRq => queues::modify_receive(model, context, command),
        Opcode::QueryRq => queues::query_receive(model, command),
        Opcode::DestroyRq => queues::destroy_receive(model, command),
        Opcode::CreateSq => queues::create_send(model, command),
        Opcode::ModifySq => queues::modify_send(model, command),
        Opcode::QuerySq => queues::query_send(model, command),
        Opcode::DestroySq => queues::destroy_send(model, command),
        Opcode::CreateFlowTable => ethernet.flows.create_table(command),
        Opcode::ModifyFlowTable => ethernet.flows.modify_table(command),
        Opcode::DestroyFlowTable => ethernet.flows.destroy_table(command),
        Opcode::SetFlowTableRoot => ethernet.flows.set_root(command),
        Opcode::CreateFlowGroup => ethernet.flows.create_group(command),
        Opcode::DestroyFlowGroup => ethernet.flows.destroy_group(command),
        Opcode::SetFlowTableEntry => ethernet.flows.set_entry(command, &mut ethernet.tirs),
        Opcode::DeleteFlowTableEntry => ethernet.flows.delete_entry(command, &mut ethernet.tirs),
        Opcode::SetL2TableEntry if model.config.l2_table => ethernet.l2_table.set(command),
        Opcode::DeleteL2TableEntry if model.config.l2_table => ethernet.l2_table.delete(command),
        Opcode::QueryVportCounter => ethernet.statistics.query_vport(command),
        _ => return None,
    })
}

/// Accesses a register, or leaves it to the common port.
pub(crate) fn access(
    model: &mut ConnectX5,
    _: &mut Context,
    command: &mut Command<'_>,
    register: Register,
    write: bool,
) -> Option<Outcome> {
    match register {
        // The common port refuses a virtual function's write.
        _ if write && model.config.virtual_function => None,
        Register::Ppcnt => Some(model.ethernet.statistics.query_port(command, write)),
        Register::Pfcc => Some(flow_control(&mut model.ethernet.flow_control, command, write)),
        _ => None,
    }
}

/// The receiver is never congested, so whatever is chosen here, no pause frame is needed.
fn flow_control(now: &mut PfccReg, command: &mut Command<'_>, write: bool) -> Outcome {
    let wanted: PfccReg = command.input_at(REGISTER_DATA)?;
    own_port(wanted.local_port())?;
    if write {
        let merge = |old: u8, new: u8, mask: u8| old & !mask | new & mask;
        *now = (now.with_pptx(wanted.pptx()).with_pprx(wanted.pprx()))
            .with_pfctx(merge(now.pfctx(), wanted.pfctx(), wanted.prio_mask_tx()))
            .with_pfcrx(merge(now.pfcrx(), wanted.pfcrx(), wanted.prio_mask_rx()));
    }
    command.reply_at(REGISTER_DATA, now.bytes())
}

/// Takes a frame that is for no queue pair.
pub(crate) fn receive(model: &mut ConnectX5, context: &Context, frame: &[u8]) {
    let statistics = &mut model.ethernet.statistics;
    if !model.port.fits(frame) {
        statistics.too_long[Direction::Receive as usize] += 1;
    } else if frame.len() >= headers::UNTAGGED {
        statistics.count_at_port(Direction::Receive, frame);
        receive::steer(model, context, frame, None);
    }
}
