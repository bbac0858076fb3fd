//! One test at one size, as both ends know it.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use anyhow::Result;
use clap::ValueEnum;
use hcakit::{Adapter, ConnectOptions, Error, Mtu, Transport};
use serde::{Deserialize, Serialize};

use crate::output::wrong_call;
use crate::pattern::Pattern;

const MOST_QUEUE_PAIRS: u64 = 4096;
const DEEPEST: u64 = 8192;
const MOST_IN_FLIGHT: u64 = 1 << 19;
/// A request's tag has this many bits for the count of messages.
pub const COUNT_BITS: u32 = 48;
/// Verifying keeps fewer messages in flight, so that they need no more memory than this,
const USUAL_MEMORY: usize = 32 << 20;
/// and where one for each queue pair needs more than this, the test is refused.
const MOST_MEMORY: usize = 2 << 30;
/// What precedes the payload of a received datagram.
const DATAGRAM_HEADER: usize = 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
pub enum Operation {
    Send,
    Write,
    Read,
    Atomic,
}

impl Operation {
    /// Whether the data goes with the request, and not with its response.
    pub fn carries_data(self) -> bool {
        matches!(self, Self::Send | Self::Write)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Test {
    pub operation: Operation,
    pub latency: bool,
}

impl FromStr for Test {
    type Err = &'static str;

    /// It also takes perftest's names, such as `ib_write_bw`.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim().to_ascii_lowercase().replace('_', "-");
        let test = text.trim_start_matches("ib-").split_once('-').and_then(|(operation, kind)| {
            let operation = Operation::from_str(operation, false).ok()?;
            matches!(kind, "lat" | "bw").then_some(Self { operation, latency: kind == "lat" })
        });
        test.ok_or("the tests are send, write, read and atomic, each with -lat or -bw")
    }
}

impl fmt::Display for Test {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let operation = format!("{:?}", self.operation).to_lowercase();
        write!(f, "{operation}-{}", if self.latency { "lat" } else { "bw" })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[value(rename_all = "UPPER")]
#[serde(rename_all = "UPPERCASE")]
pub enum Connection {
    Rc,
    Uc,
    Ud,
}

impl fmt::Display for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl From<Connection> for Transport {
    fn from(connection: Connection) -> Self {
        match connection {
            Connection::Rc => Self::Reliable,
            Connection::Uc => Self::Unreliable,
            Connection::Ud => Self::Datagram,
        }
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ValueEnum)]
pub enum Atomic {
    #[value(alias = "fetch_and_add")]
    FetchAndAdd,
    #[value(alias = "cmp_and_swap")]
    CmpAndSwap,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Length {
    /// On each queue pair.
    Messages(u64),
    Time(Duration),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Plan {
    pub test: Test,
    pub connection: Connection,
    pub atomic: Atomic,
    pub bytes: u32,
    pub length: Length,
    pub tx_depth: u32,
    pub queue_pairs: u32,
    pub mtu: Option<Mtu>,
    pub inline: bool,
    pub ack_timeout: Duration,
    pub shared_receives: bool,
    pub events: bool,
    pub verify: bool,
    pub rdma_cm: bool,
}

impl Plan {
    /// Each end checks a plan before it uses any other method, as the plan may be a stranger's.
    pub fn check(&self, adapter: &Adapter) -> Result<()> {
        let Self { test, connection, bytes, .. } = *self;
        let (limits, port_mtu) = (adapter.info().limits, adapter.port()?.mtu);
        let (depth, queue_pairs) = (u64::from(self.tx_depth), u64::from(self.queue_pairs));
        Error::check("--size", bytes.into(), 0, limits.message_bytes.into())?;
        Error::check("--qp", queue_pairs, 1, MOST_QUEUE_PAIRS)?;
        Error::check("--tx-depth", depth, 1, DEEPEST)?;
        Error::check("--qp times --tx-depth", queue_pairs * depth, 1, MOST_IN_FLIGHT)?;
        if let Length::Messages(count) = self.length {
            Error::check("--iters", count, 1, (1 << COUNT_BITS) - 1)?;
        }
        let mtu = self.mtu.unwrap_or(port_mtu);
        if mtu > port_mtu {
            wrong_call!("--mtu is {mtu}, but the port allows {port_mtu}; see --ethernet-mtu");
        }
        match (connection, test.operation) {
            (Connection::Ud, Operation::Send) if bytes > mtu.bytes() => {
                wrong_call!("a datagram is one packet, so --size can be at most {mtu}")
            }
            (_, Operation::Atomic) if bytes != 8 => {
                wrong_call!("an atomic has 8 bytes, so leave --size out")
            }
            (Connection::Rc, _) | (_, Operation::Send) | (Connection::Uc, Operation::Write) => {}
            _ => wrong_call!("{connection} cannot run {test}; use -c RC"),
        }
        if self.rdma_cm && !self.is_reliable() {
            wrong_call!("-R makes RC connections, so leave -c out");
        }
        if self.shared_receives && !self.uses_receives() {
            wrong_call!("{test} posts no receives, so leave --use-srq out");
        }
        if self.sink_bytes() > MOST_MEMORY {
            wrong_call!("this needs over 2 GiB for arriving messages; lower --size or --qp");
        }
        Ok(())
    }

    pub fn connect_options(&self) -> ConnectOptions {
        let (mtu, ack_timeout) = (self.mtu, Some(self.ack_timeout));
        ConnectOptions { mtu, ack_timeout, ..ConnectOptions::default() }
    }

    pub fn is_reliable(&self) -> bool {
        self.connection == Connection::Rc
    }

    /// Whether the server watches the last byte of its memory for each write, as perftest does.
    pub fn watches_memory(&self) -> bool {
        self.test == Test { operation: Operation::Write, latency: true }
            && self.is_reliable()
            && self.bytes > 0
            && !(self.verify || self.events || self.shared_receives)
    }

    /// Whether the server answers: with a message of its own in a latency test, and otherwise with
    /// its count, so that the client overruns neither its receives nor what it has yet to verify.
    pub fn is_answered(&self) -> bool {
        self.test.operation.carries_data()
            && (self.test.latency || self.verify || !self.is_reliable())
    }

    /// Whether messages carry their count as immediate data.
    pub fn is_numbered(&self) -> bool {
        self.is_answered() && !self.watches_memory()
    }

    pub fn uses_receives(&self) -> bool {
        self.test.operation == Operation::Send || self.is_numbered()
    }

    /// Whether the server's processor has a part in the test.
    pub fn involves_server(&self) -> bool {
        self.uses_receives() || self.watches_memory()
    }

    /// The most messages in flight on a queue pair.
    pub fn window(&self) -> u32 {
        if self.test.latency {
            1
        } else if self.verify {
            let fit = USUAL_MEMORY / (2 * self.stride() * self.queue_pairs as usize);
            self.tx_depth.min(fit.max(1) as u32)
        } else {
            self.tx_depth
        }
    }

    /// The receives that each queue pair keeps posted.
    pub fn receives(&self) -> u32 {
        self.window() * if self.verify { 2 } else { 4 }
    }

    /// What a receive takes beside the payload.
    pub fn header(&self) -> usize {
        if self.connection == Connection::Ud { DATAGRAM_HEADER } else { 0 }
    }

    fn stride(&self) -> usize {
        (self.header() + self.bytes as usize).max(1).next_multiple_of(64)
    }

    /// Where messages land, and what they hold.
    pub fn layout(&self) -> Layout {
        let own_slot = self.watches_memory() || self.test.operation == Operation::Atomic;
        let slots = if self.verify { self.receives().into() } else { u64::from(own_slot) };
        Layout { slots, stride: self.stride() }
    }

    /// The memory in which messages land.
    pub fn sink_bytes(&self) -> usize {
        (self.layout().slots as usize * self.queue_pairs as usize).max(1) * self.stride()
    }
}

/// Each queue pair goes round slots of its own. Messages that nobody looks at all share one.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    slots: u64,
    stride: usize,
}

impl Layout {
    /// The offset at which a message lands.
    #[inline]
    pub fn place(self, lane: usize, message: u64) -> usize {
        let Some(slot) = message.checked_rem(self.slots) else { return 0 };
        (lane * self.slots as usize + slot as usize) * self.stride
    }

    /// A message's contents, which follow both those before it and those last in its slot.
    #[inline]
    pub fn pattern(self, lane: usize, message: u64) -> Pattern {
        let Some(lap) = message.checked_div(self.slots) else { return Pattern::nth(0) };
        Pattern::nth(lap + message % self.slots + 3 * lane as u64)
    }
}
