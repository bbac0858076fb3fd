//! Takes an IOMMU group from the kernel, and tells its refusals apart.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use super::ioctl;
use crate::{Error, Holder, PciAddress, Result};

/// How long a process that has just been killed may still look alive.
const TIME_TO_DIE: Duration = Duration::from_millis(500);
/// How long the kernel may then take to reset its function and unpin its memory.
const TIME_TO_CLOSE: Duration = Duration::from_secs(5);

/// A group in a container of its own, with a type 1 IOMMU.
#[derive(Debug)]
pub struct Group {
    pub file: File,
    pub container: File,
}

impl Group {
    pub fn open(address: PciAddress, number: u32) -> Result<Self> {
        let failed = |cause| Error::os(format!("use IOMMU group {number} for {address}"), cause);
        let container = open_node(Path::new("/dev/vfio/vfio"))?;
        if !ioctl::supports_type1(&container).map_err(failed)? {
            return Err(Error::NoType1);
        }
        let file = open_when_free(address, number)?;
        if !ioctl::is_viable(&file).map_err(failed)? {
            return Err(failed(io::Error::other(format!(
                "a driver or a process owns a device in /sys/kernel/iommu_groups/{number}/devices"
            ))));
        }
        ioctl::join(&file, &container).map_err(failed)?;
        ioctl::choose_type1(&container).map_err(|cause| match cause.raw_os_error() {
            Some(libc::EPERM) => Error::NoInterruptRemapping(address),
            _ => failed(cause),
        })?;
        Ok(Self { file, container })
    }
}

fn open_node(path: &Path) -> Result<File> {
    File::options().read(true).write(true).open(path).map_err(|cause| match cause.kind() {
        ErrorKind::NotFound => Error::NoDeviceNode(path.to_owned()),
        ErrorKind::PermissionDenied => Error::NoPermission(path.to_owned()),
        _ => Error::os(format!("open {}", path.display()), cause),
    })
}

/// Opens a group, waiting for a holder that is on its way out.
fn open_when_free(address: PciAddress, group: u32) -> Result<File> {
    let (node, start) = (Path::new("/dev/vfio").join(group.to_string()), Instant::now());
    loop {
        match open_node(&node) {
            Err(Error::Os { cause, .. }) if cause.kind() == ErrorKind::ResourceBusy => {}
            result => return result,
        }
        if start.elapsed() > TIME_TO_DIE {
            let holders = holders(&node);
            if !holders.is_empty() || start.elapsed() > TIME_TO_CLOSE {
                return Err(Error::Busy { address, group, holders });
            }
        }
        thread::sleep(Duration::from_millis(50));
    }
}

/// The live processes that have `node` open, of those that this user may inspect.
fn holders(node: &Path) -> Vec<Holder> {
    let entries = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
    let holder = |process: fs::DirEntry| {
        let (pid, folder) = (process.file_name().to_str()?.parse().ok()?, process.path());
        // An exiting process loses this link first.
        fs::read_link(folder.join("exe")).ok()?;
        entries(&folder.join("fd"))
            .find(|fd| fs::read_link(fd.path()).is_ok_and(|to| to == node))?;
        Some(Holder {
            pid,
            command: fs::read_to_string(folder.join("comm")).ok()?.trim().to_owned(),
        })
    };
    entries(Path::new("/proc")).filter_map(holder).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_holder_of_a_node_is_found() {
        let (file, path) = tempfile::NamedTempFile::new().unwrap().into_parts();
        let node = path.canonicalize().unwrap();
        let pids = || holders(&node).iter().map(|holder| holder.pid).collect::<Vec<_>>();
        assert_eq!(pids(), [std::process::id()]);
        drop(file);
        assert_eq!(pids(), []);
    }
}
