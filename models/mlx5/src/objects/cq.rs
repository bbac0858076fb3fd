//! Completion queues.

use std::time::Duration;

use hcakit_hal::Iova;
use hcakit_layouts::Layout;
use hcakit_layouts::mlx5::{
    CompletionEvent, CqErrorEvent, Cqc, Cqe, CqeOpcode, CreateCqIn, CreateCqOut, DestroyCqIn,
    EventType, ModifyCqIn, QueryCqIn, QueryCqOut,
};
use hcakit_model_core::{Context, Deadline};

use super::{Buffer, COUNTER_MASK, Geometry, Objects, eq, read_counter, record_address};
use crate::clock;
use crate::firmware::{Command, Outcome};

pub(crate) const LOG_MAX_QUEUES: u8 = 24;
pub(crate) const LOG_MAX_ENTRIES: u8 = 22;

/// Why a queue takes no more completions. Each value is its event's syndrome.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Broken {
    Overrun = 1,
    Unwritable = 2,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Armed {
    No,
    ForSolicited,
    ForAny,
}

#[derive(Debug)]
pub(crate) struct CompletionQueue {
    created: Cqc,
    buffer: Buffer,
    record: Iova,
    log_size: u8,
    log_stride: u8,
    produced: u32,
    /// The consumer index as last read. It is read again only when the queue seems full.
    consumed: u32,
    /// What `produced` was after the last solicited or failed completion.
    solicited: Option<u32>,
    /// What `produced` was at the last event.
    notified: u32,
    armed: Armed,
    /// The sequence number of the arming in force, and of the one that raised the last event.
    sequence: u8,
    fired: Option<u8>,
    /// How many completions moderation is holding an event back for, and until when.
    unreported: u32,
    report_at: Deadline,
    broken: Option<Broken>,
}

impl CompletionQueue {
    /// How many completions lie between a consumer index and the producer's.
    fn since(&self, index: u32) -> u32 {
        self.produced.wrapping_sub(index) & COUNTER_MASK
    }

    #[inline]
    fn write(&mut self, context: &Context, cqe: &mut Cqe, before: &[u8]) -> Result<(), Broken> {
        if self.since(self.consumed) >> self.log_size != 0 && !self.created.oi() {
            self.consumed = read_counter(context, self.record).map_err(|_| Broken::Unwritable)?;
            if self.since(self.consumed) >> self.log_size != 0 {
                return Err(Broken::Overrun);
            }
        }
        let index = u64::from(self.produced) & ((1 << self.log_size) - 1);
        if !before.is_empty() {
            let slot = self.buffer.at(index << self.log_stride);
            context.write(slot, before).map_err(|_| Broken::Unwritable)?;
        }
        cqe.set_owner(self.produced >> self.log_size & 1 == 1);
        let address = self.buffer.at(((index + 1) << self.log_stride) - Cqe::SIZE as u64);
        context.write_entry(address, cqe.bytes()).map_err(|_| Broken::Unwritable)?;
        self.produced = self.produced.wrapping_add(1);
        Ok(())
    }

    /// Whether each slot has 64 bytes before its entry.
    pub(crate) fn is_wide(&self) -> bool {
        1 << self.log_stride > Cqe::SIZE
    }
}

impl Objects {
    /// Writes a completion, with its owner bit and, unless it is an error, its timestamp. In a
    /// wide queue, `before` goes into the first half of the slot.
    #[inline]
    pub(crate) fn complete(
        &mut self,
        context: &Context,
        cqn: u32,
        mut cqe: Cqe,
        before: &[u8],
    ) -> Result<(), Broken> {
        let queue = self.cqs.get_mut(cqn).ok_or(Broken::Unwritable)?;
        if let Some(broken) = queue.broken {
            return Err(broken);
        }
        let failed = cqe.opcode() >= CqeOpcode::ReqErr as u8;
        if !failed {
            let now = context.now();
            let time = if self.real_time { clock::real_time(now) } else { clock::ticks(now) };
            cqe.set_timestamp_h((time >> 32) as u32);
            cqe.set_timestamp_l(time as u32);
        }
        if let Err(broken) = queue.write(context, &mut cqe, before) {
            queue.broken = Some(broken);
            if broken == Broken::Overrun {
                context.violation(format_args!("CQ {cqn:#x} overran"));
            }
            let event = CqErrorEvent::ZERO.with_cqn(cqn).with_syndrome(broken as u8);
            self.eqs.raise(context, EventType::CqError, 0, event);
            return Err(broken);
        }
        let urgent = failed || cqe.solicited();
        if urgent {
            queue.solicited = Some(queue.produced);
        }
        if queue.armed == Armed::ForAny || queue.armed == Armed::ForSolicited && urgent {
            self.moderate(context, cqn, 1);
        }
        Ok(())
    }

    /// Raises an armed queue's event for `fresh` more completions, now or when moderation allows.
    fn moderate(&mut self, context: &Context, cqn: u32, fresh: u32) {
        let Some(queue) = self.cqs.get_mut(cqn) else { return };
        let (period, count) = (queue.created.cq_period(), queue.created.cq_max_count());
        queue.unreported += fresh;
        if period == 0 || queue.unreported >= count.into() {
            self.notify(context, cqn);
        } else if queue.report_at.is_none() {
            let at = context.now() + Duration::from_micros(period.into());
            queue.report_at = Some(at);
            self.moderated.insert((at, cqn));
        }
    }

    fn notify(&mut self, context: &Context, cqn: u32) {
        let Some(queue) = self.cqs.get_mut(cqn) else { return };
        if let Some(at) = queue.report_at.take() {
            self.moderated.remove(&(at, cqn));
        }
        (queue.armed, queue.fired, queue.unreported) = (Armed::No, Some(queue.sequence), 0);
        queue.notified = queue.produced;
        if let Some(events) = self.eqs.get_mut(queue.created.c_eqn_or_apu_element()) {
            let event = CompletionEvent::ZERO.with_cqn(cqn);
            events.post(context, eq::entry(EventType::Comp, 0, event));
        }
    }

    /// Raises the events whose moderation period is over.
    pub(crate) fn step_moderation(&mut self, context: &Context) -> Deadline {
        loop {
            let &(at, cqn) = self.moderated.first()?;
            if at > context.now() {
                return Some(at);
            }
            self.notify(context, cqn);
        }
    }

    /// Takes a store to a UAR's arming register.
    pub(crate) fn arm_cq(&mut self, context: &Context, uar: u32, doorbell: u64) {
        let (request, cqn) = ((doorbell >> 32) as u32, doorbell as u32);
        let Some(queue) = self.cqs.get_mut(cqn).filter(|cq| cq.created.uar_page() == uar) else {
            return context.violation(format_args!("UAR {uar:#x} has no CQ {cqn:#x}"));
        };
        let Ok(recorded) = read_counter(context, queue.record + 4) else { return };
        let sequence_of = |request: u32| (request >> 28) as u8 & 3;
        let (sequence, consumed) = (sequence_of(request), request & COUNTER_MASK);
        // The record may already be that of the next arming, but not that of an earlier one.
        let overtaken = sequence_of(recorded).wrapping_sub(sequence) & 3 <= 1;
        if !overtaken || recorded.wrapping_sub(consumed) & COUNTER_MASK > COUNTER_MASK / 2 {
            return context.violation(format_args!("CQ {cqn:#x} was armed before its record"));
        }
        // Until the driver has seen an event, it arms with the number that raised it.
        if queue.fired == Some(sequence) {
            return;
        }
        let solicited_only = request >> 24 & 1 == 1 && queue.armed != Armed::ForAny;
        queue.armed = if solicited_only { Armed::ForSolicited } else { Armed::ForAny };
        queue.sequence = sequence;
        // A completion that came before the last event raises no other, even if it is still unread.
        let unseen = queue.since(consumed).min(queue.since(queue.notified));
        let solicited = queue.solicited.is_some_and(|index| queue.since(index) < unseen);
        if unseen > 0 && (solicited || !solicited_only) {
            queue.unreported = 0;
            self.moderate(context, cqn, unseen);
        }
    }

    pub(crate) fn create_cq(&mut self, context: &Context, command: &mut Command<'_>) -> Outcome {
        let input: CreateCqIn = command.input()?;
        supported!(input => opcode, cq_context);
        let created = input.cq_context();
        supported!(created => cqe_sz, oi, page_offset, log_cq_size, uar_page, cq_period,
            cq_max_count, c_eqn_or_apu_element, log_page_size, dbr_addr);
        let log_size = created.log_cq_size();
        require!(log_size <= LOG_MAX_ENTRIES, BadParamErr, "2^{log_size} entries are too many");
        require!(created.cqe_sz() <= 1, BadParamErr, "an entry has 64 or 128 bytes");
        self.uars.find(created.uar_page())?;
        self.eqs.find(created.c_eqn_or_apu_element())?;

        let log_stride = 6 + created.cqe_sz();
        let geometry = Geometry {
            bytes: 1 << (log_size + log_stride),
            log_page_size: created.log_page_size(),
            page_offset: created.page_offset(),
        };
        let buffer = Buffer::new(command, CreateCqIn::SIZE, geometry)?;
        for end in [1 << log_stride, geometry.bytes] {
            let mut cqe = Cqe::ZERO;
            let read = context.read(buffer.at(end - Cqe::SIZE as u64), &mut cqe.0).is_ok();
            let prepared = read && (cqe.owner() || cqe.opcode() == CqeOpcode::Invalid as u8);
            require!(prepared, BadParamErr, "the ring's entries do not start as invalid");
        }
        let cqn = self.cqs.insert(CompletionQueue {
            created,
            buffer,
            record: record_address(created.dbr_addr())?,
            log_size,
            log_stride,
            produced: 0,
            consumed: 0,
            solicited: None,
            notified: 0,
            armed: Armed::No,
            sequence: 0,
            fired: None,
            unreported: 0,
            report_at: None,
            broken: None,
        })?;
        self.uars.hold(created.uar_page());
        self.eqs.hold(created.c_eqn_or_apu_element());
        command.reply(CreateCqOut::ZERO.with_cqn(cqn))
    }

    pub(crate) fn destroy_cq(&mut self, command: &Command<'_>) -> Outcome {
        let input: DestroyCqIn = command.input()?;
        supported!(input => opcode, cqn);
        let queue = self.cqs.remove(input.cqn())?;
        if let Some(at) = queue.report_at {
            self.moderated.remove(&(at, input.cqn()));
        }
        self.uars.release(queue.created.uar_page());
        self.eqs.release(queue.created.c_eqn_or_apu_element());
        Ok(())
    }

    pub(crate) fn modify_cq(&mut self, command: &Command<'_>) -> Outcome {
        const PERIOD: u32 = 1 << 0;
        const COUNT: u32 = 1 << 1;
        let input: ModifyCqIn = command.input()?;
        let (selected, wanted) = (input.field_select(), input.cq_context());
        require!(selected & !(PERIOD | COUNT) == 0, BadParamErr, "only moderation can change");
        let created = &mut self.cqs.find_mut(input.cqn())?.created;
        if selected & PERIOD != 0 {
            created.set_cq_period(wanted.cq_period());
        }
        if selected & COUNT != 0 {
            created.set_cq_max_count(wanted.cq_max_count());
        }
        Ok(())
    }

    pub(crate) fn query_cq(&self, command: &mut Command<'_>) -> Outcome {
        let queue = self.cqs.find(command.input::<QueryCqIn>()?.cqn())?;
        let status = match queue.broken {
            None => 0,
            Some(Broken::Overrun) => 0x9,
            Some(Broken::Unwritable) => 0xa,
        };
        let now = (queue.created)
            .with_status(status)
            .with_last_notified_index(queue.notified & COUNTER_MASK)
            .with_consumer_counter(queue.consumed & COUNTER_MASK)
            .with_producer_counter(queue.produced & COUNTER_MASK);
        command.reply(QueryCqOut::ZERO.with_cq_context(now))
    }
}
