//! Registering memory that hcakit did not allocate.
//!
//! Its pages may hold other data too, so they are not hidden from a forked child, and keys end at
//! the byte. Each registration pins the pages that are there at the time: nothing is cached.
#![allow(unsafe_code)]

use std::any::Any;
use std::fmt;
use std::ptr::NonNull;
use std::sync::{Arc, Weak};

use hcakit_dma::{DmaAccess, DmaMemory, check_pinnable};

use crate::driver::{Family, Kept, Registration};
use crate::{Access, Domain, Error, LocalKey, Region, Remote, Result};

/// An allocation that could not be registered. It comes back empty only if the adapter failed
/// meanwhile and could not be reset.
#[derive(thiserror::Error)]
#[error("{0}")]
pub struct NotRegistered(pub Error, pub Vec<u8>);

impl fmt::Debug for NotRegistered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl From<NotRegistered> for Error {
    fn from(refused: NotRegistered) -> Self {
        refused.0
    }
}

impl<F: Family> Domain<F> {
    /// Makes a region of a `Vec<u8>` or a `Box<[u8]>`, with no copy. [`Region::into_vec`] gives it
    /// back.
    pub fn register(
        &self,
        bytes: impl Into<Vec<u8>>,
        access: Access,
    ) -> std::result::Result<Region, NotRegistered> {
        let mut bytes = bytes.into();
        let (start, len) = (NonNull::new(bytes.as_mut_ptr()), bytes.len());
        let (start, bytes) = (start.unwrap_or(NonNull::dangling()), Arc::new(bytes));
        // SAFETY: the owner keeps the bytes, and nothing looks at them until it is gone.
        let memory =
            unsafe { self.adopt(start, len, DmaAccess::ReadWrite, Box::new(bytes.clone())) };
        match memory.and_then(|memory| self.region_of(memory, DmaAccess::ReadWrite, access)) {
            Ok(region) => Ok(Region { handed_over: Some(bytes), ..region }),
            Err(error) => Err(NotRegistered(error, Arc::into_inner(bytes).unwrap_or_default())),
        }
    }

    /// Registers any memory of this process, for callers with allocators or file mappings of their
    /// own. `local` is what this adapter may do with it, and `access` what peers may.
    ///
    /// `owner` is dropped once the adapter cannot reach the memory, and leaked if that is never
    /// certain. A shared file mapping can be writable only on tmpfs or hugetlbfs.
    ///
    /// # Safety
    ///
    /// The memory must stay mapped, and a file must keep its length, until `owner` is dropped or
    /// [`ForeignRegion::deregister`] has succeeded. Unless `access` is [`Access::LOCAL`], the adapter
    /// may use it at any time until then, as `local` allows, so no reference to it may exist.
    pub unsafe fn register_raw(
        &self,
        memory: NonNull<[u8]>,
        local: DmaAccess,
        access: Access,
        owner: impl Any + Send + Sync,
    ) -> Result<ForeignRegion> {
        let (address, len) = (memory.addr().get(), memory.len());
        check_pinnable(address..address.saturating_add(len), local)?;
        let owner = Arc::new(owner);
        let witness = Arc::downgrade(&owner);
        // SAFETY: the caller's promise.
        let memory = unsafe { self.adopt(memory.cast(), len, local, Box::new(owner)) }?;
        // The caller may hold references to local memory, so no region's stale key may name it.
        let registration = self.key(&memory, local, (access != Access::LOCAL).then_some(access))?;
        Ok(ForeignRegion { registration, address: address as u64, witness })
    }

    /// # Safety
    ///
    /// As for `DmaSpace::adopt`.
    unsafe fn adopt(
        &self,
        start: NonNull<u8>,
        len: usize,
        local: DmaAccess,
        owner: Kept,
    ) -> Result<Arc<DmaMemory>> {
        Error::check("a region's length", len as u64, 1, isize::MAX as u64)?;
        // SAFETY: the caller's promise.
        Ok(Arc::new(unsafe { self.family.device().space().adopt(start, len, local, owner) }?))
    }
}

fn still_reachable() -> Error {
    Error::Failed("it may still reach the memory, which must never be used again".into())
}

impl Region {
    /// Revokes its keys and gives its bytes: the very allocation that was
    /// [registered](Domain::register), or else a copy.
    pub fn into_vec(self) -> Result<Vec<u8>> {
        let Self { registration, memory, handed_over, .. } = self;
        drop(registration);
        let Some(bytes) = handed_over else {
            let mut copy = vec![0; memory.len()];
            return Ok(memory.read(0, &mut copy).map(|()| copy)?);
        };
        drop(memory);
        Arc::into_inner(bytes).ok_or_else(still_reachable)
    }
}

/// The keys of memory that the caller manages, from [`Domain::register_raw`]. Dropping it revokes
/// them.
#[derive(Debug)]
pub struct ForeignRegion {
    registration: Registration,
    address: u64,
    witness: Weak<dyn Any + Send + Sync>,
}

impl ForeignRegion {
    /// The key for [`Span::new`](crate::Span::new).
    pub fn local_key(&self) -> LocalKey {
        self.registration.local
    }

    /// Its first byte, as a peer names it.
    pub fn remote(&self) -> Remote {
        Remote { address: self.address, key: self.registration.remote }
    }

    /// Drops it, and says whether the memory is now out of the adapter's reach.
    pub fn deregister(self) -> Result<()> {
        drop(self.registration);
        if self.witness.strong_count() == 0 { Ok(()) } else { Err(still_reachable()) }
    }
}
