//! The parts of PCI configuration space that every driver uses.

use crate::{PciFunction, Result};

const COMMAND: u16 = 0x04;
const MEMORY_SPACE: u16 = 1 << 1;
const BUS_MASTER: u16 = 1 << 2;
const FIRST_CAPABILITY: u16 = 0x34;
const EXPRESS: u8 = 0x10;
/// Within that capability.
const DEVICE_CONTROL: u16 = 0x08;
const RELAXED_ORDERING: u16 = 1 << 4;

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

/// Whether a function may mark its transactions as relaxed. The kernel forbids that below a root
/// port that is known to mishandle them.
pub fn allows_relaxed_ordering(function: &dyn PciFunction) -> Result<bool> {
    let mut at = read_u16(function, FIRST_CAPABILITY)? & 0xfc;
    // No more capabilities fit, so a longer list is a loop.
    for _ in 0..48 {
        if at == 0 {
            break;
        }
        let [id, next] = read_u16(function, at)?.to_le_bytes();
        if id == EXPRESS {
            return Ok(read_u16(function, at + DEVICE_CONTROL)? & RELAXED_ORDERING != 0);
        }
        at = u16::from(next & 0xfc);
    }
    Ok(false)
}
