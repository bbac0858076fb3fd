//! DMA memory against an IOMMU that can be made to fail.
#![allow(unsafe_code)]

mod access;
mod allocation;
mod failures;
mod iommu;
