//! Everything that `cargo xtask test` does before the lab.

use anyhow::Result;
use xshell::cmd;

/// Checks format, lints and documentation, and runs the tests.
pub fn run() -> Result<()> {
    let sh = crate::shell()?;
    cmd!(sh, "cargo fmt --all --check").run()?;
    cmd!(sh, "cargo clippy --workspace --all-targets -- -D warnings").run()?;
    // Clippy has checked everything else.
    cmd!(sh, "cargo check --package hcakit --no-default-features").run()?;
    cmd!(sh, "cargo doc --no-deps").env("RUSTDOCFLAGS", "-D warnings").run()?;
    // Apart, each of these shares its dependencies with another build: the lab's programs, and this
    // program.
    cmd!(sh, "cargo test").run()?;
    cmd!(sh, "cargo test --package xtask --lib").run()?;
    Ok(())
}
