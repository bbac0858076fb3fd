//! Shared receive queues, which firmware calls receive memory pools.

use hcakit_hal::Iova;
use hcakit_layouts::Layout;
use hcakit_layouts::mlx5::{
    CreateRmpIn, CreateRmpOut, DataSeg, DestroyRmpIn, EventType, ModifyRmpIn, QueryRmpIn,
    QueryRmpOut, QueueEvent, Rmpc, SrqNextSeg, Wq,
};
use hcakit_model_core::Context;

use super::ring::{LOG_MAX_ENTRIES, MAX_RECEIVE_WQE, ScatterList};
use super::{Buffer, Geometry, Objects, read_counter, record_address};
use crate::firmware::{Command, Outcome};

pub(crate) const LOG_MAX_QUEUES: u8 = 23;
const READY: u8 = 1;

/// A linked list of WQEs, which the driver threads through the buffer in any order.
#[derive(Debug)]
pub(crate) struct SharedQueue {
    /// Its `lwm` is the limit, which is zero unless the limit event is armed.
    created: Wq,
    buffer: Buffer,
    record: Iova,
    head: u16,
    taken: u16,
}

impl SharedQueue {
    pub(crate) fn pd(&self) -> u32 {
        self.created.pd()
    }
}

impl Objects {
    /// Takes the next WQE, if there is one: fills `list` and returns the WQE's index.
    pub(crate) fn take_shared(
        &mut self,
        context: &Context,
        srqn: u32,
        list: &mut ScatterList,
    ) -> Option<u16> {
        let queue = self.srqs.get_mut(srqn)?;
        let posted = (read_counter(context, queue.record).ok()? as u16).wrapping_sub(queue.taken);
        if posted == 0 {
            return None;
        }
        let (index, log_stride) = (queue.head, queue.created.log_wq_stride());
        let (offset, mut link) = (u64::from(index) << log_stride, SrqNextSeg::ZERO);
        context.read(queue.buffer.at(offset), &mut link.0).ok()?;
        let entries = (1 << log_stride) - SrqNextSeg::SIZE;
        list.fetch(context, &queue.buffer, offset + SrqNextSeg::SIZE as u64, entries)?;
        let last = (1 << queue.created.log_wq_sz()) - 1;
        queue.head = link.next_wqe_index() & last;
        queue.taken = queue.taken.wrapping_add(1);
        if posted <= queue.created.lwm() {
            queue.created.set_lwm(0);
            self.eqs.raise(context, EventType::SrqRqLimit, 0, QueueEvent::ZERO.with_qp_srq_n(srqn));
        }
        Some(index)
    }

    pub(crate) fn create_srq(&mut self, command: &mut Command<'_>) -> Outcome {
        let input: CreateRmpIn = command.input()?;
        supported!(input => opcode, ctx);
        supported!(input.ctx() => state, wq);
        require!(input.ctx().state() == READY, BadParamErr, "a shared queue starts ready");
        let created = input.ctx().wq();
        supported!(created => page_offset, lwm, pd, dbr_addr, log_wq_stride, log_wq_pg_sz, log_wq_sz);
        let (log_size, stride) = (created.log_wq_sz(), 1 << created.log_wq_stride());
        require!(log_size <= LOG_MAX_ENTRIES, BadParamErr, "2^{log_size} entries are too many");
        let fits = (SrqNextSeg::SIZE + DataSeg::SIZE..=MAX_RECEIVE_WQE).contains(&stride);
        require!(fits, BadParamErr, "a WQE cannot have {stride} bytes");
        self.pds.find(created.pd())?;
        let geometry = Geometry {
            bytes: (stride as u64) << log_size,
            log_page_size: created.log_wq_pg_sz(),
            page_offset: created.page_offset(),
        };
        let buffer = Buffer::new(command, CreateRmpIn::SIZE, geometry)?;
        let record = record_address(created.dbr_addr())?;
        let srqn = self.srqs.insert(SharedQueue { created, buffer, record, head: 0, taken: 0 })?;
        self.pds.hold(created.pd());
        command.reply(CreateRmpOut::ZERO.with_rmpn(srqn))
    }

    pub(crate) fn destroy_srq(&mut self, command: &Command<'_>) -> Outcome {
        let input: DestroyRmpIn = command.input()?;
        supported!(input => opcode, rmpn);
        let queue = self.srqs.remove(input.rmpn())?;
        self.pds.release(queue.pd());
        Ok(())
    }

    pub(crate) fn modify_srq(&mut self, command: &Command<'_>) -> Outcome {
        let input: ModifyRmpIn = command.input()?;
        supported!(input => opcode, rmp_state, rmpn, bitmask, ctx);
        let stays_ready = input.rmp_state() == READY && input.ctx().state() == READY;
        require!(stays_ready, BadResStateErr, "a shared queue stays ready");
        let queue = self.srqs.find_mut(input.rmpn())?;
        if input.bitmask().lwm() {
            queue.created.set_lwm(input.ctx().wq().lwm());
        }
        Ok(())
    }

    pub(crate) fn query_srq(&self, context: &Context, command: &mut Command<'_>) -> Outcome {
        let queue = self.srqs.find(command.input::<QueryRmpIn>()?.rmpn())?;
        let posted = read_counter(context, queue.record).unwrap_or(0);
        let now = queue.created.with_hw_counter(queue.taken.into()).with_sw_counter(posted);
        command.reply(QueryRmpOut::ZERO.with_rmp_context(Rmpc::ZERO.with_state(READY).with_wq(now)))
    }
}
