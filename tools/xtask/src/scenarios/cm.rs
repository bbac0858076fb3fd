//! Connections by address, against Linux's connection manager.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};

use super::rxe::run_beside_rxe;
use crate::lab::Lab;

const OURS: [&str; 3] = ["10.0.0.2", "fd00::2", "10.0.7.2"];
/// REQ, REP, RTU and DREQ. Which end sends a DREP depends on which is the first to close.
const MESSAGES: [&str; 4] = ["0x0010", "0x0013", "0x0014", "0x0015"];
const RPING_PORT: &str = "0x1c06";

pub fn run(lab: &Lab) -> Result<()> {
    super::cm_ib::run(lab)?;
    super::sdp::check(lab)?;
    let capture = lab.folder().join("wire.pcap").to_string_lossy().into_owned();
    run_beside_rxe(lab, "cm.sh", &[&format!("emu:mlx5,pcap={capture}")])?;
    check_capture(lab, &capture)
}

/// tshark must find each message from each of our addresses, and that address inside each REQ.
fn check_capture(lab: &Lab, capture: &str) -> Result<()> {
    let options = "-Yinfiniband.mad.mgmtclass==7 -Tfields -eip.src -eipv6.src \
        -einfiniband.mad.attributeid -einfiniband.cm.req.ip_cm.sip4 -einfiniband.cm.req.ip_cm.sip6 \
        -einfiniband.cm.req.serviceid.dport -e_ws.malformed";
    let mut seen = BTreeSet::new();
    for line in lab.tshark(["-r", capture].into_iter().chain(options.split(' ')))?.lines() {
        let [v4, v6, message, inner_v4, inner_v6, port, ""] = Vec::from_iter(line.split('\t'))[..]
        else {
            bail!("tshark finds a CM message of {capture} malformed: {line}");
        };
        let source = [v4, v6].concat();
        if message != MESSAGES[0] || [inner_v4, inner_v6].concat() == source && port == RPING_PORT {
            seen.insert((source, message.to_owned()));
        }
    }
    for (source, message) in OURS.iter().flat_map(|source| MESSAGES.map(|each| (source, each))) {
        let found = seen.contains(&(source.to_string(), message.to_owned()));
        ensure!(found, "{capture} lacks the CM message {message} from {source}");
    }
    Ok(())
}
