#![allow(unsafe_code)]

use std::ptr::NonNull;

use hcakit_hal::{DmaAccess, Iova, PciFunction, config};
use hcakit_model_core::{Adapter, DmaFault, EmulatedFunction, Host, Mapping};

use crate::probe::{alone, context};

const PAGE: usize = 4096;

#[derive(Clone)]
#[repr(C, align(4096))]
struct Page([u8; PAGE]);

fn pages(count: usize) -> NonNull<u8> {
    NonNull::from(vec![Page([0; PAGE]); count].leak()).cast()
}

fn map(
    function: &EmulatedFunction,
    iova: u64,
    len: usize,
    access: DmaAccess,
) -> Result<(), String> {
    // SAFETY: the pages are never freed.
    unsafe { function.map_dma(pages(len.div_ceil(PAGE)), Iova(iova), len, access) }
        .map_err(|error| error.to_string())
}

fn opened() -> (Adapter, EmulatedFunction) {
    let adapter = alone();
    let function = adapter.open("probe").unwrap();
    config::enable_dma(&function).unwrap();
    (adapter, function)
}

#[test]
fn dma_crosses_adjacent_mappings() {
    let (adapter, function) = opened();
    (1..=20).for_each(|n| map(&function, n * 0x1000, PAGE, DmaAccess::ReadWrite).unwrap());
    let data: Vec<u8> = (0..18 * PAGE).map(|n| (n % 251) as u8).collect();
    context(&adapter, |context| {
        context.write_entry(Iova(0x1ffc), &data).unwrap();
        let mut frame = vec![9];
        context.append(Iova(0x1ffc), data.len(), &mut frame).unwrap();
        assert!(frame[0] == 9 && frame[1..] == data);
        assert_eq!(context.read_record(Iova(0x2000)), Ok([4, 5, 6, 7]));
    });
    assert!(adapter.report().is_clean());
}

#[test]
fn refused_dma_is_a_violation() {
    let (adapter, function) = opened();
    map(&function, 0x1000, PAGE, DmaAccess::Read).unwrap();
    context(&adapter, |context| {
        assert_eq!(context.read(Iova(0x1000), &mut [0; 8]), Ok(()));
        assert_eq!(context.write(Iova(0x1000), &[0]), Err(DmaFault::ReadOnly(Iova(0x1000))));
        assert_eq!(context.read(Iova(0x1fff), &mut [0; 2]), Err(DmaFault::Unmapped(Iova(0x2000))));
        assert_eq!(context.read_record(Iova(0x1002)), Err(DmaFault::Misaligned(Iova(0x1002))));
        assert!(context.read(Iova(u64::MAX), &mut [0; 2]).is_err());
        assert!(!context.is_writable(Iova(0x1000), 1));
    });
    function.unmap_dma(Iova(0x1000), PAGE).unwrap();
    assert!(context(&adapter, |context| context.read(Iova(0x1000), &mut [0])).is_err());
    assert_eq!(adapter.take_violations().len(), 5);

    context(&adapter, |context| (0..1000).for_each(|n| context.violation(n)));
    let report = adapter.report();
    assert_eq!((report.violations.len(), report.violation_count), (100, 1000));
}

#[test]
fn stopping_a_bus_master_is_proper_but_asking_it_for_more_is_not() {
    let (adapter, function) = opened();
    map(&function, 0x1000, PAGE, DmaAccess::ReadWrite).unwrap();
    let write = || context(&adapter, |context| context.write(Iova(0x1000), &[1]));
    config::disable_dma(&function).unwrap();
    assert_eq!((write(), adapter.report().violation_count), (Err(DmaFault::BusMasterOff), 0));
    function.map_registers(0, 0, 4).unwrap().write32(0, [0; 4]);
    assert_eq!((write(), adapter.report().violation_count), (Err(DmaFault::BusMasterOff), 1));
}

#[test]
fn the_iommu_refuses_what_the_kernel_would() {
    let (adapter, function) = opened();
    let map = |iova, len| map(&function, iova, len, DmaAccess::ReadWrite);
    map(0x4000, 2 * PAGE).unwrap();
    for (iova, len, why) in [
        (0x5000, PAGE, "overlaps"),
        (0x3000, 4 * PAGE, "overlaps"),
        (0x10_0800, PAGE, "4 KiB page"),
        (0x10_0000, 100, "4 KiB page"),
        (0xfedf_f000, 2 * PAGE, "ranges"),
        (1 << 39, PAGE, "ranges"),
    ] {
        assert!(map(iova, len).unwrap_err().contains(why), "{iova:#x}");
    }
    assert!(function.unmap_dma(Iova(0x4000), PAGE).is_err());
    adapter.fail_map(1);
    assert_eq!([0x7000, 0x8000, 0x8000].map(|iova| map(iova, PAGE).is_ok()), [true, false, true]);
    adapter.limit_mappings(3);
    assert!(map(0x9000, PAGE).unwrap_err().contains("dma_entry_limit"));
    drop(function);
    assert_eq!(adapter.mappings(), 0);
}

#[test]
fn any_sequence_of_maps_and_unmaps_matches_a_page_table() {
    const PAGES: usize = 48;
    let adapter = alone();
    let host = Host::claim(&adapter).unwrap();
    host.write_config(4, &[6]);
    let memory = pages(PAGES);
    // SAFETY: each byte is the first of one of the pages.
    (0..PAGES).for_each(|n| unsafe { memory.add(n * PAGE).write(n as u8) });
    let (mut table, mut rng) = ([None; PAGES], fastrand::Rng::with_seed(7));
    for _ in 0..500 {
        let count = rng.usize(1..12);
        let (first, backing) = (rng.usize(..=PAGES - count), rng.usize(..=PAGES - count));
        let (iova, entries) = (Iova((first * PAGE) as u64), &mut table[first..first + count]);
        if rng.bool() {
            host.unmap(iova, (count * PAGE) as u64);
            entries.fill(None);
        } else {
            // SAFETY: the range is within the pages, which are never freed.
            let mapping = unsafe {
                Mapping::new(memory.add(backing * PAGE), iova, count * PAGE, DmaAccess::Read, None)
            };
            let free = entries.iter().all(Option::is_none);
            assert_eq!(host.map(mapping), free);
            let fresh = entries.iter_mut().zip(backing as u8..).filter(|_| free);
            fresh.for_each(|(entry, page)| *entry = Some(page));
        }
        let seen = context(&adapter, |context| {
            let read = |n| context.read_record(Iova((n * PAGE) as u64)).ok().map(|word| word[0]);
            std::array::from_fn(read)
        });
        assert_eq!(seen, table);
    }
}
