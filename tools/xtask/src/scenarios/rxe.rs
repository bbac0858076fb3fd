//! Our driver, behind vfio-pci, against Linux's Soft-RoCE, which shares no code with us.

use anyhow::Result;

use crate::lab::Lab;

pub fn run(lab: &Lab) -> Result<()> {
    let specs = ["emu:mlx5", "emu:mlx5,loss=0.01,reorder=0.01,seed=1", "emu:mlx5,corrupt=1"];
    let emulator = lab.emulate(&specs)?;
    let guest = lab.guest("rxe.sh").iommu().nic(emulator.wire());
    (0..specs.len()).fold(guest, |guest, index| guest.adapter(emulator.adapter(index))).run()?;
    emulator.stop().map(drop)
}
