//! Configuration space: a type 0 header, and the PCI Express, MSI-X and power capabilities.

use crate::PciDescription;

/// The size of a PCI Express function's configuration space.
pub const CONFIG_SIZE: usize = 4096;

pub(crate) const COMMAND: usize = 0x04;
pub(crate) const MEMORY_SPACE: u8 = 1 << 1;
const BUS_MASTER: u8 = 1 << 2;
const BARS: usize = 0x10;
const POWER: usize = 0x40;
const EXPRESS: usize = 0x60;
/// Linux's hfi1 driver assumes this offset, and no other driver minds.
const MSIX: usize = 0xb0;
const VENDOR: usize = 0xc0;
/// The upper byte of Device Control, whose top bit starts a function-level reset.
const INITIATE_RESET: usize = EXPRESS + 9;

#[derive(Clone, Debug)]
pub(crate) struct ConfigSpace {
    /// Everything beyond these bytes reads as zero: there is no extended capability.
    bytes: [u8; 256],
    writable: [u8; 256],
}

impl ConfigSpace {
    pub(crate) fn new(pci: &PciDescription) -> Self {
        let mut space = Self { bytes: [0; 256], writable: [0; 256] };
        let pair = |low: u16, high: u16| u32::from(low) | u32::from(high) << 16;

        space.define(0x00, pair(pci.id.vendor, pci.id.device), 0);
        // Status: has capabilities. Command: memory, bus master, parity, SERR, INTx disable.
        space.define(COMMAND, pair(0, 1 << 4), 0x0546);
        space.define(0x08, pci.class << 8 | u32::from(pci.revision), 0);
        space.define(0x0c, 0, 0xff); // Cache line size.
        for (offset, size) in (BARS..).step_by(8).zip(pci.bar_sizes.iter().take(3)) {
            let address_bits = size.wrapping_neg() & !0xf;
            space.define(offset, 0b1100, address_bits as u32); // 64 bits, prefetchable.
            space.define(offset + 4, 0, (address_bits >> 32) as u32);
        }
        space.define(0x2c, pair(pci.subsystem.vendor, pci.subsystem.device), 0);
        space.define(0x34, EXPRESS as u32, 0);
        space.define(0x3c, 0, 0xff); // The interrupt line, of no pin.

        let header =
            |id: u8, next: usize, flags: u16| pair((next as u16) << 8 | u16::from(id), flags);
        let gen3_x16 = 16 << 4 | 3;
        space.define(EXPRESS, header(0x10, MSIX, 2), 0); // An endpoint, version 2.
        // Function-level reset, role-based errors, extended tags, payloads of up to 512 bytes.
        space.define(EXPRESS + 0x04, 1 << 28 | 1 << 15 | 1 << 5 | 2, 0);
        space.define(EXPRESS + 0x08, 0x2810, 0x79ff); // Device Control, with its defaults.
        space.define(EXPRESS + 0x0c, gen3_x16.into(), 0); // Link Capabilities.
        space.define(EXPRESS + 0x10, pair(0, gen3_x16), 0x00cb); // Link Control and Status.
        space.define(EXPRESS + 0x2c, 0b1110, 0); // 2.5, 5 and 8 GT/s.
        space.define(EXPRESS + 0x30, 3, 0xf); // The target speed.

        let msix = pci.msix;
        space.define(MSIX, header(0x11, POWER, msix.vectors.saturating_sub(1)), 0xc000_0000);
        space.define(MSIX + 4, msix.table | u32::from(msix.bar), 0);
        space.define(MSIX + 8, msix.pending | u32::from(msix.bar), 0);

        let last = if pci.vendor_capability { VENDOR } else { 0 };
        space.define(POWER, header(0x01, last, 3), 0);
        space.define(POWER + 4, 1 << 3, 0b11); // The power state. Leaving D3 resets nothing.
        if pci.vendor_capability {
            space.define(VENDOR, header(0x09, 0, 0x18), 0);
        }
        space
    }

    fn define(&mut self, offset: usize, value: u32, writable: u32) {
        self.bytes[offset..][..4].copy_from_slice(&value.to_le_bytes());
        self.writable[offset..][..4].copy_from_slice(&writable.to_le_bytes());
    }

    pub(crate) fn read(&self, offset: usize, data: &mut [u8]) {
        for (byte, at) in data.iter_mut().zip(offset..) {
            *byte = self.bytes.get(at).copied().unwrap_or(0);
        }
    }

    /// Returns whether the write asks for a function-level reset.
    pub(crate) fn write(&mut self, offset: usize, data: &[u8]) -> bool {
        let mut reset = false;
        for (&new, at) in data.iter().zip(offset..self.bytes.len()) {
            self.bytes[at] = self.bytes[at] & !self.writable[at] | new & self.writable[at];
            reset |= at == INITIATE_RESET && new & 0x80 != 0;
        }
        reset
    }

    pub(crate) fn decodes_memory(&self) -> bool {
        self.bytes[COMMAND] & MEMORY_SPACE != 0
    }

    pub(crate) fn bus_master(&self) -> bool {
        self.bytes[COMMAND] & BUS_MASTER != 0
    }
}
