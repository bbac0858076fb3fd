//! tshark decodes captures of known traffic, on each kind of link.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};

use crate::lab::Lab;

const MESSAGES: usize = 10;
const READ_REQUEST: u8 = 12;
const ACKNOWLEDGE: u8 = 17;

/// Arguments of `hcakit perf`, and the opcodes of one message's packets at an MTU of 1024.
const TRAFFIC: [(&str, &[u8]); 8] = [
    ("send-bw -s 0", &[4]),
    ("send-bw -s 3073", &[0, 1, 1, 2]),
    ("write-bw -s 1024", &[10]),
    ("write-bw -s 3073", &[6, 7, 7, 8]),
    ("read-bw -s 1", &[12, 16]),
    ("read-bw -s 3073", &[12, 13, 14, 14, 15]),
    ("atomic-bw -A cmp_and_swap", &[19, 18]),
    ("atomic-bw -A fetch_and_add", &[20, 18]),
];

pub fn run(lab: &Lab) -> Result<()> {
    for link in ["eth", "ib"] {
        for (index, (arguments, packets)) in TRAFFIC.into_iter().enumerate() {
            let label = format!("{link}-{index}");
            let capture = lab.folder().join(format!("{label}.pcap")).to_string_lossy().into_owned();
            let device = format!("emu:mlx5,link={link},pcap={capture}");
            // A timeout of four seconds keeps a busy host from causing retransmissions.
            let call = format!("perf {arguments} -n {MESSAGES} -m 1024 -u 20 -d");
            lab.start(&label, "hcakit", call.split(' ').chain([device.as_str()]))?.wait()?;

            let mut expected = BTreeMap::new();
            packets.iter().for_each(|&opcode| *expected.entry(opcode).or_default() += MESSAGES);
            let mut found = opcodes(lab, &capture)?;
            // Acknowledgements are coalesced, so only their presence is certain.
            let acknowledged = found.remove(&ACKNOWLEDGE).is_some();
            ensure!(
                acknowledged == (packets[0] < READ_REQUEST),
                "{capture} has acknowledgements: {acknowledged}"
            );
            ensure!(found == expected, "{capture} has the opcodes {found:?}, not {expected:?}");
        }
    }
    Ok(())
}

/// Counts the packets of each opcode that are not for QP0, and fails if any packet is malformed.
pub(super) fn opcodes(lab: &Lab, capture: &str) -> Result<BTreeMap<u8, usize>> {
    // Payloads are no protocol, so tshark must not guess at the ones that run over RDMA.
    let options = "-Tfields -einfiniband.bth.opcode -einfiniband.bth.destqp -e_ws.malformed \
        --disable-protocol=rpcordma,smb_direct,iser,nvme-rdma,infiniband_sdp,smc,lnet,fcoib";
    let mut counts = BTreeMap::new();
    for (index, line) in
        lab.tshark(["-r", capture].into_iter().chain(options.split(' ')))?.lines().enumerate()
    {
        let columns: Vec<&str> = line.split('\t').collect();
        let (Ok(opcode), &[_, queue_pair, ""]) = (columns[0].parse(), &columns[..]) else {
            bail!("tshark finds frame {} of {capture} malformed: {line}", index + 1);
        };
        if queue_pair != "0x000000" {
            *counts.entry(opcode).or_default() += 1;
        }
    }
    Ok(counts)
}
