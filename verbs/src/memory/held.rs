//! Buffers while a queue owns them.
//!
//! A slot keeps them as one word: a pointer to the first descriptor, or null, with four bits that
//! the queue uses for its own purpose. Taking a slot clears it, so nothing comes back twice.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicPtr, AtomicU64, Ordering};
use std::{fmt, mem};

use super::Buf;
use super::buf::Desc;

const NOTE: usize = 0xf;

/// The buffers of one request, on their way into a slot. Dropping it leaks them.
#[derive(Debug)]
#[must_use]
pub struct Held {
    first: *mut Desc,
    single: bool,
}

impl Held {
    /// No buffer.
    pub const NOTHING: Self = Self { first: ptr::null_mut(), single: false };

    #[inline(always)]
    pub(crate) fn one(buf: Buf) -> Self {
        Self { first: buf.into_raw().as_ptr(), single: true }
    }

    #[inline(always)]
    pub(crate) fn list(bufs: impl DoubleEndedIterator<Item = Buf>) -> Self {
        let first = bufs.rfold(ptr::null_mut(), |rest, mut buf| {
            buf.desc_mut().next = rest;
            buf.into_raw().as_ptr()
        });
        Self { first, single: false }
    }

    /// Whether it is a lone `Buf`, and not a list of any length.
    #[inline(always)]
    pub(crate) fn is_single(&self) -> bool {
        self.single
    }
}

/// What a queue remembers about one request.
#[derive(Default)]
#[repr(C, align(16))]
pub(crate) struct Slot {
    tag: AtomicU64,
    word: AtomicPtr<Desc>,
}

/// A look at a slot's word, which the slot still owns.
#[derive(Clone, Copy)]
pub(crate) struct Contents(*mut Desc);

impl Slot {
    pub fn many(count: usize) -> Box<[Self]> {
        std::iter::repeat_with(Self::default).take(count).collect()
    }

    /// Fills it. `note` must be below 16. Whatever it held is leaked.
    #[inline(always)]
    pub fn fill(&self, tag: u64, held: Held, note: usize) {
        debug_assert!(note <= NOTE);
        self.tag.store(tag, Ordering::Relaxed);
        self.word.store(held.first.wrapping_byte_add(note), Ordering::Release);
    }

    #[inline(always)]
    pub fn tag(&self) -> u64 {
        self.tag.load(Ordering::Relaxed)
    }

    #[inline(always)]
    pub fn contents(&self) -> Contents {
        Contents(self.word.load(Ordering::Acquire))
    }

    #[inline(always)]
    pub fn clear(&self) {
        self.word.store(ptr::null_mut(), Ordering::Release);
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        // SAFETY: the slot owns its buffers, and a ledger is dropped only when its queue is quiet.
        drop(unsafe { self.contents().into_freed() });
    }
}

impl Contents {
    #[inline(always)]
    pub fn is_vacant(self) -> bool {
        self.0.is_null()
    }

    #[inline(always)]
    pub fn note(self) -> usize {
        self.0.addr() & NOTE
    }

    #[inline(always)]
    fn first(self) -> *mut Desc {
        self.0.map_addr(|address| address & !NOTE)
    }

    /// The slot's lone buffer. Unwrapping it is right only once the slot has been cleared.
    ///
    /// # Safety
    ///
    /// The slot must have been filled with a single `Buf` and `note`, and the caller must be the
    /// only one that empties it.
    #[inline(always)]
    pub unsafe fn single(self, note: usize) -> ManuallyDrop<Buf> {
        // SAFETY: the word is a descriptor's address plus the note.
        ManuallyDrop::new(Buf(unsafe { NonNull::new_unchecked(self.0.wrapping_byte_sub(note)) }))
    }

    /// Gives each buffer of a list its share of `len` bytes. It is false if they do not fit.
    ///
    /// # Safety
    ///
    /// The caller must be the only one that empties the slot.
    pub unsafe fn spread(self, mut len: u32) -> bool {
        let mut next = self.first();
        // SAFETY: the slot owns the list, and nobody else looks into it.
        while let Some(desc) = unsafe { next.as_mut() } {
            desc.len = desc.capacity.min(len);
            len -= desc.len;
            next = desc.next;
        }
        len == 0 || self.first().is_null()
    }

    /// # Safety
    ///
    /// The slot must not give these buffers out again, and the adapter must be done with them.
    #[inline(always)]
    pub unsafe fn into_freed<'a>(self) -> Freed<'a> {
        Freed { list: self.first(), slots: ptr::null(), mask: 0, at: 0, end: 0, _of: PhantomData }
    }
}

/// The buffers that a completion hands back, in the order in which they were posted.
///
/// Those that are not taken from it go back to their pools.
pub struct Freed<'a> {
    list: *mut Desc,
    slots: *const Slot,
    mask: u64,
    at: u64,
    end: u64,
    _of: PhantomData<&'a [Slot]>,
}

impl<'a> Freed<'a> {
    /// The buffers in slots `at..end` of a ring.
    ///
    /// # Safety
    ///
    /// The ring must have `mask + 1` slots. For `'a`, nobody else may touch those in the range, and
    /// the adapter must be done with their buffers.
    #[inline(always)]
    pub(crate) unsafe fn range(slots: *const Slot, mask: u64, at: u64, end: u64) -> Self {
        Self { list: ptr::null_mut(), slots, mask, at, end, _of: PhantomData }
    }
}

impl Iterator for Freed<'_> {
    type Item = Buf;

    #[inline(always)]
    fn next(&mut self) -> Option<Buf> {
        while self.list.is_null() {
            if self.at == self.end {
                return None;
            }
            // SAFETY: the mask keeps the index inside the ring.
            let slot = unsafe { &*self.slots.add((self.at & self.mask) as usize) };
            self.at += 1;
            self.list = slot.contents().first();
            if !self.list.is_null() {
                slot.clear();
            }
        }
        let mut buf = Buf(NonNull::new(self.list)?);
        self.list = ptr::null_mut();
        if !buf.desc().next.is_null() {
            self.list = mem::take(&mut buf.desc_mut().next);
        }
        Some(buf)
    }
}

impl Drop for Freed<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.for_each(drop);
    }
}

impl fmt::Debug for Freed<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Freed").finish_non_exhaustive()
    }
}
