//! A queue's memory: a list of pages that need not be contiguous.

use hcakit_hal::Iova;
use hcakit_model_core::{Context, DmaFault};

use crate::firmware::{Command, Outcome};

#[derive(Debug, Default)]
pub(crate) struct Buffer {
    pages: Box<[u64]>,
    page_shift: u32,
    start: u64,
}

/// How a queue's context describes its buffer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Geometry {
    pub(crate) bytes: u64,
    /// The logarithm of the page size in units of 4 KiB.
    pub(crate) log_page_size: u8,
    /// Where the buffer starts in its first page, in 64ths of a page.
    pub(crate) page_offset: u8,
}

impl Buffer {
    /// Takes the list of pages that starts `list` bytes into a command's input.
    pub(crate) fn new(command: &Command<'_>, list: usize, geometry: Geometry) -> Outcome<Self> {
        let page_shift = 12 + u32::from(geometry.log_page_size);
        let start = u64::from(geometry.page_offset) << (page_shift - 6);
        let count = (start + geometry.bytes).div_ceil(1 << page_shift);
        let pages = command.list(list, count as usize)?;
        for page in &pages {
            let aligned = page.trailing_zeros() >= page_shift;
            require!(aligned, BadParamErr, "{page:#x} is not a page of 2^{page_shift} bytes");
        }
        Ok(Self { pages: pages.into(), page_shift, start })
    }

    /// The address of a byte that lies inside the buffer. The 64 bytes around it are contiguous.
    #[inline]
    pub(crate) fn at(&self, offset: u64) -> Iova {
        let offset = self.start + offset;
        Iova(self.pages[(offset >> self.page_shift) as usize]) + (offset & self.page_mask())
    }

    #[inline]
    fn page_mask(&self) -> u64 {
        (1 << self.page_shift) - 1
    }
}

/// A doorbell record's address, which the adapter needs aligned.
pub(crate) fn record_address(dbr_addr: u64) -> Outcome<Iova> {
    let usable = dbr_addr != 0 && dbr_addr.is_multiple_of(4);
    require!(usable, BadParamErr, "{dbr_addr:#x} cannot be a doorbell record");
    Ok(Iova(dbr_addr))
}

/// The counter in a doorbell record.
#[inline]
pub(crate) fn read_counter(context: &Context, record: Iova) -> Result<u32, DmaFault> {
    context.read_record(record).map(u32::from_be_bytes)
}
