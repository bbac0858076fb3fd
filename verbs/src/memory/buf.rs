//! A buffer, and its way home when it is dropped.
//!
//! Each descriptor has one owner at a time: a `Buf`, a queue's slot, its pool's free list or the
//! stack of dropped buffers. Only the owner touches it or its bytes.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering};
use std::{fmt, slice};

use super::Sge;
use crate::driver::Registration;
use crate::{Error, Result};

/// The alignment leaves the low four bits of a pointer to a slot's use.
#[repr(C, align(16))]
pub(super) struct Desc {
    /// The whole buffer, ready to be copied into a receive queue.
    pub room: [u64; 2],
    pub len: u32,
    pub capacity: u32,
    pub data: NonNull<u8>,
    pub home: NonNull<Home>,
    /// The rest of a list. It is null while a `Buf` owns the descriptor.
    pub next: *mut Desc,
}

/// What a pool and its buffers share. The last of them to go frees it.
pub(super) struct Home {
    /// A stack of dropped buffers, or `CLOSED`. It is only ever emptied whole.
    pub dropped: AtomicPtr<Desc>,
    /// One for each buffer and one for the pool, less those that have gone for good.
    pub owners: AtomicUsize,
    pub descs: Vec<UnsafeCell<Desc>>,
    pub _memory: Registration,
}

/// The pool is gone.
pub(super) const CLOSED: *mut Desc = ptr::without_provenance_mut(1);

impl Home {
    /// Gives up `count` shares.
    ///
    /// # Safety
    ///
    /// The caller must own them, and touch neither them nor `home` again.
    pub unsafe fn leave(home: NonNull<Self>, count: usize) {
        // SAFETY: the caller's shares keep it alive until here, and the last owner is alone.
        unsafe {
            if home.as_ref().owners.fetch_sub(count, Ordering::AcqRel) == count {
                drop(Box::from_raw(home.as_ptr()));
            }
        }
    }
}

/// A registered buffer from a [`Pool`](crate::Pool). It derefs to its bytes.
///
/// Posting moves it into the queue, and a completion moves it back. Dropped on any thread, it
/// returns to its pool.
pub struct Buf(pub(super) NonNull<Desc>);

// SAFETY: it owns its descriptor and bytes, and `Home` is shared only through atomics.
unsafe impl Send for Buf {}
// SAFETY: a shared reference only reads.
unsafe impl Sync for Buf {}

impl Buf {
    #[inline(always)]
    pub(super) fn desc(&self) -> &Desc {
        // SAFETY: this buffer owns the descriptor, and its share keeps that allocated.
        unsafe { self.0.as_ref() }
    }

    #[inline(always)]
    pub(super) fn desc_mut(&mut self) -> &mut Desc {
        // SAFETY: as in `desc`.
        unsafe { self.0.as_mut() }
    }

    #[inline(always)]
    pub(super) fn into_raw(self) -> NonNull<Desc> {
        ManuallyDrop::new(self).0
    }

    /// `len` must be at most the capacity.
    #[inline(always)]
    pub(super) fn at_len(mut self, len: u32) -> Self {
        self.desc_mut().len = len;
        self
    }

    /// The most bytes that it holds. A receive may use them all, whatever the length.
    #[inline(always)]
    pub fn capacity(&self) -> usize {
        self.desc().capacity as usize
    }

    /// Shortens it to at most `len` bytes.
    #[inline(always)]
    pub fn truncate(&mut self, len: usize) {
        self.desc_mut().len = self.len().min(len) as u32;
    }

    /// Sets the length. Bytes that this uncovers are whatever the buffer last held.
    #[inline(always)]
    pub fn set_len(&mut self, len: usize) -> Result<()> {
        Error::check("a buffer's length", len as u64, 0, self.capacity() as u64)?;
        self.desc_mut().len = len as u32;
        Ok(())
    }

    /// Makes it a copy of `bytes`.
    #[inline(always)]
    pub fn copy_from(&mut self, bytes: &[u8]) -> Result<()> {
        self.set_len(bytes.len())?;
        self.copy_from_slice(bytes);
        Ok(())
    }

    #[inline(always)]
    pub(crate) fn room(&self) -> Sge {
        Sge { segment: self.desc().room, len: self.desc().capacity }
    }

    #[inline(always)]
    pub(crate) fn contents(&self) -> Sge {
        Sge { segment: self.desc().room, len: self.desc().len }
    }
}

impl Deref for Buf {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        // SAFETY: the bytes are initialised and this buffer's alone. The adapter is done with them,
        // and no peer has a key to them.
        unsafe { slice::from_raw_parts(self.desc().data.as_ptr(), self.desc().len as usize) }
    }
}

impl DerefMut for Buf {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`.
        unsafe { slice::from_raw_parts_mut(self.desc().data.as_ptr(), self.desc().len as usize) }
    }
}

impl Drop for Buf {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: the buffer is not used again.
        unsafe { send_home(self.0) }
    }
}

/// It takes the pointer by value and cannot unwind, so that a `Buf` that may be dropped can stay in a register.
///
/// # Safety
///
/// The caller gives up `desc`, which it owns.
#[inline(never)]
unsafe extern "C" fn send_home(desc: NonNull<Desc>) {
    // SAFETY: the descriptor is ours until the exchange succeeds, and so is its share of the home.
    unsafe {
        let home = desc.as_ref().home;
        let dropped = &raw const (*home.as_ptr()).dropped;
        let mut top = (*dropped).load(Ordering::Relaxed);
        while top != CLOSED {
            (*desc.as_ptr()).next = top;
            match (*dropped).compare_exchange_weak(
                top,
                desc.as_ptr(),
                Ordering::Release,
                Ordering::Relaxed,
            ) {
                Ok(_) => return,
                Err(newer) => top = newer,
            }
        }
        Home::leave(home, 1);
    }
}

impl fmt::Debug for Buf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Buf").field("len", &self.len()).field("capacity", &self.capacity()).finish()
    }
}
