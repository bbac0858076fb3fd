//! What a send WQE asks the transport to do.

use hcakit_layouts::Layout;
use hcakit_layouts::mlx5::{AddressVector, AtomicSeg, RaddrSeg, ServiceType, WqeOpcode};
use hcakit_model_core::Context;
use hcakit_transport::{Operation, Request, Status};
use hcakit_wire::{Atomic, Extra, Remote};

use super::Queues;
use crate::objects::ring::{Piece, Pieces, Wqe};

/// Fence modes from this one up wait for earlier reads and atomic operations.
const FENCE: u8 = 2;

/// A send WQE that has been taken and is not complete.
#[derive(Debug)]
pub(super) struct Posted {
    pub(super) wqe: Wqe,
    /// Where the data segments start in its body.
    data: u8,
    pub(super) length: u32,
}

impl Posted {
    #[inline]
    pub(super) fn pieces(&self) -> Pieces<'_> {
        Pieces(self.wqe.body().get(self.data.into()..).unwrap_or_default())
    }
}

impl Queues {
    /// Decodes a WQE. One that no correct driver would post is also a violation.
    #[inline]
    pub(super) fn decode(&self, context: &Context, wqe: Wqe) -> Request<Posted> {
        let control = wqe.control();
        let decoded = if wqe.malformed { Err(None) } else { self.operation(&wqe).map_err(Some) };
        let (operation, data, length) = match decoded {
            Ok((_, _, length)) if length > 1 << self.settings.log_msg_max() => {
                (Operation::Invalid(Status::LocalLength), 0, 0)
            }
            Ok((operation, data, length)) => (operation, data as u8, length as u32),
            Err(why) => {
                if let Some(why) = why {
                    context
                        .violation(format_args!("QP {:#x}, WQE {control:?}: {why}", self.number));
                }
                (Operation::Invalid(Status::LocalOperation), 0, 0)
            }
        };
        let (fence, solicited) = (control.fence() >= FENCE, control.solicited());
        Request { handle: Posted { wqe, data, length }, operation, length, fence, solicited }
    }

    /// The operation, where its data segments start, and their total length.
    #[inline]
    fn operation(&self, wqe: &Wqe) -> Result<(Operation, usize, u64), &'static str> {
        let (control, body) = (wqe.control(), wqe.body());
        let opcode = WqeOpcode::from_code(control.opcode()).filter(|_| control.opmod() == 0);
        let remote = || {
            let segment = RaddrSeg::read(body);
            Remote { address: segment.raddr(), rkey: segment.rkey() }
        };
        let atomic = || AtomicSeg::read(body.get(RaddrSeg::SIZE..).unwrap_or_default());
        let address = if self.takes_datagrams() { AddressVector::SIZE } else { 0 };
        let operands = RaddrSeg::SIZE + AtomicSeg::SIZE;
        let (operation, data) = match opcode.ok_or("the opcode is not supported")? {
            WqeOpcode::Nop | WqeOpcode::Umr => return Ok((Operation::Local, 0, 0)),
            _ if self.service == ServiceType::RegUmr => {
                return Err("this QP only registers memory");
            }
            WqeOpcode::Send => (Operation::Send(Extra::None), address),
            WqeOpcode::SendImm => (Operation::Send(Extra::Immediate(control.imm())), address),
            WqeOpcode::SendInval => (Operation::Send(Extra::Invalidate(control.imm())), address),
            WqeOpcode::RdmaWrite => (Operation::Write(remote(), None), RaddrSeg::SIZE),
            WqeOpcode::RdmaWriteImm => {
                (Operation::Write(remote(), Some(control.imm())), RaddrSeg::SIZE)
            }
            WqeOpcode::RdmaRead => (Operation::Read(remote()), RaddrSeg::SIZE),
            WqeOpcode::AtomicFa => {
                (Operation::Atomic(remote(), Atomic::FetchAdd(atomic().swap_add())), operands)
            }
            WqeOpcode::AtomicCs => {
                let (compare, swap) = (atomic().compare(), atomic().swap_add());
                (Operation::Atomic(remote(), Atomic::CompareSwap { compare, swap }), operands)
            }
            WqeOpcode::Lso => return Err("only an Ethernet send queue segments TCP"),
        };
        let mut pieces = Pieces(body.get(data..).ok_or("a segment is missing")?);
        let length = pieces.total().ok_or("inline data runs past the end")?;
        let fetches = matches!(operation, Operation::Read(_) | Operation::Atomic(..));
        if fetches && pieces.any(|piece| matches!(piece, Piece::Inline(_))) {
            return Err("a response cannot be scattered to inline data");
        }
        Ok((operation, data, length))
    }
}
