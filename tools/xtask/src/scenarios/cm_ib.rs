//! The InfiniBand part of `cm`: our driver in OpenSM's subnet, with Linux for its peer.

use anyhow::Result;

use crate::lab::Lab;

pub(super) fn run(lab: &Lab) -> Result<()> {
    let agents: &[_] = if lab.full() { &["host", "firmware"] } else { &["host"] };
    for sma in agents {
        let ours = format!("emu:mlx5,link=ib,sma={sma}");
        let emulator = lab.emulate(&["--sm", "external", "emu:mlx5,link=ib", &ours])?;
        let guest = lab.guest("cm-ib.sh").named(&format!("infiniband-{sma}")).env("SMA", sma);
        guest.iommu().adapter(emulator.adapter(0)).adapter(emulator.adapter(1)).run()?;
        emulator.stop()?;
    }
    Ok(())
}
