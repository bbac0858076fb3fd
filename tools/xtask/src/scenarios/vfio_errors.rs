//! Hosts that are not ready for VFIO. Each refusal must name its cause, and its cure must work.

use anyhow::Result;

use crate::lab::Lab;

pub fn run(lab: &Lab) -> Result<()> {
    // Without access control, the devices behind a conventional bridge share an IOMMU group.
    let host = |name: &str| {
        lab.guest("vfio-errors.sh")
            .named(name)
            .env("HOST", name)
            .qemu(["-device", "pcie-pci-bridge,id=bridge"])
            .qemu(["-device", "edu,bus=bridge,addr=1,dma_mask=0xffffffffffffffff"])
            .qemu(["-device", "e1000,bus=bridge,addr=2,romfile="])
    };
    host("no-iommu").run()?;
    host("no-remapping").iommu_with("intremap=off").tolerate("No interrupt remapping").run()?;
    host("unprepared").iommu().tolerate("RLIMIT_MEMLOCK").run().map(drop)
}
