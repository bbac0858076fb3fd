//! Linux's own drivers on Ethernet models, against each other and against Soft-RoCE.

use std::collections::BTreeSet;
use std::fs;

use anyhow::{Result, ensure};

use crate::lab::Lab;

/// RC's sends, writes, reads and acknowledgement; UC's sends; and UD's send.
const OPCODES: [u8; 15] = [0, 1, 2, 4, 6, 7, 8, 12, 13, 14, 15, 17, 32, 34, 100];

pub fn run(lab: &Lab) -> Result<()> {
    let words: u32 = if lab.full() { 2 << 20 } else { 256 << 10 };
    let data = (0..words).flat_map(|n| n.wrapping_mul(0x9e37_79b9).to_le_bytes());
    fs::write(lab.share().join("data"), data.collect::<Vec<_>>())?;

    let capture = lab.folder().join("near.pcap").to_string_lossy().into_owned();
    let emulator = lab.emulate(&[&format!("emu:mlx5,pcap={capture}"), "emu:mlx5"])?;
    let guest = |role: &str, adapter| {
        let guest = lab.guest("linux-mlx5-roce.sh").named(role).env("ROLE", role);
        let guest = guest.adapter(emulator.adapter(adapter));
        // A second processor brings a second receive queue, and an IOMMU shows stray DMA.
        if lab.full() { guest.cpus(2).iommu() } else { guest }
    };
    let near = guest("near", 0).start()?;
    guest("far", 1).nic(emulator.wire()).run()?;
    near.wait()?;
    emulator.stop()?;

    check_capture(lab, &capture)
}

fn check_capture(lab: &Lab, capture: &str) -> Result<()> {
    let options = "-oip.check_checksum:TRUE -otcp.check_checksum:TRUE -Tfields \
        -einfiniband.bth.opcode -eip.checksum.status -etcp.checksum.status -e_ws.malformed";
    let arguments = ["-r", capture].into_iter().chain(options.split(' '));
    let mut seen = BTreeSet::new();
    for (index, line) in lab.tshark(arguments)?.lines().enumerate() {
        let columns: Vec<&str> = line.split('\t').collect();
        // A status of 1 is a good checksum. TCP's payloads are no protocol, whatever tshark guesses.
        let sound = matches!(columns[..], [_, "" | "1", "1", _] | [_, "" | "1", "", ""]);
        ensure!(sound, "tshark finds frame {} of {capture} damaged: {line}", index + 1);
        seen.extend(columns[0].parse::<u8>());
    }
    let missing: Vec<_> = OPCODES.iter().filter(|opcode| !seen.contains(opcode)).collect();
    ensure!(missing.is_empty(), "{capture} lacks the opcodes {missing:?}");
    Ok(())
}
