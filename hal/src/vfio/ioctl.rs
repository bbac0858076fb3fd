//! The kernel's VFIO calls, each with its argument's type.
#![allow(unsafe_code)]

use std::ffi::{CString, c_int, c_ulong};
use std::fs::File;
use std::io;
use std::mem::offset_of;
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::ptr;

use vfio_bindings::bindings::vfio::*;

use crate::{DmaAccess, Iova};

/// A request, as its offset from `VFIO_BASE`.
#[derive(Clone, Copy)]
enum Request {
    CheckExtension = 1,
    SetIommu = 2,
    GroupGetStatus = 3,
    GroupSetContainer = 4,
    GroupGetDeviceFd = 6,
    DeviceGetRegionInfo = 8,
    DeviceGetIrqInfo = 9,
    DeviceSetIrqs = 10,
    DeviceReset = 11,
    IommuGetInfo = 12,
    IommuMapDma = 13,
    IommuUnmapDma = 14,
}

/// # Safety
///
/// `argument` must be what `request` takes: a number, or a pointer to as much as it says it holds.
unsafe fn call<T>(file: &File, request: Request, argument: *const T) -> io::Result<c_int> {
    let number = c_ulong::from(VFIO_TYPE) << 8 | c_ulong::from(VFIO_BASE + request as u32);
    // SAFETY: the caller's promise.
    match unsafe { libc::ioctl(file.as_raw_fd(), number as _, argument) } {
        -1 => Err(io::Error::last_os_error()),
        result => Ok(result),
    }
}

fn number(value: u32) -> *const () {
    ptr::without_provenance(value as usize)
}

fn size<T>() -> u32 {
    size_of::<T>() as u32
}

pub fn supports_type1(container: &File) -> io::Result<bool> {
    // SAFETY: it takes a number.
    unsafe { call(container, Request::CheckExtension, number(VFIO_TYPE1v2_IOMMU)) }.map(|it| it > 0)
}

pub fn choose_type1(container: &File) -> io::Result<()> {
    // SAFETY: it takes a number.
    unsafe { call(container, Request::SetIommu, number(VFIO_TYPE1v2_IOMMU)) }.map(drop)
}

pub fn is_viable(group: &File) -> io::Result<bool> {
    let mut status = vfio_group_status { argsz: size::<vfio_group_status>(), flags: 0 };
    // SAFETY: it fills in this structure.
    unsafe { call(group, Request::GroupGetStatus, &raw mut status) }?;
    Ok(status.flags & VFIO_GROUP_FLAGS_VIABLE != 0)
}

pub fn join(group: &File, container: &File) -> io::Result<()> {
    // SAFETY: it reads a descriptor.
    unsafe { call(group, Request::GroupSetContainer, &container.as_raw_fd()) }.map(drop)
}

/// The kernel marks the new descriptor close-on-exec.
pub fn open_device(group: &File, name: &str) -> io::Result<File> {
    let name = CString::new(name)?;
    // SAFETY: it reads a string, and returns a descriptor that nothing else owns.
    unsafe { Ok(File::from_raw_fd(call(group, Request::GroupGetDeviceFd, name.as_ptr())?)) }
}

pub fn reset(device: &File) -> io::Result<()> {
    // SAFETY: it takes nothing.
    unsafe { call(device, Request::DeviceReset, number(0)) }.map(drop)
}

pub fn vector_count(device: &File, index: u32) -> io::Result<u32> {
    let mut info = vfio_irq_info { argsz: size::<vfio_irq_info>(), index, ..Default::default() };
    // SAFETY: it fills in this structure.
    unsafe { call(device, Request::DeviceGetIrqInfo, &raw mut info) }?;
    Ok(info.count)
}

/// Routes the first vectors of an interrupt type to `events`, or with none turns the type off.
/// Returns 0, or how many vectors the host could give if that is too few.
pub fn route_interrupts(device: &File, index: u32, events: &[RawFd]) -> io::Result<u32> {
    let data = if events.is_empty() { VFIO_IRQ_SET_DATA_NONE } else { VFIO_IRQ_SET_DATA_EVENTFD };
    let bytes = size::<vfio_irq_set>() + size_of_val(events) as u32;
    let mut set = vec![bytes, data | VFIO_IRQ_SET_ACTION_TRIGGER, index, 0, events.len() as u32];
    set.extend(events.iter().map(|event| event.cast_unsigned()));
    // SAFETY: it reads a `vfio_irq_set`, whose five words are followed by the descriptors.
    unsafe { call(device, Request::DeviceSetIrqs, set.as_ptr()) }.map(c_int::cast_unsigned)
}

/// # Safety
///
/// As for [`PciFunction::map_dma`](crate::PciFunction::map_dma).
pub unsafe fn map(
    container: &File,
    host: *mut u8,
    iova: Iova,
    len: usize,
    access: DmaAccess,
) -> io::Result<()> {
    let map = vfio_iommu_type1_dma_map {
        argsz: size::<vfio_iommu_type1_dma_map>(),
        flags: match access {
            DmaAccess::Read => VFIO_DMA_MAP_FLAG_READ,
            DmaAccess::ReadWrite => VFIO_DMA_MAP_FLAG_READ | VFIO_DMA_MAP_FLAG_WRITE,
        },
        vaddr: host.expose_provenance() as u64,
        iova: iova.0,
        size: len as u64,
    };
    // SAFETY: it reads this structure. The caller answers for the memory.
    unsafe { call(container, Request::IommuMapDma, &map) }.map(drop)
}

/// Removes the mappings in a range, or all of them, and returns how many bytes they had.
pub fn unmap(container: &File, range: Option<(Iova, usize)>) -> io::Result<u64> {
    let (Iova(iova), len) = range.unwrap_or_default();
    let mut unmap = vfio_iommu_type1_dma_unmap {
        argsz: size::<vfio_iommu_type1_dma_unmap>(),
        flags: if range.is_none() { VFIO_DMA_UNMAP_FLAG_ALL } else { 0 },
        iova,
        size: len as u64,
        ..Default::default()
    };
    // SAFETY: it reads and updates this structure.
    unsafe { call(container, Request::IommuUnmapDma, &raw mut unmap) }?;
    Ok(unmap.size)
}

/// A structure from the kernel, with the chain of capabilities that follows it.
struct Answer(Vec<u8>);

impl Answer {
    /// Asks with `room` bytes, and again with as many as the kernel then says that it needs.
    fn ask(file: &File, request: Request, mut room: u32, index: u32) -> io::Result<Self> {
        loop {
            let mut answer = Self([room, 0, index].map(u32::to_ne_bytes).concat());
            answer.0.resize(room as usize, 0);
            // SAFETY: both queries write no more than the size in their first word.
            unsafe { call(file, request, answer.0.as_mut_ptr()) }?;
            match answer.u32(0) {
                needed if needed > room => room = needed,
                _ => return Ok(answer),
            }
        }
    }

    /// Bytes past the end are zero.
    fn bytes<const N: usize>(&self, offset: usize) -> [u8; N] {
        self.0.get(offset..).and_then(<[u8]>::first_chunk).copied().unwrap_or([0; N])
    }

    fn u32(&self, offset: usize) -> u32 {
        u32::from_ne_bytes(self.bytes(offset))
    }

    fn u64(&self, offset: usize) -> u64 {
        u64::from_ne_bytes(self.bytes(offset))
    }

    /// The pairs of numbers in capability `id`, in the chain that the word at `link` points to.
    /// IOVA ranges and sparse areas both have this shape.
    fn pairs(&self, mut link: usize, id: u32) -> Option<Vec<(u64, u64)>> {
        type List = vfio_iommu_type1_info_cap_iova_range;
        let start = loop {
            let start = Some(self.u32(link) as usize).filter(|&start| start > link)?;
            if u32::from(u16::from_ne_bytes(self.bytes(start))) == id {
                break start;
            }
            link = start + offset_of!(vfio_info_cap_header, next);
        };
        let count = self.u32(start + offset_of!(List, nr_iovas)) as usize;
        let offsets = (start + size_of::<List>()..self.0.len()).step_by(16).take(count);
        Some(offsets.map(|offset| (self.u64(offset), self.u64(offset + 8))).collect())
    }
}

/// The IOMMU's page sizes as a bit set, and the first and last address of each usable range.
pub fn iommu_info(container: &File) -> io::Result<(u64, Vec<(u64, u64)>)> {
    type Info = vfio_iommu_type1_info;
    let info = Answer::ask(container, Request::IommuGetInfo, size::<Info>(), 0)?;
    let ranges = info.pairs(offset_of!(Info, cap_offset), VFIO_IOMMU_TYPE1_INFO_CAP_IOVA_RANGE);
    let unknown = || io::Error::other("the kernel does not list them; use Linux 5.14 or later");
    Ok((info.u64(offset_of!(Info, iova_pgsizes)), ranges.ok_or_else(unknown)?))
}

/// A BAR or configuration space, as a part of the device's file.
#[derive(Debug)]
pub struct Region {
    pub file_offset: u64,
    pub len: u64,
    /// The offset and length of each part that can be mapped.
    pub mappable: Vec<(u64, u64)>,
}

pub fn region(device: &File, index: u32) -> io::Result<Region> {
    Answer::ask(device, Request::DeviceGetRegionInfo, size::<vfio_region_info>(), index)
        .map(Region::from)
}

impl From<Answer> for Region {
    fn from(info: Answer) -> Self {
        type Info = vfio_region_info;
        let len = info.u64(offset_of!(Info, size));
        let sparse = info.pairs(offset_of!(Info, cap_offset), VFIO_REGION_INFO_CAP_SPARSE_MMAP);
        let mappable = match info.u32(offset_of!(Info, flags)) & VFIO_REGION_INFO_FLAG_MMAP {
            0 => Vec::new(),
            _ => sparse.unwrap_or(vec![(0, len)]),
        };
        Self { file_offset: info.u64(offset_of!(Info, offset)), len, mappable }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mappable(flags: u32, first: u32, capabilities: &[u32]) -> Vec<(u64, u64)> {
        let words = [&[0, flags, 0, first, 0x8000, 0, 0, 0], capabilities].concat();
        Region::from(Answer(words.into_iter().flat_map(u32::to_ne_bytes).collect())).mappable
    }

    #[test]
    fn a_sparse_capability_narrows_what_can_be_mapped() {
        let (mmap, other, sparse) = (VFIO_REGION_INFO_FLAG_MMAP, 0x1_0003, 0x1_0001);
        let chain = [other, 40, sparse, 0, 2, 0, 0, 0, 0x2000, 0, 0x3000, 0, 0x5000, 0];
        assert_eq!(mappable(mmap, 32, &chain), [(0, 0x2000), (0x3000, 0x5000)]);
        assert_eq!(mappable(mmap, 32, &[other, 0]), [(0, 0x8000)]);
        assert_eq!(mappable(mmap, 32, &[other, 32]), [(0, 0x8000)]);
        assert_eq!(mappable(0, 0, &[]), []);
    }
}
