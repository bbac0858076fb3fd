//! Memory that the caller brings, and where memory is placed.
#![allow(unsafe_code)]

use std::fs::File;
use std::os::fd::AsRawFd;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use hcakit::{
    Access, Cause, DmaAccess, ForeignRegion, Inline, NotRegistered, Post, QpOptions, Request,
    Result, Span,
};
use hcakit_verbs::driver::Family;

use crate::rig::{
    BUFFER, End, Node, Subject, assert_says, connect, contents, filled, pattern, refusal,
};

cases!(
    an_allocation_is_handed_over_and_back,
    an_allocation_that_is_refused_comes_back,
    an_allocation_comes_back_only_once_requests_cannot_reach_it,
    a_new_mapping_at_an_old_address_has_its_own_pages,
    a_file_is_writable_only_where_it_is_never_written_back,
    a_forked_child_keeps_its_heap_and_leaves_the_adapter_alone,
    relaxed_memory_works_beside_the_rest,
    rings_go_on_the_node_that_is_asked_for,
);

fn an_allocation_is_handed_over_and_back<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    for len in [1, 100, 5000, BUFFER] {
        let (mut a, _b) = rig.pair();
        let bytes = pattern(1, len).into_boxed_slice();
        let address = bytes.as_ptr();
        let region = rig.b.domain.register(bytes, Access::READ | Access::WRITE).unwrap();
        let at = region.remote();
        a.send.read(filled(&mut a.pool, 0, len), at, Request::signalled(1)).unwrap();
        assert_eq!(*a.cq.sent(1)[0], pattern(1, len));
        a.send.write(filled(&mut a.pool, 2, len), at, Request::signalled(2)).unwrap();
        a.cq.sent(2);
        assert_eq!(contents(&region, 0, len), pattern(2, len));

        // The bytes on either side share its pages, and are somebody else's.
        for outside in [u64::MAX, len as u64] {
            let (mut a, _b) = rig.pair();
            a.send.write(Inline(b"x"), at.offset(outside), Request::silent(3)).unwrap();
            a.cq.failed(3, Cause::RemoteAccess);
        }
        let bytes = region.into_vec().unwrap();
        assert_eq!((bytes.as_ptr(), &bytes), (address, &pattern(2, len)));
        a.send.write(Inline(b"x"), at, Request::silent(4)).unwrap();
        a.cq.failed(4, Cause::RemoteAccess);
    }
    let own = rig.a.domain.region(3, Access::LOCAL).unwrap();
    own.write(0, b"own").unwrap();
    assert_eq!(own.into_vec().unwrap(), b"own");
}

fn an_allocation_that_is_refused_comes_back<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    rig.a.card.fail_map(0);
    let NotRegistered(_, bytes) = rig.a.domain.register(pattern(1, 99), Access::READ).unwrap_err();
    assert_eq!(bytes, pattern(1, 99));
    assert_says(rig.a.domain.register(Vec::new(), Access::READ).unwrap_err(), &["length is 0"]);
}

fn an_allocation_comes_back_only_once_requests_cannot_reach_it<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let (mut a, mut b) = rig.pair();
    let region = rig.b.domain.register(vec![0; 8], Access::LOCAL).unwrap();
    b.receive.post(region.span(..).unwrap(), 1).unwrap();
    let bytes = region.into_vec().unwrap();
    a.send.send(Inline(b"too late"), Request::silent(2)).unwrap();
    b.cq.failed(1, Cause::LocalProtection);
    assert_eq!(bytes, [0; 8]);
}

const PAGE: usize = 1 << 16;

/// One page of address space, whatever is mapped there.
struct Mapping(usize);

impl Mapping {
    fn new(file: Option<&File>, sharing: i32) -> Arc<Self> {
        Arc::new(Self(Self::map(0, file, sharing)))
    }

    fn map(address: usize, file: Option<&File>, flags: i32) -> usize {
        let (descriptor, anonymous) =
            file.map_or((-1, libc::MAP_ANONYMOUS), |file| (file.as_raw_fd(), 0));
        let (at, protection) = (address as *mut _, libc::PROT_READ | libc::PROT_WRITE);
        // SAFETY: it is a new mapping, or replaces one of ours to which there is no reference.
        let start = unsafe { libc::mmap(at, PAGE, protection, flags | anonymous, descriptor, 0) };
        assert_ne!(start, libc::MAP_FAILED);
        start as usize
    }

    fn register<F: Family>(
        self: &Arc<Self>,
        node: &Node<F>,
        local: DmaAccess,
        access: Access,
    ) -> Result<ForeignRegion> {
        let memory = NonNull::new(ptr::slice_from_raw_parts_mut(self.0 as *mut u8, PAGE)).unwrap();
        // SAFETY: the owner keeps it mapped, and there is no reference to it.
        unsafe { node.domain.register_raw(memory, local, access, self.clone()) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: it is ours.
        unsafe { libc::munmap(self.0 as *mut _, PAGE) };
    }
}

/// The first bytes of a region of `a`'s, as `b` receives them.
fn sent_from<F: Family>(region: &ForeignRegion, a: &mut End<'_, F>, b: &mut End<'_, F>) -> Vec<u8> {
    // SAFETY: the memory is left alone until the request is done.
    let span = unsafe { Span::new(region.remote().address, 4, region.local_key()) };
    b.post_receives([1]);
    a.send.send(span, Request::signalled(2)).unwrap();
    a.cq.sent(2);
    b.cq.received(1).1.to_vec()
}

fn a_new_mapping_at_an_old_address_has_its_own_pages<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let (mut a, mut b) = rig.pair();
    let mapping = Mapping::new(None, libc::MAP_PRIVATE);
    let mappings = rig.a.card.mappings();
    for word in [b"old!", b"new!"] {
        let region = mapping.register(&rig.a, DmaAccess::ReadWrite, Access::WRITE).unwrap();
        assert_eq!(sent_from(&region, &mut a, &mut b), [0; 4]);
        b.send.write(Inline(word), region.remote(), Request::signalled(3)).unwrap();
        b.cq.sent(3);
        assert_eq!(sent_from(&region, &mut a, &mut b), word);
        region.deregister().unwrap();
        assert_eq!((Arc::strong_count(&mapping), rig.a.card.mappings()), (1, mappings));
        Mapping::map(mapping.0, None, libc::MAP_SHARED | libc::MAP_FIXED);
    }
    // SAFETY: it is ours, and nothing uses it.
    unsafe { libc::mprotect(mapping.0 as *mut _, PAGE, libc::PROT_READ) };
    let writable = mapping.register(&rig.a, DmaAccess::ReadWrite, Access::LOCAL);
    assert_says(refusal(writable), &[&format!("{:#x}", mapping.0), "protection"]);
    assert_says(refusal(mapping.register(&rig.a, DmaAccess::Read, Access::WRITE)), &["read-only"]);
}

fn a_file_is_writable_only_where_it_is_never_written_back<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let (mut a, mut b) = rig.pair();
    for folder in ["/dev/shm", env!("CARGO_TARGET_TMPDIR")] {
        let file = tempfile::NamedTempFile::new_in(folder).unwrap();
        std::fs::write(&file, pattern(1, PAGE)).unwrap();
        // SAFETY: the call fills in a plain structure.
        let in_memory = unsafe {
            let mut system: libc::statfs = std::mem::zeroed();
            libc::fstatfs(file.as_raw_fd(), &mut system) == 0 && system.f_type == libc::TMPFS_MAGIC
        };
        for (sharing, local) in [
            (libc::MAP_SHARED, DmaAccess::ReadWrite),
            (libc::MAP_SHARED, DmaAccess::Read),
            (libc::MAP_PRIVATE, DmaAccess::ReadWrite),
        ] {
            let region =
                Mapping::new(Some(file.as_file()), sharing).register(&rig.a, local, Access::LOCAL);
            if (sharing, local, in_memory) == (libc::MAP_SHARED, DmaAccess::ReadWrite, false) {
                let name = file.path().file_name().unwrap().to_str().unwrap();
                assert_says(refusal(region), &[name, "tmpfs or hugetlbfs"]);
            } else {
                assert_eq!(sent_from(&region.unwrap(), &mut a, &mut b), pattern(1, 4));
            }
        }
    }
}

fn a_forked_child_keeps_its_heap_and_leaves_the_adapter_alone<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let (mut a, b) = rig.pair();
    let region = rig.b.domain.register(pattern(1, 64), Access::WRITE).unwrap();
    let (neighbour, expected) = (pattern(1, 64), pattern(1, 64));
    a.send.write(filled(&mut a.pool, 2, 64), region.remote(), Request::signalled(1)).unwrap();
    // SAFETY: the child uses only this thread's objects, and ends without unwinding.
    let child = unsafe { libc::fork() };
    if child == 0 {
        let intact = contents(&region, 0, 64) == expected && neighbour == expected;
        let refused = region.into_vec().is_err() && rig.a.domain.pool(1, 8).is_err();
        drop((a, b));
        // SAFETY: it ends the child.
        unsafe { libc::_exit(i32::from(!(intact && refused))) };
    }
    let mut status = -1;
    // SAFETY: it is our child.
    assert_eq!((unsafe { libc::waitpid(child, &mut status, 0) }, status), (child, 0));
    a.cq.sent(1);
    assert_eq!(region.into_vec().unwrap(), pattern(2, 64));
}

fn relaxed_memory_works_beside_the_rest<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let (mut a, _b) = rig.pair();
    let [near, far] = [&rig.a, &rig.b].map(|node| node.domain.with_relaxed_ordering().unwrap());
    let region = far.region(BUFFER, Access::WRITE).unwrap();
    let buf = filled(&mut near.pool(1, BUFFER).unwrap(), 1, BUFFER);
    a.send.write(buf, region.remote(), Request::signalled(1)).unwrap();
    a.cq.sent(1);
    assert_eq!(contents(&region, 0, BUFFER), pattern(1, BUFFER));
}

fn rings_go_on_the_node_that_is_asked_for<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig();
    let (domain, adapter) = (&rig.a.domain, &rig.a.adapter);
    let on = |node| QpOptions { numa_node: Some(node), ..QpOptions::default() };
    let cq = adapter.completion_queue_on(1023, Some(0)).unwrap();
    assert_says(refusal(adapter.completion_queue_on(8, Some(999))), &["NUMA node 999"]);
    assert_says(refusal(domain.queue_pair(cq.handle(), cq.handle(), &on(999))), &["NUMA node 999"]);
    let mut a = rig.a.seat(domain.queue_pair(cq.handle(), cq.handle(), &on(0)), cq);
    connect(&a.control, &rig.b.end(&on(0)).control);
    a.send.nothing(Request::signalled(1)).unwrap();
    a.cq.sent(1);
}
