//! How the transport's outcomes look as completions.

use hcakit_layouts::Layout;
use hcakit_layouts::mlx5::{Cqe, CqeOpcode, CqeSyndrome, ErrorCqe};
use hcakit_transport::{Received, Status};
use hcakit_wire::{Body, Extra, Path};

/// A datagram's network header is at the start of its buffer.
const GRH_IN_BUFFER: u8 = 2;
/// On Ethernet these take the service level's place.
const L3_IPV6: u8 = 1;
const L3_IPV4: u8 = 2;

#[inline]
pub(crate) fn with_opcode(opcode: CqeOpcode) -> Cqe {
    Cqe::ZERO.with_opcode(opcode as u8)
}

/// A failure, with the syndrome of the specification and one of the vendor's that cards pair with it.
#[cold]
pub(crate) fn failure(opcode: CqeOpcode, status: Status) -> Cqe {
    let (syndrome, vendor) = match status {
        Status::LocalLength => (CqeSyndrome::LocalLengthErr, 0x31),
        Status::LocalOperation => (CqeSyndrome::LocalQpOpErr, 0x68),
        Status::LocalProtection => (CqeSyndrome::LocalProtErr, 0x51),
        Status::LocalAccess => (CqeSyndrome::LocalAccessErr, 0),
        Status::MemoryBind => (CqeSyndrome::MwBindErr, 0x78),
        Status::Flushed => (CqeSyndrome::WrFlushErr, 0xf9),
        Status::BadResponse => (CqeSyndrome::BadRespErr, 0),
        Status::RemoteInvalidRequest => (CqeSyndrome::RemoteInvalReqErr, 0x8a),
        Status::RemoteAccess => (CqeSyndrome::RemoteAccessErr, 0x88),
        Status::RemoteOperation => (CqeSyndrome::RemoteOpErr, 0x89),
        Status::RetriesExceeded => (CqeSyndrome::TransportRetryExcErr, 0x81),
        Status::RnrRetriesExceeded => (CqeSyndrome::RnrRetryExcErr, 0x87),
    };
    let error = ErrorCqe::ZERO.with_syndrome(syndrome as u8).with_vendor_err_synd(vendor);
    Cqe(error.0).with_opcode(opcode as u8)
}

/// A message that has arrived. `path_bits` are the low bits of the LID that it was sent to.
#[inline]
pub(super) fn arrival(received: &Received<'_>, path_bits: u8) -> Cqe {
    let headers = &received.packet.headers;
    let (opcode, immediate) = match received.extra {
        Extra::Immediate(data) if received.written => (CqeOpcode::RespWrImm, data),
        Extra::Immediate(data) => (CqeOpcode::RespSendImm, data),
        Extra::Invalidate(rkey) => (CqeOpcode::RespSendInv, rkey),
        Extra::None => (CqeOpcode::RespSend, headers.pkey.0.into()),
    };
    let mut cqe = with_opcode(opcode);
    cqe.set_immediate(immediate);
    cqe.set_byte_cnt(received.length);
    cqe.set_solicited(headers.solicited);
    cqe.set_remote_qpn(received.source.get());
    if matches!(headers.body, Body::Datagram(..)) && received.packet.path.global().is_some() {
        cqe.set_grh(GRH_IN_BUFFER);
    }
    match &received.packet.path {
        Path::Roce(path) => {
            cqe.set_sl(if path.global.source.to_ip().is_ipv4() { L3_IPV4 } else { L3_IPV6 });
            cqe.set_l4_l3_hdr_type(path.vlan.is_some().into());
            cqe.set_vlan_info(path.vlan.unwrap_or(0));
        }
        Path::InfiniBand(path) => {
            cqe.set_slid(path.source.0);
            cqe.set_sl(path.service_level);
            cqe.set_ml_path(path_bits);
        }
    }
    cqe
}
