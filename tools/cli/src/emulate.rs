//! `hcakit emulate`: emulated adapters on one switch, served over vfio-user.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use hcakit::DeviceSpec;
use hcakit::emu::{Fabric, InfinibandSwitch, LinkType, Report, Spec, SubnetManager};
use hcakit_model_server::Server;
use serde_json::json;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::output::{Output, wrong_call};

#[derive(Debug, Args)]
pub struct Arguments {
    /// Where the sockets go: N.sock for the Nth adapter, and wire.sock for further switch ports
    #[arg(long)]
    dir: PathBuf,
    /// Who activates InfiniBand ports
    #[arg(long, value_enum, ignore_case = true, default_value_t = Manager::Auto)]
    sm: Manager,
    /// The adapters, each as [emu:]FAMILY[,key=value...]
    #[arg(required = true, value_name = "SPEC", value_parser = spec)]
    specs: Vec<Spec>,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Manager {
    /// The switch, until another subnet manager configures it
    Auto,
    /// Only a real subnet manager, such as OpenSM
    External,
}

fn spec(text: &str) -> hcakit::Result<Spec> {
    match text.parse()? {
        DeviceSpec::Emulated(spec) => Ok(spec),
        DeviceSpec::Host(bare) => bare.parse(),
    }
}

pub fn run(Arguments { dir, sm, specs }: &Arguments, output: &Output) -> Result<()> {
    output.mark_emulated();
    let link = specs[0].model.link;
    if specs.iter().any(|spec| spec.model.link != link) {
        wrong_call!("the adapters share one switch, so give them all the same link=");
    }
    // From the first socket on, a signal must lead to its removal.
    let mut signals = Signals::new([SIGINT, SIGTERM, SIGHUP])?;
    fs::create_dir_all(dir).with_context(|| format!("cannot create {dir:?}"))?;

    let fabric = Fabric::threaded()?;
    if link == LinkType::InfiniBand {
        fabric.add_switch(InfinibandSwitch::new(match sm {
            Manager::Auto => SubnetManager::BuiltIn,
            Manager::External => SubnetManager::External,
        }));
    }
    let wire = dir.join("wire.sock");
    fabric.listen(&wire, link)?;
    output.line(format_args!("emulated {link} switch at {}", wire.display()));
    let mut servers = Vec::new();
    for (index, spec) in specs.iter().enumerate() {
        let socket = dir.join(format!("{index}.sock"));
        servers.push((Server::start(spec.plug(&fabric)?, &socket)?, socket.clone()));
        output.line(format_args!("emulated adapter {index} at {}", socket.display()));
    }
    output.announce("ready; Ctrl-C stops");
    signals.forever().next();

    let mut adapters = Vec::new();
    let mut clean = true;
    for (index, (server, socket)) in servers.into_iter().enumerate() {
        let report = server.stop();
        output.line(format_args!("emulated adapter {index}: {report}"));
        clean &= report.is_clean();
        let Report { violations, violation_count, firmware_pages, pages_at_reset } = report;
        adapters.push(json!({
            "socket": socket.to_string_lossy(),
            "violations": violations,
            "violation_count": violation_count,
            "leaked_firmware_pages": firmware_pages + pages_at_reset,
        }));
    }
    output.set("adapters", adapters);
    ensure!(clean, "a driver broke an adapter's rules, or did not take its firmware pages back");
    Ok(())
}
