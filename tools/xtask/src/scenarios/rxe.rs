//! Our driver, behind vfio-pci, against Linux's Soft-RoCE, which shares no code with us.

use anyhow::Result;

use crate::lab::Lab;

pub fn run(lab: &Lab) -> Result<()> {
    let specs = ["emu:mlx5", "emu:mlx5,loss=0.01,reorder=0.01,seed=1", "emu:mlx5,corrupt=1"];
    run_beside_rxe(lab, "rxe.sh", &specs)
}

/// Runs a guest that has the adapters, and a NIC on their switch.
pub(super) fn run_beside_rxe(lab: &Lab, script: &str, specs: &[&str]) -> Result<()> {
    let emulator = lab.emulate(specs)?;
    let guest = lab.guest(script).iommu().nic(emulator.wire());
    (0..specs.len()).fold(guest, |guest, index| guest.adapter(emulator.adapter(index))).run()?;
    emulator.stop().map(drop)
}
