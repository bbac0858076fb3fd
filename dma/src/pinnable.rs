//! Whether the kernel would pin memory that a caller has mapped.
//!
//! It answers with a bare `EFAULT`, and before Linux 6.5 it pins a file's pages all the same, which
//! can corrupt the file. So the rule is applied here, for cards and emulated adapters alike.

use std::fs;
use std::ops::Range;

use hcakit_hal::DmaAccess;

use crate::{Error, Result};

/// Their pages are never written back.
const IN_MEMORY: [&str; 4] = ["tmpfs", "hugetlbfs", "ramfs", "devtmpfs"];

/// Checks that these addresses of this process can be pinned for `access`.
pub fn check_pinnable(addresses: Range<usize>, access: DmaAccess) -> Result<()> {
    let read = |path: &str| match fs::read(path) {
        Ok(bytes) => Ok(String::from_utf8_lossy(&bytes).into_owned()),
        Err(cause) => Err(Error::os(format!("read {path}"), cause)),
    };
    check(&read("/proc/self/maps")?, &read("/proc/self/mountinfo")?, addresses, access)
}

/// A line of `maps`.
struct Area<'a> {
    addresses: Range<usize>,
    permissions: &'a str,
    device: (u32, u32),
    path: &'a str,
}

fn area(line: &str) -> Option<Area<'_>> {
    let mut fields = line.splitn(6, ' ');
    let pair = |text: &str, between| {
        let (first, second) = text.split_once(between)?;
        usize::from_str_radix(first, 16).ok().zip(usize::from_str_radix(second, 16).ok())
    };
    let ((start, end), permissions) = (pair(fields.next()?, '-')?, fields.next()?);
    let (major, minor) = pair(fields.nth(1)?, ':')?;
    let (device, path) = ((major as u32, minor as u32), fields.nth(1).unwrap_or_default().trim());
    Some(Area { addresses: start..end, permissions, device, path })
}

fn is_written_back(mounts: &str, (major, minor): (u32, u32)) -> bool {
    let device = format!("{major}:{minor}");
    let mount = mounts.lines().find(|line| line.split(' ').nth(2) == Some(&device));
    match mount.and_then(|line| line.split_once(" - ")?.1.split(' ').next()) {
        Some(kind) => !IN_MEMORY.contains(&kind),
        // Anonymous shared memory and memfds are on mounts of the kernel's own, with no disk.
        None => major != 0,
    }
}

fn check(maps: &str, mounts: &str, mut left: Range<usize>, access: DmaAccess) -> Result<()> {
    let writes = access == DmaAccess::ReadWrite;
    for area in maps.lines().filter_map(area) {
        if left.is_empty() || !area.addresses.contains(&left.start) {
            continue;
        }
        if !area.permissions.starts_with(if writes { "rw" } else { "r" }) {
            break;
        }
        if writes && area.permissions.ends_with('s') && is_written_back(mounts, area.device) {
            return Err(Error::FileMapping { path: area.path.into() });
        }
        left.start = area.addresses.end;
    }
    if left.is_empty() { Ok(()) } else { Err(Error::NotMapped { address: left.start, access }) }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MAPS: &str = "\
1000-2000 rw-p 00000000 00:00 0
2000-3000 rw-s 00000000 00:01 7                  /memfd:pool (deleted)
3000-4000 rw-s 00000000 00:1a 8                  /dev/shm/book
4000-5000 rw-p 00000000 103:02 9                 /data/private copy
5000-6000 rw-s 00000000 103:02 9                 /data/order book
6000-7000 rw-s 00000000 00:2f 9                  /home/ticks
7000-8000 r--p 00000000 00:00 0
9000-a000 rw-p 00000000 00:00 0
";
    const MOUNTS: &str = "\
25 1 0:26 / /dev/shm rw shared:4 - tmpfs tmpfs rw
26 1 0:47 / /home rw - nfs4 server:/home rw
";

    #[test]
    fn only_what_is_never_written_back_is_pinned_for_writing() {
        let refusal = |range, access| check(MAPS, MOUNTS, range, access).unwrap_err().to_string();
        check(MAPS, MOUNTS, 0x1234..0x5000, DmaAccess::ReadWrite).unwrap();
        check(MAPS, MOUNTS, 0x1000..0x8000, DmaAccess::Read).unwrap();
        assert!(refusal(0x1000..0x5001, DmaAccess::ReadWrite).contains("\"/data/order book\""));
        assert!(refusal(0x6000..0x6001, DmaAccess::ReadWrite).contains("/home/ticks"));
        assert!(refusal(0x7008..0x7010, DmaAccess::ReadWrite).contains("0x7008"));
        assert!(refusal(0x7000..0xa000, DmaAccess::Read).contains("0x8000"));
    }
}
