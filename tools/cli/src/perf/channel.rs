//! The side channel between the two ends, over TCP or an RDMA stream, with one JSON message a line.

use std::fmt::Debug;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use hcakit::Stream;
use rustix::event::{PollFd, PollFlags, poll};
use serde::{Deserialize, Serialize};

use super::end::{Offer, Tally};
use super::plan::Plan;
use super::report::Measurement;

/// How often a running client does its chores.
pub const TICK: Duration = Duration::from_millis(100);
/// How long a running test may be silent.
pub const PATIENCE: Duration = Duration::from_secs(10);
/// How long the other end may take to make its queues, or to wait for its link.
pub const TIME_TO_SET_UP: Duration = Duration::from_secs(30);
/// How long a server that was started at the same time may take to listen.
const TIME_TO_LISTEN: Duration = Duration::from_secs(3);
/// It holds the offer of the most queue pairs.
const LONGEST_MESSAGE: usize = 1 << 20;

#[derive(Debug, Serialize, Deserialize)]
pub enum Message {
    /// From the client, for each size. The server answers with `Ready`.
    Begin(Plan, Offer),
    Ready(Offer),
    /// From the client, while the test runs.
    Alive,
    /// From the client, once all is settled. The server answers with `Counted`.
    Measured(Measurement),
    Counted(Tally),
    /// From the client, after the last size.
    Goodbye,
    /// From either end, at any time.
    Failed(String),
}

/// What carries the messages.
trait Carrier: Read + Write + Debug {
    /// Makes the next read wait for at most `time`. It is false if that has already been in vain.
    fn limit_read(&self, time: Duration) -> io::Result<bool>;
}

impl Carrier for TcpStream {
    fn limit_read(&self, time: Duration) -> io::Result<bool> {
        let (mut socket, time) = ([PollFd::new(self, PollFlags::IN)], time.try_into().ok());
        Ok(rustix::io::retry_on_intr(|| poll(&mut socket, time.as_ref()))? > 0)
    }
}

impl Carrier for Stream {
    fn limit_read(&self, time: Duration) -> io::Result<bool> {
        self.set_read_timeout(Some(time));
        Ok(true)
    }
}

/// Calls a server, which may have been started at the same time.
pub fn keep_calling<T>(mut call: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    let start = Instant::now();
    loop {
        match call() {
            Err(_) if start.elapsed() < TIME_TO_LISTEN => thread::sleep(TICK),
            outcome => return outcome,
        }
    }
}

#[derive(Debug)]
pub struct Channel {
    stream: BufReader<Box<dyn Carrier>>,
    /// The part of a message that has arrived.
    line: Vec<u8>,
    /// The other end, as errors name it.
    pub peer: String,
}

impl Channel {
    /// To the server at the first of these addresses that answers.
    pub fn connect(addresses: &[SocketAddr]) -> io::Result<Self> {
        let mut failure = io::Error::from(ErrorKind::AddrNotAvailable);
        for address in addresses {
            match TcpStream::connect_timeout(address, PATIENCE) {
                Ok(stream) => return Self::over_tcp(stream, "server"),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    pub fn over_tcp(stream: TcpStream, role: &str) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        stream.set_write_timeout(Some(PATIENCE))?;
        Ok(Self::new(role, stream.peer_addr()?, Box::new(stream)))
    }

    pub fn over_rdma(stream: Stream, role: &str) -> Self {
        stream.set_write_timeout(Some(PATIENCE));
        Self::new(role, stream.peer_addr(), Box::new(stream))
    }

    fn new(role: &str, address: SocketAddr, carrier: Box<dyn Carrier>) -> Self {
        let peer = format!("the {role} at {address}");
        Self { stream: BufReader::new(carrier), line: Vec::new(), peer }
    }

    pub fn send(&mut self, message: &Message) -> Result<()> {
        let line = serde_json::to_string(message)? + "\n";
        let sent = self.stream.get_mut().write_all(line.as_bytes());
        sent.with_context(|| format!("{} has gone", self.peer))
    }

    /// The next message, if it is whole within `wait`. The other end's failure is an error.
    pub fn receive(&mut self, wait: Duration) -> Result<Option<Message>> {
        let deadline = Instant::now() + wait;
        while !self.line.ends_with(b"\n") {
            let left = deadline.saturating_duration_since(Instant::now());
            if self.stream.buffer().is_empty() && !self.stream.get_ref().limit_read(left)? {
                return Ok(None);
            }
            let arrived = match self.stream.fill_buf() {
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
                filled => filled.map_or(0, <[u8]>::len),
            };
            ensure!(arrived > 0, "{} has gone", self.peer);
            (&mut self.stream).take(arrived as u64).read_until(b'\n', &mut self.line)?;
            if self.line.len() > LONGEST_MESSAGE {
                return Err(self.out_of_turn());
            }
        }
        match serde_json::from_slice(&std::mem::take(&mut self.line)) {
            Ok(Message::Failed(reason)) => bail!("{} failed: {reason:.2000}", self.peer),
            Ok(message) => Ok(Some(message)),
            Err(_) => Err(self.out_of_turn()),
        }
    }

    /// The next message, between tests.
    pub fn expect(&mut self) -> Result<Message> {
        let message = self.receive(TIME_TO_SET_UP)?;
        message.with_context(|| format!("{} has said nothing for {TIME_TO_SET_UP:?}", self.peer))
    }

    pub fn out_of_turn(&self) -> anyhow::Error {
        anyhow!("{} makes no sense; run the same version of hcakit perf at both ends", self.peer)
    }

    /// Tells the other end why this one stops, if it fails.
    pub fn conclude(mut self, outcome: Result<()>) -> Result<()> {
        outcome.inspect_err(|error| {
            // It may have gone already.
            let _ = self.send(&Message::Failed(format!("{error:#}")));
        })
    }
}
