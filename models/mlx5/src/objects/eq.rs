//! Event queues.

use hcakit_layouts::Layout;
use hcakit_layouts::mlx5::{
    CreateEqIn, CreateEqOut, DestroyEqIn, Eqc, Eqe, EventType, QueryEqIn, QueryEqOut,
};
use hcakit_model_core::Context;

use super::{Buffer, COUNTER_MASK, Geometry, Objects, Table};
use crate::firmware::{Command, Outcome};

pub(crate) const LOG_MAX_QUEUES: u8 = 6;
pub(crate) const LOG_MAX_ENTRIES: u8 = 22;
pub(crate) const VECTORS: u16 = 64;

#[derive(Debug)]
pub(crate) struct EventQueue {
    created: Eqc,
    buffer: Buffer,
    /// A bit for each type of event that goes here.
    types: u64,
    produced: u32,
    consumed: u32,
    armed: bool,
    overrun: bool,
}

impl EventQueue {
    fn waiting(&self) -> u32 {
        self.produced.wrapping_sub(self.consumed) & COUNTER_MASK
    }

    /// Writes an entry, whose owner bit this sets.
    pub(super) fn post(&mut self, context: &Context, entry: Eqe) {
        let log_size = self.created.log_eq_size();
        if !self.overrun && self.waiting() >> log_size != 0 {
            context.violation("an event queue overran: its consumer index was not updated");
            self.overrun = true;
        }
        if self.overrun {
            return;
        }
        let index = u64::from(self.produced) & ((1 << log_size) - 1);
        let entry = entry.with_ownership(self.produced >> log_size & 1 == 1);
        if context.write_entry(self.buffer.at(index * Eqe::SIZE as u64), entry.bytes()).is_ok() {
            self.produced = self.produced.wrapping_add(1);
            self.interrupt(context);
        }
    }

    fn interrupt(&mut self, context: &Context) {
        if self.waiting() > 0 && std::mem::take(&mut self.armed) {
            context.interrupt(self.created.intr());
        }
    }

    fn wants(&self, kind: EventType) -> bool {
        self.types >> kind as u8 & 1 == 1
    }
}

/// An entry that reports an event with this data.
pub(super) fn entry(kind: EventType, sub_type: u8, data: impl Layout) -> Eqe {
    let mut padded = [0; 28];
    padded[..data.bytes().len()].copy_from_slice(data.bytes());
    Eqe::ZERO.with_event_type(kind as u8).with_sub_type(sub_type).with_data(padded)
}

impl Table<EventQueue> {
    /// Whether any queue takes this type of event.
    pub(crate) fn wants(&mut self, kind: EventType) -> bool {
        self.values_mut().any(|queue| queue.wants(kind))
    }

    /// Reports an event to each queue that takes its type, and says whether there was one.
    pub(crate) fn raise(
        &mut self,
        context: &Context,
        kind: EventType,
        sub_type: u8,
        data: impl Layout,
    ) -> bool {
        let entry = entry(kind, sub_type, data);
        let queues = self.values_mut().filter(|queue| queue.wants(kind));
        queues.map(|queue| queue.post(context, entry)).count() > 0
    }

    /// Takes a store that reports a queue's consumer index, and perhaps arms it.
    pub(crate) fn doorbell(&mut self, context: &Context, uar: u32, value: u32, arm: bool) {
        let (number, consumed) = (value >> 24, value & COUNTER_MASK);
        let Some(queue) = self.get_mut(number).filter(|eq| eq.created.uar_page() == uar) else {
            return context.violation(format_args!("UAR {uar:#x} has no EQ {number:#x}"));
        };
        if consumed.wrapping_sub(queue.consumed) & COUNTER_MASK > queue.waiting() {
            return context.violation(format_args!("EQ {number:#x} has no entry {consumed}"));
        }
        queue.consumed = consumed;
        queue.armed |= arm;
        queue.interrupt(context);
    }
}

impl Objects {
    pub(crate) fn create_eq(&mut self, context: &Context, command: &mut Command<'_>) -> Outcome {
        let input: CreateEqIn = command.input()?;
        supported!(input => opcode, eq_context_entry, event_bitmask);
        let created = input.eq_context_entry();
        supported!(created => log_eq_size, uar_page, intr, log_page_size);
        let (log_size, vector) = (created.log_eq_size(), created.intr());
        require!(log_size <= LOG_MAX_ENTRIES, BadParamErr, "2^{log_size} entries are too many");
        require!(vector < VECTORS, BadParamErr, "there is no MSI-X vector {vector}");
        self.uars.find(created.uar_page())?;

        let bytes = (Eqe::SIZE as u64) << log_size;
        let geometry = Geometry { bytes, log_page_size: created.log_page_size(), page_offset: 0 };
        let buffer = Buffer::new(command, CreateEqIn::SIZE, geometry)?;
        for offset in [0, bytes - Eqe::SIZE as u64] {
            let mut entry = Eqe::ZERO;
            let prepared =
                context.read(buffer.at(offset), &mut entry.0).is_ok() && entry.ownership();
            require!(prepared, BadParamErr, "the ring's entries do not start with owner 1");
        }
        let types = input.event_bitmask().first_chunk().map_or(0, |bits| u64::from_be_bytes(*bits));
        let queue = EventQueue {
            created,
            buffer,
            types,
            produced: 0,
            consumed: 0,
            armed: false,
            overrun: false,
        };
        let number = self.eqs.insert(queue)?;
        self.uars.hold(created.uar_page());
        command.reply(CreateEqOut::ZERO.with_eq_number(number as u8))
    }

    pub(crate) fn destroy_eq(&mut self, command: &Command<'_>) -> Outcome {
        let queue = self.eqs.remove(command.input::<DestroyEqIn>()?.eq_number().into())?;
        self.uars.release(queue.created.uar_page());
        Ok(())
    }

    pub(crate) fn query_eq(&self, command: &mut Command<'_>) -> Outcome {
        const WRITE_FAILURE: u8 = 0xa;
        let queue = self.eqs.find(command.input::<QueryEqIn>()?.eq_number().into())?;
        let now = (queue.created)
            .with_status(if queue.overrun { WRITE_FAILURE } else { 0 })
            .with_consumer_counter(queue.consumed)
            .with_producer_counter(queue.produced & COUNTER_MASK);
        command.reply(QueryEqOut::ZERO.with_eq_context_entry(now).with_event_bitmask(queue.types))
    }
}
