//! Making a send queue and a receive queue for frames.
#![allow(unsafe_code)]

use std::sync::Arc;

use hcakit_layouts::Layout;
use hcakit_layouts::mlx5::ethernet::{
    AllocTransportDomainIn, CreateRqIn, CreateSqIn, CreateTirIn, CreateTisIn, ModifyRqIn,
    ModifySqIn, QueryRqIn, QueryRqOut, QuerySqIn, QuerySqOut, Rqc, Sqc, Tirc, Tisc,
};
use hcakit_layouts::mlx5::{Opcode, Wq};
use hcakit_verbs::driver::{Attachment, EthernetDriver, EthernetPlan, NewEthernet, SendWindow};
use hcakit_verbs::{Error, QpOptions, Qpn, Result};

use crate::firmware::Command;
use crate::object::Object;
use crate::port::query_vport;
use crate::qp::{Geometry, Needs, RECEIVE_RECORD, SEND_RECORD};
use crate::rings::{BLOCK, Bell, Owner, RingMemory, SEGMENT, SendShape};
use crate::{Hca, ReceiveRing, SendRing};

/// The states of either queue.
const RESET: u8 = 0;
const READY: u8 = 1;
const ERROR: u8 = 3;
const CYCLIC: u8 = 1;

/// Where the adapter says how much of a frame must be in its WQE.
const ALWAYS_LINK_HEADER: u8 = 0;
const AS_THE_VPORT_SAYS: u8 = 1;

/// Fields are dropped in order, and each object needs those after it.
#[derive(Debug)]
pub(super) struct Pair {
    /// The TIR, through which rules reach the receive queue, and that queue.
    receive: Option<(Object<()>, Object<Needs>)>,
    send: Object<Needs>,
    _tis: Object<()>,
    /// The adapter loops frames back only from one transport domain to another.
    transport_domain: Object<()>,
}

/// The numbers by which rules name a pair's receive queue, which this keeps.
#[derive(Debug)]
pub(super) struct Inlet {
    pub queue: u32,
    pub tir: u32,
    pub transport_domain: u32,
    _pair: Arc<Pair>,
}

impl Pair {
    pub fn is_on(&self, hca: &Arc<Hca>) -> bool {
        Arc::ptr_eq(&self.send.hca, hca)
    }

    pub fn inlet(self: Arc<Self>) -> Option<Inlet> {
        let (tir, queue) = self.receive.as_ref().map(|(tir, queue)| (tir.number, queue.number))?;
        Some(Inlet { queue, tir, transport_domain: self.transport_domain.number, _pair: self })
    }

    fn move_send(&self, from: u8, to: u8) -> Result<()> {
        let input = ModifySqIn::ZERO.with_sqn(self.send.number).with_sq_state(from);
        self.send.hca.firmware.tell(Opcode::ModifySq, input.with_ctx(Sqc::ZERO.with_state(to)))
    }

    fn move_receive(&self, from: u8, to: u8) -> Result<()> {
        let Some((_, queue)) = &self.receive else { return Ok(()) };
        let input = ModifyRqIn::ZERO.with_rqn(queue.number).with_rq_state(from);
        queue.hca.firmware.tell(Opcode::ModifyRq, input.with_ctx(Rqc::ZERO.with_state(to)))
    }
}

impl EthernetDriver for Pair {
    /// A send queue is a queue pair inside the adapter, and is numbered among them.
    fn number(&self) -> Qpn {
        Qpn::wrapping(self.send.number)
    }

    /// A change must name the state that it starts from, and either queue may have failed by itself.
    fn stop(&self) -> Result<()> {
        let firmware = &self.send.hca.firmware;
        let send: QuerySqOut =
            firmware.ask(Opcode::QuerySq, QuerySqIn::ZERO.with_sqn(self.send.number))?;
        if send.sq_context().state() == READY {
            self.move_send(READY, ERROR)?;
        }
        let Some((_, queue)) = &self.receive else { return Ok(()) };
        let receive: QueryRqOut =
            firmware.ask(Opcode::QueryRq, QueryRqIn::ZERO.with_rqn(queue.number))?;
        if receive.rq_context().state() == READY { self.move_receive(READY, ERROR) } else { Ok(()) }
    }
}

/// Whether each WQE must hold its frame's link header, as on ConnectX-4.
fn needs_inline_header(hca: &Hca) -> Result<bool> {
    match hca.caps.offloads.wqe_inline_mode() {
        ALWAYS_LINK_HEADER => Ok(true),
        AS_THE_VPORT_SAYS => match query_vport(&hca.firmware)?.min_wqe_inline_mode() {
            mode @ (0 | 1) => Ok(mode == 1),
            _ => Err(Error::Unsupported(
                "frames without their IP headers inline; on its physical function, run \
                 `devlink dev eswitch set DEVICE inline-mode link`"
                    .into(),
            )),
        },
        _ => Ok(false),
    }
}

/// The sizes of the rings, and whether link headers go inline.
pub(crate) fn geometry(hca: &Hca, options: &QpOptions) -> Result<(Geometry, bool)> {
    let (limits, inline_header) = (&hca.info.limits, needs_inline_header(hca)?);
    let segments = hca.caps.send_segments();
    let shape = || SendShape::for_frames(options, inline_header, segments, limits.parts);
    Ok((Geometry::of_shape(hca, options, limits.datagram_inline_bytes, shape)?, inline_header))
}

fn work_queue(memory: &RingMemory, domain: u32, entries: u32, stride: u32) -> Wq {
    Wq::ZERO
        .with_wq_type(CYCLIC)
        .with_pd(domain)
        .with_dbr_addr(memory.records.iova().0)
        .with_log_wq_sz(entries.ilog2() as u8)
        .with_log_wq_stride(stride.ilog2() as u8)
        .with_log_wq_pg_sz(memory.log_page_size())
}

/// Makes an object that needs no memory.
pub(super) fn bare(hca: &Arc<Hca>, command: &Command, destroy: Opcode) -> Result<Object<()>> {
    Object::create(hca, command, destroy, Arc::new(()))
}

pub(super) fn create_tir(hca: &Arc<Hca>, context: Tirc) -> Result<Object<()>> {
    let command = Command::new(Opcode::CreateTir, CreateTirIn::ZERO.with_ctx(context));
    bare(hca, &command, Opcode::DestroyTir)
}

pub(crate) fn create(
    hca: &Arc<Hca>,
    plan: &EthernetPlan<'_>,
) -> Result<NewEthernet<SendRing, ReceiveRing>> {
    let EthernetPlan { domain, send_cq, receive_cq, options, notes } = *plan;
    let (geometry, inline_header) = geometry(hca, options)?;
    let Geometry { send: shape, receives, receive_parts } = geometry;
    let attachment =
        Attachment::new((send_cq.shared(), shape.blocks), (receive_cq.shared(), receives))?;
    let user_index = attachment.number();

    let ring = |bytes| RingMemory::new(&hca.firmware.space, bytes).map(Arc::new);
    let send_memory = ring((shape.blocks * BLOCK) as usize)?;
    let receive_memory = ring(geometry.receive_bytes())?;
    let send_window = SendWindow::new(shape.blocks, shape.largest, notes.clone());
    let receive_window = geometry.receive_window(receive_memory.record(RECEIVE_RECORD)?);
    let bell = Bell::new(hca)?;
    let parents = (domain.clone(), send_cq.clone(), receive_cq.clone());
    let rest = Box::new((send_memory.clone(), receive_memory.clone(), parents));
    let needs = Arc::new(Needs { attachment, _rest: rest });

    let command = Command::new(Opcode::AllocTransportDomain, AllocTransportDomainIn::ZERO);
    let transport_domain = bare(hca, &command, Opcode::DeallocTransportDomain)?;
    let context = Tisc::ZERO.with_transport_domain(transport_domain.number);
    let command = Command::new(Opcode::CreateTis, CreateTisIn::ZERO.with_ctx(context));
    let tis = bare(hca, &command, Opcode::DestroyTis)?;

    let by_vport = hca.caps.offloads.wqe_inline_mode() == AS_THE_VPORT_SAYS;
    let wq = work_queue(&send_memory, domain.number, shape.blocks, BLOCK);
    let context = Sqc::ZERO
        .with_flush_in_error_en(true)
        .with_min_wqe_inline_mode((by_vport && inline_header).into())
        .with_ts_format(hca.caps.lacks_free_running_clock().into())
        .with_user_index(user_index)
        .with_cqn(send_cq.number())
        .with_tis_lst_sz(1)
        .with_tis_num_0(tis.number)
        .with_wq(wq.with_uar_page(bell.uar()));
    let command = Command::new(Opcode::CreateSq, CreateSqIn::ZERO.with_ctx(context))
        .with_list(send_memory.pages());
    let send = Object::create(hca, &command, Opcode::DestroySq, needs.clone())?;

    let mut receive = None;
    if receives > 0 {
        let context = Rqc::ZERO
            .with_vsd(true)
            .with_flush_in_error_en(true)
            .with_ts_format(hca.caps.lacks_free_running_clock().into())
            .with_user_index(user_index)
            .with_cqn(receive_cq.number())
            .with_counter_set_id(hca.counters.set.unwrap_or(0))
            .with_wq(work_queue(&receive_memory, domain.number, receives, receive_parts * SEGMENT));
        let command = Command::new(Opcode::CreateRq, CreateRqIn::ZERO.with_ctx(context))
            .with_list(receive_memory.pages());
        let queue = Object::create(hca, &command, Opcode::DestroyRq, needs.clone())?;
        let direct = Tirc::ZERO.with_transport_domain(transport_domain.number);
        receive = Some((create_tir(hca, direct.with_inline_rqn(queue.number))?, queue));
    }

    let pair = Arc::new(Pair { receive, send, _tis: tis, transport_domain });
    pair.move_send(RESET, READY)?;
    pair.move_receive(RESET, READY)?;

    let (number, record) = (pair.number(), send_memory.record(SEND_RECORD)?);
    let owner = Owner { number, user_index, _object: pair.clone() };
    // SAFETY: the ledgers are this pair's, and each ring is the memory that firmware was told of,
    // which `pair` keeps.
    unsafe {
        needs.attachment.seat_sends(number, send_window.ledger().clone());
        if receives > 0 {
            needs.attachment.seat_frames(number, receive_window.ledger().clone(), notes.clone());
        }
        let (send_start, start) = (send_memory.ring.as_ptr(), receive_memory.ring.as_ptr());
        let sends = SendRing::new(send_start, shape, send_window, record, bell, owner);
        let ring = ReceiveRing::new(start, receives, receive_parts, receive_window, pair.clone());
        Ok((pair, sends, ring))
    }
}
