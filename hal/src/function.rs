//! The seam between a driver and its adapter.

use std::fmt::Debug;
use std::ptr::NonNull;
use std::time::Duration;

use crate::{DmaAccess, EventFd, IommuInfo, Iova, Result, Window};

/// One PCI function, with its own IOMMU domain.
///
/// Dropping it stops its DMA and removes every mapping.
#[allow(unsafe_code)]
pub trait PciFunction: Debug + Send + Sync {
    /// What the user calls it: a PCI address, or an emulated adapter's name.
    fn name(&self) -> &str;

    /// Reads configuration space.
    fn read_config(&self, offset: u16, data: &mut [u8]) -> Result<()>;

    /// Writes configuration space.
    fn write_config(&self, offset: u16, data: &[u8]) -> Result<()>;

    /// Gives uncached access to `len` bytes of a BAR.
    fn map_registers(&self, bar: u8, offset: u64, len: usize) -> Result<Window>;

    /// What [`map_dma`](Self::map_dma) accepts.
    fn iommu(&self) -> IommuInfo;

    /// Pins `len` bytes at `host` and shows them to the adapter at `iova`.
    ///
    /// # Safety
    ///
    /// The memory must stay allocated until [`unmap_dma`](Self::unmap_dma) has succeeded or the
    /// function has been dropped. Until then the adapter may use it at any time, as `access` allows.
    unsafe fn map_dma(
        &self,
        host: NonNull<u8>,
        iova: Iova,
        len: usize,
        access: DmaAccess,
    ) -> Result<()>;

    /// Removes a whole mapping. On success the adapter can no longer reach that memory.
    fn unmap_dma(&self, iova: Iova, len: usize) -> Result<()>;

    /// Enables the first `vectors` MSI-X vectors, or as many as there are, and returns a
    /// non-blocking descriptor for each.
    fn enable_msix(&self, vectors: u16) -> Result<Vec<EventFd>>;

    /// Resets the function. On success it does no more DMA, and bus mastering is off.
    fn reset(&self) -> Result<()>;

    /// A descriptor that becomes readable when the system wants the function back.
    fn release_request(&self) -> Option<&EventFd>;

    /// The NUMA node nearest to the function, if the host has one.
    fn numa_node(&self) -> Option<u32>;

    /// Monotonic time from an arbitrary start. It is virtual under a test's clock.
    fn now(&self) -> Duration;

    /// Lets the adapter work for up to `at_most`, and may return early. Drivers wait only through
    /// this call, so that virtual time advances.
    fn pause(&self, at_most: Duration);
}
