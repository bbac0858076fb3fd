//! A model's only way to the world: time, host memory, interrupts and its link.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::fmt::Display;
use std::time::Duration;

use hcakit_hal::{EventFd, Iova};

use crate::frame::FramePool;
use crate::memory::Memory;
use crate::{DmaFault, Frame, Report};

/// How many frames a model sends in one step. So few stay in cache until they are received.
const BURST: usize = 64;

/// Whether a function may start DMA.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum BusMaster {
    On,
    /// Turned off to stop work that was under way, which is a proper way to stop it.
    Stopping,
    #[default]
    Off,
}

/// What a [`Model`](crate::Model) works through.
///
/// A refused DMA is recorded as a violation before its [`DmaFault`] is returned. The part of a
/// range that comes before the fault has been transferred, as it would be on a bus.
#[derive(Debug, Default)]
pub struct Context {
    pub(crate) now: Duration,
    pub(crate) mac: [u8; 6],
    pub(crate) memory: Memory,
    pub(crate) bus_master: BusMaster,
    pub(crate) splits_stores: bool,
    pub(crate) vectors: Vec<Option<EventFd>>,
    pub(crate) report: RefCell<Report>,
    pub(crate) link_up: bool,
    pub(crate) port_disabled: bool,
    pub(crate) pool: FramePool,
    pub(crate) outgoing: VecDeque<Frame>,
    pub(crate) looped: VecDeque<Frame>,
}

impl Context {
    /// The fabric's time, which stands still during a call.
    #[inline]
    pub fn now(&self) -> Duration {
        self.now
    }

    /// The adapter's factory MAC address, which no other adapter has.
    pub fn mac(&self) -> [u8; 6] {
        self.mac
    }

    /// The adapter's factory GUID, which no other adapter has.
    pub fn guid(&self) -> u64 {
        let [a, b, c, d, e, f] = self.mac;
        u64::from_be_bytes([a, b, c, 0x03, 0x00, d, e, f])
    }

    /// Records that the driver did something that hardware would not take.
    #[cold]
    pub fn violation(&self, what: impl Display) {
        self.report.borrow_mut().record(what);
    }

    /// Whether the host splits every store into pieces of 8 bytes. It changes only before a reset.
    pub fn splits_stores(&self) -> bool {
        self.splits_stores
    }

    /// Whether the function may start DMA.
    #[inline]
    pub fn bus_master(&self) -> bool {
        self.bus_master == BusMaster::On
    }

    #[inline]
    fn dma<T>(
        &self,
        verb: &str,
        iova: Iova,
        len: usize,
        access: impl FnOnce(&Memory) -> Result<T, DmaFault>,
    ) -> Result<T, DmaFault> {
        let result = match self.bus_master {
            BusMaster::On => access(&self.memory),
            BusMaster::Stopping => return Err(DmaFault::BusMasterOff),
            BusMaster::Off => Err(DmaFault::BusMasterOff),
        };
        result.inspect_err(|fault| {
            self.violation(format_args!("DMA {verb} of {len} bytes at {iova:?}: {fault}"));
        })
    }

    /// Reads host memory.
    #[inline]
    pub fn read(&self, iova: Iova, data: &mut [u8]) -> Result<(), DmaFault> {
        self.dma("read", iova, data.len(), |memory| memory.read(iova, data))
    }

    /// Reads `len` bytes of host memory onto the end of `to`, which is not zeroed first.
    #[inline]
    pub fn append(&self, iova: Iova, len: usize, to: &mut Vec<u8>) -> Result<(), DmaFault> {
        self.dma("read", iova, len, |memory| memory.append(iova, len, to))
    }

    /// Reads a doorbell record at once. What the driver wrote before it is visible afterwards.
    #[inline]
    pub fn read_record(&self, iova: Iova) -> Result<[u8; 4], DmaFault> {
        self.dma("read", iova, 4, |memory| memory.load_acquire(iova))
    }

    /// Writes host memory.
    #[inline]
    pub fn write(&self, iova: Iova, data: &[u8]) -> Result<(), DmaFault> {
        self.dma("write", iova, data.len(), |memory| memory.write(iova, data))
    }

    /// Writes the byte that hands an entry to the driver, after every earlier write.
    #[inline]
    pub fn write_owner(&self, iova: Iova, byte: u8) -> Result<(), DmaFault> {
        self.dma("write", iova, 1, |memory| memory.store_release(iova, byte))
    }

    /// Writes an entry whose last byte hands it to the driver.
    #[inline]
    pub fn write_entry(&self, iova: Iova, entry: &[u8]) -> Result<(), DmaFault> {
        let Some((&owner, body)) = entry.split_last() else { return Ok(()) };
        self.write(iova, body)?;
        self.write_owner(iova + body.len() as u64, owner)
    }

    /// Whether a range is mapped for writing. Asking is no violation.
    pub fn is_writable(&self, iova: Iova, len: usize) -> bool {
        self.memory.check(iova, len, true).is_ok()
    }

    /// Raises an MSI-X vector. It is lost if the driver has not enabled it.
    pub fn interrupt(&self, vector: u16) {
        if let Some(Some(event)) = self.vectors.get(usize::from(vector))
            && self.bus_master()
        {
            // This fails only on a full counter, and then the driver has been told already.
            let _ = event.write(1);
        }
    }

    /// Whether the port is enabled and has a partner.
    #[inline]
    pub fn link_up(&self) -> bool {
        self.link_up
    }

    /// Enables or disables the port, which starts enabled. The link follows in the next step.
    pub fn enable_port(&mut self, enabled: bool) {
        self.port_disabled = !enabled;
    }

    /// Whether the link has room. A model starts no frame of its own accord without it, but may
    /// always answer one that it has received.
    #[inline]
    pub fn can_transmit(&self) -> bool {
        self.outgoing.len() + self.looped.len() < BURST
    }

    /// An empty buffer, to give to [`transmit`](Self::transmit), [`loop_back`](Self::loop_back)
    /// or [`recycle`](Self::recycle).
    #[inline]
    pub fn frame(&mut self) -> Frame {
        self.pool.take()
    }

    /// Sends a frame. It is lost if the link is down.
    #[inline]
    pub fn transmit(&mut self, frame: Frame) {
        self.outgoing.push_back(frame);
    }

    /// Has the model itself receive a frame after this call, whatever the state of the link.
    #[inline]
    pub fn loop_back(&mut self, frame: Frame) {
        self.looped.push_back(frame);
    }

    /// Gives back a buffer that was not sent.
    #[inline]
    pub fn recycle(&mut self, frame: Frame) {
        self.pool.recycle(frame);
    }
}
