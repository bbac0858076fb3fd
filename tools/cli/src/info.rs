//! `hcakit info`: what an adapter is, and what it can do.

use std::fmt::Display;
use std::time::Duration;

use anyhow::Result;
use hcakit::{AdapterInfo, Error, PortInfo};
use indicatif::HumanBytes;

use crate::device::Selection;
use crate::output::Output;

/// Opening resets the link, which would otherwise always be shown as down.
const TIME_TO_SETTLE: Duration = Duration::from_secs(5);

pub fn run(selection: &Selection, output: &Output) -> Result<()> {
    let device = selection.choose("info", output)?.open(output)?;
    let info = device.adapter.info();
    output.set("adapter", info);
    output.line(device.title());
    show_adapter(info, output);

    let port = match device.adapter.wait_for_port(TIME_TO_SETTLE) {
        Err(Error::Timeout { .. }) => device.adapter.port()?,
        port => port?,
    };
    output.set("port", &port);
    output.line(format_args!("\nPort ({:?})", info.link_layer));
    show_port(&port, output);
    device.close()
}

/// Shows a fact, if the adapter has it.
fn fact(output: &Output, label: &str, value: Option<impl Display>) {
    if let Some(value) = value {
        output.line(format_args!("  {label:<20}{value}"));
    }
}

fn show_adapter(info: &AdapterInfo, output: &Output) {
    let show = |label, value: &dyn Display| fact(output, label, Some(value));
    let AdapterInfo { vendor_id, device_id, features, limits, .. } = info;
    let function = if info.virtual_function { "virtual" } else { "physical" };
    show("driver", &info.family);
    show("PCI id", &format!("{vendor_id:04x}:{device_id:04x}, {function} function"));
    show("firmware", &info.firmware);
    show("board id", &info.board_id);
    show("node GUID", &info.node_guid);
    fact(output, "NUMA node", info.numa_node);
    let megahertz = f64::from(info.clock_khz) / 1e3;
    fact(output, "clock", (info.clock_khz > 0).then(|| format!("{megahertz} MHz")));
    show("posting", &info.push);
    let features = [
        ("RC", true),
        ("UC", features.unreliable_connected),
        ("UD", features.datagrams),
        ("SRQ", features.shared_receive_queues),
        ("atomics", features.atomics),
        ("raw Ethernet", features.raw_ethernet),
        ("loopback without a link", features.loopback_without_link),
    ];
    let present = features.into_iter().filter_map(|(name, has)| has.then_some(name));
    show("features", &present.collect::<Vec<_>>().join(", "));

    output.line("\nLimits");
    show("queue pairs", &limits.queue_pairs);
    show("queue depth", &format!("{} sends, {} receives", limits.send_depth, limits.receive_depth));
    show("completion entries", &limits.completion_entries);
    show(
        "message",
        &format!("{}, in {} parts", HumanBytes(limits.message_bytes.into()), limits.parts),
    );
    show(
        "inline data",
        &format!("{} bytes, {} on UD", limits.inline_bytes, limits.datagram_inline_bytes),
    );
    show("reads in flight", &limits.read_depth);
}

fn show_port(port: &PortInfo, output: &Output) {
    fact(output, "state", Some(state(port)));
    fact(output, "path MTU", Some(port.mtu));
    fact(output, "Ethernet MTU", port.ethernet_mtu);
    fact(output, "MAC", port.mac);
    fact(output, "LID", port.lid);
    fact(output, "SM LID", port.sm_lid);
    for (index, gid) in port.gids.iter().enumerate() {
        fact(output, &format!("GID {index}"), Some(gid));
    }
}

/// A port's state and speed, in words.
pub fn state(port: &PortInfo) -> String {
    let speed = port.speed_mbps.map(|speed| format!(" at {} Gb/s", f64::from(speed) / 1e3));
    format!("{:?}", port.state).to_lowercase() + &speed.unwrap_or_default()
}
