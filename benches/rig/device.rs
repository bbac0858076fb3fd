//! Plays the adapter: reads WQEs and writes CQEs, as `peers/fake_hca.c` does for the peers.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicU8, AtomicU32, Ordering};

use hcakit::{CompletionQueue, EthernetPair, Qpn, QueuePair, SharedQueue};
use hcakit_layouts::Layout;
use hcakit_layouts::mlx5::{Cqe, CqeOpcode, CtrlSeg, DataSeg, InlineSeg, SrqNextSeg, WqeOpcode};
use hcakit_mlx5::RawRing;

const MLX5: &str = "the rig opens an mlx5 adapter";

/// A ring of a queue that outlives it.
#[derive(Clone, Copy)]
struct Ring(RawRing);

// SAFETY: the adapter too uses a ring from anywhere.
unsafe impl Send for Ring {}

impl Ring {
    fn at(&self, index: u32, offset: usize) -> *mut u8 {
        let RawRing { start, entries, stride, .. } = self.0;
        let offset = (index as usize * stride as usize + offset) % (entries * stride) as usize;
        start.as_ptr().wrapping_add(offset)
    }

    /// A segment never straddles the ring's end.
    fn segment(&self, index: u32, segment: usize) -> [u8; 16] {
        // SAFETY: it is inside the ring.
        unsafe { self.at(index, segment * 16).cast::<[u8; 16]>().read() }
    }

    fn record(&self) -> u16 {
        // SAFETY: the record is an aligned word.
        u32::from_be(unsafe { AtomicU32::from_ptr(self.0.record.as_ptr()) }.load(Ordering::Acquire))
            as u16
    }
}

/// Sums up what WQEs ask for, but for what two processes cannot share: queue numbers, local keys
/// and addresses. The memory that a WQE points at counts in their place.
#[derive(Clone, Copy, Debug, Default)]
pub struct Digest(pub u32);

impl Digest {
    fn add(&mut self, bytes: &[u8]) {
        for byte in bytes {
            self.0 = (self.0 ^ u32::from(*byte)).wrapping_mul(16_777_619).wrapping_add(1);
        }
    }

    fn add_pointer(&mut self, segment: [u8; 16]) {
        let data = DataSeg(segment);
        self.add(&segment[..4]);
        let bytes = std::ptr::with_exposed_provenance(data.addr() as usize);
        // SAFETY: the segment names a posted buffer by its virtual address.
        self.add(unsafe { std::slice::from_raw_parts(bytes, data.byte_count() as usize) });
    }
}

/// The adapter's side of a completion queue.
pub struct FakeCq {
    ring: Ring,
    produced: u32,
    /// Takes each entry out of the processor's cache, as a card's write does.
    pub cold: bool,
}

impl FakeCq {
    pub fn of(cq: &CompletionQueue) -> Self {
        Self { ring: Ring(cq.ring().mlx5().expect(MLX5).raw()), produced: 0, cold: false }
    }

    fn push(&mut self, cqe: Cqe) {
        let [body @ .., last] = cqe.with_owner(self.produced & self.ring.0.entries != 0).0;
        let entry = self.ring.at(self.produced, 0);
        self.produced = self.produced.wrapping_add(1);
        // SAFETY: the entry is inside the ring, and the driver has given it back.
        unsafe {
            entry.cast::<[u8; 63]>().write(body);
            AtomicU8::from_ptr(entry.add(63)).store(last, Ordering::Release);
            #[cfg(target_arch = "x86_64")]
            if self.cold {
                std::arch::x86_64::_mm_clflush(entry);
            }
        }
    }
}

/// The adapter's side of a queue pair.
pub struct FakeQp {
    sends: Ring,
    receives: Ring,
    shared: bool,
    datagram: bool,
    ethernet: bool,
    number: Qpn,
    /// The next block of the send ring.
    pub sent: u16,
    /// The next entry of the receive ring.
    received: u16,
}

impl FakeQp {
    pub fn of<K>(qp: &QueuePair<K>, srq: Option<&SharedQueue>, datagram: bool) -> Self {
        let own = || qp.receive.ring().mlx5().expect(MLX5).raw();
        Self {
            sends: Ring(qp.send.ring().mlx5().expect(MLX5).raw()),
            receives: Ring(srq.map_or_else(own, |srq| srq.ring().mlx5().expect(MLX5).raw())),
            shared: srq.is_some(),
            datagram,
            ethernet: false,
            number: qp.control.number(),
            sent: 0,
            received: 0,
        }
    }

    /// It can complete sends only.
    pub fn of_ethernet(pair: &EthernetPair) -> Self {
        Self {
            sends: Ring(pair.send.ring().mlx5().expect(MLX5).raw()),
            receives: Ring(pair.receive.ring().mlx5().expect(MLX5).raw()),
            shared: false,
            datagram: false,
            ethernet: true,
            number: pair.control.number(),
            sent: 0,
            received: 0,
        }
    }

    fn cqe(&self, opcode: CqeOpcode, counter: u16) -> Cqe {
        Cqe::ZERO
            .with_opcode(opcode as u8)
            .with_user_index(self.sends.0.user_index)
            .with_qpn(self.number.get())
            .with_wqe_counter(counter)
    }

    /// Completes a request whether or not it is posted yet, so that a timed loop need not wait.
    pub fn complete_send(&self, cq: &mut FakeCq, block: u16) {
        cq.push(self.cqe(CqeOpcode::Req, block));
    }

    pub fn complete_receive(&mut self, cq: &mut FakeCq, len: u32) {
        cq.push(self.cqe(CqeOpcode::RespSend, self.received).with_byte_cnt(len));
        self.received = match self.shared {
            true => SrqNextSeg(self.receives.segment(self.received.into(), 0)).next_wqe_index(),
            false => self.received.wrapping_add(1),
        };
    }

    /// Reads each request up to the doorbell record, completes the signalled ones on `cq`, and says
    /// how many there were.
    pub fn drain_sends(
        &mut self,
        mut cq: Option<&mut FakeCq>,
        mut digest: Option<&mut Digest>,
    ) -> u32 {
        let mut count = 0;
        while self.sent != self.sends.record() {
            let control = CtrlSeg(self.sends.segment(self.sent.into(), 0));
            assert_eq!((control.wqe_index(), control.qpn()), (self.sent, self.number.get()));
            if let Some(digest) = &mut digest {
                self.digest_send(control, digest);
            }
            if let Some(cq) = cq.as_mut().filter(|_| control.completion() != 0) {
                self.complete_send(cq, self.sent);
            }
            self.sent = self.sent.wrapping_add(control.ds().div_ceil(4).into());
            count += 1;
        }
        count
    }

    fn digest_send(&self, control: CtrlSeg, digest: &mut Digest) {
        let segment = |index| self.sends.segment(self.sent.into(), index);
        digest.add(&control.with_qpn(0).0);
        let first_data = if self.datagram {
            // The rest of an address depends on the link.
            digest.add(&segment(1)[..12]);
            4
        } else if control.opcode() == WqeOpcode::Send as u8 && !self.ethernet {
            1
        } else {
            digest.add(&segment(1));
            2
        };
        let inline = InlineSeg::read(&segment(first_data)).inline();
        for data in (first_data..control.ds().into()).map(segment) {
            if inline { digest.add(&data) } else { digest.add_pointer(data) }
        }
    }

    pub fn digest_receives(&self, count: u32, digest: &mut Digest) {
        for index in 0..count {
            digest.add_pointer(self.receives.segment(index, self.shared.into()));
        }
    }
}
