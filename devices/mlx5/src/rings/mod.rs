//! The hot path: the rings that the adapter and this driver share.
//!
//! Words are built in registers and stored whole. The tests hold them against the layouts.

mod bell;
mod completion;
mod receive;
mod send;
mod wqe;

use std::ptr::NonNull;
use std::sync::Arc;

use hcakit_dma::{DmaMemory, DmaSpace};
use hcakit_layouts::mlx5::registers::PAGE;
use hcakit_verbs::Result;
use hcakit_verbs::driver::Record;

pub(crate) use self::bell::Bell;
pub use self::completion::CompletionRing;
pub use self::receive::{ReceiveRing, SharedRing};
pub use self::send::SendRing;
pub(crate) use self::send::{KEY_BLOCKS, Owner, SendShape, inline_capacity};

/// The unit of a WQE's size.
pub(crate) const SEGMENT: u32 = 16;
/// The unit of a send ring.
pub(crate) const BLOCK: u32 = 64;

/// A queue's rings and its doorbell records.
#[derive(Debug)]
pub(crate) struct RingMemory {
    /// It is aligned to its length, a power of two, and so is one page to the adapter.
    pub ring: DmaMemory,
    pub records: Arc<DmaMemory>,
}

impl RingMemory {
    pub fn new(space: &Arc<DmaSpace>, bytes: usize) -> Result<Self> {
        Self::on(space, bytes, None)
    }

    pub fn on(space: &Arc<DmaSpace>, bytes: usize, node: Option<u32>) -> Result<Self> {
        let ring = space.allocate_small_on(bytes.max(PAGE), node)?;
        Ok(Self { ring, records: Arc::new(space.allocate_small_on(8, node)?) })
    }

    /// Queue contexts count from the adapter's own page.
    pub fn log_page_size(&self) -> u8 {
        (self.ring.len() / PAGE).ilog2() as u8
    }

    pub fn pages(&self) -> [u64; 1] {
        [self.ring.iova().0]
    }

    pub fn record(&self, offset: usize) -> Result<Record> {
        Record::new(&self.records, offset)
    }
}

/// Where a ring is, for a benchmark that plays the adapter.
#[derive(Clone, Copy, Debug)]
pub struct RawRing {
    /// The first entry.
    pub start: NonNull<u8>,
    /// How many there are.
    pub entries: u32,
    /// The bytes of each.
    pub stride: u32,
    /// The big-endian doorbell record.
    pub record: NonNull<u32>,
    /// The user index of the queue pair's completions; 0 in other rings than a send ring.
    pub user_index: u32,
}
