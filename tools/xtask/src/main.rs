//! `cargo xtask`: the checks and the lab of hcakit.

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use xtask::{checks, compare, scenarios};

/// The checks and the lab of hcakit.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Check format, lints and documentation, run the tests, then every lab scenario.
    Test,
    /// Run a lab scenario, or list them.
    Lab {
        /// The scenario.
        name: Option<String>,
        /// Run its long form.
        #[arg(long, requires = "name")]
        full: bool,
    },
    /// Time post and poll beside libmlx5 and UCX. PREFIX names a folder that has newer ones.
    Compare(compare::Options),
}

fn main() -> ExitCode {
    let result = run(Task::parse()).inspect_err(|error| eprintln!("xtask: {error:#}"));
    if result.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn run(task: Task) -> Result<()> {
    match task {
        Task::Compare(options) => compare::run(&options),
        Task::Test => checks::run().and_then(|()| scenarios::run(scenarios::ALL, false)),
        Task::Lab { name: Some(name), full } => scenarios::run(&[scenarios::find(&name)?], full),
        Task::Lab { name: None, .. } => {
            scenarios::list();
            Ok(())
        }
    }
}
