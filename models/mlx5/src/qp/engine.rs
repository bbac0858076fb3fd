//! What the transport engine sees of a queue pair: its rings, keys, completions and counters.

use hcakit_layouts::Layout;
use hcakit_layouts::mlx5::{AddressVector, Cqe, CqeOpcode, EventType, QueueEvent, WqeOpcode};
use hcakit_model_core::Context;
use hcakit_transport::{
    self as transport, Counter, Datagram, Event, Receive, Received, Request, Status,
};
use hcakit_wire::{Atomic, Path, Qkey, Qpn, Remote};

use super::address::Addresses;
use super::create::{SCATTER_32, SCATTER_64};
use super::request::Posted;
use super::{Queues, Receives, cqe};
use crate::objects::key::Memory;
use crate::objects::ring::{self, Piece};
use crate::objects::{Access, Denied, Objects, Region};

pub(super) struct View<'a> {
    pub(super) context: &'a Context,
    pub(super) objects: &'a mut Objects,
    pub(super) addresses: Addresses<'a>,
    pub(super) queues: &'a mut Queues,
    /// The length of the send that is being received, if it has only one packet.
    pub(super) whole_send: Option<usize>,
    /// A completion could not be written, which is fatal for the queue pair.
    pub(super) lost_completion: bool,
}

/// Whether a message of this length goes into its completion, under `cs_req` or `cs_res`.
#[inline]
fn fits_in_cqe(mode: u8, len: usize) -> bool {
    mode != 0
        && (len <= 32 && SCATTER_32.contains(&mode) || len <= 64 && SCATTER_64.contains(&mode))
}

#[inline]
fn region_of(remote: Remote, len: u32) -> Region {
    Region { key: remote.rkey, address: remote.address, len }
}

impl From<Denied> for Status {
    fn from(_: Denied) -> Self {
        Self::LocalProtection
    }
}

impl View<'_> {
    #[inline]
    fn memory(&self) -> Memory<'_> {
        self.objects.memory(self.context, self.queues.pd())
    }

    #[inline]
    fn complete(&mut self, cqn: u32, mut cqe: Cqe, counter: u16) {
        cqe.set_qpn(self.queues.number);
        cqe.set_user_index(self.queues.settings.user_index());
        cqe.set_wqe_counter(counter);
        let mut before = &self.queues.caught[..];
        match before.len() {
            0 => {}
            len @ ..=32 => {
                cqe.0[..len].copy_from_slice(std::mem::take(&mut before));
                cqe.set_format(1);
            }
            _ => cqe.set_format(2),
        }
        self.lost_completion |= self.objects.complete(self.context, cqn, cqe, before).is_err();
        self.queues.caught.clear();
    }

    pub(super) fn raise(&mut self, kind: EventType) {
        let event = QueueEvent::ZERO.with_qp_srq_n(self.queues.number);
        self.objects.eqs.raise(self.context, kind, 0, event);
    }

    fn refuse(&self, status: Status, why: &str) -> Status {
        self.context.violation(format_args!("a WQE of QP {:#x}: {why}", self.queues.number));
        status
    }
}

impl transport::Adapter for View<'_> {
    type Send = Posted;
    type Receive = u16;

    #[inline]
    fn next_request(&mut self) -> Option<Request<Posted>> {
        let Queues { send, buffer, number, .. } = &mut *self.queues;
        let wqe = send.as_mut()?.fetch(self.context, buffer, *number)?;
        Some(self.queues.decode(self.context, wqe))
    }

    fn destination(&mut self, request: &Posted) -> Result<Datagram, Status> {
        let vector = AddressVector::read(request.wqe.body());
        let resolved = match vector.extended() {
            true => self.addresses.resolve(&vector, self.queues.number),
            false => Err("a compact address vector is not offered"),
        };
        let path;
        (path, self.queues.route) =
            resolved.map_err(|why| self.refuse(Status::LocalOperation, why))?;
        Ok(Datagram { path, qpn: Qpn::wrapping(vector.remote_qpn()), qkey: Qkey(vector.qkey()) })
    }

    #[inline]
    fn gather(
        &mut self,
        request: &Posted,
        offset: u32,
        length: u32,
        frame: &mut Vec<u8>,
    ) -> Result<(), Status> {
        Ok(request.pieces().gather(self.memory(), offset, length, frame)?)
    }

    #[inline]
    fn scatter_response(
        &mut self,
        request: &Posted,
        offset: u32,
        data: &[u8],
    ) -> Result<(), Status> {
        if fits_in_cqe(self.queues.settings.cs_req(), request.length as usize)
            && request.wqe.is_signalled()
        {
            self.queues.caught.extend_from_slice(data);
            return Ok(());
        }
        let list = request.pieces().filter_map(|piece| match piece {
            Piece::Pointer(region) => Some(region),
            Piece::Inline(_) | Piece::Overlong => None,
        });
        Ok(ring::scatter(self.memory(), list, offset, data)?)
    }

    fn scatter_atomic(&mut self, request: &Posted, original: u64) -> Result<(), Status> {
        let host_order =
            self.addresses.capabilities.current.atomic.atomic_req_8b_endianness_mode() == 1;
        let little = host_order && !self.addresses.port.big_endian_host;
        self.scatter_response(
            request,
            0,
            &if little { original.to_le_bytes() } else { original.to_be_bytes() },
        )
    }

    fn execute_local(&mut self, request: &Posted) -> Result<(), Status> {
        let control = request.wqe.control();
        if control.opcode() == WqeOpcode::Nop as u8 {
            return Ok(());
        }
        let changed = self.objects.modify_key(
            self.context,
            self.queues.pd(),
            control.imm(),
            request.wqe.body(),
        );
        changed.map_err(|why| self.refuse(Status::MemoryBind, why))
    }

    #[inline]
    fn complete_request(&mut self, request: Request<Posted>, outcome: Result<(), Status>) {
        let wqe = &request.handle.wqe;
        if let Some(ring) = &mut self.queues.send {
            ring.retire(wqe);
        }
        let cqe = match outcome {
            Ok(()) if !wqe.is_signalled() => return,
            Ok(()) => cqe::with_opcode(CqeOpcode::Req).with_byte_cnt(request.length),
            Err(status) => cqe::failure(CqeOpcode::ReqErr, status),
        };
        let cqe = cqe.with_wqe_opcode(wqe.control().opcode());
        self.complete(self.queues.settings.cqn_snd(), cqe, wqe.index);
    }

    #[inline]
    fn next_receive(&mut self) -> Option<Receive<u16>> {
        let Queues { receives, buffer, list, .. } = &mut *self.queues;
        let handle = match receives {
            Receives::None => None,
            Receives::Own(ring) => ring.take(self.context, buffer, list),
            Receives::Shared(srqn) => self.objects.take_shared(self.context, *srqn, list),
        }?;
        Some(Receive { handle, capacity: list.capacity() })
    }

    #[inline]
    fn scatter(&mut self, _: &u16, offset: u32, data: &[u8]) -> Result<(), Status> {
        if self.whole_send.is_some_and(|len| fits_in_cqe(self.queues.settings.cs_res(), len)) {
            self.queues.caught.extend_from_slice(data);
            return Ok(());
        }
        let pd = match self.queues.receives {
            Receives::Shared(srqn) => self.objects.srqs.get(srqn).map(|queue| queue.pd()),
            Receives::Own(_) | Receives::None => self.queues.pd(),
        };
        Ok(ring::scatter(
            self.objects.memory(self.context, pd),
            self.queues.list.regions(),
            offset,
            data,
        )?)
    }

    #[inline]
    fn complete_receive(&mut self, counter: u16, outcome: Result<Received<'_>, Status>) {
        let cqe = match outcome {
            Ok(received) => {
                let path_bits = match received.packet.path {
                    Path::InfiniBand(path) => self.addresses.infiniband.path_bits(path.destination),
                    Path::Roce(_) => 0,
                };
                cqe::arrival(&received, path_bits)
            }
            Err(status) => {
                self.queues.caught.clear();
                cqe::failure(CqeOpcode::RespErr, status)
            }
        };
        self.complete(self.queues.settings.cqn_rcv(), cqe, counter);
    }

    #[inline]
    fn permits(&mut self, access: transport::Access, remote: Remote, length: u32) -> bool {
        let access = match access {
            transport::Access::Read => Access::RemoteRead,
            transport::Access::Write => Access::RemoteWrite,
        };
        self.memory().check(region_of(remote, length), access).is_ok()
    }

    #[inline]
    fn read_remote(&mut self, remote: Remote, length: u32, frame: &mut Vec<u8>) -> bool {
        self.memory().read(region_of(remote, length), Access::RemoteRead, frame).is_ok()
    }

    #[inline]
    fn write_remote(&mut self, remote: Remote, data: &[u8]) -> bool {
        self.memory().write(region_of(remote, data.len() as u32), Access::RemoteWrite, data).is_ok()
    }

    /// The target is in the byte order that the driver has declared for its host.
    fn atomic(&mut self, remote: Remote, atomic: Atomic) -> Option<u64> {
        let in_order = |value: u64| {
            if self.addresses.port.big_endian_host { value.swap_bytes() } else { value }
        };
        let (region, mut bytes) = (region_of(remote, 8), Vec::new());
        self.memory().read(region, Access::Atomic, &mut bytes).ok()?;
        let original = in_order(u64::from_le_bytes(*bytes.first_chunk()?));
        let result = in_order(atomic.apply(original)).to_le_bytes();
        self.memory().write(region, Access::Atomic, &result).ok().map(|()| original)
    }

    fn invalidate(&mut self, rkey: u32) -> bool {
        self.objects.invalidate_key(self.queues.settings.pd(), rkey)
    }

    fn event(&mut self, event: Event) {
        self.raise(match event {
            Event::Established => EventType::CommEst,
            Event::Drained => EventType::SqDrained,
            Event::InvalidRequest => EventType::WqInvalReqError,
            Event::AccessViolation => EventType::WqAccessError,
            Event::LastReceiveReached => EventType::SrqLastWqe,
        });
    }

    #[inline]
    fn count(&mut self, counter: Counter) {
        let (objects, set) = (&mut *self.objects, self.queues.settings.counter_set_id());
        macro_rules! by_name {
            ($($field:ident)+) => {pastey::paste! {
                match counter {
                    $(Counter::[<$field:camel>] => count!(objects, set, $field),)+
                    Counter::RetransmittedPackets => {}
                }
            }};
        }
        by_name! {
            rx_write_requests rx_read_requests rx_atomic_requests out_of_buffer out_of_sequence
            duplicate_request rnr_nak_retry_err packet_seq_err implied_nak_seq_err
            local_ack_timeout_err resp_local_length_error resp_cqe_error resp_cqe_flush_error
            resp_remote_access_errors req_cqe_error req_cqe_flush_error req_remote_invalid_request
            req_remote_access_errors req_transport_retries_exceeded req_rnr_retries_exceeded
        }
    }
}
