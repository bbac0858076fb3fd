//! The checks and the lab of hcakit. `docs/lab.md` shows how to write a scenario.

use std::path::Path;

use anyhow::Result;
use xshell::Shell;

pub mod checks;
pub mod compare;
pub mod lab;
pub mod scenarios;

/// The root of the repository.
pub fn workspace() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."))
}

/// A shell at the root of the repository.
pub fn shell() -> Result<Shell> {
    let shell = Shell::new()?;
    shell.change_dir(workspace());
    Ok(shell)
}
