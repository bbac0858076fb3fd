//! What queues are built from: UARs, domains, keys, counters, and event, completion and shared queues.

mod buffer;
pub(crate) mod cq;
pub(crate) mod eq;
pub(crate) mod key;
pub(crate) mod ring;
pub(crate) mod srq;
mod table;
pub(crate) mod uar;
mod umr;

use std::collections::BTreeSet;
use std::time::Duration;

use hcakit_layouts::Layout;
use hcakit_layouts::mlx5::{
    AllocPdIn, AllocPdOut, AllocQCounterIn, AllocQCounterOut, CmdHcaCap, DeallocPdIn,
    DeallocQCounterIn, QueryQCounterIn, QueryQCounterOut,
};

pub(crate) use self::buffer::{Buffer, Geometry, read_counter, record_address};
pub(crate) use self::key::{Access, Denied, Region};
pub(crate) use self::ring::Doorbell;
pub(crate) use self::table::Table;
use crate::firmware::{Command, Outcome};

pub(crate) const LOG_MAX_PDS: u8 = 23;
pub(crate) const MAX_COUNTER_SETS: u32 = 255;

/// Producer and consumer indices have 24 bits.
const COUNTER_MASK: u32 = 0xff_ffff;

/// Adds to one counter of a set, if the set exists.
macro_rules! count {
    ($objects:expr, $set:expr, $counter:ident) => {
        count!($objects, $set, $counter, 1)
    };
    ($objects:expr, $set:expr, $counter:ident, $events:expr) => {
        if let Some(set) = $objects.counters.get_mut($set.into()) {
            pastey::paste! { set.[<set_ $counter>](set.$counter().wrapping_add($events)) }
        }
    };
}

/// No kind of object is numbered from zero, so a field that a driver forgets names nothing.
#[derive(Debug)]
pub(crate) struct Objects {
    pub(crate) uars: uar::Uars,
    pub(crate) pds: Table<()>,
    pub(crate) counters: Table<QueryQCounterOut>,
    pub(crate) keys: Table<key::Key>,
    pub(crate) eqs: Table<eq::EventQueue>,
    pub(crate) cqs: Table<cq::CompletionQueue>,
    pub(crate) srqs: Table<srq::SharedQueue>,
    /// The completion queues whose events are being held back, by when each is due.
    moderated: BTreeSet<(Duration, u32)>,
    real_time: bool,
}

impl Objects {
    pub(crate) fn new(capabilities: &CmdHcaCap) -> Self {
        Self {
            uars: uar::Uars::new(capabilities),
            pds: Table::new("PD", 0x11..1 << LOG_MAX_PDS),
            counters: Table::new("counter set", 1..MAX_COUNTER_SETS + 1),
            keys: Table::new("key", 0x20..1 << key::LOG_MAX_KEYS),
            eqs: Table::new("EQ", 4..4 + (1 << eq::LOG_MAX_QUEUES)),
            cqs: Table::new("CQ", 0x400..1 << cq::LOG_MAX_QUEUES),
            srqs: Table::new("SRQ", 0x40..1 << srq::LOG_MAX_QUEUES),
            moderated: BTreeSet::new(),
            real_time: capabilities.sq_ts_format() != 0,
        }
    }

    /// How many objects firmware keeps in the pages that the driver gives it.
    pub(crate) fn in_host_memory(&self) -> usize {
        self.keys.len() + self.cqs.len() + self.srqs.len()
    }

    pub(crate) fn allocate_pd(&mut self, command: &mut Command<'_>) -> Outcome {
        supported!(command.input::<AllocPdIn>()? => opcode);
        command.reply(AllocPdOut::ZERO.with_pd(self.pds.insert(())?))
    }

    pub(crate) fn free_pd(&mut self, command: &Command<'_>) -> Outcome {
        let input: DeallocPdIn = command.input()?;
        supported!(input => opcode, pd);
        self.pds.remove(input.pd())
    }

    pub(crate) fn allocate_counters(&mut self, command: &mut Command<'_>) -> Outcome {
        // Linux marks a set that it binds as shared by all users, even where there is only one.
        let user = command.input::<AllocQCounterIn>()?.uid();
        require!(user == 0 || user == u16::MAX, BadParamErr, "there is no user context {user}");
        let set = self.counters.insert(QueryQCounterOut::ZERO)?;
        command.reply(AllocQCounterOut::ZERO.with_counter_set_id(set as u8))
    }

    pub(crate) fn free_counters(&mut self, command: &Command<'_>) -> Outcome {
        self.counters
            .remove(command.input::<DeallocQCounterIn>()?.counter_set_id().into())
            .map(drop)
    }

    pub(crate) fn query_counters(&mut self, command: &mut Command<'_>) -> Outcome {
        let input: QueryQCounterIn = command.input()?;
        supported!(input => opcode, clear, counter_set_id);
        let set = self.counters.find_mut(input.counter_set_id().into())?;
        command.reply(*set)?;
        if input.clear() {
            *set = QueryQCounterOut::ZERO;
        }
        Ok(())
    }
}
