//! The commands that make, change and destroy send and receive queues.

use hcakit_layouts::Layout;
use hcakit_layouts::mlx5::ethernet::{
    CreateRqIn, CreateRqOut, CreateSqIn, CreateSqOut, DestroyRqIn, DestroySqIn, ModifyRqIn,
    ModifySqIn, QueryRqIn, QueryRqOut, QuerySqIn, QuerySqOut,
};
use hcakit_layouts::mlx5::{DataSeg, Wq};
use hcakit_model_core::Context;

use super::receive::ReceiveQueue;
use super::send::SendQueue;
use crate::firmware::{Command, Outcome};
use crate::objects::ring::{BLOCK, LOG_MAX_ENTRIES, MAX_RECEIVE_WQE};
use crate::objects::{Buffer, Geometry, record_address};
use crate::{ConnectX5, clock};

pub(super) const RESET: u8 = 0;
pub(super) const READY: u8 = 1;
pub(super) const ERROR: u8 = 3;

/// Checks what both kinds of queue have in common, and takes the pages that end the command.
fn new_buffer(
    model: &ConnectX5,
    command: &Command<'_>,
    state: u8,
    cqn: u32,
    wq: Wq,
) -> Outcome<Buffer> {
    const CYCLIC: u8 = 1;
    supported!(wq => wq_type, end_padding_mode, page_offset, pd, uar_page, dbr_addr, log_wq_stride,
        log_wq_pg_sz, log_wq_sz);
    require!(state == RESET, BadParamErr, "a queue starts in reset");
    require!(wq.wq_type() == CYCLIC, BadParamErr, "only cyclic queues are offered");
    require!(wq.log_wq_sz() <= LOG_MAX_ENTRIES, BadParamErr, "the queue is too long");
    record_address(wq.dbr_addr())?;
    model.objects.cqs.find(cqn)?;
    let geometry = Geometry {
        bytes: 1 << (wq.log_wq_sz() + wq.log_wq_stride()),
        log_page_size: wq.log_wq_pg_sz(),
        page_offset: wq.page_offset(),
    };
    Buffer::new(command, CreateRqIn::SIZE, geometry)
}

fn check_change(actual: u8, from: u8, to: u8) -> Outcome {
    require!(from == actual, BadResStateErr, "the queue is in state {actual}, not {from}");
    let allowed =
        matches!((from, to), (RESET | READY, READY) | (READY, ERROR) | (READY | ERROR, RESET));
    require!(allowed, BadResStateErr, "a queue cannot go from state {from} to {to}");
    Ok(())
}

pub(super) fn create_receive(model: &mut ConnectX5, command: &mut Command<'_>) -> Outcome {
    let created = command.input::<CreateRqIn>()?.ctx();
    let (wq, counters) = (created.wq(), created.counter_set_id().into());
    let stride = 1 << wq.log_wq_stride();
    let fits = (DataSeg::SIZE..=MAX_RECEIVE_WQE).contains(&stride);
    require!(fits, BadParamErr, "a WQE cannot have {stride} bytes");
    clock::check_format(&model.config, created.ts_format())?;
    let buffer = new_buffer(model, command, created.state(), created.cqn(), wq)?;
    let objects = &mut model.objects;
    // A queue that is only there to drop frames needs no domain, and counting is optional.
    if wq.pd() != 0 {
        objects.pds.find(wq.pd())?;
    }
    if counters != 0 {
        objects.counters.find(counters)?;
    }
    let rqn = model.ethernet.receive_queues.insert(ReceiveQueue::new(created, buffer))?;
    objects.cqs.hold(created.cqn());
    objects.pds.hold(wq.pd());
    objects.counters.hold(counters);
    command.reply(CreateRqOut::ZERO.with_rqn(rqn))
}

pub(super) fn modify_receive(
    model: &mut ConnectX5,
    context: &Context,
    command: &Command<'_>,
) -> Outcome {
    const KEEP_TAGS: u64 = 1 << 1;
    let input: ModifyRqIn = command.input()?;
    let (changes, wanted) = (input.modify_bitmask(), input.ctx());
    require!(changes & !KEEP_TAGS == 0, BadParamErr, "changes {changes:#x} are not offered");
    let queue = model.ethernet.receive_queues.find_mut(input.rqn())?;
    check_change(queue.created.state(), input.rq_state(), wanted.state())?;
    if changes & KEEP_TAGS != 0 {
        queue.created.set_vsd(wanted.vsd());
    }
    queue.enter(wanted.state(), context, &mut model.objects);
    Ok(())
}

pub(super) fn query_receive(model: &ConnectX5, command: &mut Command<'_>) -> Outcome {
    let queue = model.ethernet.receive_queues.find(command.input::<QueryRqIn>()?.rqn())?;
    let wq = queue.created.wq().with_hw_counter(queue.ring.taken.into());
    command.reply(QueryRqOut::ZERO.with_rq_context(queue.created.with_wq(wq)))
}

pub(super) fn destroy_receive(model: &mut ConnectX5, command: &Command<'_>) -> Outcome {
    let created =
        model.ethernet.receive_queues.remove(command.input::<DestroyRqIn>()?.rqn())?.created;
    model.objects.cqs.release(created.cqn());
    model.objects.pds.release(created.wq().pd());
    model.objects.counters.release(created.counter_set_id().into());
    Ok(())
}

pub(super) fn create_send(model: &mut ConnectX5, command: &mut Command<'_>) -> Outcome {
    let created = command.input::<CreateSqIn>()?.ctx();
    let wq = created.wq();
    require!(1 << wq.log_wq_stride() == BLOCK, BadParamErr, "a block has {BLOCK} bytes");
    require!(created.min_wqe_inline_mode() <= 1, BadParamErr, "that inline mode is not offered");
    let enough = created.min_wqe_inline_mode() >= model.port.vport.min_wqe_inline_mode();
    require!(enough || created.tis_lst_sz() == 0, BadParamErr, "the vport needs more inline");
    // A queue without a TIS can complete NOPs, which is how Linux wakes its own poller.
    let domain = match (created.tis_lst_sz(), created.tis_num_0()) {
        (0, 0) => None,
        (count, tisn) => {
            require!(count == 1, BadParamErr, "a send queue has one TIS, not {count}");
            Some(model.ethernet.tises.find(tisn)?.transport_domain())
        }
    };
    clock::check_format(&model.config, created.ts_format())?;
    let buffer = new_buffer(model, command, created.state(), created.cqn(), wq)?;
    let objects = &mut model.objects;
    objects.pds.find(wq.pd())?;
    objects.uars.find(wq.uar_page())?;
    let sqn = model.ethernet.send_queues.insert(SendQueue::new(created, buffer, domain))?;
    objects.cqs.hold(created.cqn());
    objects.pds.hold(wq.pd());
    objects.uars.hold(wq.uar_page());
    model.ethernet.tises.hold(created.tis_num_0());
    command.reply(CreateSqOut::ZERO.with_sqn(sqn))
}

pub(super) fn modify_send(model: &mut ConnectX5, command: &Command<'_>) -> Outcome {
    let input: ModifySqIn = command.input()?;
    let queue = model.ethernet.send_queues.find_mut(input.sqn())?;
    check_change(queue.created.state(), input.sq_state(), input.ctx().state())?;
    queue.enter(input.ctx().state());
    model.ethernet.wake(input.sqn());
    Ok(())
}

pub(super) fn query_send(model: &ConnectX5, command: &mut Command<'_>) -> Outcome {
    let SendQueue { created, ring, .. } =
        model.ethernet.send_queues.find(command.input::<QuerySqIn>()?.sqn())?;
    let wq = created.wq().with_hw_counter(ring.fetched.into()).with_sw_counter(ring.posted.into());
    command.reply(QuerySqOut::ZERO.with_sq_context(created.with_wq(wq)))
}

pub(super) fn destroy_send(model: &mut ConnectX5, command: &Command<'_>) -> Outcome {
    let created = model.ethernet.send_queues.remove(command.input::<DestroySqIn>()?.sqn())?.created;
    model.objects.cqs.release(created.cqn());
    model.objects.pds.release(created.wq().pd());
    model.objects.uars.release(created.wq().uar_page());
    model.ethernet.tises.release(created.tis_num_0());
    Ok(())
}
