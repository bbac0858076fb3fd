use std::collections::VecDeque;
use std::time::{Duration, Instant};

use hcakit_hal::config::PciId;
use hcakit_model_core::{
    Adapter, Context, Deadline, Fabric, LinkOptions, LinkType, Model, Msix, PciDescription,
};

pub const BROADCAST: [u8; 6] = [0xff; 6];

/// Its one register reads as the number of stores so far.
#[derive(Default)]
pub struct Probe {
    pub infiniband: bool,
    pub stores: Vec<(u64, Vec<u8>)>,
    pub to_send: VecDeque<Vec<u8>>,
    pub received: Vec<Vec<u8>>,
    /// While this many more frames come, each is sent back instead of being kept.
    pub echoes: usize,
    pub link_changes: Vec<bool>,
    pub timer: Deadline,
    pub fired_at: Option<Duration>,
    pub steps: usize,
    pub resets: usize,
    pub pages: usize,
}

impl Model for Probe {
    fn pci(&self) -> PciDescription {
        let id = PciId { vendor: 0x1234, device: 0x5678 };
        let msix = Msix { vectors: 4, bar: 0, table: 0x2000, pending: 0x3000 };
        let bar_sizes = vec![1 << 20, 1 << 33];
        PciDescription {
            id,
            subsystem: id,
            class: 0x02_00_00,
            revision: 1,
            bar_sizes,
            msix,
            vendor_capability: true,
        }
    }

    fn link_type(&self) -> LinkType {
        if self.infiniband { LinkType::InfiniBand } else { LinkType::Ethernet }
    }

    fn reset(&mut self, _: &mut Context) {
        (self.resets, self.pages) = (self.resets + 1, 0);
    }

    fn read_bar(&mut self, _: &mut Context, _: u8, _: u64, data: &mut [u8]) {
        data.copy_from_slice(&(self.stores.len() as u32).to_le_bytes());
    }

    fn write_bar(&mut self, _: &mut Context, _: u8, offset: u64, data: &[u8]) {
        self.stores.push((offset, data.to_vec()));
    }

    fn receive(&mut self, context: &mut Context, frame: &[u8]) {
        let Some(left) = self.echoes.checked_sub(1) else {
            return self.received.push(frame.to_vec());
        };
        self.echoes = left;
        let mut echo = context.frame();
        echo.extend(frame[6..12].iter().chain(&context.mac()).chain(&frame[12..]));
        context.transmit(echo);
    }

    fn step(&mut self, context: &mut Context) -> Deadline {
        self.steps += 1;
        while context.can_transmit()
            && let Some(frame) = self.to_send.pop_front()
        {
            context.transmit(frame);
        }
        if self.timer.take_if(|timer| *timer <= context.now()).is_some() {
            self.fired_at = Some(context.now());
        }
        self.timer
    }

    fn link_changed(&mut self, context: &mut Context) {
        self.link_changes.push(context.link_up());
    }

    fn firmware_pages(&self) -> usize {
        self.pages
    }
}

pub fn plug(fabric: &Fabric) -> Adapter {
    plug_with(fabric, LinkOptions::default())
}

pub fn plug_with(fabric: &Fabric, options: LinkOptions) -> Adapter {
    fabric.plug(Probe::default(), options).unwrap()
}

pub fn alone() -> Adapter {
    plug(&Fabric::virtual_clock(1).unwrap())
}

pub fn probe<R>(adapter: &Adapter, visit: impl FnOnce(&mut Probe) -> R) -> R {
    adapter.with_model(|probe, _| visit(probe)).unwrap()
}

pub fn context<R>(adapter: &Adapter, visit: impl FnOnce(&mut Context) -> R) -> R {
    adapter.with_model(|_: &mut Probe, context| visit(context)).unwrap()
}

/// A frame of `len` bytes that carries `number`.
pub fn frame(to: [u8; 6], from: [u8; 6], number: u32, len: usize) -> Vec<u8> {
    let mut frame = [&to[..], &from, &[0x88, 0xb5], &number.to_be_bytes()].concat();
    frame.resize(len, 0);
    frame
}

pub fn send(adapter: &Adapter, to: [u8; 6], numbers: impl Iterator<Item = u32>, len: usize) {
    let from = adapter.mac();
    probe(adapter, |probe| probe.to_send.extend(numbers.map(|n| frame(to, from, n, len))));
}

/// Takes the numbers of the frames that have come.
pub fn received(adapter: &Adapter) -> Vec<u32> {
    let frames = probe(adapter, |probe| std::mem::take(&mut probe.received));
    frames.iter().map(|frame| u32::from_be_bytes(frame[14..18].try_into().unwrap())).collect()
}

pub fn settle(fabric: &Fabric) {
    fabric.advance(Duration::from_millis(10));
}

pub fn eventually(mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(30), "it never happened");
        std::thread::sleep(Duration::from_millis(1));
    }
}
