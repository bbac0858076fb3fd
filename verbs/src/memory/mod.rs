//! Registered memory: buffers that move, and regions that are shared.

mod buf;
mod held;
mod pool;
mod region;

pub use buf::Buf;
pub(crate) use held::Slot;
pub use held::{Freed, Held};
pub use pool::Pool;
pub use region::{Access, LocalKey, Region, Remote, RemoteKey, Span};

/// A piece of registered memory as Mellanox adapters read it: the length, the key and the address,
/// each big-endian.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Sge(pub [u64; 2]);

impl Sge {
    /// `len` bytes at `address`.
    #[inline(always)]
    pub const fn new(address: u64, len: u32, key: LocalKey) -> Self {
        Self([((len as u64) << 32 | key.0 as u64).to_be(), address.to_be()])
    }

    /// The length.
    #[inline(always)]
    pub const fn bytes(&self) -> u32 {
        u32::from_be(self.0[0] as u32)
    }
}
