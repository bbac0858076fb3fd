//! The host memory in which firmware keeps its objects.

use hcakit_hal::Iova;
use hcakit_layouts::Layout;
use hcakit_layouts::mlx5::registers::PAGE;
use hcakit_layouts::mlx5::{
    EventType, ManagePagesIn, ManagePagesOut, Opcode, PageEvent, QueryPagesIn, QueryPagesOut,
};
use hcakit_model_core::Context;
use rustc_hash::FxHashSet;

use super::{Command, Outcome, Phase};
use crate::ConnectX5;

/// What a card has been seen to ask for before `QUERY_HCA_CAP` and before `INIT_HCA`.
const BOOT_PAGES: usize = 6;
const INIT_PAGES: usize = 4465;
/// Firmware that runs short asks for this many pages and, before they come, for half as many.
const REFILL: usize = 1024;
/// With more than `REFILL` pages to spare, it gives back all but these.
const RESERVE: usize = 256;
/// The most pages in one reply.
const DRIB: usize = 500;
/// One reply in this many is empty once the adapter has been torn down.
const EMPTY_EVERY: u32 = 4;
/// How many contexts of queues and keys fit in a page.
const OBJECTS_IN_PAGE: usize = 4;

/// Whether a command has the memory that it needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Supply {
    Enough,
    Awaited,
    Denied,
}

#[derive(Debug, Default)]
pub(crate) struct Pages {
    held: Vec<Iova>,
    known: FxHashSet<Iova>,
    /// How many pages have been asked for and not yet given.
    owed: usize,
    /// How many of those the driver has not been told of, for want of an event queue.
    untold: usize,
    /// How many pages a running function is willing to give back.
    offered: usize,
    /// The driver has been asked to take pages back, and has not yet come for any.
    offer_open: bool,
    /// The driver has just said that it has no memory, which fails the command that waits.
    pub(super) denied: bool,
    replies: u32,
    /// The page that firmware uses next.
    cursor: usize,
}

impl Pages {
    pub(crate) fn held(&self) -> usize {
        self.held.len()
    }

    /// Drops the requests that have not been answered.
    pub(super) fn forget_requests(&mut self) {
        (self.owed, self.untold, self.offered) = (0, 0, 0);
        (self.offer_open, self.denied) = (false, false);
    }

    fn accept(&mut self, context: &Context, pages: &[u64]) -> Outcome {
        let mut fresh = FxHashSet::default();
        for page in pages.iter().copied().map(Iova) {
            require!(page.0.is_multiple_of(PAGE as u64), BadParamErr, "{page:?} is not a page");
            require!(context.is_writable(page, PAGE), BadParamErr, "{page:?} is not mapped");
            let once = !self.known.contains(&page) && fresh.insert(page);
            require!(once, BadParamErr, "page {page:?} was given twice");
        }
        for page in pages.iter().copied().map(Iova) {
            // The page is mapped, so only the end of bus mastering can stop this.
            let _ = context.write(page, &stamp(page));
            self.held.push(page);
        }
        self.known.extend(fresh);
        self.owed = self.owed.saturating_sub(pages.len());
        self.untold = self.untold.min(self.owed);
        Ok(())
    }

    /// Uses one page, so that a driver which has freed or reused it finds out.
    fn touch(&mut self, context: &Context) {
        self.cursor = (self.cursor + 1) % self.held.len().max(1);
        if let Some(&page) = self.held.get(self.cursor) {
            inspect(context, page);
        }
    }
}

/// What firmware keeps at the start of a page.
fn stamp(page: Iova) -> [u8; 8] {
    (!page.0).to_be_bytes()
}

fn inspect(context: &Context, page: Iova) {
    let mut found = [0; 8];
    if context.read(page, &mut found).is_ok() && found != stamp(page) {
        context.violation(format_args!("the driver wrote to firmware's page {page:?}"));
        let _ = context.write(page, &stamp(page));
    }
}

impl ConnectX5 {
    /// How many more pages firmware needs to boot or, if `to_init`, to run `INIT_HCA`.
    pub(super) fn startup_deficit(&self, to_init: bool) -> usize {
        let needed = BOOT_PAGES + if to_init { INIT_PAGES } else { 0 };
        if self.config.virtual_function { 0 } else { needed.saturating_sub(self.pages.held()) }
    }

    /// How many pages firmware could do without if it had `more` objects.
    fn spare_pages(&self, more: usize) -> Option<usize> {
        let objects = self.qps.len() + self.objects.in_host_memory() + more;
        let in_use = match self.phase {
            Phase::Running if !self.config.virtual_function => {
                BOOT_PAGES + INIT_PAGES + objects.div_ceil(OBJECTS_IN_PAGE)
            }
            _ => 0,
        };
        self.pages.held().checked_sub(in_use)
    }

    /// Holds a command that creates an object until every request for pages has been answered.
    pub(super) fn memory_for(&mut self, context: &Context, opcode: Option<Opcode>) -> Supply {
        use Opcode::{CreateCq, CreateMkey, CreateQp, CreateRmp};
        if !matches!(opcode, Some(CreateCq | CreateMkey | CreateQp | CreateRmp)) {
            return Supply::Enough;
        }
        if self.pages.owed == 0 && self.spare_pages(1).is_none() {
            if std::mem::take(&mut self.pages.denied) {
                return Supply::Denied;
            }
            self.ask_for_pages(context, REFILL);
            self.ask_for_pages(context, REFILL / 2);
        }
        if self.pages.owed == 0 { Supply::Enough } else { Supply::Awaited }
    }

    pub(crate) fn ask_for_pages(&mut self, context: &Context, count: usize) {
        self.pages.owed += count;
        if !self.tell_driver(context, count as i32) {
            self.pages.untold += count;
        }
    }

    pub(crate) fn offer_pages(&mut self, context: &Context, count: usize) {
        self.pages.offered = count;
        self.pages.offer_open = self.tell_driver(context, (count as i32).wrapping_neg());
    }

    fn tell_driver(&mut self, context: &Context, pages: i32) -> bool {
        let event = PageEvent::ZERO.with_num_pages(pages as u32);
        self.objects.eqs.raise(context, EventType::PageRequest, 0, event)
    }

    /// What firmware does about its memory after each command.
    pub(super) fn balance_pages(&mut self, context: &Context) {
        self.pages.touch(context);
        if self.pages.untold > 0 && self.tell_driver(context, self.pages.untold as i32) {
            self.pages.untold = 0;
        }
        let settled =
            self.phase == Phase::Running && self.pages.owed == 0 && !self.pages.offer_open;
        if let Some(spare) = self.spare_pages(0).filter(|spare| settled && *spare > REFILL) {
            self.offer_pages(context, spare - RESERVE);
        }
    }

    pub(super) fn query_pages(&mut self, command: &mut Command<'_>) -> Outcome {
        let input: QueryPagesIn = command.input()?;
        supported!(input => opcode, op_mod);
        let stage = input.op_mod();
        require!((1..=3).contains(&stage), BadParamErr, "no such kind of pages: {stage}");
        let count = if stage == 3 { self.pages.owed } else { self.startup_deficit(stage == 2) };
        command.reply(QueryPagesOut::ZERO.with_num_pages(count as u32))
    }

    pub(super) fn manage_pages(&mut self, context: &Context, command: &mut Command<'_>) -> Outcome {
        const CANNOT_GIVE: u16 = 0;
        const GIVE: u16 = 1;
        const TAKE: u16 = 2;
        let input: ManagePagesIn = command.input()?;
        supported!(input => opcode, op_mod, input_num_entries);
        let count = input.input_num_entries() as usize;
        require!(input.op_mod() <= TAKE, BadParamErr, "no such operation: {}", input.op_mod());
        match input.op_mod() {
            CANNOT_GIVE => {
                (self.pages.owed, self.pages.untold, self.pages.denied) = (0, 0, true);
                Ok(())
            }
            GIVE => self.pages.accept(context, &command.list(ManagePagesIn::SIZE, count)?),
            _ => self.return_pages(context, command, count),
        }
    }

    fn return_pages(
        &mut self,
        context: &Context,
        command: &mut Command<'_>,
        most: usize,
    ) -> Outcome {
        let mut count = most.min(DRIB).min(self.spare_pages(0).unwrap_or(0));
        if self.phase == Phase::Running {
            count = count.min(self.pages.offered);
        } else {
            self.pages.replies += 1;
            if self.pages.replies % EMPTY_EVERY == 2 {
                count = 0;
            }
        }
        let (list, _) = command.room(ManagePagesOut::SIZE, most.saturating_mul(8))?.as_chunks_mut();
        let pages = &mut self.pages;
        (pages.offered, pages.offer_open) = (pages.offered.saturating_sub(count), false);
        for entry in &mut list[..count] {
            // Pages leave in no order that a driver could count on.
            pages.cursor = (pages.cursor + 97) % pages.held.len();
            let page = pages.held.swap_remove(pages.cursor);
            pages.known.remove(&page);
            inspect(context, page);
            *entry = page.0.to_be_bytes();
        }
        command.reply(ManagePagesOut::ZERO.with_output_num_entries(count as u32))
    }
}
