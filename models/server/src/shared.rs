//! What a client shares by descriptor: its memory and its interrupts.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::{FromRawFd, IntoRawFd};
use std::os::unix::fs::MetadataExt;
use std::ptr::NonNull;
use std::sync::Arc;

use hcakit_hal::{DmaAccess, EventFd, Iova};
use hcakit_model_core::Mapping;
use vm_memory::{FileOffset, MmapRegion};

pub(crate) fn event_from(file: File) -> EventFd {
    // SAFETY: the descriptor is open, and `file` gives it up.
    unsafe { EventFd::from_raw_fd(file.into_raw_fd()) }
}

/// The client's memory. A guest with an IOMMU sends the same file for each of thousands of pages,
/// so a file is mapped whole, once for each protection.
#[derive(Default)]
pub(crate) struct SharedFiles(HashMap<FileKey, Arc<MmapRegion>>);

#[derive(PartialEq, Eq, Hash)]
struct FileKey {
    device: u64,
    inode: u64,
    len: u64,
    protection: i32,
}

impl SharedFiles {
    /// Shows `len` bytes from `offset` in `file` at `iova`.
    pub(crate) fn mapping(
        &mut self,
        file: File,
        offset: u64,
        iova: Iova,
        len: u64,
        access: DmaAccess,
    ) -> io::Result<Mapping> {
        /// Beyond this many files, those that no mapping uses are let go.
        const KEPT: usize = 16;
        let metadata = file.metadata()?;
        if offset.checked_add(len).is_none_or(|end| end > metadata.len()) {
            return Err(io::Error::new(
                ErrorKind::InvalidInput,
                "the range is not within its file",
            ));
        }
        let protection = match access {
            DmaAccess::Read => libc::PROT_READ,
            DmaAccess::ReadWrite => libc::PROT_READ | libc::PROT_WRITE,
        };
        let key = FileKey {
            device: metadata.dev(),
            inode: metadata.ino(),
            len: metadata.len(),
            protection,
        };
        let region = match self.0.get(&key) {
            Some(region) => Arc::clone(region),
            None => {
                if self.0.len() >= KEPT {
                    self.0.retain(|_, region| Arc::strong_count(region) > 1);
                }
                let file = Some(FileOffset::new(file, 0));
                let region =
                    MmapRegion::build(file, key.len as usize, protection, libc::MAP_SHARED);
                Arc::clone(self.0.entry(key).or_insert(Arc::new(region.map_err(io::Error::other)?)))
            }
        };
        let host = NonNull::new(region.as_ptr().wrapping_add(offset as usize));
        let host = host.ok_or(ErrorKind::InvalidInput)?;
        // SAFETY: the range is within `region`, which allows `access` and which the mapping owns.
        Ok(unsafe { Mapping::new(host, iova, len as usize, access, Some(region)) })
    }
}
