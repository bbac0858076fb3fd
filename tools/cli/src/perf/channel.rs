//! The TCP side channel between the two ends, with one JSON message a line.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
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

#[derive(Debug)]
pub struct Channel {
    stream: BufReader<TcpStream>,
    /// The part of a message that has arrived.
    line: Vec<u8>,
    /// The other end, as errors name it.
    pub peer: String,
}

impl Channel {
    pub fn accept(listener: TcpListener) -> Result<Self> {
        Ok(Self::new(listener.accept()?.0, "client")?)
    }

    pub fn connect(addresses: &[SocketAddr]) -> io::Result<Self> {
        let start = Instant::now();
        loop {
            let mut failure = io::Error::from(ErrorKind::AddrNotAvailable);
            for address in addresses {
                match TcpStream::connect_timeout(address, PATIENCE) {
                    Ok(stream) => return Self::new(stream, "server"),
                    Err(error) => failure = error,
                }
            }
            if start.elapsed() > TIME_TO_LISTEN {
                return Err(failure);
            }
            thread::sleep(TICK);
        }
    }

    fn new(stream: TcpStream, role: &str) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        stream.set_write_timeout(Some(PATIENCE))?;
        let peer = format!("the {role} at {}", stream.peer_addr()?);
        Ok(Self { stream: BufReader::new(stream), line: Vec::new(), peer })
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
            if self.stream.buffer().is_empty() {
                let left = deadline.saturating_duration_since(Instant::now()).try_into()?;
                let mut socket = [PollFd::new(self.stream.get_ref(), PollFlags::IN)];
                if rustix::io::retry_on_intr(|| poll(&mut socket, Some(&left)))? == 0 {
                    return Ok(None);
                }
            }
            let arrived = self.stream.fill_buf().map_or(0, <[u8]>::len);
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
