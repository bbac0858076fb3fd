//! Linux's own drivers, OpenSM and the usual tools on two InfiniBand models and the switch.

use anyhow::Result;

use crate::lab::Lab;

pub fn run(lab: &Lab) -> Result<()> {
    // OpenSM runs on the first adapter. Each behaviour of firmware is on one side or the other.
    session(lab, "opensm", "external", ["ib_virt=1,sma=firmware", "ib_virt=0,sma=host"])?;
    if lab.full() {
        session(lab, "swapped", "external", ["ib_virt=1,sma=host", "ib_virt=0,sma=firmware"])?;
        session(lab, "takeover", "auto", ["ib_virt=0,sma=host", "ib_virt=1,sma=firmware"])?;
    }
    Ok(())
}

fn session(lab: &Lab, label: &str, manager: &str, profiles: [&str; 2]) -> Result<()> {
    let [first, second] = profiles.map(|profile| format!("emu:mlx5,link=ib,{profile}"));
    let emulator = lab.emulate(&["--sm", manager, &first, &second])?;
    let guest = lab.guest("linux-mlx5-ib.sh").named(label).env("MANAGER", manager);
    guest.adapter(emulator.adapter(0)).adapter(emulator.adapter(1)).run()?;
    emulator.stop().map(drop)
}
