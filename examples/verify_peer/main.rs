//! Exchanges each kind of traffic with a peer, in both directions at once, and checks every byte.
//!
//! The peer is `tools/xtask/scenarios/verbs_peer.py`, which runs on any adapter that libibverbs has.
//! Each kind, at each MTU, has a TCP connection that goes like this:
//!
//! 1. This end names the kind and its operations, in words after a byte of length.
//! 2. For each queue pair, each end sends its `Endpoint` and its region's `Remote`, this one first.
//! 3. This end announces a round with its size. Each end fills its source, posts its receives, and
//!    sends a byte.
//! 4. Each end carries out the operations on the other, and sends a byte.
//! 5. Each end checks what arrived, and the peer sends 1 if all was well.

mod connection;
mod kind;
mod round;

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Parser;
use hcakit::{Adapter, Mtu, OpenOptions, Psn};

use crate::connection::Connection;
use crate::kind::Kind;

const PATIENCE: Duration = Duration::from_secs(60);

/// Exchanges verified traffic with verbs_peer.py.
#[derive(Parser)]
struct Arguments {
    /// A PCI address, an interface name or emu:mlx5,wire=SOCKET
    #[arg(short, long)]
    device: String,
    /// The port's IP address
    #[arg(short, long)]
    address: IpAddr,
    /// The kinds of traffic
    #[arg(short, long, value_delimiter = ',', default_value = "rc", ignore_case = true)]
    kinds: Vec<Kind>,
    /// The sizes to exchange, up to 1 MiB. A datagram is cut to the MTU, and an atomic has 8 bytes
    #[arg(short, long, value_delimiter = ',', default_value = "0,1,4096,1048576",
          value_parser = clap::value_parser!(u32).range(..=round::AREA as i64))]
    sizes: Vec<u32>,
    /// The path MTUs, each of which gets a connection
    #[arg(short, long, value_delimiter = ',', default_value = "1024")]
    mtus: Vec<Mtu>,
    /// The first PSN of both ends, instead of a random one
    #[arg(long)]
    psn: Option<Psn>,
    /// The peer, as HOST:PORT
    peer: String,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let options = OpenOptions {
        ethernet_mtu: arguments.mtus.iter().any(|mtu| mtu.bytes() > 1024).then_some(4200),
        addresses: vec![arguments.address.into()],
        ..OpenOptions::default()
    };
    let adapter = options.open(&arguments.device)?;
    adapter.wait_for_port(PATIENCE)?;
    for &kind in &arguments.kinds {
        for &mtu in &arguments.mtus {
            converse(&adapter, &arguments, kind, mtu)?;
        }
    }
    for counter in adapter.counters()? {
        println!("{} {}", counter.name, counter.value);
    }
    Ok(())
}

fn converse(adapter: &Adapter, arguments: &Arguments, kind: Kind, mtu: Mtu) -> Result<()> {
    let mut connection = Connection::open(adapter, arguments, kind, mtu)?;
    let control = connection.controls[0].clone();
    let first_psn = control.endpoint()?.psn;
    for (turn, &size) in arguments.sizes.iter().enumerate() {
        let size = match kind {
            Kind::Atomic => 8,
            Kind::Ud | Kind::Multicast => size.min(mtu.bytes()),
            Kind::Rc | Kind::Uc | Kind::Srq => size,
        };
        let round = format!("{size} bytes at MTU {} ({kind:?})", mtu.bytes());
        round::play(&mut connection, turn, size).with_context(|| format!("{round} failed"))?;
        println!("verified {round}");
    }
    let status = control.query()?;
    println!("PSNs went from {first_psn} to {} and {}", status.send_psn, status.receive_psn);
    Ok(())
}
