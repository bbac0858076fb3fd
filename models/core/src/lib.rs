//! What hcakit's emulated adapters share: the PCI host, the IOMMU and the switch.
