//! A frame's way in: the virtual port's filter, the flow tables, a TIR and a receive queue.

use hcakit_hal::Iova;
use hcakit_layouts::mlx5::ethernet::Rqc;
use hcakit_layouts::mlx5::{Cqe, CqeOpcode};
use hcakit_model_core::{Context, Direction};
use hcakit_transport::Status;
use hcakit_wire::MacAddr;

use super::hash::hash;
use super::headers::{ADDRESSES, Headers, TAG, destination};
use super::offload;
use super::queues::{ERROR, READY, RESET};
use super::statistics::Class;
use crate::ConnectX5;
use crate::objects::ring::{ReceiveRing, ScatterList, scatter};
use crate::objects::{Buffer, Objects};
use crate::port::Port;
use crate::qp::cqe::{failure, with_opcode};

#[derive(Debug)]
pub(super) struct ReceiveQueue {
    /// As created, but with its present state.
    pub(super) created: Rqc,
    pub(super) ring: ReceiveRing,
    buffer: Buffer,
    list: ScatterList,
}

fn empty_ring(created: &Rqc) -> ReceiveRing {
    let wq = created.wq();
    ReceiveRing::new(wq.log_wq_sz(), wq.log_wq_stride(), Iova(wq.dbr_addr()))
}

impl ReceiveQueue {
    pub(super) fn new(created: Rqc, buffer: Buffer) -> Self {
        Self { created, ring: empty_ring(&created), buffer, list: ScatterList::default() }
    }

    pub(super) fn enter(&mut self, state: u8, context: &Context, objects: &mut Objects) {
        self.created.set_state(state);
        if state == RESET {
            self.ring = empty_ring(&self.created);
        }
        while state == ERROR
            && self.created.flush_in_error_en()
            && let Some(counter) = self.ring.take(context, &self.buffer, &mut self.list)
            && self.complete(
                context,
                objects,
                counter,
                failure(CqeOpcode::RespErr, Status::Flushed),
            )
        {}
    }

    fn complete(&self, context: &Context, objects: &mut Objects, counter: u16, cqe: Cqe) -> bool {
        let cqe = cqe.with_wqe_counter(counter).with_user_index(self.created.user_index());
        objects.complete(context, self.created.cqn(), cqe, &[]).is_ok()
    }

    /// Puts a frame in the next WQE, and completes that with `cqe`.
    fn take(&mut self, context: &Context, objects: &mut Objects, frame: &[u8], cqe: Cqe) {
        if self.created.state() != READY {
            return;
        }
        let Some(counter) = self.ring.take(context, &self.buffer, &mut self.list) else {
            return count!(objects, self.created.counter_set_id(), out_of_buffer);
        };
        let memory = objects.memory(context, Some(self.created.wq().pd()));
        let (cqe, sound) = if frame.len() > self.list.capacity() as usize {
            (failure(CqeOpcode::RespErr, Status::LocalLength), true)
        } else if scatter(memory, self.list.regions(), 0, frame).is_err() {
            (failure(CqeOpcode::RespErr, Status::LocalProtection), false)
        } else {
            (cqe.with_byte_cnt(frame.len() as u32).with_check_sum(offload::whole_sum(frame)), true)
        };
        if !(self.complete(context, objects, counter, cqe) && sound) {
            self.enter(ERROR, context, objects);
        }
    }
}

/// Whether an address is one of the virtual port's own.
pub(super) fn is_listed(port: &Port, address: MacAddr) -> bool {
    let number = address.0.iter().fold(0, |number, byte| number << 8 | u64::from(*byte));
    address == port.mac() || port.allowed[usize::from(address.is_multicast())].contains(&number)
}

fn admits(port: &Port, trusted: bool, address: MacAddr) -> bool {
    let vport = &port.vport;
    let promiscuous = if address.is_multicast() { vport.promisc_mc() } else { vport.promisc_uc() };
    trusted && (promiscuous || vport.promisc_all())
        || address == MacAddr::BROADCAST
        || is_listed(port, address)
}

/// Steers a frame from the link, or one that the transport domain `sender` has sent.
pub(super) fn steer(model: &mut ConnectX5, context: &Context, frame: &[u8], sender: Option<u32>) {
    const HAS_TAG: u8 = 1;
    let ConnectX5 { ethernet, objects, port, config, .. } = model;
    let to = destination(frame);
    let needs_entry = config.l2_table && !to.is_multicast() && !port.vport.promisc_uc();
    if !admits(port, config.trusted, to) || needs_entry && !ethernet.l2_table.has(to) {
        return;
    }
    let headers = Headers::parse(frame);
    let mut chosen = std::mem::take(&mut ethernet.chosen);
    ethernet.flows.steer(&headers.flow(frame), |tirn, tag| chosen.push((tirn, tag)));

    let own_traffic = if to.is_multicast() { 0b10 } else { 0b01 };
    let mut taken = sender.is_none();
    for (tirn, tag) in chosen.drain(..) {
        let Some(tir) = ethernet.tirs.get(tirn) else { continue };
        // Despite the field's name, Linux sets a bit to allow loopback.
        if sender == Some(tir.transport_domain()) && tir.self_lb_block() & own_traffic == 0 {
            continue;
        }
        taken = true;
        let hash = hash(tir, frame, &headers);
        let rqn = ethernet.queue_of(tir, hash.value);
        let Some(queue) = rqn.and_then(|rqn| ethernet.receive_queues.get_mut(rqn)) else {
            continue;
        };
        let cqe = offload::describe(frame, &headers, with_opcode(CqeOpcode::RespSend))
            .with_qpn(tag)
            .with_rss_hash_result(hash.value)
            .with_rss_hash_type(hash.kind);
        match headers.customer_tag().filter(|_| !queue.created.vsd()) {
            None => queue.take(context, objects, frame, cqe),
            Some(control) => {
                let untagged = &mut ethernet.untagged;
                untagged.clear();
                untagged
                    .extend(frame.iter().take(ADDRESSES).chain(frame.iter().skip(ADDRESSES + TAG)));
                let cqe = cqe.with_l4_l3_hdr_type(cqe.l4_l3_hdr_type() | HAS_TAG);
                queue.take(context, objects, untagged, cqe.with_vlan_info(control));
            }
        }
    }
    ethernet.chosen = chosen;
    if taken {
        ethernet.statistics.count_at_vport(Direction::Receive, Class::Plain, frame);
    }
}
