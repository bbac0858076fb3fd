//! Joins InfiniBand multicast groups, lists the subnet's, and sends itself a datagram through one:
//! `cargo run --example multicast -- [-d DEVICE] [--stay] [GID...]`.

use std::io;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Parser;
use hcakit::{
    Completion, DATAGRAM_HEADER, Gid, Inline, Networked, PostDatagram, Qkey, QpOptions, Qpn,
    Request, Wake,
};

const PATIENCE: Duration = Duration::from_secs(30);
const GREETING: &[u8] = b"hello, group";

#[derive(Parser)]
struct Arguments {
    /// The adapter
    #[arg(short, long, default_value = "emu:mlx5,link=ib")]
    device: String,
    /// Stay in the groups until the standard input ends
    #[arg(long)]
    stay: bool,
    /// The groups, which are made if need be
    #[arg(default_value = "ff12:4843::1")]
    groups: Vec<Gid>,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let adapter = hcakit::open(&arguments.device)?;
    let port = adapter.wait_for_port(PATIENCE)?;
    let network = adapter.network()?;

    let join = |gid: &Gid| network.join_infiniband_group(*gid, Some(Qkey(0x1234)));
    let members = arguments.groups.iter().map(join).collect::<Result<Vec<_>, _>>()?;
    for group in network.infiniband_groups()? {
        println!("group {} has the LID {}", group.route.peer.gid, group.route.peer.lid);
    }

    // The subnet brings the traffic to the port, and the adapter to each queue pair that joins.
    let group = members[0].group()?;
    let (domain, mut cq) = (adapter.domain()?, adapter.completion_queue(1024)?);
    let options = QpOptions { qkey: group.qkey, pkey: group.route.pkey, ..QpOptions::default() };
    let mut qp = domain.datagram_pair(cq.handle(), cq.handle(), &options)?;
    qp.control.join(group.route.peer.gid, group.route.peer.lid)?;
    let mut pool = domain.pool(128, DATAGRAM_HEADER + group.mtu.bytes() as usize)?;
    qp.receive.lend(&mut pool)?;
    let everyone = domain.destination(group.route, Qpn::MULTICAST, group.qkey)?;
    qp.send.send_to(Inline(GREETING), &everyone, Request::silent(0))?;

    let mut heard = false;
    while !heard {
        ensure!(cq.wait(Wake::Any, Some(PATIENCE))?, "the datagram did not come back");
        cq.poll_each(16, |completion| {
            heard |= matches!(completion, Completion::Lent(_, data) if data.ends_with(GREETING));
        });
    }
    println!("ready: {} heard itself in {}", port.gids[0], group.route.peer.gid);
    if arguments.stay {
        io::copy(&mut io::stdin(), &mut io::sink())?;
    }
    for counter in network.counters().iter().filter(|counter| counter.value > 0) {
        println!("{} {}", counter.name, counter.value);
    }
    Ok(())
}
