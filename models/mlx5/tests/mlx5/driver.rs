//! Just enough of a driver: the command interface, pages and one event queue.

use std::sync::Arc;
use std::time::Duration;

use hcakit_dma::{DmaMemory, DmaSpace, Placement};
use hcakit_hal::{PciFunction, Window, config};
use hcakit_layouts::Layout;
use hcakit_layouts::mlx5::registers::{PAGE, UAR_EQ_UPDATE, register_of};
use hcakit_layouts::mlx5::*;
use hcakit_model_core::{Adapter, Context, Fabric, LinkOptions};
use hcakit_model_mlx5::{Config, ConnectX5};

pub const PAGE_SLOT: usize = 31;
pub const MILLISECOND: Duration = Duration::from_millis(1);
const MEMORY: usize = 40 << 20;
const MAILBOX_AREA: usize = 128 << 10;
const LOG_EVENTS: u8 = 6;

pub type Reply = Result<Vec<u8>, Status>;

/// A command as it will lie in memory. A test may spoil it before it is rung.
pub struct Draft {
    pub entry: CmdQueueEntry,
    /// The input's mailboxes, then the output's.
    pub mailboxes: Vec<(u64, CmdIfBox)>,
    pub slot: usize,
    outputs: usize,
}

pub struct Driver {
    pub adapter: Adapter,
    pub space: Arc<DmaSpace>,
    pub bar: Window,
    memory: DmaMemory,
    used: usize,
    pub queue: u64,
    mailboxes: u64,
    pub uar: u32,
    pub eq: u8,
    event_ring: Option<u64>,
    events_read: u32,
    /// The pages that firmware holds.
    pub pages: Vec<u64>,
    /// The events that have come, other than those for pages.
    pub events: Vec<Eqe>,
    /// The counts of the requests for pages that have been answered.
    pub requests: Vec<i32>,
}

/// A command's input: `layout` with its opcode, and then a list.
pub fn input(opcode: Opcode, layout: impl Layout, list: &[u64]) -> Vec<u8> {
    let mut bytes = layout.bytes().to_vec();
    bytes[..2].copy_from_slice(&(opcode as u16).to_be_bytes());
    bytes.extend(list.iter().flat_map(|entry| entry.to_be_bytes()));
    bytes
}

pub fn pages_of(start: u64, len: usize) -> Vec<u64> {
    (start..start + len as u64).step_by(PAGE).collect()
}

impl Driver {
    /// A function that has just been reset, alone on its fabric.
    pub fn open(config: Config) -> Self {
        Self::open_on(&Fabric::virtual_clock(1).unwrap(), config, LinkOptions::default())
    }

    pub fn open_on(fabric: &Fabric, config: Config, link: LinkOptions) -> Self {
        let adapter = fabric.plug(ConnectX5::new(config), link).unwrap();
        let function: Arc<dyn PciFunction> = Arc::new(adapter.open("emu:mlx5").unwrap());
        config::enable_dma(&*function).unwrap();
        let bar = function.map_registers(0, 0, 32 << 20).unwrap();
        let space = DmaSpace::new(function).unwrap();
        let memory = space.allocate(MEMORY, Placement::default()).unwrap();
        let queue = memory.iova().0;
        Self {
            adapter,
            space,
            bar,
            memory,
            used: PAGE + 3 * MAILBOX_AREA,
            queue,
            mailboxes: queue + PAGE as u64,
            uar: 0,
            eq: 0,
            event_ring: None,
            events_read: 0,
            pages: Vec::new(),
            events: Vec::new(),
            requests: Vec::new(),
        }
    }

    /// A function that is ready for objects.
    pub fn running(config: Config) -> Self {
        let mut driver = Self::open(config);
        driver.publish_queue();
        driver.boot();
        driver.init();
        driver
    }

    pub fn publish_queue(&mut self) {
        self.wait(10 * MILLISECOND);
        self.store("cmdq_addr_h", (self.queue >> 32) as u32);
        self.store("cmdq_addr_31_12", self.queue as u32);
        self.wait(MILLISECOND);
    }

    pub fn boot(&mut self) {
        self.run(Opcode::EnableHca, EnableHcaIn::ZERO);
        self.run(Opcode::SetIssi, SetIssiIn::ZERO.with_current_issi(1));
        self.give_startup_pages(1);
    }

    pub fn init(&mut self) {
        self.give_startup_pages(2);
        self.run(Opcode::InitHca, InitHcaIn::ZERO);
        self.uar = AllocUarOut::read(&self.run(Opcode::AllocUar, AllocUarIn::ZERO)).uar();
        let (eq, ring) = self.create_eq(LOG_EVENTS, 0, !(1 << EventType::Cmd as u8 | 1));
        (self.eq, self.event_ring) = (eq, Some(ring));
    }

    /// Returns the queue's number and its ring.
    pub fn create_eq(&mut self, log_size: u8, vector: u16, types: u64) -> (u8, u64) {
        let ring = self.ring_of(1 << log_size, Eqe::ZERO.with_ownership(true));
        let context =
            Eqc::ZERO.with_log_eq_size(log_size).with_uar_page(self.uar).with_intr(vector);
        let mut mask = [0; 32];
        mask[..8].copy_from_slice(&types.to_be_bytes());
        let create = CreateEqIn::ZERO.with_eq_context_entry(context).with_event_bitmask(mask);
        let reply = self.call(&input(Opcode::CreateEq, create, &[ring]));
        (CreateEqOut::read(&reply.unwrap()).eq_number(), ring)
    }

    pub fn give_startup_pages(&mut self, stage: u16) {
        let reply = self.run(Opcode::QueryPages, QueryPagesIn::ZERO.with_op_mod(stage));
        self.give(QueryPagesOut::read(&reply).num_pages() as usize);
    }

    pub fn give(&mut self, count: usize) {
        let pages = pages_of(self.allocate(count * PAGE), count * PAGE);
        self.manage_pages(1, count, &pages).unwrap();
        self.pages.extend(pages);
    }

    /// Asks for pages back, and returns how many came.
    pub fn reclaim(&mut self, most: usize) -> usize {
        let reply = self.manage_pages(2, most, &[]).unwrap();
        let count = ManagePagesOut::read(&reply).output_num_entries() as usize;
        for entry in &reply[ManagePagesOut::SIZE..].as_chunks().0[..count] {
            let at = self.pages.iter().position(|page| *page == u64::from_be_bytes(*entry));
            self.pages.swap_remove(at.expect("a page that was never given"));
        }
        count
    }

    pub fn manage_pages(&mut self, op_mod: u16, count: usize, pages: &[u64]) -> Reply {
        let header = ManagePagesIn::ZERO.with_op_mod(op_mod).with_input_num_entries(count as u32);
        let draft = self.draft(
            PAGE_SLOT,
            &input(Opcode::ManagePages, header, pages),
            16 + 8 * (count - pages.len()),
        );
        self.ring(&draft);
        self.reply(&draft).expect("MANAGE_PAGES never waits")
    }

    /// Reads the event queue, and returns the counts of the requests for pages in it.
    pub fn poll_events(&mut self) -> Vec<i32> {
        let mut requests = Vec::new();
        while let Some(ring) = self.event_ring {
            let event: Eqe = self.get(ring + u64::from(self.events_read % (1 << LOG_EVENTS)) * 64);
            if event.ownership() != (self.events_read >> LOG_EVENTS & 1 == 1) {
                break;
            }
            self.events_read += 1;
            self.update_eq(UAR_EQ_UPDATE, self.eq, self.events_read);
            if event.event_type() == EventType::PageRequest as u8 {
                requests.push(PageEvent::read(&event.data()).num_pages() as i32);
            } else {
                self.events.push(event);
            }
        }
        requests
    }

    pub fn update_eq(&self, register: usize, eq: u8, consumed: u32) {
        let value = u32::from(eq) << 24 | consumed;
        self.bar.write32(self.uar as usize * PAGE + register, value.to_be_bytes());
    }

    /// Answers requests for pages until there are no more.
    pub fn serve_pages(&mut self) {
        let requests = self.poll_events();
        for &count in &requests {
            self.requests.push(count);
            match usize::try_from(count) {
                Ok(count) => self.give(count),
                Err(_) => drop(self.reclaim(count.unsigned_abs() as usize)),
            }
        }
        if !requests.is_empty() {
            self.serve_pages();
        }
    }

    /// Takes the events of one type that have come.
    pub fn take_events(&mut self, kind: EventType) -> Vec<Eqe> {
        self.settle();
        self.serve_pages();
        self.events.extract_if(.., |event| event.event_type() == kind as u8).collect()
    }

    pub fn draft(&self, slot: usize, input: &[u8], output_len: usize) -> Draft {
        let (area, token) = (self.mailboxes + (slot.min(2) * MAILBOX_AREA) as u64, 0x5a);
        let mut mailboxes: Vec<(u64, CmdIfBox)> = Vec::new();
        let mut chain = |data: &[u8]| {
            let start = area + mailboxes.len() as u64 * 1024;
            for (block, address) in data.chunks(512).zip((start..).step_by(1024)) {
                let mailbox = CmdIfBox::read(block)
                    .with_block_number(((address - start) / 1024) as u32)
                    .with_token(token)
                    .with_next_pointer_63_32(((address + 1024) >> 32) as u32)
                    .with_next_pointer_31_10((address + 1024) as u32 >> 10);
                mailboxes.push((address, mailbox));
            }
            start
        };
        let (first_input, first_output) = (chain(&input[16..]), chain(&vec![0; output_len - 16]));
        let entry = CmdQueueEntry::ZERO
            .with_type_(7)
            .with_token(token)
            .with_ownership(true)
            .with_command_input_inline_data(*input.first_chunk().unwrap())
            .with_input_length(input.len() as u32)
            .with_input_mailbox_pointer_63_32((first_input >> 32) as u32)
            .with_input_mailbox_pointer_31_9(first_input as u32 >> 9)
            .with_output_length(output_len as u32)
            .with_output_mailbox_pointer_63_32((first_output >> 32) as u32)
            .with_output_mailbox_pointer_31_9(first_output as u32 >> 9);
        Draft { entry, mailboxes, slot, outputs: (output_len - 16).div_ceil(512) }
    }

    pub fn ring(&self, draft: &Draft) {
        draft.mailboxes.iter().for_each(|(address, mailbox)| self.write(*address, mailbox.bytes()));
        self.write(self.queue + draft.slot as u64 * 64, draft.entry.bytes());
        self.store("cmd_dbell", 1 << draft.slot);
        self.settle();
    }

    /// A command's entry, once firmware has handed it back.
    pub fn returned(&self, draft: &Draft) -> Option<CmdQueueEntry> {
        let entry: CmdQueueEntry = self.get(self.queue + draft.slot as u64 * 64);
        (!entry.ownership()).then_some(entry)
    }

    pub fn reply(&self, draft: &Draft) -> Option<Reply> {
        let entry = self.returned(draft)?;
        assert_eq!(entry.status(), 0, "{}", self.adapter.report());
        let mut output = entry.command_output_inline_data().to_vec();
        for (address, _) in &draft.mailboxes[draft.mailboxes.len() - draft.outputs..] {
            output.extend(self.read(*address, 512));
        }
        Some(match Status::from_code(CmdOut::read(&output).status()).unwrap() {
            Status::Ok => Ok(output),
            status => Err(status),
        })
    }

    pub fn call(&mut self, input: &[u8]) -> Reply {
        let draft = self.draft(0, input, 1040);
        self.ring(&draft);
        self.serve_pages();
        self.reply(&draft).expect("the command has not completed")
    }

    /// Runs a command that must succeed.
    #[track_caller]
    pub fn run(&mut self, opcode: Opcode, layout: impl Layout) -> Vec<u8> {
        match self.call(&input(opcode, layout, &[])) {
            Ok(output) => output,
            Err(status) => panic!("{opcode:?}: {status:?}: {}", self.adapter.report()),
        }
    }

    /// Runs a command that must fail with this status and a violation that says `why`.
    #[track_caller]
    pub fn refused(&mut self, opcode: Opcode, layout: impl Layout, status: Status, why: &str) {
        assert_eq!(self.call(&input(opcode, layout, &[])).err(), Some(status));
        self.violated(why);
    }

    /// Takes the violations, of which there must be one that says `why` and no other kind.
    #[track_caller]
    pub fn violated(&self, why: &str) {
        self.settle();
        let found = self.adapter.take_violations();
        assert!(!found.is_empty() && found.iter().all(|text| text.contains(why)), "{found:?}");
    }

    pub fn access<L: Layout>(
        &mut self,
        register: Register,
        write: bool,
        data: L,
    ) -> Result<L, Status> {
        let header =
            AccessRegisterIn::ZERO.with_register_id(register as u16).with_op_mod((!write).into());
        let reply =
            self.call(&[input(Opcode::AccessReg, header, &[]), data.bytes().to_vec()].concat())?;
        Ok(L::read(&reply[16..]))
    }

    /// Reads the current capabilities of a group, and writes them back changed.
    pub fn set_capabilities<L: Layout>(
        &mut self,
        group: u16,
        change: impl FnOnce(L) -> L,
    ) -> Reply {
        let header = |op_mod| QueryHcaCapIn::ZERO.with_op_mod(op_mod);
        let wanted = change(L::read(&self.run(Opcode::QueryHcaCap, header(group << 1 | 1))[16..]));
        self.call(
            &[input(Opcode::SetHcaCap, header(group << 1), &[]), wanted.bytes().to_vec()].concat(),
        )
    }

    pub fn load(&self, register: &str) -> u32 {
        u32::from_be_bytes(self.bar.read32(register_of(register)))
    }

    pub fn store(&self, register: &str, value: u32) {
        self.bar.write32(register_of(register), value.to_be_bytes());
    }

    /// Whole pages of zeros.
    pub fn allocate(&mut self, len: usize) -> u64 {
        let start = self.used;
        self.used += len.next_multiple_of(PAGE);
        assert!(self.used <= MEMORY);
        self.memory.iova().0 + start as u64
    }

    pub fn ring_of(&mut self, entries: usize, entry: impl Layout) -> u64 {
        let bytes = entry.bytes().repeat(entries);
        let ring = self.allocate(bytes.len());
        self.write(ring, &bytes);
        ring
    }

    pub fn write(&self, address: u64, data: &[u8]) {
        self.memory.write((address - self.memory.iova().0) as usize, data).unwrap();
    }

    pub fn read(&self, address: u64, len: usize) -> Vec<u8> {
        let mut data = vec![0; len];
        self.memory.read((address - self.memory.iova().0) as usize, &mut data).unwrap();
        data
    }

    pub fn get<L: Layout>(&self, address: u64) -> L {
        L::read(&self.read(address, L::SIZE))
    }

    pub fn model<R>(&self, visit: impl FnOnce(&mut ConnectX5, &mut Context) -> R) -> R {
        self.adapter.with_model(visit).unwrap()
    }

    /// Lets the adapter do all that it can without time passing.
    pub fn settle(&self) {
        while self.adapter.fabric().step() {}
    }

    pub fn wait(&self, time: Duration) {
        self.adapter.fabric().advance(time);
    }
}

/// Every test ends with no violation that it has not asked for.
impl Drop for Driver {
    fn drop(&mut self) {
        let violations = self.adapter.take_violations();
        if std::thread::panicking() {
            eprintln!("violations: {violations:#?}");
        } else {
            assert!(violations.is_empty(), "{violations:#?}");
        }
    }
}
