//! Equal buffers under one key.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::fmt;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering};

use super::buf::{CLOSED, Desc, Home};
use super::{Buf, Sge};
use crate::driver::Registration;
use crate::{Error, Result};

/// Registered buffers of one size, from [`Domain::pool`](crate::Domain::pool).
///
/// One thread owns it, so taking and putting need no atomic operation. Its memory is freed once it
/// and every buffer have been dropped.
pub struct Pool {
    /// It has room for every buffer.
    free: Vec<NonNull<Desc>>,
    home: NonNull<Home>,
    size: u32,
}

// SAFETY: it owns the descriptors in `free`, and `Home` is shared only through atomics.
unsafe impl Send for Pool {}
// SAFETY: a shared reference only reads the pool's own fields.
unsafe impl Sync for Pool {}

impl Pool {
    /// The distance between buffers. No two share a cache line.
    pub(crate) fn stride(size: usize) -> usize {
        size.next_multiple_of(64)
    }

    /// # Safety
    ///
    /// `memory` must keep `count` strides of initialised bytes from `start` allocated, for this
    /// pool alone, under a key that no peer can use.
    pub(crate) unsafe fn new(
        memory: Registration,
        start: NonNull<u8>,
        count: usize,
        size: u32,
    ) -> Result<Self> {
        let (mut descs, mut free) = (Vec::new(), Vec::new());
        descs.try_reserve_exact(count).and(free.try_reserve_exact(count)).map_err(|_| {
            Error::Invalid(format!("there is no memory to track {count} buffers; ask for fewer"))
        })?;
        let key = memory.local;
        let home = NonNull::from(Box::leak(Box::new(Home {
            dropped: AtomicPtr::default(),
            owners: AtomicUsize::new(count + 1),
            descs,
            _memory: memory,
        })));
        // SAFETY: nothing else has the home yet.
        let descs = unsafe { &mut (*home.as_ptr()).descs };
        descs.extend((0..count).map(|index| {
            // SAFETY: inside the memory, by the caller's promise.
            let data = unsafe { start.add(index * Self::stride(size as usize)) };
            let room = Sge::new(data.addr().get() as u64, size, key).segment;
            let next = ptr::null_mut();
            UnsafeCell::new(Desc { room, len: size, capacity: size, data, home, next })
        }));
        free.extend(descs.iter().rev().filter_map(|desc| NonNull::new(desc.get())));
        Ok(Self { free, home, size })
    }

    /// The capacity of each buffer.
    pub fn buffer_size(&self) -> usize {
        self.size as usize
    }

    /// How many buffers can be taken now.
    pub fn available(&mut self) -> usize {
        self.collect(ptr::null_mut());
        self.free.len()
    }

    /// A buffer at its full length, with the bytes that it last held, or zeros at first.
    #[inline(always)]
    pub fn take(&mut self) -> Option<Buf> {
        if self.free.is_empty() {
            self.collect(ptr::null_mut());
        }
        self.free.pop().map(|desc| Buf(desc).at_len(self.size))
    }

    /// Up to `count` buffers, for less than taking each. Those that are not used stay in the pool.
    #[inline(always)]
    pub fn take_many(&mut self, count: usize) -> impl ExactSizeIterator<Item = Buf> {
        if self.free.len() < count {
            self.collect(ptr::null_mut());
        }
        let left = self.free.len();
        let stop = left.saturating_sub(count);
        // If the iterator is forgotten, its buffers are leaked.
        self.free.truncate(stop);
        Taken { left, stop, list: self.free.as_ptr(), size: self.size, pool: self }
    }

    /// Takes a buffer back. One from another pool goes to its own.
    #[inline(always)]
    pub fn put(&mut self, buf: Buf) {
        if buf.desc().home != self.home {
            std::hint::cold_path();
            return drop(buf);
        }
        let len = self.free.len();
        // SAFETY: the list has room for every buffer, and this one was not in it.
        unsafe {
            self.free.as_mut_ptr().add(len).write(buf.into_raw());
            self.free.set_len(len + 1);
        }
    }

    /// Takes several back, such as those of a [`Freed`](crate::Freed).
    #[inline(always)]
    pub fn put_all(&mut self, bufs: impl IntoIterator<Item = Buf>) {
        for buf in bufs {
            self.put(buf);
        }
    }

    /// Moves the dropped buffers to the free list, and leaves `mark` in their place.
    #[cold]
    fn collect(&mut self, mark: *mut Desc) {
        // SAFETY: the pool's share keeps the home alive.
        let dropped = unsafe { &self.home.as_ref().dropped };
        if mark.is_null() && dropped.load(Ordering::Relaxed).is_null() {
            return;
        }
        let mut next = dropped.swap(mark, Ordering::Acquire);
        while let Some(mut buf) = NonNull::new(next).map(Buf) {
            next = std::mem::take(&mut buf.desc_mut().next);
            self.put(buf);
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.collect(CLOSED);
        // SAFETY: the free buffers' shares and the pool's own, none of which is used again.
        unsafe { Home::leave(self.home, self.free.len() + 1) }
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool").field("size", &self.size).field("free", &self.free.len()).finish()
    }
}

/// The end of a free list, from `left` down to `stop`.
struct Taken<'a> {
    pool: &'a mut Pool,
    list: *const NonNull<Desc>,
    left: usize,
    stop: usize,
    size: u32,
}

impl Iterator for Taken<'_> {
    type Item = Buf;

    #[inline(always)]
    fn next(&mut self) -> Option<Buf> {
        if self.left == self.stop {
            return None;
        }
        self.left -= 1;
        // SAFETY: the list has given the entry up, and cannot overwrite it while it is borrowed.
        Some(Buf(unsafe { self.list.add(self.left).read() }).at_len(self.size))
    }

    #[inline(always)]
    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.left - self.stop, Some(self.left - self.stop))
    }
}

impl ExactSizeIterator for Taken<'_> {}

impl Drop for Taken<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.left != self.stop {
            // SAFETY: the entries up to there are as the list left them.
            unsafe { self.pool.free.set_len(self.left) }
        }
    }
}
