//! The hcakit program.

mod capture;
mod device;
mod emulate;
mod info;
mod list;
mod meeting;
mod output;
mod pattern;
mod perf;
mod ping;
mod selftest;

use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::Result;
use clap::{ArgAction, Parser, Subcommand};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use tracing::Level;

use crate::device::Selection;
use crate::output::{Output, wrong_call};

const EXAMPLES: &str = "\
Examples:
  hcakit selftest -d 3b:00.0
  hcakit perf send-lat -d emu:mlx5
  hcakit perf write-bw -d emu:mlx5,loss=0.01 -a -n 20 --verify
  hcakit ping 192.0.2.1 -d 3b:00.0 --addr 192.0.2.2/24 -C 10
  hcakit capture -d 3b:00.0 -w feed.pcap --udp --dst 239.1.1.1

The exit code is 0 for success, 1 for a failure and 2 for a wrong call.";

/// Drives RDMA adapters from userspace, through VFIO
#[derive(Debug, Parser)]
#[command(name = "hcakit", version, after_help = EXAMPLES)]
struct Call {
    #[command(subcommand)]
    command: Command,
    /// Print the report as JSON
    #[arg(long, global = true, display_order = 100)]
    json: bool,
    /// Log events; -vv also traces each firmware command
    #[arg(short, long, global = true, action = ArgAction::Count, display_order = 100)]
    verbose: u8,
    #[command(flatten)]
    selection: Selection,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// List this host's adapters, without opening any
    List,
    /// Open an adapter, and show what it is and can do
    Info,
    /// Bring an adapter up, and verify loopback traffic that needs no cable
    Selftest,
    /// Measure latency or bandwidth
    Perf(perf::Arguments),
    /// Connect by address, and verify pings with rping or another hcakit
    Ping(ping::Arguments),
    /// Write the Ethernet frames that arrive to a pcap file
    Capture(capture::Arguments),
    /// Serve emulated adapters to QEMU over vfio-user, until interrupted
    Emulate(emulate::Arguments),
}

fn main() -> ExitCode {
    let call = match Call::try_parse() {
        Ok(call) => call,
        Err(error) if error.use_stderr() => {
            let json = std::env::args_os().any(|argument| argument == "--json");
            return Output::new(json).refuse(&error);
        }
        Err(help) => help.exit(),
    };
    tracing_subscriber::fmt()
        .with_max_level([Level::WARN, Level::DEBUG, Level::TRACE][usize::from(call.verbose.min(2))])
        .with_timer(tracing_subscriber::fmt::time::uptime())
        .with_target(false)
        .with_writer(std::io::stderr)
        .log_internal_errors(false)
        .init();
    let output = Output::new(call.json);
    let outcome = run(&call, &output);
    output.finish(outcome)
}

/// A flag that SIGINT, SIGTERM and SIGHUP set from now on, instead of ending the process.
fn stop_on_signals() -> Result<Arc<AtomicBool>> {
    let stop = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        signal_hook::flag::register(signal, stop.clone())?;
    }
    Ok(stop)
}

fn run(Call { command, selection, .. }: &Call, output: &Output) -> Result<()> {
    match command {
        Command::List | Command::Emulate(_) if selection.names_a_device() => {
            wrong_call!("this command opens no adapter, so leave -d out")
        }
        Command::List => list::run(&selection.sysfs(), output),
        Command::Capture(arguments) => capture::run(arguments, selection, output),
        _ if selection.has_a_vlan_without_addresses() => {
            wrong_call!("--vlan says where the port's addresses are, so add --addr")
        }
        Command::Info => info::run(selection, output),
        Command::Selftest => selftest::run(selection, output),
        Command::Perf(arguments) => perf::run(arguments, selection, output),
        Command::Ping(arguments) => ping::run(arguments, selection, output),
        Command::Emulate(arguments) => emulate::run(arguments, output),
    }
}
