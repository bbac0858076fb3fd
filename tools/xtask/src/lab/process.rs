//! Programs on the host.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, ensure};
use rustix::process::{Pid, Signal, kill_process};

/// How much of a log a failure shows.
const LINES_SHOWN: usize = 40;
/// The status with which `timeout` reports one.
const TIMED_OUT: i32 = 124;

/// Runs a command, which must succeed, and returns what it printed.
pub fn read(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{command:?} ended with {}:\n{errors}", output.status);
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// A program in the background, with a log and a time limit. Dropping it ends it.
#[derive(Debug)]
pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    pub(super) fn start(log: PathBuf, command: &Command, limit: Duration) -> Result<Self> {
        let file = File::create(&log)?;
        let child = Command::new("timeout")
            .args(["--foreground", "--kill-after=10", &limit.as_secs_f64().to_string()])
            .arg(command.get_program())
            .args(command.get_args())
            .envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))))
            .stdin(Stdio::null())
            .stdout(file.try_clone()?)
            .stderr(file)
            .spawn()
            .context("cannot run `timeout`; install coreutils")?;
        Ok(Self { child, log })
    }

    /// What it has printed so far.
    pub fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// Whether it is still running.
    pub fn is_running(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    /// Waits for it to succeed, and returns what it printed.
    pub fn wait(&mut self) -> Result<String> {
        match self.child.wait()? {
            status if status.success() => Ok(self.output()),
            status if status.code() == Some(TIMED_OUT) => Err(self.failure("timed out")),
            status => Err(self.failure(&format!("ended with {status}"))),
        }
    }

    /// Sends SIGTERM, which it must answer by succeeding, and returns what it printed.
    pub fn stop(&mut self) -> Result<String> {
        if !self.is_running() {
            return Err(self.failure("ended before it was told to"));
        }
        self.terminate()?;
        self.wait()
    }

    /// An error that shows the end of the log.
    pub(super) fn failure(&self, cause: &str) -> Error {
        let output = self.output();
        let lines: Vec<_> = output.lines().collect();
        let tail = lines[lines.len().saturating_sub(LINES_SHOWN)..].join("\n    ");
        let label = self.log.file_stem().unwrap_or_default().display();
        anyhow!("{label}: {cause}\n  the end of {}:\n    {tail}", self.log.display())
    }

    fn terminate(&mut self) -> Result<ExitStatus> {
        kill_process(Pid::from_child(&self.child), Signal::TERM)?;
        Ok(self.child.wait()?)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.is_running() {
            let _ = self.terminate();
        }
    }
}
