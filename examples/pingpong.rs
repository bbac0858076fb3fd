//! Plays either end of rdma-core's `ibv_rc_pingpong`, `ibv_uc_pingpong` or `ibv_ud_pingpong`, so
//! that a stock Linux host can be the peer.
//!
//! ```sh
//! peer$ ibv_rc_pingpong -g GID_INDEX
//! here$ pingpong -d 01:00.0 --address 10.0.0.2 --peer-mac PEER_MAC peer.example.com
//! ```
//!
//! The server echoes each message, as the stock one does, and the client checks the echo.

use std::io::{Read, Write};
use std::net::{IpAddr, TcpListener, TcpStream};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};
use hcakit::{
    Address, Buf, Completion, CompletionQueue, ConnectOptions, DATAGRAM_HEADER, Endpoint, Gid, Lid,
    MacAddr, Mtu, OpenOptions, Pool, Post, PostDatagram, Psn, QpOptions, Qpn, ReceiveQueue,
    Request, Wake,
};

const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Transport {
    Rc,
    Uc,
    Ud,
}

/// One end of ibv_rc_pingpong, ibv_uc_pingpong or ibv_ud_pingpong. Give both ends the same size, count and MTU.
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
    /// The transport
    #[arg(short = 'c', long, default_value = "rc", ignore_case = true)]
    transport: Transport,
    /// The bytes in a message, which in a datagram are at most the MTU
    #[arg(short, long, default_value_t = 1024)]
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
    let (domain, cq) = (adapter.domain()?, adapter.completion_queue(1024)?);
    let (pool, options) = (domain.pool(2, DATAGRAM_HEADER + size)?, QpOptions::default());
    let handle = cq.handle().clone();

    let time = if arguments.transport == Transport::Ud {
        let mut qp = domain.datagram_pair(&handle, &handle, &options)?;
        let mut inbox = Inbox::new(cq, qp.receive, pool, DATAGRAM_HEADER)?;
        let peer = meet(&arguments, &qp.control.endpoint()?, |peer| {
            domain.destination(peer.address, peer.qp, options.qkey)
        })?;
        play(&arguments, &mut inbox, |buf, request| Ok(qp.send.send_to(buf, &peer, request)?))
    } else {
        let mut qp = match arguments.transport {
            Transport::Uc => domain.unreliable_pair(&handle, &handle, &options)?,
            _ => domain.queue_pair(&handle, &handle, &options)?,
        };
        let mut inbox = Inbox::new(cq, qp.receive, pool, 0)?;
        meet(&arguments, &qp.control.endpoint()?, |peer| {
            qp.control.connect(peer, &ConnectOptions { mtu: Some(mtu), ..Default::default() })
        })?;
        play(&arguments, &mut inbox, |buf, request| Ok(qp.send.send(buf, request)?))
    }?;
    let source =
        if hcakit::is_emulated(&adapter) { " (emulated, not a card's figure)" } else { "" };
    println!("{iters} iters in {time:.2?}{source}");
    Ok(())
}

/// Says how long the round trips took.
fn play(
    arguments: &Arguments,
    inbox: &mut Inbox,
    mut send: impl FnMut(Buf, Request) -> Result<()>,
) -> Result<Duration> {
    let start = Instant::now();
    for turn in 0..arguments.iters {
        let ping: Vec<u8> = match arguments.server {
            Some(_) => (turn as usize..).take(arguments.size).map(|at| (at % 251) as u8).collect(),
            None => inbox.next_message()?,
        };
        let mut message = inbox.pool.take().context("the pool is empty")?;
        message.copy_from(&ping)?;
        send(message, Request::signalled(turn))?;
        if arguments.server.is_some() {
            ensure!(
                inbox.next_message()? == ping,
                "echo {turn} differs; do both ends use one size?"
            );
        }
        inbox.wait(|inbox| inbox.sent > turn)?;
    }
    Ok(start.elapsed())
}

/// Takes messages and completions.
struct Inbox {
    cq: CompletionQueue,
    queue: ReceiveQueue,
    pool: Pool,
    /// The bytes before a message in its buffer.
    header: usize,
    sent: u64,
    message: Option<Buf>,
}

impl Inbox {
    fn new(
        cq: CompletionQueue,
        mut queue: ReceiveQueue,
        mut pool: Pool,
        header: usize,
    ) -> Result<Self> {
        queue.post(pool.take().context("the pool is empty")?, 0)?;
        Ok(Self { cq, queue, pool, header, sent: 0, message: None })
    }

    /// The receive is posted again before this end answers, so no unreliable message is dropped.
    fn next_message(&mut self) -> Result<Vec<u8>> {
        self.wait(|inbox| inbox.message.is_some())?;
        let buf = self.message.take().context("there is no message")?;
        let message = buf[self.header..].to_vec();
        self.queue.post(buf, 0)?;
        Ok(message)
    }

    fn wait(&mut self, done: impl Fn(&Self) -> bool) -> Result<()> {
        while !done(self) {
            let mut failure = None;
            let count = self.cq.poll_each(1, |completion| match completion {
                Completion::Received(_, buf) => self.message = Some(buf),
                Completion::Failed(failed, _) => failure = Some(failed),
                _ => self.sent += 1,
            });
            failure.map_or(Ok(()), Err)?;
            let alive = count > 0 || self.cq.wait(Wake::Any, Some(PATIENCE))?;
            ensure!(alive, "the peer has gone quiet; do both ends use one transport and count?");
        }
        Ok(())
    }
}

/// The client speaks first, and the server answers once it is ready for messages.
fn meet<T>(
    arguments: &Arguments,
    own: &Endpoint,
    connect: impl Fn(&Endpoint) -> hcakit::Result<T>,
) -> Result<T> {
    println!("local address: {}, QP {}", own.address, own.qp);
    let (lid, gid) = (own.address.lid.0, u128::from_be_bytes(own.address.gid.0));
    let greeting = format!("{lid:04x}:{:06x}:{:06x}:{gid:032x}\0", own.qp.get(), own.psn.get());
    let hear = |socket: &mut TcpStream| -> Result<T> {
        let mut heard = vec![0; greeting.len()];
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.read_exact(&mut heard)?;
        Ok(connect(&parse(&heard, arguments).context("the peer is no pingpong program")?)?)
    };
    if let Some(server) = &arguments.server {
        let mut socket = TcpStream::connect((&**server, arguments.port))
            .with_context(|| format!("cannot reach {server}; start the server first"))?;
        socket.write_all(greeting.as_bytes())?;
        let connected = hear(&mut socket)?;
        socket.write_all(b"done\0")?;
        Ok(connected)
    } else {
        let (mut socket, _) = TcpListener::bind(("::", arguments.port))?.accept()?;
        let connected = hear(&mut socket)?;
        socket.write_all(greeting.as_bytes())?;
        socket.read_exact(&mut [0; 5])?;
        Ok(connected)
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
