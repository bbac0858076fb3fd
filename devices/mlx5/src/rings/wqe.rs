//! Writing one send WQE.
#![allow(unsafe_code)]

use std::ptr;

use hcakit_layouts::mlx5::WqeOpcode;
use hcakit_verbs::driver::{Operation, Sge};
use hcakit_verbs::{Payload, Qpn, Remote, Request};

use super::SEGMENT;

const INLINE: u32 = 1 << 31;
pub(super) const INLINE_HEADER: u32 = 4;
/// In the control segment's flag byte.
pub(super) const SIGNALLED: u8 = 2 << 2;
const SOLICITED: u8 = 1 << 1;
const FENCED: u8 = 4 << 5;
/// Where that byte is.
pub(super) const FLAGS_AT: usize = 11;

/// Where the part of a frame that is in its WQE starts.
pub(super) const FRAME_AT: usize = 30;
/// In the Ethernet segment's fifth byte: fill in the IP and the TCP or UDP checksum.
const CHECKSUMS: u8 = 0b11 << 6;

/// A queue pair's number where the control segment has it.
#[derive(Clone, Copy, Debug)]
pub(super) struct QpWord(u32);

impl QpWord {
    pub fn new(qp: Qpn) -> Self {
        Self((qp.get() << 8).to_be())
    }
}

/// The segments before the payload.
#[inline(always)]
pub(super) const fn header_segments(operation: &Operation<'_>) -> u64 {
    match operation {
        Operation::Nothing | Operation::Send | Operation::SendInvalidate(_) => 1,
        Operation::Write(_) | Operation::Read(_) => 2,
        Operation::CompareSwap { .. } | Operation::FetchAdd { .. } => 3,
        Operation::SendTo(_) => 4,
        Operation::Frame { header, .. } => (FRAME_AT + header.len()).div_ceil(16) as u64,
    }
}

#[inline(always)]
pub(super) fn payload_segments(payload: &impl Payload) -> u64 {
    match payload.inline() {
        Some([]) => 0,
        Some(bytes) => (bytes.len() as u64 + u64::from(INLINE_HEADER)).div_ceil(SEGMENT.into()),
        None => payload.parts().count() as u64,
    }
}

/// The opcode, and the word that goes with it.
#[inline(always)]
fn opcode(operation: &Operation<'_>, immediate: Option<u32>) -> (WqeOpcode, u32) {
    match (operation, immediate) {
        (Operation::Nothing, _) => (WqeOpcode::Nop, 0),
        (Operation::Frame { .. }, _) => (WqeOpcode::Send, 0),
        (Operation::Send | Operation::SendTo(_), None) => (WqeOpcode::Send, 0),
        (Operation::Send | Operation::SendTo(_), Some(word)) => (WqeOpcode::SendImm, word),
        (Operation::SendInvalidate(key), _) => (WqeOpcode::SendInval, key.0),
        (Operation::Write(_), None) => (WqeOpcode::RdmaWrite, 0),
        (Operation::Write(_), Some(word)) => (WqeOpcode::RdmaWriteImm, word),
        (Operation::Read(_), _) => (WqeOpcode::RdmaRead, 0),
        (Operation::CompareSwap { .. }, _) => (WqeOpcode::AtomicCs, 0),
        (Operation::FetchAdd { .. }, _) => (WqeOpcode::AtomicFa, 0),
    }
}

#[inline(always)]
fn flag(set: bool, bits: u8) -> u8 {
    u8::from(set) * bits
}

/// The control segment's byte at `FLAGS_AT`.
#[inline(always)]
pub(super) fn flags(request: Request) -> u8 {
    flag(request.signalled, SIGNALLED)
        | flag(request.solicited, SOLICITED)
        | flag(request.fenced, FENCED)
}

#[inline(always)]
fn remote(at: &Remote) -> [u64; 2] {
    [at.address.to_be(), at.key.0.to_be().into()]
}

/// Writes the WQE for block `head` at `to`, and gives its first word, which is its doorbell.
///
/// # Safety
///
/// `to` must be aligned to 16 bytes, with room for `segments`, the sum of the request's.
#[inline(always)]
pub(super) unsafe fn write(
    to: *mut [u64; 2],
    (qp, head, segments): (QpWord, u64, u64),
    operation: Operation<'_>,
    payload: &impl Payload,
    request: Request,
) -> u64 {
    // SAFETY: the stores are the segments that the caller has counted.
    unsafe {
        // The parts come first: for all that the compiler knows, any store could change them.
        let data = to.add(header_segments(&operation) as usize);
        for (index, Sge { segment, len }) in payload.parts().enumerate() {
            data.add(index).write(segment);
            // Volatile, or the compiler would split the copy to save this store's bytes.
            data.add(index).cast::<u32>().write_volatile(len.to_be());
        }
        match &operation {
            Operation::Nothing | Operation::Send | Operation::SendInvalidate(_) => {}
            Operation::Write(at) | Operation::Read(at) => to.add(1).write(remote(at)),
            Operation::CompareSwap { at, expected, new } => {
                to.add(1).write(remote(at));
                to.add(2).write([new.to_be(), expected.to_be()]);
            }
            Operation::FetchAdd { at, add } => {
                to.add(1).write(remote(at));
                to.add(2).write([add.to_be(), 0]);
            }
            Operation::Frame { checksums, header } => {
                let size = u64::from((header.len() as u16).to_be());
                to.add(1).write([u64::from(flag(*checksums, CHECKSUMS)) << 32, size << 32]);
                ptr::copy_nonoverlapping(
                    header.as_ptr(),
                    to.cast::<u8>().add(FRAME_AT),
                    header.len(),
                );
            }
            Operation::SendTo(destination) => {
                to.add(1).cast::<[u8; 48]>().write(*destination.bytes())
            }
        }
        if let Some(bytes @ [_, ..]) = payload.inline() {
            data.cast::<u32>().write((INLINE | bytes.len() as u32).to_be());
            copy_short(bytes, data.cast::<u8>().add(INLINE_HEADER as usize));
        }
    }

    // The control segment comes last, when the rest has freed its registers.
    let (opcode, word) = opcode(&operation, request.immediate);
    let opcode = if request.rehearsal { WqeOpcode::Nop } else { opcode };
    let index_and_opcode = (u32::from(head as u16) << 8 | opcode as u32).to_be();
    let first = u64::from(index_and_opcode) | u64::from(qp.0 | (segments as u32) << 24) << 32;
    // SAFETY: as above.
    unsafe { to.write([first, u64::from(flags(request)) << 24 | u64::from(word.to_be()) << 32]) };
    first
}

/// Copies with a few moves that overlap, as a call to `memcpy` would cost more than the whole post.
///
/// # Safety
///
/// `to` must have room for `bytes`, of which there is at least one.
#[inline(always)]
unsafe fn copy_short(bytes: &[u8], to: *mut u8) {
    let (from, len) = (bytes.as_ptr(), bytes.len());
    // SAFETY: each arm moves `size` bytes from each end of at least that many.
    let ends = |size: usize| unsafe {
        ptr::copy_nonoverlapping(from, to, size);
        ptr::copy_nonoverlapping(from.add(len - size), to.add(len - size), size);
    };
    if len > 16 {
        match len {
            ..=32 => ends(16),
            33..=64 => ends(32),
            65..=128 => ends(64),
            // SAFETY: the caller's promise.
            _ => unsafe { ptr::copy_nonoverlapping(from, to, len) },
        }
    } else if len >= 8 {
        ends(8);
    } else if len >= 4 {
        ends(4);
    } else if len >= 2 {
        ends(2);
    } else {
        ends(1);
    }
}

#[cfg(test)]
mod tests {
    use hcakit_layouts::Layout;
    use hcakit_layouts::mlx5::ethernet::EthSeg;
    use hcakit_layouts::mlx5::{AtomicSeg, CtrlSeg, DataSeg, InlineSeg, RaddrSeg};
    use hcakit_verbs::{Inline, LocalKey, RemoteKey, Span};

    use super::*;

    const AT: Remote = Remote { address: 0x1122_3344_5566_7788, key: RemoteKey(0xa1b2_c3d4) };

    fn built(operation: Operation<'_>, payload: impl Payload, request: Request) -> Vec<u8> {
        #[repr(align(16))]
        struct Room([u8; 1024]);
        let mut room = Room([0xee; 1024]);
        let segments = header_segments(&operation) + payload_segments(&payload);
        let place = (QpWord::new(Qpn::wrapping(0xab_cdef)), 0x7_1234, segments);
        // SAFETY: the room is aligned, and holds the largest WQE.
        let doorbell =
            unsafe { write(room.0.as_mut_ptr().cast(), place, operation, &payload, request) };
        assert_eq!(doorbell.to_ne_bytes(), room.0[..8]);
        let (wqe, rest) = room.0.split_at(segments as usize * 16);
        assert!(rest.iter().all(|byte| *byte == 0xee));
        wqe.to_vec()
    }

    fn control(opcode: WqeOpcode, segments: u8) -> CtrlSeg {
        CtrlSeg::ZERO
            .with_wqe_index(0x1234)
            .with_opcode(opcode as u8)
            .with_qpn(0xab_cdef)
            .with_ds(segments)
    }

    #[test]
    fn the_words_are_those_of_the_layouts() {
        // SAFETY: it is never posted.
        let span = unsafe { Span::new(0x0102_0304_0506_0708, 8, LocalKey(0x0a0b_0c0d)) };
        let data = DataSeg::ZERO
            .with_byte_count(8)
            .with_lkey(0x0a0b_0c0d)
            .with_addr(0x0102_0304_0506_0708);
        let remote = RaddrSeg::ZERO.with_raddr(AT.address).with_rkey(AT.key.0);

        let request = Request::signalled(0).fenced().solicited().with_immediate(0xdead_beef);
        let head = control(WqeOpcode::RdmaWriteImm, 3).with_completion(2).with_fence(4);
        let head = head.with_solicited(true).with_imm(0xdead_beef);
        assert_eq!(built(Operation::Write(AT), span, request), [head.0, remote.0, data.0].concat());

        let swap = Operation::CompareSwap { at: AT, expected: 5, new: 6 };
        let operands = AtomicSeg::ZERO.with_compare(5).with_swap_add(6);
        let expected = [control(WqeOpcode::AtomicCs, 4).0, remote.0, operands.0, data.0];
        assert_eq!(built(swap, span, Request::silent(0)), expected.concat());
    }

    #[test]
    fn a_frame_has_the_ethernet_segment_of_the_layouts() {
        let header: [u8; 18] = std::array::from_fn(|index| index as u8 + 1);
        let frame = Operation::Frame { checksums: true, header: &header };
        let segment = EthSeg::ZERO.with_l3_checksum(true).with_l4_checksum(true);
        let segment = segment.with_inline_size(18).with_start([1, 2]);
        let expected = [&control(WqeOpcode::Send, 3).0, &segment.0, &header[2..]].concat();
        assert_eq!(built(frame, Inline(&[]), Request::silent(0)), expected);
    }

    #[test]
    fn inline_data_of_every_length_is_copied_exactly() {
        let bytes: Vec<u8> = (0..988u32).map(|index| (index % 199) as u8).collect();
        assert_eq!(
            built(Operation::Send, Inline(&[]), Request::silent(0)),
            control(WqeOpcode::Send, 1).0
        );
        for len in 1..=bytes.len() {
            let wqe = built(Operation::Send, Inline(&bytes[..len]), Request::silent(0));
            assert_eq!(wqe[16..20], InlineSeg::ZERO.with_inline(true).with_count(len as u16).0);
            assert_eq!(wqe[20..20 + len], bytes[..len]);
            assert!(wqe[20 + len..].iter().all(|byte| *byte == 0xee) && wqe.len() < 36 + len);
        }
    }
}
