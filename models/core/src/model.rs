//! What an emulated adapter implements.

use std::any::Any;
use std::fmt;
use std::time::Duration;

use hcakit_hal::config::PciId;

use crate::Context;

/// When something next has work to do, on the fabric's clock. `None` means not before something
/// else happens, and a time that has come means at once.
pub type Deadline = Option<Duration>;

/// The earlier of two deadlines.
pub fn earliest(first: Deadline, second: Deadline) -> Deadline {
    first.into_iter().chain(second).min()
}

/// An emulated adapter with one port.
///
/// Its fabric makes one call at a time, so a model needs no lock and no thread. Configuration
/// space and the MSI-X table are handled for it.
pub trait Model: Any + Send {
    /// How it appears on the bus. Asked once.
    fn pci(&self) -> PciDescription;

    /// What its port speaks. Asked once.
    fn link_type(&self) -> LinkType;

    /// Returns to the power-on state. This is also the first call after being plugged in. Bus
    /// mastering is already off.
    fn reset(&mut self, context: &mut Context);

    /// Handles a load from inside a BAR. Every earlier store has been handled, and `data` holds
    /// zeros.
    fn read_bar(&mut self, context: &mut Context, bar: u8, offset: u64, data: &mut [u8]);

    /// Handles one whole store of up to 64 bytes inside a BAR. A step follows, often after many
    /// stores, so a doorbell should only note that there is work.
    fn write_bar(&mut self, context: &mut Context, bar: u8, offset: u64, data: &[u8]);

    /// Takes a frame from the link. A step follows, often after many frames.
    fn receive(&mut self, context: &mut Context, frame: &[u8]);

    /// Does a bounded amount of work, and says when there is more.
    ///
    /// Work that waits only for [`Context::can_transmit`] needs no deadline: a step follows
    /// whenever the link has made room.
    fn step(&mut self, context: &mut Context) -> Deadline;

    /// Learns that [`Context::link_up`] has changed.
    fn link_changed(&mut self, context: &mut Context);

    /// How many pages of host memory its firmware holds.
    fn firmware_pages(&self) -> usize;
}

/// What a link carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum LinkType {
    /// Ethernet frames, from the destination address up to but without the frame check sequence.
    Ethernet,
    /// InfiniBand packets, from the local route header through the variant CRC.
    InfiniBand,
}

impl fmt::Display for LinkType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// A PCI Express endpoint with function-level reset and MSI-X.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PciDescription {
    /// The vendor and device ids.
    pub id: PciId,
    /// The subsystem's vendor and device ids.
    pub subsystem: PciId,
    /// The class, subclass and programming interface: `0x02_00_00` for Ethernet.
    pub class: u32,
    /// The revision id.
    pub revision: u8,
    /// The sizes of up to three 64-bit memory BARs, which are numbered 0, 2 and 4. Each is a power
    /// of two.
    pub bar_sizes: Vec<u64>,
    /// The interrupts.
    pub msix: Msix,
    /// Whether it has a vendor-specific capability, whose 20 bytes after the header read as zero.
    pub vendor_capability: bool,
}

impl PciDescription {
    /// The size of the BAR numbered `bar`, which is 0 if there is none.
    pub fn bar_size(&self, bar: u8) -> u64 {
        let size = self.bar_sizes.get(usize::from(bar / 2)).filter(|_| bar.is_multiple_of(2));
        size.copied().unwrap_or(0)
    }
}

/// Where a function's MSI-X structures lie.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Msix {
    /// How many vectors there are, from 1 to 2,048.
    pub vectors: u16,
    /// The BAR that holds the table and the pending bits.
    pub bar: u8,
    /// The table's offset in that BAR.
    pub table: u32,
    /// The pending bits' offset in that BAR.
    pub pending: u32,
}
