use std::ptr::NonNull;
use std::sync::Arc;

use hcakit_dma::{DmaMemory, DmaSpace, Error, PageSize, Placement, Result, Usage};

use crate::iommu::{space, space_with};

/// Five mappings' worth of memory.
fn bring_up(space: &Arc<DmaSpace>) -> Result<Vec<DmaMemory>> {
    let small = [64, 1 << 20, 1 << 20, 4 << 20].map(|len| space.allocate_small(len));
    let whole = [100, 3 << 20].map(|len| space.allocate(len, Placement::default()));
    small.into_iter().chain(whole).collect()
}

fn is_allocated(page: NonNull<u8>) -> bool {
    // SAFETY: the call changes nothing, and fails for a page that is not mapped.
    unsafe { libc::msync(page.as_ptr().cast(), 1, libc::MS_ASYNC) == 0 }
}

#[test]
fn whichever_mapping_fails_nothing_stays_mapped() {
    for failing in 1..=5 {
        let (iommu, space) = space();
        iommu.state.lock().fail_map = Some((failing, libc::EIO));
        assert!(matches!(bring_up(&space), Err(Error::Hal(_))));
        assert_eq!(bring_up(&space).unwrap().len(), 6);
        drop(space);
        assert_eq!(iommu.mappings(), 0);
    }
}

#[test]
fn a_failed_mapping_gives_its_addresses_back() {
    let (iommu, space) = space_with(&[(0, 0x1fff)], 4096);
    iommu.state.lock().fail_map = Some((1, libc::EIO));
    assert!(space.allocate(4096, Placement::default()).is_err());
    assert_eq!(space.allocate(4096, Placement::default()).unwrap().iova().0, 0x1000);
}

#[test]
fn the_mapping_limit_is_named() {
    let (iommu, space) = space();
    iommu.state.lock().fail_map = Some((17, libc::ENOSPC));
    let many: Result<Vec<_>> = (0..17).map(|_| space.allocate(1, Placement::default())).collect();
    let message = many.unwrap_err().to_string();
    assert!(message.contains("17 DMA mappings are needed, and the kernel allows 16"), "{message}");
    assert!(message.contains("dma_entry_limit"), "{message}");
}

#[test]
fn a_short_pool_or_a_missing_node_leaves_nothing_behind() {
    let (_, space) = space_with(&[(0, (1 << 48) - 1)], 4096);
    let huge = Placement { pages: PageSize::Huge2M, ..Placement::default() };
    let error = space.allocate(1 << 45, huge).unwrap_err();
    assert!(matches!(error, Error::HugePages { needed: 0x100_0000, .. }), "{error}");
    for node in [1023, u32::MAX] {
        let error = space.allocate(1, Placement { node: Some(node), ..Placement::default() });
        assert!(error.unwrap_err().to_string().contains(&format!("NUMA node {node}")));
    }
    assert_eq!(space.usage(), Usage::default());
}

#[test]
fn memory_that_cannot_be_unmapped_is_leaked_with_its_addresses() {
    let (iommu, space) = space_with(&[(0, 0x1fff)], 4096);
    let memory = space.allocate(1, Placement::default()).unwrap();
    let page = memory.as_ptr();
    iommu.state.lock().fail_unmap = true;
    drop(memory);
    assert!(is_allocated(page));
    assert!(matches!(space.allocate(1, Placement::default()), Err(Error::NoAddresses { .. })));
}

#[test]
fn quarantine_lasts_until_a_reset_succeeds() {
    let (iommu, space) = space();
    let block = space.allocate_small(64).unwrap();
    let suspect = block.iova();
    block.quarantine();
    space.allocate(1, Placement::default()).unwrap().quarantine();
    iommu.state.lock().fail_reset = true;
    assert!(space.reset_function().is_err());
    assert_eq!(iommu.mappings(), 2);
    assert_ne!(space.allocate_small(64).unwrap().iova(), suspect);
    iommu.state.lock().fail_reset = false;
    space.reset_function().unwrap();
    assert_eq!(iommu.mappings(), 1);
    assert_eq!(space.allocate_small(64).unwrap().iova(), suspect);
}

#[test]
fn quarantine_without_a_reset_leaks_memory_but_not_the_function() {
    let (iommu, space) = space();
    let suspects = [space.allocate_small(64), space.allocate(1, Placement::default())];
    let suspects = suspects.map(Result::unwrap);
    let pages = suspects.each_ref().map(DmaMemory::as_ptr);
    suspects.into_iter().for_each(DmaMemory::quarantine);
    drop(space);
    assert!(pages.into_iter().all(is_allocated));
    assert_eq!((iommu.mappings(), Arc::strong_count(&iommu)), (2, 1));
}

#[test]
fn a_forked_child_neither_inherits_nor_unmaps() {
    let (iommu, space) = space();
    let memory = bring_up(&space).unwrap();
    // SAFETY: the child uses only what this thread owns and the allocator, and never returns.
    let child = unsafe { libc::fork() };
    if child == 0 {
        let hidden = !memory.iter().any(|memory| is_allocated(memory.as_ptr()));
        let refused =
            matches!(space.allocate_small(64), Err(Error::Hal(hcakit_hal::Error::Forked)))
                && matches!(space.reset_function(), Err(Error::Hal(hcakit_hal::Error::Forked)));
        drop((memory, space));
        // SAFETY: it ends the child without running the parent's exit handlers.
        unsafe { libc::_exit(i32::from(!(hidden && refused && iommu.mappings() == 5))) };
    }
    let mut status = -1;
    // SAFETY: `status` is a live integer.
    assert_eq!(unsafe { libc::waitpid(child, &mut status, 0) }, child);
    assert_eq!(status, 0);
}
