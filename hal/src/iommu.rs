//! Addresses as the adapter sees them.

use std::fmt;
use std::ops::{Add, RangeInclusive};

/// An address in the adapter's view of memory. It is unrelated to the host's virtual address.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Iova(pub u64);

impl Add<u64> for Iova {
    type Output = Self;

    fn add(self, bytes: u64) -> Self {
        Self(self.0.wrapping_add(bytes))
    }
}

impl fmt::Debug for Iova {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}

/// What the adapter may do with a mapping.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DmaAccess {
    /// Read it only.
    Read,
    /// Read and write it.
    #[default]
    ReadWrite,
}

/// What an IOMMU can map.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IommuInfo {
    /// The usable addresses, ascending.
    pub ranges: Vec<RangeInclusive<Iova>>,
    /// The smallest page, in bytes. Mappings start and end on such pages.
    pub page_size: usize,
}
