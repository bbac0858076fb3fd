//! Making a shared receive queue, which firmware calls a receive memory pool.
#![allow(unsafe_code)]

use std::sync::Arc;

use hcakit_layouts::Layout;
use hcakit_layouts::mlx5::{CreateRmpIn, ModifyRmpIn, Opcode, RmpBitmask, Rmpc, Wq};
use hcakit_verbs::driver::{Attachment, Handle, ReceiveWindow, SrqDriver};
use hcakit_verbs::{CqHandle, Error, Qpn, Result, SrqHandle};

use crate::capabilities::power;
use crate::firmware::Command;
use crate::object::Object;
use crate::qp::Needs;
use crate::rings::{RingMemory, SEGMENT};
use crate::{Hca, SharedRing};

const READY: u8 = 1;

#[derive(Debug)]
pub(crate) struct Srq {
    object: Object<Needs>,
    depth: u32,
}

pub(crate) fn create(
    hca: &Arc<Hca>,
    domain: &Handle,
    cq: &CqHandle,
    depth: u32,
    parts: u32,
) -> Result<(SharedRing, SrqHandle)> {
    if !hca.info.features.shared_receive_queues {
        return Err(Error::Unsupported("shared receive queues".into()));
    }
    let deepest = power(hca.caps.general.log_max_srq_sz(), 1 << 15) - 1;
    Error::check("a shared queue's depth", depth.into(), 1, deepest.into())?;
    Error::check("`max_parts`", parts.into(), 1, hca.info.limits.parts.into())?;
    // Each entry links to the next, so one is always spare, and starts with a segment for that.
    let (entries, segments) = ((depth + 1).next_power_of_two(), (parts + 1).next_power_of_two());
    let attachment = Attachment::new((cq.shared(), 0), (cq.shared(), entries - 1))?;
    let bytes = (entries * segments * SEGMENT) as usize;
    let memory = Arc::new(RingMemory::new(&hca.firmware.space, bytes)?);
    let window = ReceiveWindow::new(entries, memory.record(0)?, true);
    let ledger = window.ledger().clone();

    let queue = Wq::ZERO
        .with_pd(domain.number)
        .with_dbr_addr(memory.records.iova().0)
        .with_log_wq_stride((segments * SEGMENT).ilog2() as u8)
        .with_log_wq_pg_sz(memory.log_page_size())
        .with_log_wq_sz(entries.ilog2() as u8);
    let input = CreateRmpIn::ZERO.with_ctx(Rmpc::ZERO.with_state(READY).with_wq(queue));
    let command = Command::new(Opcode::CreateRmp, input).with_list(memory.pages());
    let rest = Box::new((memory.clone(), domain.clone(), cq.clone()));
    let needs = Arc::new(Needs { attachment, _rest: rest });
    let object = Object::create(hca, &command, Opcode::DestroyRmp, needs.clone())?;
    let srq = Arc::new(Srq { object, depth: entries - 1 });

    // SAFETY: the ledger and the memory are this queue's, and `srq` keeps them.
    unsafe {
        needs.attachment.seat_receives(Qpn::MAX, ledger.clone(), true, Arc::default());
        let ring = SharedRing::new(memory.ring.as_ptr(), entries, segments, window, srq.clone());
        Ok((ring, SrqHandle::new(srq, ledger, cq.clone())))
    }
}

impl SrqDriver for Srq {
    fn number(&self) -> u32 {
        self.object.number
    }

    fn set_limit(&self, limit: u32) -> Result<()> {
        Error::check("a shared queue's limit", limit.into(), 0, self.depth.into())?;
        let context = Rmpc::ZERO.with_state(READY).with_wq(Wq::ZERO.with_lwm(limit as u16));
        let input = ModifyRmpIn::ZERO
            .with_rmp_state(READY)
            .with_rmpn(self.object.number)
            .with_bitmask(RmpBitmask::ZERO.with_lwm(true))
            .with_ctx(context);
        self.object.hca.firmware.tell(Opcode::ModifyRmp, input)
    }
}
