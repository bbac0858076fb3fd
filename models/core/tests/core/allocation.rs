#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use hcakit_model_core::{Fabric, LinkOptions};

use crate::probe::{plug, plug_with, probe, send};

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn steady_traffic_allocates_nothing() {
    let fabric = Fabric::virtual_clock(1).unwrap();
    let captured = LinkOptions { pcap: Some("/dev/null".into()), ..<_>::default() };
    let ends = [plug_with(&fabric, captured), plug(&fabric)];
    ends.iter().for_each(|end| probe(end, |probe| probe.echoes = usize::MAX));
    send(&ends[0], ends[1].mac(), 0..32, 1000);
    let run = |steps| (0..steps).all(|_| fabric.step());
    assert!(run(10));
    let before = ALLOCATIONS.get();
    assert!(run(100));
    assert_eq!(ALLOCATIONS.get(), before);
    assert!(ends[1].counters().receive.frames > 3200);
}
