//! Our driver and program, as a user with a card runs them: through the kernel's vfio-pci.

use anyhow::Result;

use crate::lab::{Emulator, Lab};

pub fn run(lab: &Lab) -> Result<()> {
    let guest = |part: &str, address_bits: u32, emulator: &Emulator| {
        lab.guest("vfio.sh")
            .named(part)
            .env("PART", part)
            .iommu_with(&format!("intremap=on,aw-bits={address_bits}"))
            .adapter(emulator.adapter(0))
    };

    let emulator = lab.emulate(&["emu:mlx5"])?;
    let mut orderly = guest("orderly", 48, &emulator).tolerate("RLIMIT_MEMLOCK");
    if lab.full() {
        orderly = orderly.memory("8G").kernel_arguments("hugepagesz=1G hugepages=5");
    }
    orderly.run()?;
    emulator.stop()?;

    // A kill, or a failure in the middle of bring-up, ends in a reset and not in a teardown.
    let emulator = lab.emulate(&["emu:mlx5"])?;
    guest("abrupt", 39, &emulator).run()?;
    emulator.stop_after_reset().map(drop)
}
