//! User access regions: the pages of BAR 0 that hold doorbells.

use hcakit_layouts::Layout;
use hcakit_layouts::mlx5::{AllocUarIn, AllocUarOut, CmdHcaCap, DeallocUarIn};

use super::Table;
use crate::firmware::{Command, Outcome};

pub(crate) const BAR_SIZE: u64 = 32 << 20;
/// The two send registers of a pair, which a driver uses in turn, take 512 bytes.
pub(crate) const LOG_SEND_REGISTER_PAIR: u8 = 9;
/// The pages before this one hold the initial segment and the MSI-X table.
const FIRST_PAGE: u32 = 16;

/// A driver is given a host page at a time. With `uar_4k` that page holds a UAR every 4 KiB.
#[derive(Debug)]
pub(crate) struct Uars {
    pages: Table<()>,
    page_shift: u32,
    log_uars_in_page: u32,
}

impl Uars {
    pub(super) fn new(capabilities: &CmdHcaCap) -> Self {
        let page_shift = 12 + u32::from(capabilities.log_uar_page_sz());
        Self {
            pages: Table::new("UAR", FIRST_PAGE..(BAR_SIZE >> page_shift) as u32),
            page_shift,
            log_uars_in_page: capabilities.num_of_uars_per_page().ilog2(),
        }
    }

    pub(crate) fn allocate(&mut self, command: &mut Command<'_>) -> Outcome {
        supported!(command.input::<AllocUarIn>()? => opcode);
        let page = self.pages.insert(())?;
        command.reply(AllocUarOut::ZERO.with_uar(page << self.log_uars_in_page))
    }

    pub(crate) fn free(&mut self, command: &Command<'_>) -> Outcome {
        let input: DeallocUarIn = command.input()?;
        supported!(input => opcode, uar);
        self.pages.remove(input.uar() >> self.log_uars_in_page)
    }

    /// The UAR that holds an offset of BAR 0, and the offset within it.
    #[inline]
    pub(crate) fn locate(&self, offset: u64) -> Option<(u32, usize)> {
        self.pages.get((offset >> self.page_shift) as u32)?;
        let shift = self.page_shift - self.log_uars_in_page;
        Some(((offset >> shift) as u32, offset as usize & ((1 << shift) - 1)))
    }

    pub(crate) fn len(&self) -> usize {
        self.pages.len()
    }

    pub(crate) fn find(&self, uar: u32) -> Outcome {
        self.pages.find(uar >> self.log_uars_in_page).copied()
    }

    pub(crate) fn hold(&mut self, uar: u32) {
        self.pages.hold(uar >> self.log_uars_in_page);
    }

    pub(crate) fn release(&mut self, uar: u32) {
        self.pages.release(uar >> self.log_uars_in_page);
    }
}
