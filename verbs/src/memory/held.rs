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
    /// One that is not vacant, and holds no buffer.
    pub const fn taken() -> Self {
        Self { tag: AtomicU64::new(0), word: AtomicPtr::new(ptr::without_provenance_mut(NOTE)) }
    }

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

    /// The descriptor of the slot's lone buffer, if that holds `len` bytes.
    #[inline(always)]
    unsafe fn fitting(self, note: usize, len: u32) -> Option<NonNull<Desc>> {
        // SAFETY: the word is a descriptor's address plus the note.
        unsafe {
            let desc = NonNull::new_unchecked(self.0.byte_sub(note));
            if len > desc.as_ref().capacity {
                std::hint::cold_path();
                return None;
            }
            Some(desc)
        }
    }

    /// The slot's lone buffer at the length `len`, if it holds that much. Unwrapping it is right
    /// only once the slot has been cleared.
    ///
    /// # Safety
    ///
    /// The slot must have been filled with a single `Buf` and `note`, the adapter must be done with
    /// it, and the caller must be the only one that empties the slot.
    #[inline(always)]
    pub unsafe fn single(self, note: usize, len: u32) -> Option<ManuallyDrop<Buf>> {
        // SAFETY: the caller's promise.
        let mut buf = ManuallyDrop::new(Buf(unsafe { self.fitting(note, len) }?));
        buf.desc_mut().len = len;
        Some(buf)
    }

    /// The first `len` bytes of the slot's lone buffer, if it holds that many.
    ///
    /// # Safety
    ///
    /// As for `single`, for all of `'a`.
    #[inline(always)]
    pub unsafe fn peek<'a>(self, note: usize, len: u32) -> Option<&'a [u8]> {
        // SAFETY: the caller's promise.
        unsafe {
            let data = self.fitting(note, len)?.as_ref().data;
            Some(std::slice::from_raw_parts(data.as_ptr(), len as usize))
        }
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
        Freed { list: self.first(), at: ptr::null(), end: ptr::null(), _of: PhantomData }
    }
}

/// The buffers that a completion hands back, in the order in which they were posted.
///
/// Those that are not taken from it go back to their pools.
pub struct Freed<'a> {
    /// These come before the slots'.
    list: *mut Desc,
    at: *const Slot,
    end: *const Slot,
    _of: PhantomData<&'a [Slot]>,
}

impl Freed<'_> {
    pub(crate) const NONE: Self =
        Self { list: ptr::null_mut(), at: ptr::null(), end: ptr::null(), _of: PhantomData };

    /// The buffers in a ring's slots from `first` to `last`, going round its end if need be.
    ///
    /// # Safety
    ///
    /// Both must be in the ring. While the result lives, nobody else may touch the slots between
    /// them, and the adapter must be done with their buffers.
    #[inline(always)]
    pub(crate) unsafe fn range(ring: *const [Slot], first: *const Slot, last: *const Slot) -> Self {
        let (list, at) = match first > last {
            // SAFETY: the caller's promise.
            true => (unsafe { link(first, ring.cast::<Slot>().add(ring.len())) }, ring.cast()),
            false => (ptr::null_mut(), first),
        };
        Self { list, at, end: last.wrapping_add(1), _of: PhantomData }
    }
}

/// Empties slots into one list.
///
/// # Safety
///
/// As for [`Freed::range`].
#[cold]
#[inline(never)]
unsafe extern "C" fn link(at: *const Slot, end: *const Slot) -> *mut Desc {
    let mut list: *mut Desc = ptr::null_mut();
    let mut last_link = &raw mut list;
    for buf in (Freed { list: ptr::null_mut(), at, end, _of: PhantomData }) {
        let desc = buf.into_raw().as_ptr();
        // SAFETY: the link is `list` or that of a descriptor in it.
        unsafe {
            last_link.write(desc);
            last_link = &raw mut (*desc).next;
        }
    }
    list
}

impl Iterator for Freed<'_> {
    type Item = Buf;

    #[inline(always)]
    fn next(&mut self) -> Option<Buf> {
        let mut first = mem::take(&mut self.list);
        while first.is_null() {
            if self.at == self.end {
                return None;
            }
            // SAFETY: it is before the end of the range.
            let slot = unsafe { &*self.at };
            self.at = self.at.wrapping_add(1);
            first = slot.contents().first();
            if !first.is_null() {
                slot.clear();
            }
        }
        let mut buf = Buf(NonNull::new(first)?);
        if !buf.desc().next.is_null() {
            std::hint::cold_path();
            self.list = mem::take(&mut buf.desc_mut().next);
        }
        Some(buf)
    }
}

impl Drop for Freed<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        /// By value and unable to unwind, so that a `Freed` can live in registers.
        #[inline(never)]
        extern "C" fn drop_rest(list: *mut Desc, at: *const Slot, end: *const Slot) {
            ManuallyDrop::new(Freed { list, at, end, _of: PhantomData }).by_ref().for_each(drop);
        }
        if self.at != self.end || !self.list.is_null() {
            drop_rest(self.list, self.at, self.end);
        }
    }
}

impl fmt::Debug for Freed<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Freed").finish_non_exhaustive()
    }
}
