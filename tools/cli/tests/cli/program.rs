//! Running the program.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, ChildStderr, Command, Output, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

pub const DATA_TESTS: [&str; 6] =
    ["send-lat", "send-bw", "write-lat", "write-bw", "read-lat", "read-bw"];

pub fn command(call: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_hcakit"));
    command.args(call.split_whitespace()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

#[derive(Debug)]
pub struct Ended {
    pub call: String,
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

pub fn run(call: &str) -> Ended {
    let Output { status, stdout, stderr } = command(call).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ended { call: call.into(), code: status.code(), stdout: text(stdout), stderr: text(stderr) }
}

/// The JSON report of a call that must succeed.
#[track_caller]
pub fn report(call: &str) -> Value {
    run(&format!("{call} --json")).json(0)
}

impl Ended {
    #[track_caller]
    pub fn exits(&self, code: i32) -> &Self {
        let Self { call, stdout, stderr, .. } = self;
        assert_eq!(self.code, Some(code), "hcakit {call}\n{stdout}{stderr}");
        self
    }

    #[track_caller]
    pub fn prints(&self, words: &str) -> &Self {
        assert!(self.stdout.contains(words), "no {words:?} in {self:#?}");
        self
    }

    #[track_caller]
    pub fn complains(&self, words: &str) -> &Self {
        assert!(self.stderr.contains(words), "no {words:?} in {self:#?}");
        self
    }

    /// Checks the exit code and the members that every report has.
    #[track_caller]
    pub fn json(&self, code: i32) -> Value {
        let report: Value = serde_json::from_str(&self.exits(code).stdout).unwrap();
        assert!(report["emulated"].is_boolean(), "{report}");
        assert_eq!(report["ok"], code == 0, "{report}");
        assert_eq!(report["error"].is_string(), code != 0, "{report}");
        report
    }
}

/// A member of each of a perf report's results.
#[track_caller]
pub fn column(report: &Value, key: &str) -> Vec<u64> {
    report["results"].as_array().unwrap().iter().map(|row| row[key].as_u64().unwrap()).collect()
}

/// A call with `--json` that runs in the background, and is killed if its test fails.
pub struct Running {
    call: String,
    child: Child,
    stderr: BufReader<ChildStderr>,
}

impl Running {
    pub fn start(call: &str) -> Self {
        let mut child = command(call).arg("--json").spawn().unwrap();
        Self { call: call.into(), stderr: BufReader::new(child.stderr.take().unwrap()), child }
    }

    /// Waits for a line on standard error with these words, and gives the rest of it.
    pub fn awaits(&mut self, words: &str) -> String {
        let mut said = String::new();
        while !said.contains(words) {
            let length = self.stderr.read_line(&mut said).unwrap();
            assert!(length > 0, "hcakit {} ended with: {said}", self.call);
        }
        said.split_once(words).unwrap().1.trim().into()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn wait(mut self) -> Ended {
        let (mut stdout, mut stderr) = (String::new(), String::new());
        self.stderr.read_to_string(&mut stderr).unwrap();
        self.child.stdout.take().unwrap().read_to_string(&mut stdout).unwrap();
        Ended { call: self.call.clone(), code: self.child.wait().unwrap().code(), stdout, stderr }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

/// A running `hcakit emulate`, and the folder with its sockets.
pub fn emulator(specs: &str) -> (Running, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let mut running = Running::start(&format!("emulate --dir {} {specs}", folder.path().display()));
    running.awaits("ready");
    (running, folder)
}
