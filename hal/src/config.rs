//! The parts of PCI configuration space that every driver uses.

use crate::{PciFunction, Result};

const COMMAND: u16 = 0x04;
const MEMORY_SPACE: u16 = 1 << 1;
const BUS_MASTER: u16 = 1 << 2;

/// Who made a function, and which product it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PciId {
    /// The vendor id.
    pub vendor: u16,
    /// The device id.
    pub device: u16,
}

fn read_u16(function: &dyn PciFunction, offset: u16) -> Result<u16> {
    let mut bytes = [0; 2];
    function.read_config(offset, &mut bytes)?;
    Ok(u16::from_le_bytes(bytes))
}

/// Reads a function's ids.
pub fn id(function: &dyn PciFunction) -> Result<PciId> {
    Ok(PciId { vendor: read_u16(function, 0)?, device: read_u16(function, 2)? })
}

/// Lets a function decode its registers and start DMA.
pub fn enable_dma(function: &dyn PciFunction) -> Result<()> {
    let command = read_u16(function, COMMAND)? | MEMORY_SPACE | BUS_MASTER;
    function.write_config(COMMAND, &command.to_le_bytes())
}

/// Forbids a function to start DMA.
pub fn disable_dma(function: &dyn PciFunction) -> Result<()> {
    let command = read_u16(function, COMMAND)? & !BUS_MASTER;
    function.write_config(COMMAND, &command.to_le_bytes())
}
