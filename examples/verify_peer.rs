//! Exchanges sends, writes and reads with a peer, in both directions at once, and checks every byte.
//!
//! The peer is `tools/xtask/scenarios/verbs_peer.py`, which runs on any adapter that libibverbs has.
//! Over TCP, each connection goes like this:
//!
//! 1. Each end sends its `Endpoint` and its region's `Remote`, this one first.
//! 2. This end announces a round with its size. Each end fills its source, posts a receive, and
//!    sends a byte.
//! 3. Each end sends and writes its source to the other, reads the other's, and sends a byte.
//! 4. Each end checks what arrived, and the peer sends 1 if all was well.

use std::error::Error;
use std::io::{Read, Write};
use std::net::{IpAddr, TcpStream};
use std::time::Duration;

use clap::Parser;
use hcakit::{
    Access, Adapter, Completion, CompletionQueue, ConnectOptions, Endpoint, Mtu, OpenOptions, Post,
    Psn, QpOptions, Region, Remote, Request, SendQueue, Wake,
};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const PATIENCE: Duration = Duration::from_secs(60);

/// A region has four areas: the source, and then what arrives by each operation.
const AREA: usize = 1 << 20;
const SENT: usize = AREA;
const WRITTEN: usize = 2 * AREA;
const READ: usize = 3 * AREA;

/// Exchanges verified sends, writes and reads with verbs_peer.py.
#[derive(Parser)]
struct Arguments {
    /// A PCI address, an interface name or emu:mlx5,wire=SOCKET
    #[arg(short, long)]
    device: String,
    /// The port's IP address
    #[arg(short, long)]
    address: IpAddr,
    /// The sizes to exchange, up to 1 MiB
    #[arg(short, long, value_delimiter = ',', default_value = "0,1,4096,1048576",
          value_parser = clap::value_parser!(u32).range(..=AREA as i64))]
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
    for &mtu in &arguments.mtus {
        converse(&adapter, &arguments, mtu)?;
    }
    for counter in adapter.counters()? {
        println!("{} {}", counter.name, counter.value);
    }
    Ok(())
}

fn converse(adapter: &Adapter, arguments: &Arguments, mtu: Mtu) -> Result<()> {
    let (domain, mut cq) = (adapter.domain()?, adapter.completion_queue(1024)?);
    let options = QpOptions { first_psn: arguments.psn, ..QpOptions::default() };
    let mut qp = domain.queue_pair(cq.handle(), cq.handle(), &options)?;
    let region = domain.region(4 * AREA, Access::READ | Access::WRITE)?;

    let mut socket = TcpStream::connect(&arguments.peer)?;
    socket.set_nodelay(true).and(socket.set_read_timeout(Some(PATIENCE)))?;
    let own = Endpoint { mtu, ..qp.control.endpoint()? };
    socket.write_all(&[&own.to_bytes()[..], &region.remote().to_bytes()].concat())?;
    let peer = Endpoint::from_bytes(&hear(&mut socket)?)?;
    let remote = Remote::from_bytes(hear(&mut socket)?);
    // A software peer on a busy host can be silent for a long time.
    let ack_timeout = Some(Duration::from_millis(500));
    qp.control.connect(&peer, &ConnectOptions { ack_timeout, ..ConnectOptions::default() })?;

    for (round, &size) in arguments.sizes.iter().enumerate() {
        socket.write_all(&size.to_be_bytes())?;
        let size = size as usize;
        region.write(0, &pattern(2 * round, size))?;
        qp.receive.post(region.span(SENT..SENT + size)?, 0).map_err(|refused| refused.0)?;
        meet(&mut socket)?;
        post_requests(&mut qp.send, &region, remote, size)?;
        let received = complete(&mut cq)?;
        meet(&mut socket)?;

        let (expected, mut found) = (pattern(2 * round + 1, size), vec![0; size]);
        for (operation, start) in [("send", SENT), ("write", WRITTEN), ("read", READ)] {
            region.read(start, &mut found)?;
            if found != expected || received != size {
                return Err(format!("the {operation} of {size} bytes arrived damaged").into());
            }
        }
        if hear(&mut socket)? != [1] {
            return Err(format!("the peer found damage in {size} bytes").into());
        }
        println!("verified {size} bytes at MTU {}", mtu.bytes());
    }
    let status = qp.control.query()?;
    println!("PSNs went from {} to {} and {}", own.psn, status.send_psn, status.receive_psn);
    Ok(())
}

fn post_requests(
    queue: &mut SendQueue,
    region: &Region,
    peer: Remote,
    size: usize,
) -> hcakit::Result<()> {
    let (source, mut batch) = (region.span(..size)?, queue.batch());
    batch.send(source, Request::silent(1))?;
    batch.write(source, peer.offset(WRITTEN as u64), Request::silent(2))?;
    Ok(batch.read(region.span(READ..READ + size)?, peer, Request::signalled(3))?)
}

/// The period is prime, so a packet that lands in another's place shows.
fn pattern(seed: usize, size: usize) -> Vec<u8> {
    (seed..seed + size).map(|at| (at % 251) as u8).collect()
}

fn hear<const N: usize>(socket: &mut TcpStream) -> Result<[u8; N]> {
    let mut bytes = [0; N];
    socket.read_exact(&mut bytes).map_err(|error| format!("the peer has stopped: {error}"))?;
    Ok(bytes)
}

/// Returns once both ends have got here.
fn meet(socket: &mut TcpStream) -> Result<()> {
    socket.write_all(&[0])?;
    hear::<1>(socket).map(drop)
}

/// Waits for the read and the receive, and gives the length of the message.
fn complete(cq: &mut CompletionQueue) -> Result<usize> {
    let (mut completions, mut received, mut failure) = (0, 0, None);
    while completions < 2 && failure.is_none() {
        if !cq.wait(Wake::Any, Some(PATIENCE))? {
            return Err("the peer's message has not arrived".into());
        }
        completions += cq.poll_each(2, |completion| match completion {
            Completion::Scattered(message, _) => received = message.len as usize,
            Completion::Failed(failed, _) => failure = failure.take().or(Some(failed)),
            _ => {}
        });
    }
    failure.map_or(Ok(received), |failure| Err(failure.into()))
}
