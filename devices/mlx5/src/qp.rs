//! Making a queue pair.
#![allow(unsafe_code)]

use std::sync::Arc;

use hcakit_layouts::Layout;
use hcakit_layouts::mlx5::{CreateQpIn, Opcode, Qpc, ServiceType};
use hcakit_verbs::driver::{Attachment, Kept, NewQp, QpPlan, ReceiveWindow, Record, SendWindow};
use hcakit_verbs::{Error, Management, QpOptions, Qpn, Result, Transport};

use crate::firmware::Command;
use crate::object::Object;
use crate::qp_state::Qp;
use crate::rings::{BLOCK, Bell, KEY_BLOCKS, Owner, RingMemory, SEGMENT, SendShape};
use crate::{Hca, ReceiveRing, SendRing};

const MIGRATED: u8 = 3;
const OWN_RECEIVES: u8 = 0;
const SHARED_RECEIVES: u8 = 1;
const NO_RECEIVES: u8 = 3;
pub(crate) const RECEIVE_RECORD: usize = 0;
pub(crate) const SEND_RECORD: usize = 4;

/// The sizes of a queue pair's rings.
#[derive(Debug)]
pub(crate) struct Geometry {
    pub send: SendShape,
    pub receives: u32,
    /// The segments of a receive.
    pub receive_parts: u32,
}

impl Geometry {
    pub fn new(hca: &Hca, transport: Transport, options: &QpOptions) -> Result<Self> {
        let (limits, features) = (&hca.info.limits, &hca.info.features);
        let (datagram, most_inline) = match transport {
            Transport::Unreliable if !features.unreliable_connected => {
                return Err(Error::Unsupported("unreliable connections".into()));
            }
            Transport::Datagram if !features.datagrams => {
                return Err(Error::Unsupported("datagrams".into()));
            }
            Transport::Datagram => (true, limits.datagram_inline_bytes),
            _ => (false, limits.inline_bytes),
        };
        let shape = || SendShape::new(options, datagram, hca.caps.send_segments(), limits.parts);
        Self::of_shape(hca, options, most_inline, shape)
    }

    /// `shape` gives the send ring for one request, once the options are known to be in range.
    pub fn of_shape(
        hca: &Hca,
        options: &QpOptions,
        most_inline: u32,
        shape: impl FnOnce() -> SendShape,
    ) -> Result<Self> {
        let limits = &hca.info.limits;
        let check = |what, value: u32, least, most: u32| {
            Error::check(what, value.into(), least, most.into())
        };
        check("`max_inline`", options.max_inline, 0, most_inline)?;
        check("`max_parts`", options.max_parts, 1, limits.parts)?;
        check("`max_receive_parts`", options.max_receive_parts, 1, limits.parts)?;
        check("`receive_depth`", options.receive_depth, 0, limits.receive_depth)?;

        let mut send = shape();
        if options.fast_keys {
            if !hca.info.features.fast_keys {
                return Err(Error::Unsupported("fast registration".into()));
            }
            send.largest = send.largest.max(KEY_BLOCKS);
        }
        let deepest = limits.send_depth / send.largest;
        check(
            "`send_depth`, at this `max_inline` and `max_parts`,",
            options.send_depth,
            1,
            deepest,
        )?;
        send.blocks = (options.send_depth * send.largest).next_power_of_two();

        let receive_parts = options.max_receive_parts.next_power_of_two();
        let receives = match options.receive_depth {
            _ if options.shared.is_some() => 0,
            0 => 0,
            // The send ring follows, and must start on a block.
            depth => depth.next_power_of_two().max(BLOCK / SEGMENT / receive_parts),
        };
        Ok(Self { send, receives, receive_parts })
    }

    /// Every block can be a request of its own.
    pub fn completions(&self) -> (u32, u32) {
        (self.send.blocks, self.receives)
    }

    pub fn receive_window(&self, record: Record) -> ReceiveWindow {
        match self.receives {
            0 => ReceiveWindow::closed(record),
            entries => ReceiveWindow::new(entries, record, false),
        }
    }

    pub fn receive_bytes(&self) -> usize {
        (self.receives * self.receive_parts * SEGMENT) as usize
    }
}

fn service_type(hca: &Hca, plan: &QpPlan<'_>) -> Result<ServiceType> {
    Ok(match (plan.management, plan.transport) {
        (Some(Management::Subnet), _) => {
            hca.port.infiniband("subnet management")?.check_smi()?;
            ServiceType::Qp0
        }
        (Some(Management::General), _) => ServiceType::Qp1,
        (Some(Management::Sender), _) if !hca.caps.general.set_deth_sqpn() => {
            return Err(Error::Unsupported("sending MADs in a second partition".into()));
        }
        (_, Transport::Reliable) => ServiceType::Rc,
        (_, Transport::Unreliable) => ServiceType::Uc,
        (_, Transport::Datagram) => ServiceType::Ud,
    })
}

pub(crate) fn create(hca: &Arc<Hca>, plan: &QpPlan<'_>) -> Result<NewQp<SendRing, ReceiveRing>> {
    let QpPlan { domain, transport, send_cq, receive_cq, options, notes, .. } = *plan;
    let service = service_type(hca, plan)?;
    let geometry = Geometry::new(hca, transport, options)?;
    let (sends, receives) = geometry.completions();
    let attachment = Attachment::new((send_cq.shared(), sends), (receive_cq.shared(), receives))?;

    let send_offset = geometry.receive_bytes();
    let bytes = send_offset + (geometry.send.blocks * BLOCK) as usize;
    let memory = Arc::new(RingMemory::on(&hca.firmware.space, bytes, options.numa_node)?);
    let send_window = SendWindow::new(geometry.send.blocks, geometry.send.largest, notes.clone());
    let receive_window = geometry.receive_window(memory.record(RECEIVE_RECORD)?);
    let bell = Bell::new(hca)?;

    let common = Qpc::ZERO
        .with_st(service as u8)
        .with_pm_state(MIGRATED)
        .with_deth_sqpn((plan.management == Some(Management::Sender)).into())
        .with_pd(domain.number)
        .with_cqn_snd(send_cq.number())
        .with_cqn_rcv(receive_cq.number());
    let context = common
        .with_log_sq_size(geometry.send.blocks.ilog2() as u8)
        .with_uar_page(bell.uar())
        .with_fre(options.fast_keys)
        .with_user_index(attachment.number())
        .with_ts_format(hca.caps.lacks_free_running_clock().into())
        .with_log_page_size(memory.log_page_size())
        .with_dbr_addr(memory.records.iova().0);
    let context = match (&options.shared, geometry.receives) {
        (Some(srq), _) => context.with_rq_type(SHARED_RECEIVES).with_srqn_rmpn_xrqn(srq.number()),
        (None, 0) => context.with_rq_type(NO_RECEIVES),
        (None, entries) => context
            .with_rq_type(OWN_RECEIVES)
            .with_log_rq_size(entries.ilog2() as u8)
            .with_log_rq_stride(geometry.receive_parts.ilog2() as u8),
    };
    let command = Command::new(Opcode::CreateQp, CreateQpIn::ZERO.with_qpc(context))
        .with_list(memory.pages());

    let parents = (domain.clone(), send_cq.clone(), receive_cq.clone(), options.shared.clone());
    let needs = Arc::new(Needs { attachment, _rest: Box::new((memory.clone(), parents)) });
    let object = Object::create(hca, &command, Opcode::DestroyQp, needs.clone())?;
    let number = Qpn::wrapping(object.number);

    // SAFETY: the ledgers are this queue pair's. A shared one has its seat at the same queue.
    unsafe {
        needs.attachment.seat_sends(number, send_window.ledger().clone());
        if let Some(srq) = &options.shared {
            needs.attachment.seat_receives(number, srq.ledger().clone(), false, notes.clone());
        } else if geometry.receives > 0 {
            let ledger = receive_window.ledger().clone();
            needs.attachment.seat_receives(number, ledger, true, notes.clone());
        }
    }

    let qp = Arc::new(Qp::new(object, plan, common, memory.records.iova()));
    qp.initialise()?;
    let record = memory.record(SEND_RECORD)?;
    let owner = Owner { number, user_index: context.user_index(), _object: qp.clone() };
    // SAFETY: each ring is the part of the memory that firmware was told of, which `qp` keeps.
    unsafe {
        let start = memory.ring.as_ptr();
        let (send_start, shape) = (start.add(send_offset), geometry.send);
        let mut sends = SendRing::new(send_start, shape, send_window, record, bell, owner);
        if options.fast_keys {
            sends.allow_keys(
                domain.clone(),
                hca.caps.general.umr_fence(),
                hca.caps.binds_atomics(),
            );
        }
        let (entries, parts) = (geometry.receives, geometry.receive_parts);
        let receives = ReceiveRing::new(start, entries, parts, receive_window, qp.clone());
        Ok(NewQp { control: qp, sends, receives })
    }
}

/// What a queue pair or a shared queue needs for as long as it exists.
#[derive(Debug)]
pub(crate) struct Needs {
    pub attachment: Attachment,
    pub _rest: Kept,
}
