//! The rest of the verbs, behind vfio-pci, against Linux's Soft-RoCE and its UDP sockets.

use anyhow::Result;

use super::rxe::run_beside_rxe;
use super::verbs_udp;
use crate::lab::Lab;

pub fn run(lab: &Lab) -> Result<()> {
    let wire = lab.folder().join("wire.pcap");
    let clean = format!("emu:mlx5,pcap={}", wire.display());
    let specs = [&clean, "emu:mlx5,loss=0.1,duplicate=0.1,seed=1", "emu:mlx5,corrupt=1"];
    run_beside_rxe(lab, "verbs.sh", &specs)?;
    verbs_udp::check(lab, &wire)
}
