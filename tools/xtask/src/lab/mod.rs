//! Real Linux beside our models: what a scenario has to work with.

use std::cell::OnceCell;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use tempfile::TempDir;
use xshell::cmd;

mod bootstrap;
mod btf;
mod emulator;
mod guest;
mod image;
mod process;

pub use btf::{Btf, Span};
pub use emulator::Emulator;
pub use guest::{Guest, RunningGuest};
pub use image::Image;
pub use process::{Process, read};

/// A process on the host never outlives this, even if `cargo xtask` is killed.
const LONGEST_SCENARIO: Duration = Duration::from_secs(3600);

/// One run of one scenario.
#[derive(Debug)]
pub struct Lab {
    image: Image,
    full: bool,
    folder: PathBuf,
    /// Not under `folder`, as a socket's path must be short.
    sockets: TempDir,
    programs: OnceCell<PathBuf>,
}

impl Lab {
    /// Prepares an empty `target/lab/NAME`.
    pub fn new(image: Image, name: &str, full: bool) -> Result<Self> {
        let this_program = std::env::current_exe()?;
        let target = this_program.ancestors().nth(2).context("run this through `cargo xtask`")?;
        let folder = target.join("lab").join(name);
        let sh = crate::shell()?;
        sh.remove_path(&folder)?;
        sh.create_dir(folder.join("share"))?;
        Ok(Self { image, full, folder, sockets: tempfile::tempdir()?, programs: OnceCell::new() })
    }

    /// Whether to run the long form. Scripts ask with `full`.
    pub fn full(&self) -> bool {
        self.full
    }

    /// The unpacked Debian.
    pub fn image(&self) -> &Image {
        &self.image
    }

    /// Where logs and other files go. They stay until the scenario runs again.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// The folder that every guest sees as `/share`, its working directory.
    pub fn share(&self) -> PathBuf {
        self.folder.join("share")
    }

    /// A path for a UNIX socket.
    pub fn socket(&self, name: &str) -> PathBuf {
        self.sockets.path().join(name)
    }

    /// The folder with `hcakit` and the examples, which are built on first use. Guests have it on
    /// their `PATH`.
    pub fn programs(&self) -> Result<&Path> {
        if let Some(folder) = self.programs.get() {
            return Ok(folder);
        }
        let sh = crate::shell()?;
        let folder = sh.create_dir(self.folder.join("programs"))?;
        let build = cmd!(sh, "cargo build --quiet --bins --examples");
        for line in build.arg("--message-format=json-render-diagnostics").read()?.lines() {
            let message: serde_json::Value = serde_json::from_str(line)?;
            if let Some(program) = message["executable"].as_str().map(Path::new) {
                // A link keeps this build even if cargo makes another meanwhile.
                fs::hard_link(program, folder.join(program.file_name().unwrap_or_default()))?;
            }
        }
        Ok(self.programs.get_or_init(|| folder))
    }

    /// Describes a guest that runs `scenarios/SCRIPT`.
    pub fn guest(&self, script: &str) -> Guest<'_> {
        Guest::new(self, script)
    }

    /// Starts `hcakit emulate` with these specifications and options, and waits for its sockets.
    pub fn emulate(&self, arguments: &[&str]) -> Result<Emulator> {
        Emulator::start(self, arguments)
    }

    /// Starts `hcakit` or an example on the host, logging to `LABEL.log`.
    pub fn start(
        &self,
        label: &str,
        program: &str,
        arguments: impl IntoIterator<Item: AsRef<OsStr>>,
    ) -> Result<Process> {
        let mut command = std::process::Command::new(self.programs()?.join(program));
        command.args(arguments);
        Process::start(self.unused(label, "log"), &command, LONGEST_SCENARIO)
    }

    /// Runs the lab's tshark on the host, and returns what it printed.
    pub fn tshark(&self, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Result<String> {
        let mut tshark = self.image.command("usr/bin/tshark");
        // A user's own preferences could turn a dissector off.
        tshark.env("WIRESHARK_CONFIG_DIR", self.folder.join("wireshark"));
        tshark.env("WIRESHARK_DATA_DIR", self.image.root().join("usr/share/wireshark"));
        process::read(tshark.args(arguments))
    }

    /// `LABEL.EXTENSION` in the scenario's folder, with a number if that is taken.
    fn unused(&self, label: &str, extension: &str) -> PathBuf {
        let mut path = self.folder.join(format!("{label}.{extension}"));
        for number in 2.. {
            if !path.exists() {
                break;
            }
            path.set_file_name(format!("{label}-{number}.{extension}"));
        }
        path
    }
}
