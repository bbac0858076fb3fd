//! A frame's way out: from a send queue's WQE to the link, or back to the port itself.

use hcakit_hal::Iova;
use hcakit_layouts::Layout;
use hcakit_layouts::mlx5::ethernet::{EthSeg, Sqc};
use hcakit_layouts::mlx5::{CqeOpcode, WqeOpcode};
use hcakit_model_core::{Context, Deadline, Direction, Frame};
use hcakit_transport::Status;
use hcakit_wire::net::ether_type;

use super::headers::{ADDRESSES, TAG, UNTAGGED, destination};
use super::offload::{Segmenter, fill_checksums};
use super::queues::{ERROR, READY, RESET};
use super::statistics::Class;
use super::{Ethernet, receive};
use crate::ConnectX5;
use crate::objects::ring::{Pieces, SendRing, Wqe};
use crate::objects::{Buffer, Doorbell, Objects};
use crate::qp::cqe::{failure, with_opcode};

pub(super) const LOG_MAX_MESSAGE: u8 = 18;
/// Shorter frames are padded.
const SHORTEST_FRAME: usize = 60;
/// How many frames or WQEs the send queues get through in one step, which leaves room for RoCE.
const TURN: usize = 32;

/// A WQE whose message has been read.
#[derive(Debug)]
struct Sending {
    wqe: Wqe,
    request: EthSeg,
    segmenter: Option<Segmenter>,
}

#[derive(Debug)]
pub(super) struct SendQueue {
    /// As created, but with its present state.
    pub(super) created: Sqc,
    pub(super) ring: SendRing,
    buffer: Buffer,
    /// The transport domain of its TIS, if it has one.
    domain: Option<u32>,
    message: Vec<u8>,
    sending: Option<Sending>,
}

fn empty_ring(created: &Sqc) -> SendRing {
    let wq = created.wq();
    SendRing::new(0, wq.log_wq_sz(), Iova(wq.dbr_addr()), wq.uar_page())
}

impl SendQueue {
    pub(super) fn new(created: Sqc, buffer: Buffer, domain: Option<u32>) -> Self {
        let ring = empty_ring(&created);
        Self { created, ring, buffer, domain, message: Vec::new(), sending: None }
    }

    pub(super) fn enter(&mut self, state: u8) {
        self.created.set_state(state);
        if state == RESET {
            (self.ring, self.sending) = (empty_ring(&self.created), None);
        }
    }

    /// Reads the message of a WQE that has one.
    fn load(
        &mut self,
        context: &Context,
        objects: &Objects,
        wqe: &Wqe,
    ) -> Result<(EthSeg, Option<Segmenter>), Status> {
        let misuse = |why: &str| {
            let control = wqe.control();
            context.violation(format_args!("Ethernet WQE {control:?}: {why}"));
            Status::LocalOperation
        };
        let large = match WqeOpcode::from_code(wqe.control().opcode()) {
            _ if self.domain.is_none() => return Err(misuse("its queue has no TIS")),
            Some(WqeOpcode::Send) => false,
            Some(WqeOpcode::Lso) => true,
            _ => return Err(misuse("no such operation is offered")),
        };
        let request = EthSeg::read(wqe.body());
        if request.stray_bit().is_some() || request.insert_vlan() && request.inline_size() != 0 {
            return Err(misuse("its Ethernet segment asks for what is not offered"));
        }
        let start = EthSeg::SIZE - request.start().len();
        let end = start + usize::from(request.inline_size());
        let header =
            wqe.body().get(start..end).ok_or_else(|| misuse("it ends within its headers"))?;
        if self.created.min_wqe_inline_mode() != 0 && header.len() < UNTAGGED {
            return Err(misuse("its queue needs the Ethernet header inline"));
        }
        let segmenter = large.then(|| {
            let why =
                "a large send needs a segment size, and exactly its TCP or UDP headers inline";
            Segmenter::new(header, request.mss()).ok_or_else(|| misuse(why))
        });
        let segmenter = segmenter.transpose()?;

        let pieces =
            Pieces(wqe.body().get(end.next_multiple_of(EthSeg::SIZE)..).unwrap_or_default());
        let len = pieces.total().ok_or_else(|| misuse("it ends within its inline data"))?;
        if !(UNTAGGED as u64..=1 << LOG_MAX_MESSAGE).contains(&(header.len() as u64 + len)) {
            return Err(Status::LocalLength);
        }
        self.message.clear();
        self.message.extend_from_slice(header);
        let memory = objects.memory(context, Some(self.created.wq().pd()));
        pieces.gather(memory, 0, len as u32, &mut self.message).or(Err(Status::LocalProtection))?;
        Ok((request, segmenter))
    }

    fn finish(
        &mut self,
        context: &Context,
        objects: &mut Objects,
        wqe: &Wqe,
        failed: Option<Status>,
    ) {
        self.ring.retire(wqe);
        let cqe = match failed {
            None if !wqe.is_signalled() => return,
            None => with_opcode(CqeOpcode::Req),
            Some(status) => failure(CqeOpcode::ReqErr, status),
        };
        let cqe = cqe
            .with_wqe_opcode(wqe.control().opcode())
            .with_qpn(wqe.control().qpn())
            .with_wqe_counter(wqe.index)
            .with_user_index(self.created.user_index());
        if objects.complete(context, self.created.cqn(), cqe, &[]).is_err() || failed.is_some() {
            self.enter(ERROR);
        }
    }

    /// Finishes a WQE or makes a frame, and returns whether there was anything to do.
    fn advance(
        &mut self,
        context: &Context,
        objects: &mut Objects,
        sqn: u32,
        frame: &mut Frame,
    ) -> bool {
        if self.created.state() != READY {
            let flushes = self.created.state() == ERROR && self.created.flush_in_error_en();
            let begun = self.sending.take().map(|sending| sending.wqe);
            let wqe =
                flushes.then(|| begun.or_else(|| self.ring.fetch(context, &self.buffer, sqn)));
            let flush = |wqe| self.finish(context, objects, &wqe, Some(Status::Flushed));
            return wqe.flatten().map(flush).is_some();
        }
        let Some(mut sending) = self.sending.take() else {
            let Some(wqe) = self.ring.fetch(context, &self.buffer, sqn) else { return false };
            if wqe.malformed || wqe.control().opcode() == WqeOpcode::Nop as u8 {
                self.finish(
                    context,
                    objects,
                    &wqe,
                    wqe.malformed.then_some(Status::LocalOperation),
                );
                return true;
            }
            match self.load(context, objects, &wqe) {
                Ok((request, segmenter)) => {
                    self.sending = Some(Sending { wqe, request, segmenter })
                }
                Err(status) => self.finish(context, objects, &wqe, Some(status)),
            }
            return true;
        };

        let more = sending.segmenter.as_mut().is_some_and(|cut| cut.next(&self.message, frame));
        if sending.segmenter.is_none() {
            frame.extend_from_slice(&self.message);
        }
        fill_checksums(frame, sending.request);
        if sending.request.insert_vlan() {
            frame.extend([ether_type::VLAN.to_be_bytes(), sending.request.start()].as_flattened());
            frame[ADDRESSES..].rotate_right(TAG);
        }
        frame.resize(frame.len().max(SHORTEST_FRAME), 0);
        match more {
            true => self.sending = Some(sending),
            false => self.finish(context, objects, &sending.wqe, None),
        }
        true
    }
}

impl Ethernet {
    pub(super) fn wake(&mut self, sqn: u32) {
        if !self.ready.contains(&sqn) {
            self.ready.push_back(sqn);
        }
    }
}

/// Takes a doorbell, if it names a send queue.
pub(crate) fn ring(model: &mut ConnectX5, context: &Context, doorbell: &Doorbell<'_>) -> bool {
    let sqn = doorbell.queue();
    let Some(queue) = model.ethernet.send_queues.get_mut(sqn) else { return false };
    if queue.created.state() == RESET {
        context.violation(format_args!("SQ {sqn:#x} cannot send, in reset"));
    } else {
        queue.ring.ring(context, doorbell);
        model.ethernet.wake(sqn);
    }
    true
}

/// Sends while the link has room.
#[inline]
pub(crate) fn step(model: &mut ConnectX5, context: &mut Context) -> Deadline {
    for _ in 0..TURN {
        let sqn = model.ethernet.ready.pop_front_if(|_| context.can_transmit())?;
        let Some(queue) = model.ethernet.send_queues.get_mut(sqn) else { continue };
        let (mut frame, sender) = (context.frame(), queue.domain);
        if queue.advance(context, &mut model.objects, sqn, &mut frame) {
            model.ethernet.ready.push_back(sqn);
        }
        if !frame.is_empty() && dispatch(model, context, &frame, sender) {
            context.transmit(frame);
        } else {
            context.recycle(frame);
        }
    }
    Some(context.now())
}

/// Gives the port what is its own, and returns whether the frame also goes to the link.
fn dispatch(model: &mut ConnectX5, context: &Context, frame: &[u8], sender: Option<u32>) -> bool {
    let statistics = &mut model.ethernet.statistics;
    if !model.port.fits(frame) {
        statistics.too_long[Direction::Transmit as usize] += 1;
        return false;
    }
    let to = destination(frame);
    let stays = !to.is_multicast() && receive::is_listed(&model.port, to);
    statistics.count(Direction::Transmit, Class::Plain, frame, !stays && context.link_up());
    if stays || to.is_multicast() {
        receive::steer(model, context, frame, sender);
    }
    !stays
}
