//! `hcakit emulate`, as a scenario uses it.

use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use tempfile::TempDir;

use super::{Lab, Process};

const TIME_TO_START: Duration = Duration::from_secs(30);

/// Emulated adapters on one switch. A scenario ends with [`stop`](Self::stop), to get its verdict.
#[derive(Debug)]
pub struct Emulator {
    process: Process,
    sockets: TempDir,
    stopped: bool,
}

impl Emulator {
    pub(super) fn start(lab: &Lab, arguments: &[&str]) -> Result<Self> {
        let sockets = tempfile::tempdir()?;
        let folder = sockets.path().to_string_lossy();
        let call = [&["emulate", "--dir", &folder], arguments].concat();
        let process = lab.start("emulator", "hcakit", call)?;
        let mut emulator = Self { process, sockets, stopped: false };

        let adapters = arguments.iter().filter(|argument| argument.starts_with("emu:")).count();
        let deadline = Instant::now() + TIME_TO_START;
        for socket in
            (0..adapters).map(|n| emulator.adapter(n)).chain([emulator.wire()]).collect::<Vec<_>>()
        {
            while !socket.exists() {
                if !emulator.process.is_running() || Instant::now() > deadline {
                    emulator.stopped = true;
                    return Err(emulator.process.failure(&format!("made no {}", socket.display())));
                }
                thread::sleep(Duration::from_millis(20));
            }
        }
        Ok(emulator)
    }

    /// The vfio-user socket of an adapter, counted from 0.
    pub fn adapter(&self, index: usize) -> PathBuf {
        self.sockets.path().join(format!("{index}.sock"))
    }

    /// The socket where a guest's NIC, or another emulated adapter, joins the switch.
    pub fn wire(&self) -> PathBuf {
        self.sockets.path().join("wire.sock")
    }

    /// Returns its report. It fails if a model recorded a violation or leaked firmware pages.
    pub fn stop(mut self) -> Result<String> {
        self.stopped = true;
        self.process.stop()
    }

    /// As [`stop`](Self::stop), but a reset may have taken firmware pages, as after a kill.
    pub fn stop_after_reset(mut self) -> Result<String> {
        self.stopped = true;
        self.process.stop().or_else(|error| {
            let report = self.process.output();
            let mut verdicts =
                report.lines().filter(|line| line.contains("firmware pages not")).peekable();
            let blameless =
                verdicts.peek().is_some() && verdicts.all(|line| line.contains(": 0 violations"));
            if blameless { Ok(report) } else { Err(error) }
        })
    }
}

impl Drop for Emulator {
    fn drop(&mut self) {
        // The scenario has failed elsewhere, and a violation often tells why.
        if !self.stopped
            && let Err(error) = self.process.stop()
        {
            println!("{error}");
        }
    }
}
