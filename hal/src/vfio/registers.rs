//! Windows onto the BARs of a VFIO device.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use vfio_bindings::bindings::vfio::VFIO_PCI_BAR5_REGION_INDEX;

use super::ioctl;
use crate::{Error, Result, Trap, Window};

pub fn window(device: &Arc<File>, bar: u8, offset: u64, len: usize) -> Result<Window> {
    let failed = |cause| Error::os(format!("map BAR {bar}"), cause);
    let missing = || Error::NoSuchRegisters { bar, offset, len };
    if u32::from(bar) > VFIO_PCI_BAR5_REGION_INDEX || len == 0 {
        return Err(missing());
    }
    let region = ioctl::region(device, bar.into()).map_err(failed)?;
    let end =
        offset.checked_add(len as u64).filter(|&end| end <= region.len).ok_or_else(missing)?;

    let mappable =
        region.mappable.iter().any(|&(start, len)| start <= offset && end - start <= len);
    if !mappable || !offset.is_multiple_of(64) {
        let trap = Arc::new(ThroughKernel(device.clone()));
        return Ok(Window::trapped(trap, region.file_offset + offset, len));
    }
    let lead_in = (offset % super::sysconf(libc::_SC_PAGESIZE)) as usize;
    let first_page = region.file_offset + offset - lead_in as u64;
    let pages = Pages::map(device, first_page, lead_in + len).map_err(failed)?;
    // SAFETY: `len` bytes at this multiple of 64 are inside the pages, which the window keeps.
    Ok(unsafe { Window::mapped(pages.start.add(lead_in), len, Arc::new(pages)) })
}

/// Registers that the kernel does not let a process map. Each access is a system call.
struct ThroughKernel(Arc<File>);

impl Trap for ThroughKernel {
    fn read(&self, offset: u64, data: &mut [u8]) {
        if self.0.read_exact_at(data, offset).is_err() {
            data.fill(0xff);
        }
    }

    fn write(&self, offset: u64, data: &[u8]) {
        // A store to a missing device is lost.
        let _ = self.0.write_all_at(data, offset);
    }
}

struct Pages {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: this owns its mapping, and only unmaps it.
unsafe impl Send for Pages {}
// SAFETY: as above.
unsafe impl Sync for Pages {}

impl Pages {
    fn map(device: &File, offset: u64, len: usize) -> io::Result<Self> {
        let (protection, fd) = (libc::PROT_READ | libc::PROT_WRITE, device.as_raw_fd());
        // SAFETY: a new mapping, at an address that the kernel chooses.
        let start = unsafe {
            libc::mmap(ptr::null_mut(), len, protection, libc::MAP_SHARED, fd, offset.cast_signed())
        };
        let mapped = NonNull::new(start.cast()).filter(|_| start != libc::MAP_FAILED);
        mapped.map(|start| Self { start, len }).ok_or_else(io::Error::last_os_error)
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: the range is ours, and the last window onto it is gone.
        unsafe { libc::munmap(self.start.as_ptr().cast(), self.len) };
    }
}
