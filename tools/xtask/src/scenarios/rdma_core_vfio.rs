//! rdma-core's own VFIO driver, which shares no code with Linux's or ours, brings the model up.

use anyhow::{Result, ensure};

use crate::lab::Lab;

pub fn run(lab: &Lab) -> Result<()> {
    let emulator = lab.emulate(&["emu:mlx5"])?;
    lab.guest("rdma-core-vfio.sh").iommu().adapter(emulator.adapter(0)).run()?;

    // This driver leaves firmware's pages to the reset that follows its teardown. The emulator
    // fails for that, so it is judged by its count of violations.
    let report = emulator.stop().unwrap_or_else(|failure| failure.to_string());
    ensure!(report.contains("adapter 0: 0 violations"), "{report}");
    Ok(())
}
