//! Linux's vfio-pci and QEMU's own devices judge `hal` and `dma`, with no model of ours involved.

use anyhow::Result;

use crate::lab::Lab;

pub fn run(lab: &Lab) -> Result<()> {
    for address_bits in ["39", "48"] {
        let mut guest = lab
            .guest("vfio-kernel.sh")
            .named(&format!("{address_bits}-bits"))
            .env("ADDRESS_BITS", address_bits)
            .iommu_with(&format!("intremap=on,aw-bits={address_bits}"))
            .qemu(["-device", "pcie-root-port,id=first,chassis=1"])
            .qemu(["-device", "edu,bus=first,dma_mask=0xffffffffffffffff"])
            .qemu(["-device", "pcie-root-port,id=second,chassis=2"])
            .qemu(["-device", "e1000e,bus=second,romfile="])
            // The script provokes these: a bus reset, DMA faults, and the unbinding of an open device.
            .tolerate("unlocked secondary bus reset")
            .tolerate("DMAR")
            .tolerate("dmar_fault")
            .tolerate("Relaying device request");
        if lab.full() {
            guest = guest.memory("5G").kernel_arguments("hugepagesz=1G hugepages=1");
        }
        guest.run()?;
    }
    Ok(())
}
