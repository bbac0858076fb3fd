//! Memory that peers and the adapter may use at any time.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::{BitOr, Bound, RangeBounds};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use hcakit_dma::{DmaAccess, DmaMemory};
use hcakit_hal::barrier;

use super::Sge;
use crate::driver::Registration;
use crate::{Error, Result};

/// The key by which this adapter's requests name registered memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LocalKey(pub u32);

/// The key by which a peer names registered memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RemoteKey(pub u32);

/// What a peer may do. Combine values with `|`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Access {
    /// Read.
    pub read: bool,
    /// Write.
    pub write: bool,
    /// Compare-and-swap and fetch-and-add.
    pub atomic: bool,
}

impl Access {
    /// Nothing.
    pub const LOCAL: Self = Self { read: false, write: false, atomic: false };
    /// Reads.
    pub const READ: Self = Self { read: true, ..Self::LOCAL };
    /// Writes.
    pub const WRITE: Self = Self { write: true, ..Self::LOCAL };
    /// Atomics.
    pub const ATOMIC: Self = Self { atomic: true, ..Self::LOCAL };

    /// Peers can do no more than the adapter itself.
    pub(crate) fn check(self, local: DmaAccess) -> Result<()> {
        if local == DmaAccess::Read && (self.write || self.atomic) {
            return Err(Error::Invalid(
                "peers cannot write memory that is mapped read-only".into(),
            ));
        }
        Ok(())
    }
}

impl BitOr for Access {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self {
            read: self.read | other.read,
            write: self.write | other.write,
            atomic: self.atomic | other.atomic,
        }
    }
}

/// A place in a peer's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Remote {
    /// Its address there.
    pub address: u64,
    /// The key of its region.
    pub key: RemoteKey,
}

impl Remote {
    /// The place `bytes` further on.
    #[inline(always)]
    #[must_use]
    pub const fn offset(self, bytes: u64) -> Self {
        Self { address: self.address.wrapping_add(bytes), key: self.key }
    }

    /// The address and the key, big-endian, to send to a peer.
    pub fn to_bytes(self) -> [u8; 12] {
        let bytes = (u128::from(self.address) << 32 | u128::from(self.key.0)).to_be_bytes();
        std::array::from_fn(|index| bytes[4 + index])
    }

    /// The reverse of [`to_bytes`](Self::to_bytes).
    pub fn from_bytes(bytes: [u8; 12]) -> Self {
        let value = bytes.iter().fold(0, |value, byte| value << 8 | u128::from(*byte));
        Self { address: (value >> 32) as u64, key: RemoteKey(value as u32) }
    }
}

/// Registered memory that may change at any time, from [`Domain::region`](crate::Domain::region)
/// or [`Domain::register`](crate::Domain::register).
///
/// No slice of it exists: bytes are copied in and out. Dropping it revokes its keys.
pub struct Region {
    pub(crate) registration: Registration,
    pub(crate) memory: Arc<DmaMemory>,
    pub(crate) local: DmaAccess,
    /// The allocation behind the memory, if it was a caller's. Nothing may look into it.
    pub(crate) handed_over: Option<Arc<Vec<u8>>>,
}

impl std::fmt::Debug for Region {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Region({:x?}, {} bytes)", self.remote(), self.len())
    }
}

impl Region {
    /// Its length in bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.memory.len()
    }

    /// Whether its length is 0, which it never is.
    pub fn is_empty(&self) -> bool {
        self.memory.is_empty()
    }

    /// Its first byte, as a peer names it.
    #[inline]
    pub fn remote(&self) -> Remote {
        Remote { address: self.memory.as_ptr().addr().get() as u64, key: self.registration.remote }
    }

    /// Copies bytes out.
    #[inline]
    pub fn read(&self, offset: usize, data: &mut [u8]) -> Result<()> {
        Ok(self.memory.read(offset, data)?)
    }

    /// Copies bytes in.
    #[inline]
    pub fn write(&self, offset: usize, data: &[u8]) -> Result<()> {
        Ok(self.memory.write(offset, data)?)
    }

    /// Loads a word at a multiple of 8, at once and before any later read. It is how to wait for a
    /// peer's write, and to see what atomics did.
    #[inline]
    pub fn load(&self, offset: usize) -> Result<u64> {
        let value = self.word(offset)?.load(Ordering::Acquire);
        barrier::consume();
        Ok(value)
    }

    /// Stores a word at a multiple of 8, at once and after every earlier write.
    #[inline]
    pub fn store(&self, offset: usize, value: u64) -> Result<()> {
        barrier::publish();
        self.word(offset).map(|word| word.store(value, Ordering::Release))
    }

    #[inline]
    fn word(&self, offset: usize) -> Result<&AtomicU64> {
        Error::check("a word's end", (offset as u64).saturating_add(8), 8, self.len() as u64)?;
        let word = self.memory.as_ptr().as_ptr().wrapping_add(offset).cast::<u64>();
        if !word.is_aligned() {
            return Err(Error::Invalid(format!(
                "the address of offset {offset} is not a multiple of 8"
            )));
        }
        // SAFETY: the word is aligned, and inside memory that lives as long as `self`.
        Ok(unsafe { AtomicU64::from_ptr(word) })
    }

    /// Part of it as the local side of a request, which can be posted any number of times at once.
    ///
    /// A request that is still outstanding when the region is dropped fails.
    #[inline]
    pub fn span(&self, range: impl RangeBounds<usize>) -> Result<Span<'_>> {
        let (start, len) = self.part(range)?;
        Error::check("a span's length", len, 0, Span::LONGEST.into())?;
        let (address, len) = (self.remote().address + start, len as u32);
        // SAFETY: no reference to a region's bytes exists. Once it is gone, its key fails or names
        // another region, as drivers never give a pool a key that a region had.
        Ok(unsafe { Span::new(address, len, self.registration.local) })
    }

    /// The start and the length of a range within it.
    #[inline]
    pub(crate) fn part(&self, range: impl RangeBounds<usize>) -> Result<(u64, u64)> {
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&start) => start.saturating_add(1),
            Bound::Unbounded => 0,
        } as u64;
        let end = match range.end_bound() {
            Bound::Included(&end) => end.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => self.len(),
        } as u64;
        Error::check("a span's end", end, start, self.len() as u64)?;
        Ok((start, end - start))
    }
}

/// Registered memory that a request uses without owning it.
#[derive(Clone, Copy, Debug)]
pub struct Span<'a> {
    sge: Sge,
    _region: PhantomData<&'a Region>,
}

impl Span<'_> {
    /// The longest that an adapter can describe.
    pub const LONGEST: u32 = (1 << 31) - 1;

    /// No bytes.
    pub const EMPTY: Self = Self { sge: Sge::new(0, 0, LocalKey(0)), _region: PhantomData };

    /// `len` bytes at a virtual address, for callers with allocators of their own.
    ///
    /// # Safety
    ///
    /// `len` must be at most [`LONGEST`](Self::LONGEST). From each post of the span until its
    /// completion, the memory must stay allocated, and must not be written, nor read if the request
    /// writes it.
    #[inline(always)]
    pub const unsafe fn new(address: u64, len: u32, key: LocalKey) -> Self {
        Self { sge: Sge::new(address, len, key), _region: PhantomData }
    }

    /// Its length in bytes.
    #[inline(always)]
    pub const fn len(&self) -> usize {
        self.sge.len as usize
    }

    /// Whether its length is 0.
    #[inline(always)]
    pub const fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline(always)]
    pub(crate) const fn sge(&self) -> Sge {
        self.sge
    }
}
