//! The hcakit program.

mod emulate;
mod output;

use std::process::ExitCode;

use clap::{ArgAction, Parser, Subcommand};
use tracing::Level;

use crate::output::Output;

/// Drives RDMA adapters from userspace, through VFIO.
#[derive(Debug, Parser)]
#[command(name = "hcakit", version)]
struct Call {
    #[command(subcommand)]
    command: Command,
    /// Print the report as JSON
    #[arg(long, global = true)]
    json: bool,
    /// Say what happens; twice, also trace each firmware command
    #[arg(short, long, global = true, action = ArgAction::Count)]
    verbose: u8,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Serve emulated adapters to QEMU over vfio-user, until interrupted
    Emulate(emulate::Arguments),
}

fn main() -> ExitCode {
    let call = Call::parse();
    let level = [Level::WARN, Level::DEBUG, Level::TRACE][usize::from(call.verbose.min(2))];
    tracing_subscriber::fmt().with_max_level(level).with_writer(std::io::stderr).init();
    let output = Output::new(call.json);
    let outcome = match &call.command {
        Command::Emulate(arguments) => emulate::run(arguments, &output),
    };
    output.finish(outcome)
}
