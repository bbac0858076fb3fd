//! Flow tables: which TIRs a received frame goes to.
//!
//! A table holds groups, which are tried in the order of their indices. A group has one mask, and
//! its entries have values under that mask. A table leads only to tables of a higher level.

use std::collections::{BTreeMap, BTreeSet};

use hcakit_layouts::Layout;
use hcakit_layouts::mlx5::Status;
use hcakit_layouts::mlx5::ethernet::{
    CreateFlowGroupIn, CreateFlowGroupOut, CreateFlowTableIn, CreateFlowTableOut, DeleteFteIn,
    DestFormatStruct, DestroyFlowGroupIn, DestroyFlowTableIn, FlowTableContext, FteMatchSetLyr24,
    ModifyFlowTableIn, SetFlowTableRootIn, SetFteIn, Tirc,
};

use crate::firmware::{Command, Outcome, Refusal};
use crate::objects::Table;

pub(super) const LOG_MAX_TABLES: u8 = 12;
pub(super) const LOG_MAX_ENTRIES: u8 = 22;
pub(super) const LOG_MAX_DESTINATIONS: u8 = 6;
pub(super) const MAX_LEVEL: u8 = 255;

const DROP: u16 = 0x2;
const FORWARD: u16 = 0x4;
const TO_TABLE: u8 = 1;
const TO_TIR: u8 = 2;

type Match = [u8; FteMatchSetLyr24::SIZE];

fn masked(value: &Match, mask: &Match) -> Match {
    std::array::from_fn(|index| value[index] & mask[index])
}

#[derive(Debug)]
struct FlowTable {
    level: u8,
    log_size: u8,
    /// Where a frame goes that matches no entry. By default it is dropped.
    miss: Option<u32>,
    /// The groups' numbers, by their first index.
    groups: BTreeMap<u32, u32>,
    entries: BTreeMap<u32, Entry>,
}

#[derive(Debug)]
struct Group {
    table: u32,
    first: u32,
    last: u32,
    mask: Match,
    /// The value and index of each entry. Of equal values, the lowest index wins.
    values: BTreeSet<(Match, u32)>,
}

#[derive(Clone, Debug)]
struct Entry {
    group: u32,
    value: Match,
    tag: u32,
    tirs: Vec<u32>,
    table: Option<u32>,
}

#[derive(Debug)]
pub(super) struct Flows {
    tables: Table<FlowTable>,
    groups: Table<Group>,
    root: Option<u32>,
}

fn check_type(table_type: u8) -> Outcome {
    const NIC_RECEIVE: u8 = 0;
    require!(table_type == NIC_RECEIVE, BadParamErr, "table type {table_type} is not offered");
    Ok(())
}

impl Flows {
    pub(super) fn new() -> Self {
        Self {
            tables: Table::new("flow table", 0x4_0000..0x4_0000 + (1 << LOG_MAX_TABLES)),
            groups: Table::new("flow group", 1..1 << 20),
            root: None,
        }
    }

    pub(super) fn objects(&self) -> usize {
        self.tables.len() + self.groups.len()
    }

    /// Calls `deliver` with each TIR that a frame goes to, and the last tag on the way there.
    pub(super) fn steer(&self, frame: &FteMatchSetLyr24, mut deliver: impl FnMut(u32, u32)) {
        let (mut next, mut tag) = (self.root, 0);
        while let Some(table) = next.and_then(|table| self.tables.get(table)) {
            let groups = table.groups.values().filter_map(|group| self.groups.get(*group));
            let mut hits = groups.filter_map(|group| {
                let value = masked(&frame.0, &group.mask);
                table.entries.get(&group.values.range((value, 0)..=(value, u32::MAX)).next()?.1)
            });
            next = hits.next().map_or(table.miss, |entry| {
                tag = if entry.tag == 0 { tag } else { entry.tag };
                entry.tirs.iter().for_each(|tir| deliver(*tir, tag));
                entry.table
            });
        }
    }

    /// Refuses a step from `level` to a table that is not further on.
    fn check_step(&self, level: u8, to: u32) -> Outcome<u32> {
        let target = self.tables.find(to)?.level;
        require!(target > level, BadParamErr, "level {level} cannot lead to level {target}");
        Ok(to)
    }

    fn miss_of(&self, level: u8, context: FlowTableContext) -> Outcome<Option<u32>> {
        let action = context.table_miss_action();
        require!(action <= 1, BadParamErr, "miss action {action} is not offered");
        (action == 1).then(|| self.check_step(level, context.table_miss_id())).transpose()
    }

    pub(super) fn create_table(&mut self, command: &mut Command<'_>) -> Outcome {
        let input: CreateFlowTableIn = command.input()?;
        check_type(input.table_type())?;
        let context = input.flow_table_context();
        let (level, log_size) = (context.level(), context.log_size());
        require!(log_size <= LOG_MAX_ENTRIES, BadParamErr, "2^{log_size} entries are too many");
        let miss = self.miss_of(level, context)?;
        let (groups, entries) = Default::default();
        let table = self.tables.insert(FlowTable { level, log_size, miss, groups, entries })?;
        miss.inspect(|miss| self.tables.hold(*miss));
        command.reply(CreateFlowTableOut::ZERO.with_table_id(table))
    }

    pub(super) fn modify_table(&mut self, command: &Command<'_>) -> Outcome {
        let input: ModifyFlowTableIn = command.input()?;
        check_type(input.table_type())?;
        require!(input.modify_field_select() == 1, BadParamErr, "only the miss table can change");
        let level = self.tables.find(input.table_id())?.level;
        let miss = self.miss_of(level, input.flow_table_context())?;
        let old = std::mem::replace(&mut self.tables.find_mut(input.table_id())?.miss, miss);
        miss.inspect(|miss| self.tables.hold(*miss));
        old.inspect(|old| self.tables.release(*old));
        Ok(())
    }

    pub(super) fn destroy_table(&mut self, command: &Command<'_>) -> Outcome {
        let input: DestroyFlowTableIn = command.input()?;
        check_type(input.table_type())?;
        self.tables.remove(input.table_id())?.miss.inspect(|miss| self.tables.release(*miss));
        self.root.take_if(|root| *root == input.table_id());
        Ok(())
    }

    pub(super) fn set_root(&mut self, command: &Command<'_>) -> Outcome {
        const DISCONNECT: u16 = 1;
        let input: SetFlowTableRootIn = command.input()?;
        check_type(input.table_type())?;
        require!(input.op_mod() <= DISCONNECT, BadParamErr, "no such modifier");
        let root = (input.op_mod() != DISCONNECT).then_some(input.table_id());
        root.map(|root| self.tables.find(root)).transpose()?;
        self.root = root;
        Ok(())
    }

    pub(super) fn create_group(&mut self, command: &mut Command<'_>) -> Outcome {
        let input: CreateFlowGroupIn = command.input()?;
        check_type(input.table_type())?;
        let (first, last) = (input.start_flow_index(), input.end_flow_index());
        let table = self.tables.find_mut(input.table_id())?;
        let fits = first <= last && last >> table.log_size == 0;
        require!(fits, BadParamErr, "entries {first} to {last} are not in the table");
        let before = table.groups.range(..=last).next_back();
        let overlaps =
            before.and_then(|(_, id)| self.groups.get(*id)).is_some_and(|g| g.last >= first);
        require!(!overlaps, BadParamErr, "entries {first} to {last} overlap another group");
        let (mask, enabled) =
            (input.match_criteria().outer_headers(), input.match_criteria_enable());
        require!(enabled <= 1, BadParamErr, "only outer headers can be matched");
        let agrees = enabled == 1 || mask == FteMatchSetLyr24::ZERO;
        require!(agrees, BadParamErr, "the mask is not enabled: {mask:?}");

        let values = Default::default();
        let group = Group { table: input.table_id(), first, last, mask: mask.0, values };
        let group = self.groups.insert(group)?;
        table.groups.insert(first, group);
        self.tables.hold(input.table_id());
        command.reply(CreateFlowGroupOut::ZERO.with_group_id(group))
    }

    pub(super) fn destroy_group(&mut self, command: &Command<'_>) -> Outcome {
        let input: DestroyFlowGroupIn = command.input()?;
        check_type(input.table_type())?;
        let owner = self.groups.find(input.group_id())?.table;
        require!(owner == input.table_id(), BadParamErr, "the group is in table {owner:#x}");
        let group = self.groups.remove(input.group_id())?;
        self.tables.find_mut(owner)?.groups.remove(&group.first);
        self.tables.release(owner);
        Ok(())
    }

    /// The entry that a command describes, once it has been checked.
    fn entry(&self, command: &Command<'_>, input: &SetFteIn, tirs: &Table<Tirc>) -> Outcome<Entry> {
        let (flow, index) = (input.flow_context(), input.flow_index());
        let group = self.groups.find(flow.group_id())?;
        let inside = group.table == input.table_id() && (group.first..=group.last).contains(&index);
        require!(inside, BadParamErr, "entry {index} is not in its group");
        let value = flow.match_value().outer_headers();
        let covered = masked(&value.0, &group.mask) == value.0;
        require!(covered, BadParamErr, "{value:?} has bits outside its group's mask");
        let (action, count) = (flow.action(), flow.destination_list_size() as usize);
        let sound = match action {
            DROP => count == 0,
            FORWARD => (1..=1 << LOG_MAX_DESTINATIONS).contains(&count),
            _ => false,
        };
        require!(sound, BadParamErr, "action {action:#x} to {count} destinations is not offered");

        let (group, tag) = (flow.group_id(), flow.flow_tag());
        let mut entry = Entry { group, value: value.0, tag, tirs: Vec::new(), table: None };
        for offset in (SetFteIn::SIZE..).step_by(DestFormatStruct::SIZE).take(count) {
            let destination: DestFormatStruct = command.input_at(offset)?;
            let (kind, id) = (destination.destination_type(), destination.destination_id());
            if kind == TO_TIR {
                tirs.find(id)?;
                entry.tirs.push(id);
            } else {
                require!(kind == TO_TABLE, BadParamErr, "destination type {kind} is not offered");
                require!(entry.table.is_none(), BadParamErr, "an entry leads to one table at most");
                entry.table = Some(self.check_step(self.tables.find(input.table_id())?.level, id)?);
            }
        }
        Ok(entry)
    }

    pub(super) fn set_entry(&mut self, command: &Command<'_>, tirs: &mut Table<Tirc>) -> Outcome {
        const ACTION_OR_DESTINATIONS: u8 = 0b101;
        const TAG: u8 = 0b010;
        let input: SetFteIn = command.input()?;
        check_type(input.table_type())?;
        let (table, index, changes) =
            (input.table_id(), input.flow_index(), input.modify_enable_mask());
        let mut entry = self.entry(command, &input, tirs)?;
        let old = self.tables.find(table)?.entries.get(&index);
        let fitting = usize::from(input.op_mod()) == old.iter().len();
        require!(fitting, BadResStateErr, "a new entry is set, and one that exists is modified");
        if let Some(old) = old {
            require!(old.value == entry.value, BadParamErr, "an entry's values cannot change");
            let known = changes & !(ACTION_OR_DESTINATIONS | TAG) == 0;
            require!(known, BadParamErr, "changes {changes:#x} are not offered");
            let tag = if changes & TAG == 0 { old.tag } else { entry.tag };
            entry = Entry {
                tag,
                ..if changes & ACTION_OR_DESTINATIONS == 0 { old.clone() } else { entry }
            };
            self.remove_entry(table, index, tirs)?;
        }

        entry.tirs.iter().for_each(|tir| tirs.hold(*tir));
        entry.table.inspect(|table| self.tables.hold(*table));
        self.groups.hold(entry.group);
        self.groups.find_mut(entry.group)?.values.insert((entry.value, index));
        self.tables.find_mut(table)?.entries.insert(index, entry);
        Ok(())
    }

    pub(super) fn delete_entry(
        &mut self,
        command: &Command<'_>,
        tirs: &mut Table<Tirc>,
    ) -> Outcome {
        let input: DeleteFteIn = command.input()?;
        check_type(input.table_type())?;
        self.remove_entry(input.table_id(), input.flow_index(), tirs)
    }

    fn remove_entry(&mut self, table: u32, index: u32, tirs: &mut Table<Tirc>) -> Outcome {
        let Some(entry) = self.tables.find_mut(table)?.entries.remove(&index) else {
            return Err(Refusal::misuse(
                Status::BadResErr,
                format_args!("there is no entry {index}"),
            ));
        };
        entry.tirs.iter().for_each(|tir| tirs.release(*tir));
        entry.table.inspect(|table| self.tables.release(*table));
        self.groups.release(entry.group);
        self.groups.find_mut(entry.group)?.values.remove(&(entry.value, index));
        Ok(())
    }
}
