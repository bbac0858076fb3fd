//! Plays either end of rdma-core's `ibv_rc_pingpong`, so that a stock Linux host can be the peer.
//!
//! ```sh
//! peer$ ip neighbour add 10.0.0.2 lladdr OUR_MAC dev eth0 && ibv_rc_pingpong -g GID_INDEX
//! here$ rc_pingpong -d 01:00.0 --address 10.0.0.2 --peer-mac PEER_MAC peer.example.com
//! ```
//!
//! The server echoes each message, as the stock one does, and the client checks the echo.

use std::error::Error;
use std::io::{Read, Write};
use std::net::{IpAddr, TcpListener, TcpStream};
use std::time::{Duration, Instant};

use clap::Parser;
use hcakit::{
    Address, Buf, Completion, CompletionQueue, ConnectOptions, Endpoint, Gid, Lid, MacAddr, Mtu,
    OpenOptions, Post, Psn, QpOptions, Qpn, Request, Wake,
};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const PATIENCE: Duration = Duration::from_secs(30);

/// One end of ibv_rc_pingpong. Give both ends the same size, count and MTU.
#[derive(Parser)]
struct Arguments {
    /// A PCI address, an interface name or emu:mlx5,wire=SOCKET
    #[arg(short, long)]
    device: String,
    /// The port's IP address, on Ethernet
    #[arg(short, long)]
    address: Option<IpAddr>,
    /// The peer's MAC address, on Ethernet
    #[arg(long)]
    peer_mac: Option<MacAddr>,
    /// The bytes in a message
    #[arg(short, long, default_value_t = 4096)]
    size: usize,
    /// The number of round trips
    #[arg(short = 'n', long, default_value_t = 1000)]
    iters: u64,
    /// The path MTU
    #[arg(short, long, default_value = "1024")]
    mtu: Mtu,
    /// The TCP port on which the ends meet
    #[arg(short, long, default_value_t = 18515)]
    port: u16,
    /// The server to connect to; without one, this end is the server
    server: Option<String>,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let &Arguments { size, iters, mtu, .. } = &arguments;
    let options = OpenOptions {
        ethernet_mtu: (mtu.bytes() > 1024).then_some(4200),
        addresses: arguments.address.map(Into::into).into_iter().collect(),
        ..OpenOptions::default()
    };
    let adapter = options.open(&arguments.device)?;
    adapter.wait_for_port(PATIENCE)?;
    let (domain, mut cq) = (adapter.domain()?, adapter.completion_queue(1024)?);
    let mut qp = domain.queue_pair(cq.handle(), cq.handle(), &QpOptions::default())?;
    let mut pool = domain.pool(4, size.max(1))?;
    // A second receive is ready for the message that follows an echo.
    for buf in pool.take_many(2) {
        qp.receive.post(buf, 0)?;
    }

    let own = qp.control.endpoint()?;
    println!("local address: {}, QP {}", own.address, own.qp);
    meet(&arguments, &own, |peer| {
        Ok(qp.control.connect(peer, &ConnectOptions { mtu: Some(mtu), ..Default::default() })?)
    })?;

    let (start, mut inbox) = (Instant::now(), Inbox::default());
    for turn in 0..iters {
        if arguments.server.is_some() {
            let ping: Vec<u8> = (turn as usize..).take(size).map(|at| (at % 251) as u8).collect();
            let mut message = pool.take().ok_or("the pool is empty")?;
            message.copy_from(&ping)?;
            qp.send.send(message, Request::signalled(turn))?;
            if *inbox.next_message(&mut cq)? != ping {
                return Err(format!("echo {turn} differs; do both ends use one size?").into());
            }
        } else {
            qp.send.send(inbox.next_message(&mut cq)?, Request::signalled(turn))?;
        }
        inbox.wait(&mut cq, |inbox| inbox.sent > turn)?;
        qp.receive.post(pool.take().ok_or("the pool is empty")?, 0)?;
    }
    println!("{iters} iters in {:.2?}", start.elapsed());
    Ok(())
}

/// What has completed.
#[derive(Default)]
struct Inbox {
    sent: u64,
    message: Option<Buf>,
}

impl Inbox {
    fn next_message(&mut self, cq: &mut CompletionQueue) -> Result<Buf> {
        self.wait(cq, |inbox| inbox.message.is_some())?;
        Ok(self.message.take().ok_or("there is no message")?)
    }

    fn wait(&mut self, cq: &mut CompletionQueue, done: impl Fn(&Self) -> bool) -> Result<()> {
        while !done(self) {
            let mut failure = None;
            let count = cq.poll_each(1, |completion| match completion {
                Completion::Received(_, buf) => self.message = Some(buf),
                Completion::Failed(failed, _) => failure = Some(failed),
                _ => self.sent += 1,
            });
            failure.map_or(Ok(()), Err)?;
            if count == 0 && !cq.wait(Wake::Any, Some(PATIENCE))? {
                return Err("the peer has gone quiet; do both ends use one count?".into());
            }
        }
        Ok(())
    }
}

/// The client speaks first, and the server answers once it is ready for messages.
fn meet(
    arguments: &Arguments,
    own: &Endpoint,
    connect: impl Fn(&Endpoint) -> Result<()>,
) -> Result<()> {
    let (lid, gid) = (own.address.lid.0, u128::from_be_bytes(own.address.gid.0));
    let greeting = format!("{lid:04x}:{:06x}:{:06x}:{gid:032x}\0", own.qp.get(), own.psn.get());
    let hear = |socket: &mut TcpStream| {
        let mut heard = vec![0; greeting.len()];
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.read_exact(&mut heard)?;
        connect(&parse(&heard, arguments).ok_or("the peer is no ibv_rc_pingpong")?)
    };
    if let Some(server) = &arguments.server {
        let mut socket = TcpStream::connect((&**server, arguments.port))?;
        socket.write_all(greeting.as_bytes())?;
        hear(&mut socket)?;
        Ok(socket.write_all(b"done\0")?)
    } else {
        let (mut socket, _) = TcpListener::bind(("::", arguments.port))?.accept()?;
        hear(&mut socket)?;
        socket.write_all(greeting.as_bytes())?;
        Ok(socket.read_exact(&mut [0; 5])?)
    }
}

/// Reads `LID:QPN:PSN:GID`, in hexadecimal. The greeting has no room for the rest.
fn parse(greeting: &[u8], arguments: &Arguments) -> Option<Endpoint> {
    let mut fields = str::from_utf8(greeting).ok()?.trim_end_matches('\0').split(':');
    let mut next = || u128::from_str_radix(fields.next()?, 16).ok();
    let lid = Lid(next()?.try_into().ok()?);
    let (qp, psn) = (Qpn::new(next()?.try_into().ok()?)?, Psn::new(next()?.try_into().ok()?)?);
    let (gid, mac) = (Gid(next()?.to_be_bytes()), arguments.peer_mac.unwrap_or_default());
    Some(Endpoint {
        address: Address { gid, mac, lid },
        qp,
        psn,
        mtu: arguments.mtu,
        read_depth: 1,
    })
}
