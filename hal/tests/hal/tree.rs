//! A made-up sysfs tree.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use hcakit_hal::Sysfs;
use tempfile::TempDir;

pub struct Tree(TempDir);

impl Tree {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn sysfs(&self) -> Sysfs {
        Sysfs::at(self.0.path())
    }

    fn place(&self, path: &str) -> PathBuf {
        let path = self.0.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    pub fn write(&self, path: &str, text: &str) {
        fs::write(self.place(path), format!("{text}\n")).unwrap();
    }

    fn link(&self, path: &str, target: &str) {
        symlink(self.0.path().join(target), self.place(path)).unwrap();
    }

    /// Adds a ConnectX-5, and then changes it by `key=value` words.
    pub fn add(&self, address: &str, changes: &str) -> &Self {
        let folder = format!("bus/pci/devices/{address}");
        let words = format!("vendor=0x15b3 device=0x1017 class=0x020000 numa_node=-1 {changes}");
        for (key, value) in words.split_whitespace().map(|word| word.split_once('=').unwrap()) {
            let path = format!("{folder}/{key}");
            match key {
                "driver" => self.link(&path, &format!("bus/pci/drivers/{value}")),
                "physfn" => self.link(&path, &format!("bus/pci/devices/{value}")),
                "iommu_group" => {
                    self.link(&path, &format!("kernel/iommu_groups/{value}"));
                    self.link(&format!("kernel/iommu_groups/{value}/devices/{address}"), &folder);
                }
                "net" | "infiniband" => {
                    self.write(&format!("{path}/{value}/uevent"), "");
                    self.link(&format!("class/{key}/{value}"), &format!("{path}/{value}"));
                }
                _ => self.write(&path, value),
            }
        }
        self
    }
}

#[track_caller]
pub fn assert_says(error: hcakit_hal::Error, parts: &[&str]) {
    let message = error.to_string();
    for part in parts {
        assert!(message.contains(part), "{part:?} is not in: {message}");
    }
}
