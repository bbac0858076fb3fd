//! Reports, errors and the exit code.

use std::cell::{Cell, RefCell};
use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

use anyhow::Result;
use hcakit::{Error, hal};
use serde::Serialize;
use serde_json::{Map, Value, json};

const WRONG_CALL: u8 = 2;

/// A mistake in the call, as opposed to a failure of what was called for.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct WrongCall(pub String);

/// Returns a [`WrongCall`] with a formatted message.
macro_rules! wrong_call {
    ($($message:tt)*) => {
        return Err($crate::output::WrongCall(format!($($message)*)).into())
    };
}
pub(crate) use wrong_call;

fn is_wrong_call(error: &anyhow::Error) -> bool {
    use hal::Error::{Ambiguous, BadAddress, VirtualInterface};
    error.is::<WrongCall>()
        || matches!(
            error.downcast_ref(),
            Some(
                Error::Limit { .. }
                    | Error::Host(BadAddress { .. } | Ambiguous { .. } | VirtualInterface(_))
            )
        )
}

/// Keeps text from a peer, an adapter or a file name from steering the terminal.
fn printable(text: impl Display) -> String {
    text.to_string()
        .replace(|character: char| character.is_control() && character != '\n', "\u{fffd}")
}

/// Where a command reports: text as it goes, or one JSON object at its end.
#[derive(Debug)]
pub struct Output {
    json: Option<RefCell<Map<String, Value>>>,
    emulated: Cell<bool>,
    unwritten: Cell<Option<io::ErrorKind>>,
}

impl Output {
    pub fn new(json: bool) -> Self {
        Self { json: json.then(RefCell::default), emulated: false.into(), unwritten: None.into() }
    }

    /// Records that an emulated adapter has a part in the report.
    pub fn mark_emulated(&self) {
        self.emulated.set(true);
    }

    pub fn is_emulated(&self) -> bool {
        self.emulated.get()
    }

    fn print(&self, text: impl Display) {
        // A reader that has left wants no more, and the exit code still tells the outcome.
        if let Err(error) = writeln!(io::stdout(), "{text}")
            && error.kind() != ErrorKind::BrokenPipe
        {
            self.unwritten.set(Some(error.kind()));
        }
    }

    fn complain(text: impl Display) {
        let _ = writeln!(io::stderr(), "{}", printable(text));
    }

    /// Prints a line of the human-readable report.
    pub fn line(&self, text: impl Display) {
        if self.json.is_none() {
            self.print(printable(text));
        }
    }

    /// Prints a line that cannot wait for the JSON report, beside which it goes to standard error.
    pub fn announce(&self, text: impl Display) {
        if self.json.is_some() { Self::complain(text) } else { self.line(text) }
    }

    /// Sets a member of the JSON report.
    pub fn set(&self, key: &str, value: impl Serialize) {
        if let Some(members) = &self.json {
            members.borrow_mut().insert(key.into(), json!(value));
        }
    }

    /// Adds to a list in the JSON report.
    pub fn push(&self, key: &str, value: impl Serialize) {
        if let Some(members) = &self.json
            && let Value::Array(list) = members.borrow_mut().entry(key).or_insert(json!([]))
        {
            list.push(json!(value));
        }
    }

    fn print_json(&self, error: Option<String>) {
        self.set("emulated", self.emulated.get());
        self.set("ok", error.is_none());
        self.set("error", error);
        if let Some(members) = &self.json {
            self.print(format_args!("{:#}", Value::Object(members.take())));
        }
    }

    /// Ends a call that could not be parsed.
    pub fn refuse(self, error: &clap::Error) -> ExitCode {
        let _ = error.print();
        self.print_json(Some(error.to_string().trim_start_matches("error: ").trim().into()));
        ExitCode::from(WRONG_CALL)
    }

    /// Ends the report with the command's outcome.
    pub fn finish(self, outcome: Result<()>) -> ExitCode {
        self.print_json(outcome.as_ref().err().map(|error| format!("{error:#}")));
        let unwritten = |cause| Err(anyhow::anyhow!("cannot write the report: {cause}"));
        let Err(error) = outcome.and(self.unwritten.get().map_or(Ok(()), unwritten)) else {
            return ExitCode::SUCCESS;
        };
        Self::complain(format_args!("error: {error:#}"));
        if is_wrong_call(&error) { ExitCode::from(WRONG_CALL) } else { ExitCode::FAILURE }
    }
}
