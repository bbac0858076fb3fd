//! Registered memory: buffers that move, and regions that are shared.

mod buf;
mod fast_key;
mod foreign;
mod held;
mod pool;
mod region;

pub use buf::Buf;
pub use fast_key::FastKey;
pub use foreign::{ForeignRegion, NotRegistered};
pub(crate) use held::Slot;
pub use held::{Freed, Held};
pub use pool::Pool;
pub use region::{Access, LocalKey, Region, Remote, RemoteKey, Span};

/// A piece of registered memory, ready for a Mellanox adapter's rings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sge {
    /// A length, the key and the address, each big-endian.
    pub segment: [u64; 2],
    /// The length to use, which may be less than the segment's. Patching it in after a copy of the
    /// segment takes fewer instructions than merging the two.
    pub len: u32,
}

impl Sge {
    /// `len` bytes at `address`.
    #[inline(always)]
    pub const fn new(address: u64, len: u32, key: LocalKey) -> Self {
        Self { segment: [((len as u64) << 32 | key.0 as u64).to_be(), address.to_be()], len }
    }

    /// Its virtual address.
    pub const fn address(&self) -> u64 {
        u64::from_be(self.segment[1])
    }

    /// Its key.
    pub const fn key(&self) -> LocalKey {
        LocalKey(u64::from_be(self.segment[0]) as u32)
    }
}
