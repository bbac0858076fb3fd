//! A flow table.
//!
//! The adapter tries entries in the order of their indices, and entries with one mask form a group.
//! So the table is cut into a band for each specificity, the highest first, and each band into
//! chunks, of which each becomes a group when a mask needs it.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use hcakit_layouts::Layout;
use hcakit_layouts::mlx5::ethernet::{
    CreateFlowGroupIn, CreateFlowTableIn, DeleteFteIn, DestFormatStruct, DestroyFlowGroupIn,
    DestroyFlowTableIn, FlowContext, FlowTableContext, FteMatchParam, FteMatchSetLyr24,
    SetFlowTableRootIn, SetFteIn,
};
use hcakit_layouts::mlx5::{CmdOut, Opcode};
use hcakit_verbs::driver::FRAME_MARK;
use hcakit_verbs::{Error, Filter, MacAddr, Protocol, Result};
use rustc_hash::FxHashMap;

use crate::Hca;
use crate::firmware::Command;

/// The entries of a group.
const CHUNK: u32 = u64::BITS;
const BANDS: u32 = Filter::FIELDS + 1;
/// The smallest table with a chunk in each band.
pub(super) const LOG_SMALLEST: u8 = (CHUNK * BANDS).next_power_of_two().ilog2() as u8;

/// Where an entry sends its frames.
#[derive(Clone, Copy, Debug)]
pub(super) enum Target {
    Table(u32),
    Tir(u32),
}

#[derive(Debug)]
struct Group {
    number: u32,
    mask: FteMatchSetLyr24,
    /// A bit for each entry.
    used: u64,
}

/// A table for received frames, which drops those that match no entry. Dropping it destroys it.
#[derive(Debug)]
pub(super) struct FlowTable {
    pub number: u32,
    chunks_in_band: u32,
    /// By their chunks.
    groups: BTreeMap<u32, Group>,
    indices: FxHashMap<Filter, u32>,
    hca: Arc<Hca>,
}

/// A filter's values, or with `fill` all ones, its mask.
fn headers(filter: &Filter, fill: u8) -> FteMatchSetLyr24 {
    let word = |value: Option<u16>| value.map_or(0, |value| value | u16::from_ne_bytes([fill; 2]));
    let ip = |ip: Option<IpAddr>| match ip {
        None => [0; 16],
        Some(IpAddr::V4(ip)) => {
            u128::from(ip.to_bits() | u32::from_ne_bytes([fill; 4])).to_be_bytes()
        }
        Some(IpAddr::V6(ip)) => ip.octets().map(|byte| byte | fill),
    };
    let [high @ .., e, f] =
        filter.destination_mac.map_or([0; 6], |MacAddr(mac)| mac.map(|byte| byte | fill));
    let headers = FteMatchSetLyr24::ZERO
        .with_dmac_47_16(u32::from_be_bytes(high))
        .with_dmac_15_0(u16::from_be_bytes([e, f]))
        .with_cvlan_tag(filter.vlan.is_some())
        .with_first_vid(word(filter.vlan) & 0xfff)
        .with_ethertype(word(filter.ether_type))
        .with_src_ipv4_src_ipv6(ip(filter.source_ip))
        .with_dst_ipv4_dst_ipv6(ip(filter.destination_ip))
        .with_ip_protocol(filter.protocol.map_or(0, |protocol| protocol as u8 | fill));
    let (source, destination) = (word(filter.source_port), word(filter.destination_port));
    match filter.protocol {
        Some(Protocol::Tcp) => headers.with_tcp_sport(source).with_tcp_dport(destination),
        _ => headers.with_udp_sport(source).with_udp_dport(destination),
    }
}

/// Gives up on an adapter that will not undo what it did, as what is left blocks its teardown.
fn undo(hca: &Hca, outcome: Result<()>) {
    if let Err(error) = outcome {
        hca.firmware.give_up(error.to_string());
    }
}

impl FlowTable {
    /// An entry can lead only to a table of a higher `level`.
    pub fn new(hca: &Arc<Hca>, level: u8, log_size: u8) -> Result<Self> {
        let log_size = log_size.min(hca.caps.flow_tables.log_max_ft_size());
        let context = FlowTableContext::ZERO.with_level(level).with_log_size(log_size);
        let input = CreateFlowTableIn::ZERO.with_flow_table_context(context);
        Ok(Self {
            number: hca.firmware.create(&Command::new(Opcode::CreateFlowTable, input))?,
            chunks_in_band: (1 << log_size) / (CHUNK * BANDS),
            groups: BTreeMap::new(),
            indices: FxHashMap::default(),
            hca: hca.clone(),
        })
    }

    /// The table that frames meet first, until it is dropped.
    pub fn root(hca: &Arc<Hca>, log_size: u8) -> Result<Self> {
        let table = Self::new(hca, 0, log_size)?;
        let input = SetFlowTableRootIn::ZERO.with_table_id(table.number);
        hca.firmware.tell(Opcode::SetFlowTableRoot, input).map(|()| table)
    }

    pub fn is_empty(&self) -> bool {
        self.indices.is_empty()
    }

    pub fn insert(&mut self, filter: &Filter, target: Target) -> Result<()> {
        const FORWARD: u16 = 0x4;
        if self.indices.contains_key(filter) {
            return Err(Error::Invalid(format!(
                "{filter} has a rule already; drop that flow first, or give one rule all the queues"
            )));
        }
        let (index, group) = self.take_index(filter)?;
        let (kind, number, tag) = match target {
            Target::Table(number) => (1, number, 0),
            Target::Tir(number) => (2, number, FRAME_MARK.get()),
        };
        let context = FlowContext::ZERO
            .with_group_id(group)
            .with_flow_tag(tag)
            .with_action(FORWARD)
            .with_destination_list_size(1)
            .with_match_value(FteMatchParam::ZERO.with_outer_headers(headers(filter, 0)));
        let input = SetFteIn::ZERO.with_table_id(self.number).with_flow_index(index);
        let to = DestFormatStruct::ZERO.with_destination_type(kind).with_destination_id(number);
        let command = Command::new(Opcode::SetFlowTableEntry, input.with_flow_context(context))
            .with_body(&to, DestFormatStruct::SIZE);
        self.hca.firmware.run::<CmdOut>(&command).inspect_err(|_| self.free_index(index))?;
        self.indices.insert(*filter, index);
        Ok(())
    }

    pub fn remove(&mut self, filter: &Filter) {
        if let Some(index) = self.indices.remove(filter) {
            self.delete(index);
        }
    }

    fn delete(&mut self, index: u32) {
        let input = DeleteFteIn::ZERO.with_table_id(self.number).with_flow_index(index);
        undo(&self.hca, self.hca.firmware.tell(Opcode::DeleteFlowTableEntry, input));
        self.free_index(index);
    }

    /// Gives a free index for `filter`, and the number of its group.
    fn take_index(&mut self, filter: &Filter) -> Result<(u32, u32)> {
        let mask = headers(filter, u8::MAX);
        let first = (Filter::FIELDS - filter.specificity()) * self.chunks_in_band;
        let mut band = first..first + self.chunks_in_band;
        let mut groups = self.groups.range_mut(band.clone());
        if let Some((chunk, group)) =
            groups.find(|(_, group)| group.used != u64::MAX && group.mask == mask)
        {
            let place = group.used.trailing_ones();
            group.used |= 1 << place;
            return Ok((chunk * CHUNK + place, group.number));
        }

        let chunk = band.find(|chunk| !self.groups.contains_key(chunk)).ok_or_else(|| {
            Error::Invalid(format!(
                "the flow table has no room for {filter}, as it holds at most {} rules with that \
                 many fields; drop some, or cover several with a wider filter",
                self.chunks_in_band * CHUNK,
            ))
        })?;
        let input = CreateFlowGroupIn::ZERO
            .with_table_id(self.number)
            .with_start_flow_index(chunk * CHUNK)
            .with_end_flow_index(chunk * CHUNK + CHUNK - 1)
            .with_match_criteria_enable((mask != FteMatchSetLyr24::ZERO).into())
            .with_match_criteria(FteMatchParam::ZERO.with_outer_headers(mask));
        let number = self.hca.firmware.create(&Command::new(Opcode::CreateFlowGroup, input))?;
        self.groups.insert(chunk, Group { number, mask, used: 1 });
        Ok((chunk * CHUNK, number))
    }

    fn free_index(&mut self, index: u32) {
        let Some(group) = self.groups.get_mut(&(index / CHUNK)) else { return };
        group.used &= !(1 << (index % CHUNK));
        if group.used == 0 {
            let input = DestroyFlowGroupIn::ZERO.with_table_id(self.number);
            let input = input.with_group_id(group.number);
            undo(&self.hca, self.hca.firmware.tell(Opcode::DestroyFlowGroup, input));
            self.groups.remove(&(index / CHUNK));
        }
    }
}

impl Drop for FlowTable {
    fn drop(&mut self) {
        std::mem::take(&mut self.indices).into_values().for_each(|index| self.delete(index));
        let input = DestroyFlowTableIn::ZERO.with_table_id(self.number);
        undo(&self.hca, self.hca.firmware.tell(Opcode::DestroyFlowTable, input));
    }
}
