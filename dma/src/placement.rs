//! Where DMA memory comes from.

use hcakit_hal::DmaAccess;

/// The host pages behind an allocation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PageSize {
    /// Transparent huge pages where the kernel has them. It needs no set-up.
    #[default]
    Auto,
    /// The host's base pages only.
    Small,
    /// 2 MiB pages from the kernel's huge page pool.
    Huge2M,
    /// 1 GiB pages from the kernel's huge page pool.
    Huge1G,
}

impl PageSize {
    /// The bytes in a page, if pages come from a pool.
    pub(crate) fn pooled(self) -> Option<usize> {
        match self {
            Self::Auto | Self::Small => None,
            Self::Huge2M => Some(2 << 20),
            Self::Huge1G => Some(1 << 30),
        }
    }
}

/// How to allocate DMA memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Placement {
    /// The host pages to use.
    pub pages: PageSize,
    /// The NUMA node that the memory must be on. `None` prefers the function's own node.
    pub node: Option<u32>,
    /// What the adapter may do with it.
    pub access: DmaAccess,
}
