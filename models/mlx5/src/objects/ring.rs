//! Send and receive rings, with the doorbells and records that say how full they are.

use std::collections::VecDeque;

use hcakit_hal::Iova;
use hcakit_layouts::Layout;
use hcakit_layouts::mlx5::{CtrlSeg, DataSeg, InlineSeg};
use hcakit_model_core::Context;
use smallvec::SmallVec;

use super::key::{END_OF_LIST, Memory};
use super::{Access, Buffer, Denied, Region, read_counter};

/// A send ring is counted in blocks of 64 bytes, and a WQE in segments of 16.
pub(crate) const BLOCK: usize = 64;
const SEGMENT: usize = 16;
pub(crate) const MAX_SEND_WQE: usize = 1024;
pub(crate) const MAX_RECEIVE_WQE: usize = 512;
pub(crate) const LOG_MAX_ENTRIES: u8 = 15;

/// A store to a send register.
#[derive(Debug)]
pub(crate) struct Doorbell<'a> {
    uar: u32,
    /// Its first eight bytes are those of the last WQE that was posted.
    control: CtrlSeg,
    /// That whole WQE, if it came by BlueFlame.
    pushed: Option<&'a [u8; BLOCK]>,
}

impl<'a> Doorbell<'a> {
    #[inline]
    pub(crate) fn new(uar: u32, store: &'a [u8], blueflame: bool) -> Self {
        let control = CtrlSeg::read(store);
        let whole = blueflame && usize::from(control.ds()) * SEGMENT <= BLOCK;
        Self { uar, control, pushed: store.try_into().ok().filter(|_| whole) }
    }

    /// The number of the queue that is rung.
    #[inline]
    pub(crate) fn queue(&self) -> u32 {
        self.control.qpn()
    }
}

/// The adapter's copy of a send WQE.
#[derive(Debug)]
pub(crate) struct Wqe {
    /// The ring's counter at its first block.
    pub(crate) index: u16,
    /// It disagrees with its place in the ring. That has been recorded as a violation.
    pub(crate) malformed: bool,
    blocks: u8,
    bytes: SmallVec<[u8; 2 * BLOCK]>,
}

impl Wqe {
    #[inline]
    pub(crate) fn control(&self) -> CtrlSeg {
        CtrlSeg::read(&self.bytes)
    }

    /// What follows the control segment.
    #[inline]
    pub(crate) fn body(&self) -> &[u8] {
        &self.bytes[CtrlSeg::SIZE..]
    }

    /// Whether it asks for a completion even when it succeeds.
    #[inline]
    pub(crate) fn is_signalled(&self) -> bool {
        self.control().completion() >= 2
    }
}

#[derive(Debug)]
pub(crate) struct SendRing {
    /// Where it starts in its buffer.
    offset: u64,
    log_size: u8,
    record: Iova,
    uar: u32,
    /// Counters of blocks: `retired <= fetched <= posted`, modulo 2^16.
    retired: u16,
    pub(crate) fetched: u16,
    pub(crate) posted: u16,
    pushed: VecDeque<[u8; BLOCK]>,
}

impl SendRing {
    /// `records` is the pair of doorbell records, of which the second is a send ring's.
    pub(crate) fn new(offset: u64, log_size: u8, records: Iova, uar: u32) -> Self {
        let (record, pushed) = (records + 4, VecDeque::new());
        Self { offset, log_size, record, uar, retired: 0, fetched: 0, posted: 0, pushed }
    }

    /// Reads the doorbell record, which must already cover the WQE that the doorbell names.
    #[inline]
    pub(crate) fn ring(&mut self, context: &Context, doorbell: &Doorbell<'_>) {
        let refuse =
            |why| context.violation(format_args!("doorbell of {:#x}: {why}", doorbell.queue()));
        if doorbell.uar != self.uar {
            return refuse("the queue has another UAR");
        }
        let index = doorbell.control.wqe_index();
        // The record that an earlier doorbell led to may have covered this one too.
        if !self.is_waiting(index) {
            let Ok(record) = read_counter(context, self.record) else { return };
            let posted = record as u16;
            if !(1..=1 << LOG_MAX_ENTRIES).contains(&posted.wrapping_sub(index)) {
                return refuse("it came before its record");
            }
            let allowed = self.posted.wrapping_sub(self.retired)..=1 << self.log_size;
            if !allowed.contains(&posted.wrapping_sub(self.retired)) {
                return refuse("the record has gone back, or past the room in the ring");
            }
            self.posted = posted;
        }
        if let Some(copy) = doorbell.pushed
            && self.is_waiting(index)
            && self.pushed.len() < self.posted.wrapping_sub(self.fetched).into()
        {
            self.pushed.push_back(*copy);
        }
    }

    /// Whether the block with this counter is posted and has not been fetched.
    #[inline]
    fn is_waiting(&self, counter: u16) -> bool {
        counter.wrapping_sub(self.fetched) < self.posted.wrapping_sub(self.fetched)
    }

    /// Takes the next WQE of queue `number`.
    #[inline]
    pub(crate) fn fetch(&mut self, context: &Context, buffer: &Buffer, number: u32) -> Option<Wqe> {
        let (index, waiting) = (self.fetched, self.posted.wrapping_sub(self.fetched));
        if waiting == 0 {
            return None;
        }
        let mut bytes = SmallVec::from_buf([0; 2 * BLOCK]);
        let behind = |copy: &[u8; BLOCK]| index.wrapping_sub(CtrlSeg::read(copy).wqe_index());
        while self.pushed.pop_front_if(|copy| (behind(copy) as i16) > 0).is_some() {}
        match self.pushed.pop_front_if(|copy| behind(copy) == 0) {
            Some(copy) => bytes[..BLOCK].copy_from_slice(&copy),
            None => context.read(self.block(buffer, index), &mut bytes[..BLOCK]).ok()?,
        }
        let control = CtrlSeg::read(&bytes);
        let mut len = usize::from(control.ds()) * SEGMENT;
        let placed = control.qpn() == number && control.wqe_index() == index;
        let malformed = !placed || len == 0 || len.div_ceil(BLOCK) > waiting.into();
        if malformed {
            context.violation(format_args!("WQE {index:#x} of {number:#x} is {control:?}"));
            len = CtrlSeg::SIZE;
        }
        if len > bytes.len() {
            bytes.resize(len, 0);
        }
        bytes.truncate(len);
        for (block, part) in bytes.chunks_mut(BLOCK).enumerate().skip(1) {
            context.read(self.block(buffer, index.wrapping_add(block as u16)), part).ok()?;
        }
        let blocks = len.div_ceil(BLOCK) as u8;
        self.fetched = index.wrapping_add(blocks.into());
        Some(Wqe { index, malformed, blocks, bytes })
    }

    /// Gives the oldest WQE's blocks back to the driver.
    #[inline]
    pub(crate) fn retire(&mut self, wqe: &Wqe) {
        self.retired = wqe.index.wrapping_add(wqe.blocks.into());
    }

    #[inline]
    fn block(&self, buffer: &Buffer, counter: u16) -> Iova {
        let slot = u64::from(counter) & ((1 << self.log_size) - 1);
        buffer.at(self.offset + slot * BLOCK as u64)
    }
}

/// A part of a send WQE's message.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Piece<'a> {
    Inline(&'a [u8]),
    Pointer(Region),
    /// Inline data that runs past the end of the WQE.
    Overlong,
}

/// The data segments at the end of a send WQE.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pieces<'a>(pub(crate) &'a [u8]);

impl<'a> Iterator for Pieces<'a> {
    type Item = Piece<'a>;

    #[inline]
    fn next(&mut self) -> Option<Piece<'a>> {
        let segment = DataSeg(*self.0.first_chunk()?);
        let header = InlineSeg::read(segment.bytes());
        let (piece, len) = if header.inline() {
            let end = InlineSeg::SIZE + usize::from(header.count());
            (self.0.get(InlineSeg::SIZE..end).map_or(Piece::Overlong, Piece::Inline), end)
        } else {
            (Piece::Pointer(segment.into()), SEGMENT)
        };
        self.0 = self.0.get(len.next_multiple_of(SEGMENT)..).unwrap_or_default();
        Some(piece)
    }
}

impl Pieces<'_> {
    /// The message's length, unless it is malformed.
    #[inline]
    pub(crate) fn total(self) -> Option<u64> {
        let len = |piece| match piece {
            Piece::Inline(data) => Some(data.len() as u64),
            Piece::Pointer(region) => Some(region.len.into()),
            Piece::Overlong => None,
        };
        self.map(len).sum()
    }

    /// Reads `len` bytes from `offset` in the message onto the end of `to`.
    #[inline]
    pub(crate) fn gather(
        self,
        memory: Memory<'_>,
        offset: u32,
        len: u32,
        to: &mut Vec<u8>,
    ) -> Result<(), Denied> {
        let mut window = Window { offset, len };
        for piece in self {
            match piece {
                Piece::Inline(data) => {
                    let (skipped, taken) = window.advance(data.len() as u32);
                    to.extend_from_slice(&data[skipped as usize..][..taken as usize]);
                }
                Piece::Pointer(region) => {
                    if let Some(part) = window.within(region) {
                        memory.read(part, Access::LocalRead, to)?;
                    }
                }
                Piece::Overlong => return Err(Denied),
            }
        }
        Ok(())
    }
}

/// The bytes of a list that are still wanted: `len`, after `offset` more.
struct Window {
    offset: u32,
    len: u32,
}

impl Window {
    /// Moves past an entry, and says how many of its bytes are skipped and how many then taken.
    #[inline]
    fn advance(&mut self, entry_len: u32) -> (u32, u32) {
        let skipped = self.offset.min(entry_len);
        let taken = self.len.min(entry_len - skipped);
        (self.offset, self.len) = (self.offset - skipped, self.len - taken);
        (skipped, taken)
    }

    #[inline]
    fn within(&mut self, region: Region) -> Option<Region> {
        let (skipped, len) = self.advance(region.len);
        let address = region.address.wrapping_add(skipped.into());
        (len > 0).then_some(Region { key: region.key, address, len })
    }
}

/// Writes `data` at `offset` in a scatter list, which must have room for it.
#[inline]
pub(crate) fn scatter(
    memory: Memory<'_>,
    list: impl Iterator<Item = Region>,
    offset: u32,
    mut data: &[u8],
) -> Result<(), Denied> {
    let mut window = Window { offset, len: data.len() as u32 };
    for region in list.filter_map(|region| window.within(region)) {
        let part;
        (part, data) = data.split_at(region.len as usize);
        memory.write(region, Access::LocalWrite, part)?;
    }
    if data.is_empty() { Ok(()) } else { Err(Denied) }
}

/// The entries of the receive WQE that is in use.
#[derive(Debug, Default)]
pub(crate) struct ScatterList(SmallVec<[Region; 2]>);

impl ScatterList {
    /// Reads the entries in `len` bytes from `offset` in a buffer.
    #[inline]
    pub(super) fn fetch(
        &mut self,
        context: &Context,
        buffer: &Buffer,
        offset: u64,
        len: usize,
    ) -> Option<()> {
        self.0.clear();
        for entry in (offset..).step_by(SEGMENT).take(len / SEGMENT) {
            let mut segment = DataSeg::ZERO;
            context.read(buffer.at(entry), &mut segment.0).ok()?;
            if segment.lkey() == END_OF_LIST {
                break;
            }
            self.0.push(segment.into());
        }
        Some(())
    }

    #[inline]
    pub(crate) fn regions(&self) -> impl Iterator<Item = Region> {
        self.0.iter().copied()
    }

    #[inline]
    pub(crate) fn capacity(&self) -> u32 {
        self.regions().fold(0, |sum: u32, region| sum.saturating_add(region.len))
    }
}

/// A cyclic ring at the start of its buffer. A posted receive rings no doorbell.
#[derive(Debug)]
pub(crate) struct ReceiveRing {
    log_size: u8,
    log_stride: u8,
    record: Iova,
    pub(crate) taken: u16,
    /// The record as last read. It is read again only when the ring seems empty.
    pub(crate) posted: u16,
}

impl ReceiveRing {
    pub(crate) fn new(log_size: u8, log_stride: u8, record: Iova) -> Self {
        Self { log_size, log_stride, record, taken: 0, posted: 0 }
    }

    /// Takes the next WQE, if there is one: fills `list` and returns the ring's counter.
    #[inline]
    pub(crate) fn take(
        &mut self,
        context: &Context,
        buffer: &Buffer,
        list: &mut ScatterList,
    ) -> Option<u16> {
        if self.posted == self.taken {
            let posted = read_counter(context, self.record).ok()? as u16;
            if posted.wrapping_sub(self.taken) > 1 << self.log_size {
                context.violation(format_args!("a receive record is {posted}, at {}", self.taken));
                return None;
            }
            self.posted = posted;
        }
        let counter = Some(self.taken).filter(|taken| *taken != self.posted)?;
        let slot = u64::from(counter) & ((1 << self.log_size) - 1);
        list.fetch(context, buffer, slot << self.log_stride, 1 << self.log_stride)?;
        self.taken = counter.wrapping_add(1);
        Some(counter)
    }
}
