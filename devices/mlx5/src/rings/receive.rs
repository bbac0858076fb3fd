//! Receive rings: a queue pair's own, which completes in order, and a shared one, which is a list.
#![allow(unsafe_code)]

use std::any::Any;
use std::ptr::NonNull;
use std::sync::Arc;

use hcakit_verbs::driver::{self, ReceiveWindow, Sge};
use hcakit_verbs::{LocalKey, Refused, Target, Why};

use super::{RawRing, SEGMENT};
use crate::srq::Srq;

/// Ends a list that is shorter than its entry.
const END_OF_LIST: Segment = Sge::new(0, 0, LocalKey(0x100)).segment;

type Segment = [u64; 2];

/// What both kinds of ring are made of.
#[derive(Debug)]
#[repr(C)]
struct Entries {
    start: NonNull<Segment>,
    /// The segments of each entry.
    stride: usize,
    window: ReceiveWindow,
    count: u32,
}

// SAFETY: the pointer is into memory that the ring's owner keeps, and that only the ring writes.
unsafe impl Send for Entries {}

impl Entries {
    fn raw(&self) -> RawRing {
        let (start, stride) = (self.start.cast(), self.stride as u32 * SEGMENT);
        RawRing {
            start,
            entries: self.count,
            stride,
            record: self.window.record_ptr(),
            user_index: 0,
        }
    }

    #[inline(always)]
    fn at(&self, position: u64) -> *mut Segment {
        self.start.as_ptr().wrapping_add(self.window.index(position) * self.stride)
    }
}

/// Writes `target`'s parts into a list with room for `room`, at least one.
///
/// # Safety
///
/// The list must be in a vacant entry.
#[inline(always)]
unsafe fn write_list<T: Target>(list: *mut Segment, room: usize, target: &T) -> Result<(), Why> {
    let parts = target.rooms().count();
    if parts > 1 && parts > room {
        let requested = u32::try_from(parts).unwrap_or(u32::MAX);
        return Err(Why::TooManyParts { requested, max: room as u32 });
    }
    // SAFETY: no more than `room` segments are written.
    unsafe {
        target.rooms().enumerate().for_each(|(index, part)| list.add(index).write(part.segment));
        if parts < room {
            std::hint::cold_path();
            list.add(parts).write(END_OF_LIST);
        }
    }
    Ok(())
}

/// The receive ring of an mlx5 queue pair or Ethernet queue.
#[derive(Debug)]
#[repr(C, align(64))]
pub struct ReceiveRing {
    entries: Entries,
    _owner: Arc<dyn Any + Send + Sync>,
}

impl ReceiveRing {
    /// # Safety
    ///
    /// `start` must be `owner`'s receive ring, of `count` entries of `parts` segments, and `window`
    /// must be for as many, or closed if there are none.
    pub(crate) unsafe fn new(
        start: NonNull<u8>,
        count: u32,
        parts: u32,
        window: ReceiveWindow,
        owner: Arc<dyn Any + Send + Sync>,
    ) -> Self {
        let entries = Entries { start: start.cast(), stride: parts as usize, window, count };
        Self { entries, _owner: owner }
    }

    #[doc(hidden)]
    pub fn raw(&self) -> RawRing {
        self.entries.raw()
    }
}

impl driver::ReceiveRing for ReceiveRing {
    fn depth(&self) -> u32 {
        self.entries.count
    }

    #[inline(always)]
    fn begin(&self) -> u64 {
        self.entries.window.head()
    }

    #[inline(always)]
    unsafe fn push<T: Target>(
        &mut self,
        head: &mut u64,
        target: T,
        tag: u64,
        lent: bool,
    ) -> Result<(), Refused<T>> {
        let entries = &self.entries;
        let (list, room) = (entries.at(*head), entries.stride);
        let Some(vacancy) = entries.window.vacancy_in_order(*head) else {
            std::hint::cold_path();
            return Err(Refused(
                if entries.count == 0 { Why::NoReceiveQueue } else { Why::Full },
                target,
            ));
        };
        // SAFETY: the entry is vacant, and the caller promises the rest.
        unsafe {
            if let Err(why) = write_list(list, room, &target) {
                return Err(Refused(why, target));
            }
            vacancy.fill(tag, target.hold(), lent);
        }
        *head += 1;
        Ok(())
    }

    #[inline(always)]
    unsafe fn ring(&mut self, head: u64) {
        // SAFETY: the caller's promise.
        unsafe { self.entries.window.publish(head) }
    }

    unsafe fn window(&mut self) -> &mut ReceiveWindow {
        &mut self.entries.window
    }
}

/// An mlx5 shared receive ring.
///
/// The adapter follows links from entry to entry. An entry's link is written as it is posted, and
/// names the vacant entry that will be posted next.
#[derive(Debug)]
#[repr(C, align(64))]
pub struct SharedRing {
    /// The entry that the last one links to.
    spare: u64,
    /// How many have been posted. A batch that is forgotten has still linked its entries.
    posted: u64,
    /// How many may be posted before the count of completions must be read again.
    limit: u64,
    entries: Entries,
    _owner: Arc<Srq>,
}

impl SharedRing {
    /// # Safety
    ///
    /// `start` must be `owner`'s ring, of `count` entries of `segments`, and `window` for as many.
    pub(crate) unsafe fn new(
        start: NonNull<u8>,
        count: u32,
        segments: u32,
        window: ReceiveWindow,
        owner: Arc<Srq>,
    ) -> Self {
        let entries = Entries { start: start.cast(), stride: segments as usize, window, count };
        Self { spare: 0, posted: 0, limit: 0, entries, _owner: owner }
    }

    #[doc(hidden)]
    pub fn raw(&self) -> RawRing {
        self.entries.raw()
    }
}

impl driver::ReceiveRing for SharedRing {
    fn depth(&self) -> u32 {
        self.entries.count - 1
    }

    #[inline(always)]
    fn begin(&self) -> u64 {
        self.posted
    }

    #[inline(always)]
    unsafe fn push<T: Target>(
        &mut self,
        head: &mut u64,
        target: T,
        tag: u64,
        _lent: bool,
    ) -> Result<(), Refused<T>> {
        let (entries, window) = (&self.entries, &self.entries.window);
        if *head == self.limit {
            std::hint::cold_path();
            self.limit = window.done() + u64::from(entries.count - 1);
        }
        let Some(vacancy) = window.vacancy(self.spare).filter(|_| *head != self.limit) else {
            std::hint::cold_path();
            return Err(Refused(Why::Full, target));
        };
        // The count shows that another entry is vacant, and most often it is the next.
        let mut next = self.spare + 1;
        while window.vacancy(next).is_none() {
            std::hint::cold_path();
            next += 1;
        }
        let entry = entries.at(self.spare);
        // SAFETY: the entry is vacant, and its first segment is the link.
        unsafe {
            if let Err(why) = write_list(entry.add(1), entries.stride - 1, &target) {
                return Err(Refused(why, target));
            }
            entry.cast::<u32>().write((window.index(next) as u32).to_be());
            vacancy.fill(tag, target.hold(), false);
        }
        *head += 1;
        (self.spare, self.posted) = (next, *head);
        Ok(())
    }

    #[inline(always)]
    unsafe fn ring(&mut self, head: u64) {
        // SAFETY: the caller's promise.
        unsafe { self.entries.window.publish(head) }
    }

    unsafe fn window(&mut self) -> &mut ReceiveWindow {
        &mut self.entries.window
    }
}
