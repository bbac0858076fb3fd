//! One end of a test: its queues and memory, and what arrives in them.

use std::time::Duration;
use std::{hint, thread};

use anyhow::{Context, Result, bail, ensure};
use hcakit::cm::Connection;
use hcakit::{
    Access, Adapter, Completion, CompletionQueue, Domain, Endpoint, Event, Mtu, QpOptions, Qpn,
    Received, Remote, SharedQueue, Traffic, Wake,
};
use rustix::event::{PollFd, PollFlags, poll};
use serde::{Deserialize, Serialize};

use super::lane::{Lane, Memory, NOTE, untag};
use super::plan::{Operation, Plan};
use crate::device::Device;
use crate::pattern::{self, PERIOD};

/// Room for the requests of a latency test whose completions lag behind their answers.
const SHALLOWEST: u32 = 16;
const POLL_AT_MOST: u32 = 256;
const LONGEST_SLEEP: Duration = Duration::from_millis(10);
/// Each of these makes an adapter send something again.
const RETRANSMISSIONS: [&str; 4] =
    ["packet_seq_err", "implied_nak_seq_err", "local_ack_timeout_err", "rnr_nak_retry_err"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It starts each exchange, and keeps the time.
    Client,
    Server,
}

/// What the other end needs to connect.
#[derive(Debug, Serialize, Deserialize)]
pub struct Offer {
    endpoints: Vec<[u8; Endpoint::BYTES]>,
    memory: [u8; 12],
    pub emulated: bool,
    /// Where a server listens for the lanes, if they connect through the connection manager.
    pub port: Option<u16>,
}

/// What an end has counted.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Tally {
    /// The peer's messages that arrived in order.
    pub arrived: u64,
    pub retransmissions: u64,
}

/// A lane on which something has come from the peer.
#[derive(Clone, Copy, Debug)]
pub struct Heard {
    pub lane: usize,
    /// Whether it was a new message, and not a note or a straggler.
    pub message: bool,
}

#[derive(Debug)]
pub struct End {
    pub plan: Plan,
    /// Of the lanes that the connection manager has connected so far.
    pub connections: Vec<Connection>,
    pub lanes: Vec<Lane>,
    pub memory: Memory,
    pub arrived: u64,
    adapter: Adapter,
    domain: Domain,
    traffic: Traffic,
    cq: CompletionQueue,
    shared: Option<SharedQueue>,
    /// Each lane's queue pair, sorted.
    numbers: Vec<(Qpn, usize)>,
    /// The payload that a receive has room for.
    room: usize,
    emulated: bool,
    earlier_retransmissions: u64,
    /// What has been polled and not yet digested.
    sent: Vec<u64>,
    received: Vec<Received>,
    written: Option<usize>,
}

fn retransmissions(adapter: &Adapter) -> Result<u64> {
    let counters = adapter.counters()?.into_iter();
    Ok(counters.filter(|it| RETRANSMISSIONS.contains(&it.name)).map(|it| it.value).sum())
}

impl End {
    pub fn new(device: &Device, plan: Plan, role: Role) -> Result<Self> {
        let Device { adapter, placement, traffic, .. } = device;
        let (domain, operation) = (adapter.domain()?, plan.test.operation);
        let both_ways = plan.test.latency && operation.carries_data();
        let data_starts_here = (role == Role::Client) == operation.carries_data();
        let (sends_data, gets_data) =
            (both_ways || data_starts_here, both_ways || !data_starts_here);
        let (bytes, atomic) = (plan.bytes as usize, operation == Operation::Atomic);

        let source_bytes = PERIOD + if sends_data { bytes } else { 0 };
        let source = domain.region_in(source_bytes, Access::READ, *placement)?;
        pattern::fill(&source)?;
        let sink_bytes = if gets_data || atomic { plan.sink_bytes() } else { plan.header().max(1) };
        let sink = domain.region_in(sink_bytes, Access { atomic, ..Access::WRITE }, *placement)?;
        let memory = Memory { remote: sink.remote(), source, sink, layout: plan.layout() };

        let deepest = adapter.info().limits.receive_depth;
        let receives = if plan.uses_receives() { plan.receives().min(deepest) } else { 0 };
        let all_receives = receives * plan.queue_pairs;
        let in_srq = if plan.shared_receives { all_receives.min(deepest / 2) } else { 0 };
        let mut options = QpOptions {
            send_depth: plan.window().max(SHALLOWEST),
            receive_depth: if plan.shared_receives { 0 } else { receives },
            max_inline: if plan.inline { plan.bytes } else { 0 },
            ..QpOptions::default()
        };
        let (for_sends, for_receives) =
            adapter.completions_for(plan.connection.into(), &options).context(
                "the adapter has no such queue pair; see -c, --tx-depth and --inline-size",
            )?;
        // A shared queue is rounded up, and keeps an entry spare.
        let for_srq = 2 * (in_srq + SHALLOWEST);
        let cq =
            adapter.completion_queue((for_sends + for_receives) * plan.queue_pairs + for_srq)?;
        let shared = plan.shared_receives.then(|| domain.shared_queue(cq.handle(), in_srq, 1));
        let shared = shared.transpose()?;
        options.shared = shared.as_ref().map(|queue| queue.handle().clone());
        let lanes = (0..plan.queue_pairs as usize)
            .map(|index| Lane::new(index, plan.connection, &domain, &cq, &options))
            .collect::<Result<Vec<_>>>()?;
        let mut numbers: Vec<_> = lanes.iter().map(|it| (it.control.number(), it.index)).collect();
        numbers.sort_unstable();

        let mut end = Self {
            plan,
            connections: Vec::new(),
            lanes,
            memory,
            arrived: 0,
            adapter: adapter.clone(),
            domain,
            traffic: *traffic,
            cq,
            shared,
            numbers,
            room: if gets_data && operation == Operation::Send { bytes } else { 0 },
            emulated: hcakit::is_emulated(adapter),
            earlier_retransmissions: retransmissions(adapter)?,
            sent: Vec::with_capacity(POLL_AT_MOST as usize),
            received: Vec::with_capacity(POLL_AT_MOST as usize),
            written: None,
        };
        for index in 0..if plan.shared_receives { in_srq } else { all_receives } {
            let lane = (index / receives) as usize;
            let place = if gets_data { end.memory.layout.place(lane, index.into()) } else { 0 };
            end.post_receive(lane, place)?;
        }
        Ok(end)
    }

    pub fn offer(&self) -> Result<Offer> {
        let Memory { source, sink, .. } = &self.memory;
        let region = if self.plan.test.operation == Operation::Read { source } else { sink };
        let endpoints = self.lanes.iter().map(|lane| Ok(lane.control.endpoint()?.to_bytes()));
        Ok(Offer {
            endpoints: endpoints.collect::<Result<_>>()?,
            memory: region.remote().to_bytes(),
            emulated: self.emulated,
            port: None,
        })
    }

    /// Connects every lane that is not the connection manager's, and gives the path MTU.
    pub fn connect(&mut self, peer: &Offer) -> Result<Mtu> {
        ensure!(peer.endpoints.len() == self.lanes.len(), "the ends differ in their queue pairs");
        self.memory.remote = Remote::from_bytes(peer.memory);
        if let Some(connection) = self.connections.first() {
            return Ok(connection.info().mtu);
        }
        let mut mtu = self.plan.mtu.unwrap_or(self.adapter.port()?.mtu);
        for (lane, endpoint) in self.lanes.iter_mut().zip(&peer.endpoints) {
            let endpoint = Endpoint::from_bytes(endpoint)?;
            lane.connect(&self.plan, &self.domain, &endpoint, self.traffic)?;
            mtu = mtu.min(endpoint.mtu);
        }
        Ok(mtu)
    }

    pub fn tally(&self) -> Result<Tally> {
        let retransmissions = retransmissions(&self.adapter)? - self.earlier_retransmissions;
        Ok(Tally { arrived: self.arrived, retransmissions })
    }

    /// A receive's tag is its place in the sink.
    #[inline]
    fn post_receive(&mut self, lane: usize, place: usize) -> Result<()> {
        let span = self.memory.sink.span(place..place + self.plan.header() + self.room)?;
        let posted = match &mut self.shared {
            Some(queue) => queue.post(span, place as u64),
            None => self.lanes[lane].receive.post(span, place as u64),
        };
        Ok(posted.map_err(|refused| refused.0)?)
    }

    /// Collects what has happened, and says whether anything has. [`Self::digest`] must follow.
    #[inline]
    pub fn poll(&mut self) -> Result<bool> {
        let mut failure = None;
        let count = self.cq.poll_each(POLL_AT_MOST, |completion| match completion {
            Completion::Sent(sent, _) => self.sent.push(sent.tag),
            Completion::Received(message, _)
            | Completion::Lent(message, _)
            | Completion::Scattered(message, _) => self.received.push(message),
            Completion::Failed(failed, _) => _ = failure.get_or_insert(failed),
        });
        if let Some(mut failure) = failure {
            failure.tag = untag(failure.tag).1.saturating_sub(1);
            return Err(self.fatal_event().unwrap_or(failure.into()));
        }
        if self.plan.watches_memory() {
            let index = (self.arrived % self.lanes.len() as u64) as usize;
            let last = self.memory.layout.place(index, 0) + self.plan.bytes as usize - 1;
            let byte = self.memory.sink.load(last & !7)?.to_ne_bytes()[last & 7];
            if std::mem::replace(&mut self.lanes[index].last_byte, byte) != byte {
                self.written = Some(index);
            }
        }
        Ok(count > 0 || self.written.is_some())
    }

    #[cold]
    fn fatal_event(&self) -> Option<anyhow::Error> {
        std::iter::from_fn(|| self.adapter.next_event()).find_map(|event| match event {
            Event::Fatal(reason) => Some(anyhow::anyhow!("the adapter has failed: {reason}")),
            _ => None,
        })
    }

    /// Counts and verifies what has been polled, and posts its receives again.
    #[inline]
    pub fn digest(&mut self, mut heard: impl FnMut(Heard)) -> Result<()> {
        while let Some(tag) = self.sent.pop() {
            let (lane, count) = untag(tag);
            if self.plan.verify && !self.plan.test.operation.carries_data() {
                for message in self.lanes[lane].completed..count {
                    self.verify(lane, message, self.memory.layout.place(lane, message))?;
                }
            }
            self.lanes[lane].completed = self.lanes[lane].completed.max(count);
        }
        if let Some(lane) = self.written.take() {
            self.lanes[lane].seen += 1;
            self.arrived += 1;
            heard(Heard { lane, message: true });
        }
        for index in 0..self.received.len() {
            heard(self.receive(self.received[index])?);
        }
        self.received.clear();
        Ok(())
    }

    #[inline]
    fn receive(&mut self, received: Received) -> Result<Heard> {
        let found = self.numbers.binary_search_by_key(&received.qp, |&(number, _)| number);
        let lane = self.numbers[found.ok().context("a message came on an unknown queue pair")?].1;
        let seen = self.lanes[lane].seen;
        // Immediate data has the low 31 bits of a count that is near the last.
        let widen = |low: u32| ((low.wrapping_sub(seen as u32) << 1) as i32 >> 1).into();
        let count = seen.saturating_add_signed(received.immediate.map_or(1, widen));
        let is_note = received.immediate.is_some_and(|immediate| immediate & NOTE != 0);

        if self.plan.verify && !is_note {
            let (message, header) = (count.saturating_sub(1), self.plan.header());
            let len = (received.len as usize).saturating_sub(header);
            if len != self.plan.bytes as usize || self.plan.is_reliable() && message != seen {
                bail!(
                    "queue pair {lane} expected message {seen} with {} bytes, and got message \
                     {message} with {len}",
                    self.plan.bytes,
                );
            }
            let place = match received.written {
                true => self.memory.layout.place(lane, message),
                false => received.tag as usize + header,
            };
            self.verify(lane, message, place)?;
        }
        let message = !is_note && count > seen;
        self.arrived += u64::from(message);
        self.lanes[lane].seen = seen.max(count);
        self.post_receive(lane, received.tag as usize)?;
        Ok(Heard { lane, message })
    }

    fn verify(&self, lane: usize, message: u64, place: usize) -> Result<()> {
        let Memory { sink, layout, .. } = &self.memory;
        let len = self.plan.bytes as usize;
        let check = || {
            if self.plan.test.operation != Operation::Atomic {
                return layout.pattern(lane, message).check(sink, place, len);
            }
            let word = sink.load(place)?;
            ensure!(word == message, "the word at offset 0 is {word} instead of {message}");
            Ok(())
        };
        check().with_context(|| {
            format!("{len}-byte message {message} of queue pair {lane} is corrupt")
        })
    }

    /// Passes a moment in which neither this end nor the thread's `other` has anything to do.
    pub fn idle(&mut self, other: Option<&mut Self>) -> Result<()> {
        if self.plan.events {
            let mut descriptors = Vec::new();
            for Self { cq, .. } in other.into_iter().chain([self]) {
                cq.arm(Wake::Any)?;
                descriptors.push(PollFd::from_borrowed_fd(cq.descriptor()?, PollFlags::IN));
            }
            rustix::io::retry_on_intr(|| {
                poll(&mut descriptors, LONGEST_SLEEP.try_into().ok().as_ref())
            })?;
        } else if self.emulated {
            // The adapter may need this very processor.
            thread::yield_now();
        } else {
            hint::spin_loop();
        }
        Ok(())
    }
}
