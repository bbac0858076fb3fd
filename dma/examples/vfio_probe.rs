//! Drives two of QEMU's own devices through kernel VFIO: `edu`, which copies memory by DMA, and
//! `e1000e`, which can interrupt itself. The lab runs it in a guest, as `vfio_probe ADDRESS CHECK`.
#![allow(unsafe_code)]

use std::process::{Command, ExitCode};
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{env, thread};

use hcakit_dma::{DmaAccess, DmaMemory, DmaSpace, Iova, PageSize, Placement};
use hcakit_hal::{PciId, Sysfs, VfioFunction, Window, config};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

const EDU: PciId = PciId { vendor: 0x1234, device: 0x11e8 };
const E1000E: PciId = PciId { vendor: 0x8086, device: 0x10d3 };
const MESSAGE: [u8; 16] = *b"there and back !";

fn main() -> ExitCode {
    let arguments: Vec<_> = env::args().skip(1).collect();
    match run(&arguments.iter().map(String::as_str).collect::<Vec<_>>()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}

fn run(arguments: &[&str]) -> Result {
    let [address, check @ ..] = arguments else { return Err("give an address and a check".into()) };
    let sysfs = Sysfs::host();
    let host = sysfs.function(sysfs.resolve(address)?)?;
    if host.id != if check == ["interrupt"] { E1000E } else { EDU } {
        return Err("this is only for QEMU's edu, or its e1000e for `interrupt`".into());
    }
    let space = DmaSpace::new(Arc::new(VfioFunction::open(host.address)?))?;
    config::enable_dma(&**space.function())?;
    let device = Device { registers: space.function().map_registers(0, 0, 4096)?, space };
    match *check {
        ["copy", pages, mebibytes] => device.copy_across(pages, mebibytes.parse::<usize>()? << 20),
        ["ceiling"] => device.ceiling(),
        ["protection"] => device.protection(),
        ["fork"] => device.fork(),
        ["reset"] => device.reset(),
        ["interrupt"] => device.interrupt(),
        ["hold"] => device.hold(),
        _ => {
            Err("the checks are: copy PAGES MIB, ceiling, protection, fork, reset, interrupt, hold"
                .into())
        }
    }
}

fn wait_until(what: &str, mut done: impl FnMut() -> bool) -> Result {
    let start = Instant::now();
    while !done() {
        if start.elapsed() > Duration::from_secs(60) {
            return Err(format!("timed out waiting for {what}").into());
        }
        thread::sleep(Duration::from_millis(10));
    }
    Ok(())
}

fn has_message(memory: &DmaMemory, offset: usize) -> Result<bool> {
    let mut found = [0; MESSAGE.len()];
    memory.read(offset, &mut found)?;
    Ok(found == MESSAGE)
}

struct Device {
    space: Arc<DmaSpace>,
    registers: Window,
}

impl Device {
    /// Has edu copy a message's length, through its own buffer.
    fn copy(&self, from: Iova, to: Iova) -> Result {
        const SOURCE: usize = 0x80;
        const COMMAND: usize = 0x98;
        let (buffer, start, outward) = (0x4_0000, 1, 2);
        for [from, to, command] in [[from.0, buffer, start], [buffer, to.0, start | outward]] {
            for (index, value) in [from, to, MESSAGE.len() as u64, command].into_iter().enumerate()
            {
                self.registers.write64(SOURCE + 8 * index, value.to_le_bytes());
            }
            wait_until("DMA", || u64::from(self.registers.read32(COMMAND)[0]) & start == 0)?;
        }
        Ok(())
    }

    fn message(&self, len: usize, placement: Placement) -> Result<DmaMemory> {
        let memory = self.space.allocate(len, placement)?;
        memory.write(0, &MESSAGE)?;
        Ok(memory)
    }

    /// Whether the device can copy from the first bytes of `memory` to its last.
    fn reaches(&self, memory: &DmaMemory) -> Result<bool> {
        let end = memory.len() - MESSAGE.len();
        self.copy(memory.iova(), memory.iova() + end as u64)?;
        has_message(memory, end)
    }

    fn copy_across(&self, pages: &str, len: usize) -> Result {
        let pages = match pages {
            "auto" => PageSize::Auto,
            "small" => PageSize::Small,
            "2M" => PageSize::Huge2M,
            "1G" => PageSize::Huge1G,
            _ => return Err("the page sizes are auto, small, 2M and 1G".into()),
        };
        let memory =
            self.message(len, Placement { pages, node: Some(0), ..Placement::default() })?;
        assert!(self.reaches(&memory)?);
        let block = self.space.allocate_small(64)?;
        self.copy(memory.iova(), block.iova())?;
        assert!(has_message(&block, 0)?);
        Ok(())
    }

    fn ceiling(&self) -> Result {
        let (function, memory) = (self.space.function(), self.message(4096, Placement::default())?);
        let last_page = Iova(function.iommu().ranges.last().ok_or("no ranges")?.end().0 - 4095);
        // SAFETY: the second mapping is removed below, and the memory is leaked if it is not.
        unsafe { function.map_dma(memory.as_ptr(), last_page, 4096, DmaAccess::ReadWrite) }?;
        let memory = std::mem::ManuallyDrop::new(memory);
        self.copy(last_page, last_page + 2048)?;
        function.unmap_dma(last_page, 4096)?;
        assert!(has_message(&std::mem::ManuallyDrop::into_inner(memory), 2048)?);
        assert!(function.unmap_dma(last_page, 4096).is_err());
        println!("reached {last_page:?}");
        Ok(())
    }

    fn protection(&self) -> Result {
        let source =
            self.message(4096, Placement { access: DmaAccess::Read, ..Placement::default() })?;
        assert!(!self.reaches(&source)?, "the device wrote to read-only memory");

        let mut own = Box::new([0u8; 100]);
        let start = NonNull::from(&mut own[3..]).cast();
        // SAFETY: the box is neither used nor dropped while it is mapped.
        let mapping = unsafe { self.space.map_foreign(start, 97, DmaAccess::ReadWrite) }?;
        let stale = mapping.iova();
        self.copy(source.iova(), stale)?;
        mapping.unmap()?;
        self.copy(source.iova(), stale + 50)?;
        assert_eq!((&own[3..19], &own[53..69]), (&MESSAGE[..], &[0; 16][..]));
        Ok(())
    }

    fn fork(self) -> Result {
        let memory = self.message(4096, Placement::default())?;
        // SAFETY: this process has one thread.
        let child = unsafe { libc::fork() };
        if child == 0 {
            assert!(self.space.function().reset().is_err());
            return Ok(());
        }
        let mut status = -1;
        // SAFETY: `status` is a live integer.
        assert_eq!((unsafe { libc::waitpid(child, &mut status, 0) }, status), (child, 0));
        assert!(self.reaches(&memory)?, "the child's drop disturbed the device");

        let listing = Command::new("ls").args(["-l", "/proc/self/fd/"]).output()?.stdout;
        let listing = String::from_utf8(listing)?;
        assert!(
            listing.contains("pipe") && !listing.contains("vfio") && !listing.contains("eventfd")
        );
        Ok(())
    }

    fn reset(&self) -> Result {
        self.message(4096, Placement::default())?.quarantine();
        self.space.reset_function()?;
        assert_eq!(self.space.usage().mappings, 0);
        let memory = self.message(4096, Placement::default())?;
        assert!(!self.reaches(&memory)?, "bus mastering survived the reset");
        config::enable_dma(&**self.space.function())?;
        assert!(self.reaches(&memory)?);
        Ok(())
    }

    fn interrupt(&self) -> Result {
        const CAUSE_SET: usize = 0xc8;
        const MASK_SET: usize = 0xd0;
        const VECTOR_ALLOCATION: usize = 0xe4;
        let (first_receive_queue, valid, vector) = (1u32 << 20, 8, 3u32);
        assert_eq!(self.space.function().enable_msix(1)?.len(), 1);
        let events = self.space.function().enable_msix(u16::MAX)?;
        assert_eq!(events.len(), 5);
        self.registers.write32(VECTOR_ALLOCATION, (valid | vector).to_le_bytes());
        self.registers.write32(MASK_SET, first_receive_queue.to_le_bytes());
        self.registers.write32(CAUSE_SET, first_receive_queue.to_le_bytes());
        wait_until("the interrupt", || events[vector as usize].read().is_ok())?;
        assert!(events.iter().all(|event| event.read().is_err()));

        // A window that cannot be mapped goes through the kernel, and sees the same register.
        let unaligned = self.space.function().map_registers(0, VECTOR_ALLOCATION as u64, 4)?;
        assert_eq!(unaligned.read32(0), (valid | vector).to_le_bytes());
        assert!(self.space.function().map_registers(0, 1 << 20, 4).is_err());
        Ok(())
    }

    fn hold(&self) -> Result {
        let request = self.space.function().release_request().ok_or("no release request")?;
        println!("holding");
        wait_until("a request to release", || request.read().is_ok())
    }
}
