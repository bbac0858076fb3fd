//! What can go wrong in getting and using DMA memory.

use std::fmt;
use std::io;

use crate::{DmaAccess, FreePages};

/// A result whose error is an [`Error`].
pub type Result<T> = std::result::Result<T, Error>;

/// A failure to get or use DMA memory. Each message names the cause and the cure.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The function or the kernel refused.
    #[error(transparent)]
    Hal(#[from] hcakit_hal::Error),
    /// The process may not pin this much.
    #[error(
        "the memlock limit is {}, and at least {} is needed ({} already pinned, {} more now); \
         raise this shell's `ulimit -l` with `sudo prlimit --pid $$ --memlock=unlimited`, or set \
         `memlock` in /etc/security/limits.conf, or `LimitMEMLOCK=infinity` in a systemd unit",
        Size(*limit), Size(pinned.saturating_add(*requested)), Size(*pinned), Size(*requested)
    )]
    Memlock {
        /// The bytes that could not be pinned.
        requested: u64,
        /// The bytes that the process had already pinned, firmware's pages included.
        pinned: u64,
        /// `RLIMIT_MEMLOCK`, in bytes.
        limit: u64,
    },
    /// The huge page pool is too small.
    #[error("{}", crate::limits::explain_pool(*page_size, *needed, *node, free))]
    HugePages {
        /// The bytes in a page.
        page_size: usize,
        /// How many pages were needed.
        needed: u64,
        /// The node that they had to be on.
        node: Option<u32>,
        /// What each node has. It is empty if the kernel has no pages of this size.
        free: Vec<FreePages>,
    },
    /// The IOMMU holds as many mappings as the kernel allows.
    #[error(
        "{} DMA mappings are needed, and the kernel allows {limit}; use fewer and larger regions, \
         or raise /sys/module/vfio_iommu_type1/parameters/dma_entry_limit and open the adapter again",
        limit + 1
    )]
    TooManyMappings {
        /// How many there are.
        limit: usize,
    },
    /// The IOMMU has no run of free addresses that is long enough.
    #[error(
        "{} of contiguous IOMMU addresses is needed, and the longest free run is {}; \
         use less memory, or smaller regions",
        Size(*needed), Size(*longest)
    )]
    NoAddresses {
        /// The bytes needed.
        needed: u64,
        /// The most bytes that one mapping could have.
        longest: u64,
    },
    /// The kernel would write a file's pages back while the adapter changes them.
    #[error(
        "the shared mapping of {path:?} cannot be pinned for writing, as VFIO allows that only on \
         tmpfs or hugetlbfs; move the file there, map it privately, or register it read-only"
    )]
    FileMapping {
        /// The file.
        path: String,
    },
    /// A caller's memory is not there, or is protected.
    #[error(
        "address {address:#x} is not mapped for {access:?} access; check the range and its \
         protection"
    )]
    NotMapped {
        /// The first such address.
        address: usize,
        /// What was asked for.
        access: DmaAccess,
    },
    /// An access is outside its memory.
    #[error("{len} bytes at offset {offset} do not fit in {size} bytes of DMA memory")]
    OutOfBounds {
        /// Where the access starts.
        offset: usize,
        /// Its length.
        len: usize,
        /// The length of the memory, or of a ring's entry.
        size: usize,
    },
    /// A single store is not aligned to its size.
    #[error("offset {offset} is not a multiple of 4, as a 32-bit store needs")]
    Misaligned {
        /// Where the store was to go.
        offset: usize,
    },
    /// A ring has an impossible shape.
    #[error(
        "a ring needs a power of two of non-empty entries, not {entries} of {entry_size} bytes"
    )]
    RingShape {
        /// The count that was asked for.
        entries: u32,
        /// The bytes in an entry.
        entry_size: usize,
    },
}

impl Error {
    pub(crate) fn os(action: impl Into<String>, cause: io::Error) -> Self {
        hcakit_hal::Error::os(action, cause).into()
    }
}

/// Bytes, in the largest unit that loses nothing.
pub(crate) struct Size(pub u64);

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [(40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")];
        match units.iter().find(|(shift, _)| self.0 != 0 && self.0.trailing_zeros() >= *shift) {
            Some((shift, unit)) => write!(f, "{} {unit}", self.0 >> shift),
            None => write!(f, "{} bytes", self.0),
        }
    }
}
