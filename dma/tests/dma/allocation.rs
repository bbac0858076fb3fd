use std::ptr::NonNull;

use hcakit_dma::{DmaAccess, DmaMemory, Error, Placement, Usage};

use crate::iommu::{space, space_with};

fn host(memory: &DmaMemory) -> usize {
    memory.as_ptr().addr().get()
}

#[test]
fn regions_are_aligned_congruent_and_mapped_once() {
    for page_size in [4096, 65536] {
        let (iommu, space) =
            space_with(&[(0, 0xfedf_ffff), (0xfef0_0000, (1 << 39) - 1)], page_size);
        for len in [0, 1, 4097, 2 << 20, (2 << 20) + 1, 3 << 30, 16 << 30] {
            let memory = space.allocate(len, Placement::default()).unwrap();
            let modulus = len.next_power_of_two().min(2 << 30);
            assert_eq!((host(&memory) % modulus, memory.iova().0 as usize % modulus), (0, 0));
            assert_eq!((memory.len(), iommu.mappings()), (len, 1));
            let last = len.saturating_sub(1);
            assert_eq!(iommu.translate(memory.iova() + last as u64), Some(host(&memory) + last));
        }
        assert_eq!(space.usage(), Usage::default());
    }
}

#[test]
fn allocation_touches_no_page() {
    let (_, space) = space();
    let large = space.allocate(64 << 20, Placement::default()).unwrap();
    for memory in [large, space.allocate_small(1 << 20).unwrap()] {
        let mut resident = vec![0u8; memory.len() / 4096];
        let start = memory.as_ptr().as_ptr().cast();
        // SAFETY: the range is mapped, and the vector has a byte for each page.
        assert_eq!(unsafe { libc::mincore(start, memory.len(), resident.as_mut_ptr()) }, 0);
        assert!(resident.iter().all(|page| page & 1 == 0));
    }
}

#[test]
fn a_tight_space_gives_up_congruence_before_it_refuses() {
    let (iommu, space) = space_with(&[(0x1000, 0x40_0fff), (0x100_0000, 0x100_ffff)], 4096);
    let memory = space.allocate(4 << 20, Placement::default()).unwrap();
    assert_eq!(memory.iova().0, 0x1000);
    let error = space.allocate(128 << 10, Placement::default()).unwrap_err();
    assert!(matches!(error, Error::NoAddresses { needed: 0x2_0000, longest: 0x1_0000 }), "{error}");
    assert_eq!(iommu.mappings(), 1);
}

#[test]
fn absurd_lengths_are_refused() {
    let (_, narrow) = space();
    let (_, wide) = space_with(&[(0, u64::MAX)], 4096);
    for len in [1 << 60, (1 << 62) + 1, isize::MAX as usize, usize::MAX - 4095, usize::MAX] {
        for space in [&narrow, &wide] {
            assert!(space.allocate(len, Placement::default()).is_err());
            assert!(space.allocate_small(len).is_err());
        }
    }
}

#[test]
fn ten_thousand_queues_share_a_few_mappings() {
    let (iommu, space) = space();
    let blocks: Vec<_> = [4096, 8]
        .repeat(10_000)
        .into_iter()
        .map(|len| space.allocate_small(len).unwrap())
        .collect();
    assert_eq!(iommu.mappings(), 20);
    drop(blocks);
    assert_eq!(iommu.mappings(), 1);
    drop(space);
    assert_eq!(iommu.mappings(), 0);
}

#[test]
fn small_blocks_are_aligned_zeroed_and_apart() {
    let (iommu, space) = space();
    let mut random = fastrand::Rng::with_seed(2);
    let mut live: Vec<(DmaMemory, u8)> = Vec::new();
    let holds = |memory: &DmaMemory, byte: u8| {
        let mut data = vec![!byte; memory.len()];
        memory.read(0, &mut data).unwrap();
        data == vec![byte; memory.len()]
    };
    for _ in 0..600 {
        let scale = random.u32(..23);
        let asked = random.usize(..=1 << scale);
        let memory = space.allocate_small(asked).unwrap();
        let len = memory.len();
        assert_eq!(len, asked.next_power_of_two().max(64));
        assert_eq!((host(&memory) % len, memory.iova().0 as usize % len), (0, 0));
        assert_eq!(iommu.translate(memory.iova()), Some(host(&memory)));
        assert!(holds(&memory, 0));
        let mark = random.u8(1..);
        memory.fill(0, len, mark).unwrap();
        live.push((memory, mark));
        if live.len() > 50 {
            let (memory, mark) = live.swap_remove(random.usize(..live.len()));
            assert!(holds(&memory, mark));
        }
    }
}

#[test]
fn foreign_memory_is_mapped_from_any_byte() {
    let (iommu, space) = space();
    let mut data = vec![0u8; 5 << 20];
    for (offset, len) in [(0, 0), (1, 1), (4095, 2), (12345, 3 << 20)] {
        let start = NonNull::from(&mut data[offset..]).cast::<u8>();
        // SAFETY: the vector outlives the mapping.
        let mapping = unsafe { space.map_foreign(start, len, DmaAccess::Read) }.unwrap();
        for byte in [0, len.saturating_sub(1)] {
            let reached = iommu.translate(mapping.iova() + byte as u64);
            assert_eq!(reached, Some(start.addr().get() + byte));
        }
        let apart = (mapping.iova().0 as usize).wrapping_sub(start.addr().get());
        assert_eq!(apart % len.next_power_of_two(), 0);
        assert!(iommu.state.lock().mapped.values().all(|mapped| mapped.access == DmaAccess::Read));
        mapping.unmap().unwrap();
        assert_eq!(iommu.mappings(), 0);
    }
}
