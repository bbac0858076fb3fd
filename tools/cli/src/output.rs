//! Reports, errors and the exit code.

use std::cell::{Cell, RefCell};
use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use serde::Serialize;
use serde_json::{Map, Value};

/// A mistake in the call, as opposed to a failure of what was called for.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct WrongCall(pub String);

/// Where a command reports: text as it goes, or one JSON object at its end.
#[derive(Debug)]
pub struct Output {
    json: Option<RefCell<Map<String, Value>>>,
    emulated: Cell<bool>,
}

impl Output {
    pub fn new(json: bool) -> Self {
        Self { json: json.then(RefCell::default), emulated: Cell::new(false) }
    }

    /// Records that the report is about an emulated adapter.
    pub fn mark_emulated(&self) {
        self.emulated.set(true);
    }

    /// Prints a line of the human-readable report.
    pub fn line(&self, text: impl Display) {
        if self.json.is_none() {
            let _ = writeln!(io::stdout(), "{text}");
        }
    }

    /// Tells the user something that is no part of the report.
    pub fn note(&self, text: impl Display) {
        let _ = writeln!(io::stderr(), "{text}");
    }

    /// Sets a member of the JSON report.
    pub fn set(&self, key: &str, value: impl Serialize) {
        if let Some(json) = &self.json {
            json.borrow_mut().insert(key.into(), serde_json::json!(value));
        }
    }

    /// Ends the report with the command's outcome.
    pub fn finish(self, outcome: Result<()>) -> ExitCode {
        self.set("emulated", self.emulated.get());
        self.set("ok", outcome.is_ok());
        if let Err(error) = &outcome {
            self.set("error", format!("{error:#}"));
            self.note(format_args!("error: {error:#}"));
        }
        if let Some(json) = self.json {
            let _ = writeln!(io::stdout(), "{:#}", Value::Object(json.into_inner()));
        }
        match outcome {
            Ok(()) => ExitCode::SUCCESS,
            Err(error) if error.is::<WrongCall>() => ExitCode::from(2),
            Err(_) => ExitCode::FAILURE,
        }
    }
}
