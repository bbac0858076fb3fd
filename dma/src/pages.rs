//! Anonymous host memory. It is never touched here: the kernel supplies it zeroed.
#![allow(unsafe_code)]

use std::io;
use std::path::Path;
use std::ptr::{self, NonNull};

use crate::error::Size;
use crate::limits::{self, NODES};
use crate::{Error, PageSize, Placement, Result};

/// The size of a transparent huge page.
pub(crate) const HUGE: usize = 2 << 20;

/// Whole pages that a forked child does not inherit.
#[derive(Debug)]
pub(crate) struct Pages {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: this owns its mapping, and offers nothing but the address.
unsafe impl Send for Pages {}
// SAFETY: as above.
unsafe impl Sync for Pages {}

pub(crate) fn host_page_size() -> usize {
    // SAFETY: the call has no preconditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

impl Pages {
    /// Allocates `len` bytes of whole pages: pooled ones on their own boundary, others on `align`.
    pub fn new(len: usize, align: usize, placement: Placement, near: Option<u32>) -> Result<Self> {
        let failed = |cause| Error::os(format!("allocate {} of memory", Size(len as u64)), cause);
        let pages = match placement.pages.pooled() {
            Some(page_size) => Self::pooled(len, page_size, placement.node)?,
            None => Self::aligned(len, align).map_err(failed)?,
        };
        pages.advise(libc::MADV_DONTFORK).map_err(failed)?;
        // Hints, which a kernel without transparent huge pages or NUMA refuses.
        let _ = match placement.pages {
            PageSize::Auto if len >= HUGE => pages.advise(libc::MADV_HUGEPAGE),
            PageSize::Small => pages.advise(libc::MADV_NOHUGEPAGE),
            _ => Ok(()),
        };
        if let Some(node) = placement.node {
            pages.place(libc::MPOL_BIND, node).map_err(|cause| {
                Error::os(format!("use NUMA node {node} (see {NODES}/has_memory)"), cause)
            })?;
        } else if let Some(node) = near {
            let _ = pages.place(libc::MPOL_PREFERRED, node);
        }
        Ok(pages)
    }

    pub fn start(&self) -> NonNull<u8> {
        self.start
    }

    fn map(len: usize, flags: libc::c_int) -> io::Result<Self> {
        let flags = flags | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        let protection = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: a new mapping, at an address that the kernel chooses.
        let start = unsafe { libc::mmap(ptr::null_mut(), len, protection, flags, -1, 0) };
        match NonNull::new(start.cast()) {
            Some(first) if start != libc::MAP_FAILED => Ok(Self { start: first, len }),
            _ => Err(io::Error::last_os_error()),
        }
    }

    fn aligned(len: usize, align: usize) -> io::Result<Self> {
        let slack = align - host_page_size();
        let mut pages = Self::map(len.saturating_add(slack), libc::MAP_NORESERVE)?;
        let address = pages.start.addr().get();
        let head = address.next_multiple_of(align) - address;
        drop(pages.split_front(head));
        Ok(pages.split_front(len))
    }

    fn pooled(len: usize, page_size: usize, node: Option<u32>) -> Result<Self> {
        let needed = (len / page_size) as u64;
        let pools = || limits::huge_pools(Path::new(NODES), page_size);
        let shortage = || Error::HugePages { page_size, needed, node, free: pools() };
        // mmap reserves from all nodes together. One node's shortage would show only as SIGBUS.
        if node.is_some() && pools().iter().any(|p| Some(p.node) == node && p.free < needed) {
            return Err(shortage());
        }
        let size_flag = (page_size.ilog2() as libc::c_int) << libc::MAP_HUGE_SHIFT;
        Self::map(len, libc::MAP_HUGETLB | size_flag).map_err(|_| shortage())
    }

    fn split_front(&mut self, len: usize) -> Self {
        let front = Self { start: self.start, len };
        self.len -= len;
        // SAFETY: both callers stay within the mapping.
        self.start = unsafe { self.start.add(len) };
        front
    }

    fn advise(&self, advice: libc::c_int) -> io::Result<()> {
        // SAFETY: the range is ours, and no advice given here changes its contents.
        check(unsafe { libc::madvise(self.start.as_ptr().cast(), self.len, advice) }.into())
    }

    fn place(&self, policy: libc::c_int, node: u32) -> io::Result<()> {
        let mut nodes = [0u64; 16];
        *nodes.get_mut(node as usize / 64).ok_or(io::ErrorKind::InvalidInput)? = 1 << (node % 64);
        // The kernel reads one bit fewer than it is told.
        let bits = nodes.len() * 64 + 1;
        let (start, policy) = (self.start.as_ptr(), libc::c_long::from(policy));
        // SAFETY: the range is ours, and the mask is as long as the call is told.
        check(unsafe {
            libc::syscall(libc::SYS_mbind, start, self.len, policy, nodes.as_ptr(), bits, 0usize)
        })
    }
}

fn check(status: libc::c_long) -> io::Result<()> {
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

impl Drop for Pages {
    fn drop(&mut self) {
        if self.len != 0 {
            // SAFETY: the range is ours, and whoever let an adapter see it has taken that back.
            unsafe { libc::munmap(self.start.as_ptr().cast(), self.len) };
        }
    }
}
