//! The lab's Debian: the root of every guest, and the source of QEMU and tshark for the host.

use std::env;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use super::bootstrap;

/// An unpacked Debian in the user's cache.
#[derive(Clone, Debug)]
pub struct Image {
    pub(super) folder: PathBuf,
}

impl Image {
    /// Finds the image of today's recipe, or builds it. Checkouts with the same recipe share one.
    pub fn obtain() -> Result<Self> {
        let cache =
            env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
        let cache = cache.or_else(|| Some(env::home_dir()?.join(".cache")));
        let cache =
            cache.context("the lab needs a cache; set HOME or XDG_CACHE_HOME")?.join("hcakit");
        fs::create_dir_all(&cache).with_context(|| format!("cannot make {}", cache.display()))?;

        let mut recipe = DefaultHasher::new();
        bootstrap::RECIPE.hash(&mut recipe);
        let image = Self { folder: cache.join(format!("lab-{:016x}", recipe.finish())) };
        let lock = File::create(image.folder.with_extension("lock"))?;
        if lock.try_lock().is_err() {
            println!("lab: waiting for another build of {}", image.folder.display());
            lock.lock()?;
        }
        // The initrd is written last.
        if !image.initrd().exists() {
            bootstrap::build(&image).context("cannot build the lab")?;
        }
        Ok(image)
    }

    /// The guest's root folder.
    pub fn root(&self) -> PathBuf {
        self.folder.join("root")
    }

    /// The guest's kernel.
    pub fn kernel(&self) -> PathBuf {
        self.folder.join("vmlinuz")
    }

    /// That kernel's headers, with `include/` inside.
    pub fn headers(&self) -> PathBuf {
        self.folder.join("headers")
    }

    /// The headers that its build generated.
    pub fn generated_headers(&self) -> PathBuf {
        self.folder.join("generated-headers")
    }

    pub(super) fn initrd(&self) -> PathBuf {
        self.folder.join("initrd")
    }

    /// The guest's shared libraries.
    pub fn libraries(&self) -> PathBuf {
        self.root().join("usr/lib/x86_64-linux-gnu")
    }

    /// Runs one of its programs, such as `usr/sbin/bpftool`, on the host. It goes through the
    /// image's own loader, as the host's C library may be older.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(self.libraries().join("ld-linux-x86-64.so.2"));
        command.arg("--library-path").arg(self.libraries()).arg(self.root().join(program));
        command
    }
}
