//! The host memory that firmware keeps its state in.

use std::time::Duration;

use hcakit_dma::{DmaMemory, Placement};
use hcakit_layouts::Layout;
use hcakit_layouts::mlx5::registers::PAGE;
use hcakit_layouts::mlx5::{ManagePagesIn, ManagePagesOut, Opcode, QueryPagesIn, QueryPagesOut};
use hcakit_verbs::{Error, Result};
use rustc_hash::FxHashSet;

use super::slot::Slot;
use super::{Command, Firmware, Reply};

/// The pages in one command, and the least in one mapping.
const BATCH: usize = 512;
/// Far more than any card asks for: a count above it is corrupt.
const MOST_PAGES: usize = 1 << 24;
const RECLAIM_TIMEOUT: Duration = Duration::from_secs(5);

/// When firmware wants pages without an event.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Stage {
    Boot = 1,
    Init = 2,
}

#[derive(Clone, Copy, Debug)]
enum Manage {
    CannotGive = 0,
    Give = 1,
    Take = 2,
}

/// Firmware's wish for more pages, or with a negative count to be rid of some.
#[derive(Clone, Copy, Debug)]
pub(super) struct PageRequest {
    pub function: u16,
    pub embedded_cpu: bool,
    pub pages: i32,
}

/// The pages, and a command slot of their own: another command may be stalled until they arrive.
#[derive(Debug)]
pub(super) struct Pager {
    slot: Slot,
    chunks: Vec<DmaMemory>,
    free: Vec<u64>,
    given: FxHashSet<u64>,
}

impl Pager {
    pub fn new(slot: Slot) -> Self {
        Self { slot, chunks: Vec::new(), free: Vec::new(), given: FxHashSet::default() }
    }
}

impl Firmware {
    /// Asks how many pages a stage of bring-up needs, and gives them.
    pub fn give_startup_pages(&self, stage: Stage) -> Result<()> {
        let embedded_cpu = self.greeting.embedded_cpu;
        let query =
            QueryPagesIn::ZERO.with_op_mod(stage as u16).with_embedded_cpu_function(embedded_cpu);
        let wish: QueryPagesOut = self.ask(Opcode::QueryPages, query)?;
        let (function, pages) = (wish.function_id(), wish.num_pages().cast_signed());
        self.answer(PageRequest { function, embedded_cpu, pages })
    }

    pub(super) fn answer(&self, request: PageRequest) -> Result<()> {
        let pager = &mut *self.lent.pager.lock();
        let count = request.pages.unsigned_abs() as usize;
        if request.pages < 0 {
            return self.take_pages(pager, request, count).map(drop);
        }
        if let Err(error) = self.find_pages(pager, count) {
            self.manage(pager, request, Manage::CannotGive, 0, &[])?;
            return Err(error);
        }
        for done in (0..count).step_by(BATCH) {
            let pages = pager.free.split_off(pager.free.len() - BATCH.min(count - done));
            let outcome = self.manage(pager, request, Manage::Give, pages.len(), &pages);
            if outcome.is_ok() {
                pager.given.extend(pages)
            } else {
                pager.free.extend(pages)
            }
            outcome?;
        }
        Ok(())
    }

    /// Gets every page back after teardown. Firmware may part with them slowly.
    pub fn reclaim_pages(&self) -> Result<()> {
        let pager = &mut *self.lent.pager.lock();
        let own = PageRequest { function: 0, embedded_cpu: self.greeting.embedded_cpu, pages: 0 };
        while !pager.given.is_empty() {
            let some = |_| Ok(self.take_pages(pager, own, pager.given.len())? > 0);
            if !self.wait(RECLAIM_TIMEOUT, some)? {
                return Err(Error::Failed(format!("firmware keeps {} pages", pager.given.len())));
            }
        }
        Ok(())
    }

    /// Maps all that is missing at once, so that a memlock error gives the whole need.
    fn find_pages(&self, pager: &mut Pager, count: usize) -> Result<()> {
        Error::check("firmware's request for pages", count as u64, 0, MOST_PAGES as u64)?;
        if let Some(missing @ 1..) = count.checked_sub(pager.free.len()) {
            let pages = missing.next_multiple_of(BATCH);
            let chunk = self.space.allocate(pages * PAGE, Placement::default())?;
            pager.free.extend((0..pages).rev().map(|page| chunk.iova().0 + (page * PAGE) as u64));
            pager.chunks.push(chunk);
        }
        Ok(())
    }

    /// Takes up to `count` pages, for as long as firmware parts with any, and says how many.
    fn take_pages(&self, pager: &mut Pager, request: PageRequest, count: usize) -> Result<usize> {
        let mut taken = 0;
        while taken < count {
            let reply = self.manage(pager, request, Manage::Take, BATCH.min(count - taken), &[])?;
            let (entries, _) = reply.rest.as_chunks();
            let returned = entries.get(..reply.output.output_num_entries() as usize);
            let returned = returned.ok_or_else(|| {
                self.give_up("firmware returned more pages than it was asked for".into())
            })?;
            for page in returned.iter().copied().map(u64::from_be_bytes) {
                if !pager.given.remove(&page) {
                    return Err(self.give_up(format!("firmware returned {page:#x}, not its page")));
                }
                pager.free.push(page);
            }
            if returned.is_empty() {
                break;
            }
            taken += returned.len();
        }
        Ok(taken)
    }

    fn manage(
        &self,
        pager: &mut Pager,
        request: PageRequest,
        what: Manage,
        count: usize,
        pages: &[u64],
    ) -> Result<Reply<ManagePagesOut>> {
        let input = ManagePagesIn::ZERO
            .with_op_mod(what as u16)
            .with_embedded_cpu_function(request.embedded_cpu)
            .with_function_id(request.function)
            .with_input_num_entries(count as u32);
        let command = Command::new(Opcode::ManagePages, input)
            .with_list(pages.iter().copied())
            .expecting((count - pages.len()) * size_of::<u64>());
        self.run_in(&mut pager.slot, &command, || ())
    }
}
