//! One queue pair of a test, and its requests.

use std::ops::Range;

use anyhow::{Result, bail};
use hcakit::{
    CompletionQueue, ConnectOptions, Datagram, Destination, Domain, Endpoint, Inline, Payload,
    Post, PostDatagram, QpControl, QpOptions, QueuePair, ReceiveQueue, Region, Remote, Request,
    Route, SendQueue, Span, Traffic, Why,
};

use super::plan::{Atomic, COUNT_BITS, Connection, Layout, Operation, Plan};

/// Marks the immediate data of a note: an empty send that only tells a count of messages.
pub const NOTE: u32 = 1 << 31;

/// What requests name.
#[derive(Debug)]
pub struct Memory {
    /// The stream of patterns.
    pub source: Region,
    /// Where messages land.
    pub sink: Region,
    pub layout: Layout,
    /// The peer's source in a read test, and otherwise its sink.
    pub remote: Remote,
}

#[derive(Debug)]
enum Sender {
    Connected(SendQueue),
    Datagram(SendQueue<Datagram>, Option<Destination>),
}

#[derive(Debug)]
pub struct Lane {
    pub control: QpControl,
    pub receive: ReceiveQueue,
    sender: Sender,
    pub index: usize,
    /// How many messages have been posted.
    pub posted: u64,
    /// How many of those have completed.
    pub completed: u64,
    /// The highest count that has come from the peer.
    pub seen: u64,
    /// What the watched byte last was.
    pub last_byte: u8,
}

/// The lane and the count in a tag.
#[inline]
pub fn untag(tag: u64) -> (usize, u64) {
    ((tag >> COUNT_BITS) as usize, tag & ((1 << COUNT_BITS) - 1))
}

#[inline]
fn tag(lane: usize, count: u64) -> u64 {
    (lane as u64) << COUNT_BITS | count
}

/// Whether there was room for a request.
#[inline]
fn accepted(posted: Result<(), Why>) -> Result<bool> {
    match posted {
        Ok(()) => Ok(true),
        Err(Why::Full) => Ok(false),
        Err(why) => Err(why.into()),
    }
}

impl Lane {
    pub fn new(
        index: usize,
        connection: Connection,
        domain: &Domain,
        cq: &CompletionQueue,
        options: &QpOptions,
    ) -> Result<Self> {
        let connected = |qp: QueuePair| (qp.control, qp.receive, Sender::Connected(qp.send));
        let cq = cq.handle();
        let (control, receive, sender) = match connection {
            Connection::Rc => connected(domain.queue_pair(cq, cq, options)?),
            Connection::Uc => connected(domain.unreliable_pair(cq, cq, options)?),
            Connection::Ud => {
                let QueuePair { control, send, receive } = domain.datagram_pair(cq, cq, options)?;
                (control, receive, Sender::Datagram(send, None))
            }
        };
        Ok(Self { control, receive, sender, index, posted: 0, completed: 0, seen: 0, last_byte: 0 })
    }

    pub fn connect(
        &mut self,
        plan: &Plan,
        domain: &Domain,
        peer: &Endpoint,
        Traffic { dscp, priority, .. }: Traffic,
    ) -> Result<()> {
        let traffic_class = dscp << 2;
        if let Sender::Datagram(_, destination) = &mut self.sender {
            let route = Route { traffic_class, priority, ..peer.address.into() };
            *destination = Some(domain.destination(route, peer.qp, QpOptions::default().qkey)?);
            return Ok(());
        }
        let options = ConnectOptions { traffic_class, priority, ..plan.connect_options() };
        Ok(self.control.connect(peer, &options)?)
    }

    /// Posts as many of these messages as fit, with one doorbell. Only the last is signalled.
    #[inline]
    pub fn post(&mut self, plan: &Plan, memory: &Memory, messages: Range<u64>) -> Result<()> {
        let Memory { source, layout, .. } = memory;
        let (lane, len) = (self.index, plan.bytes as usize);
        if plan.inline {
            let payload = |message| Ok(Inline(layout.pattern(lane, message).bytes(len)));
            return self.post_from(plan, memory, messages, payload);
        }
        let carried = if plan.test.operation.carries_data() { len } else { 0 };
        self.post_from(plan, memory, messages, |message| {
            let start = layout.pattern(lane, message).start();
            source.span(start..start + carried)
        })
    }

    #[inline]
    fn post_from<P: Payload>(
        &mut self,
        plan: &Plan,
        &Memory { ref sink, layout, remote, .. }: &Memory,
        messages: Range<u64>,
        payload: impl Fn(u64) -> hcakit::Result<P>,
    ) -> Result<()> {
        let (lane, last, numbered) = (self.index, messages.end, plan.is_numbered());
        let request = |count: u64| Request {
            immediate: numbered.then_some(count as u32 & !NOTE),
            ..Request::silent(tag(lane, count)).signal_if(count == last)
        };
        let mut post_each = |post: &mut dyn FnMut(u64, Request) -> Result<Result<(), Why>>| {
            for message in messages.clone() {
                if !accepted(post(message, request(message + 1))?)? {
                    break;
                }
                self.posted = message + 1;
            }
            Ok(())
        };
        let mut batch = match &mut self.sender {
            Sender::Connected(queue) => queue.batch(),
            Sender::Datagram(_, None) => bail!(Why::NotConnected),
            Sender::Datagram(queue, Some(to)) => {
                let mut batch = queue.batch();
                return post_each(&mut |message, request| {
                    Ok(batch.send_to(payload(message)?, to, request).map_err(|refused| refused.0))
                });
            }
        };
        post_each(&mut |message, request| {
            let place = layout.place(lane, message);
            let target =
                || -> Result<Span<'_>> { Ok(sink.span(place..place + plan.bytes as usize)?) };
            let word = || remote.offset(layout.place(lane, 0) as u64);
            Ok(match (plan.test.operation, plan.atomic) {
                (Operation::Send, _) => {
                    batch.send(payload(message)?, request).map_err(|refused| refused.0)
                }
                (Operation::Write, _) => {
                    let to = remote.offset(place as u64);
                    batch.write(payload(message)?, to, request).map_err(|refused| refused.0)
                }
                (Operation::Read, _) => {
                    let from = remote.offset(layout.pattern(lane, message).start() as u64);
                    batch.read(target()?, from, request).map_err(|refused| refused.0)
                }
                (Operation::Atomic, Atomic::FetchAndAdd) => {
                    batch.fetch_add(target()?, word(), 1, request).map_err(|refused| refused.0)
                }
                (Operation::Atomic, Atomic::CmpAndSwap) => batch
                    .compare_swap(target()?, word(), message, message + 1, request)
                    .map_err(|refused| refused.0),
            })
        })
    }

    /// Tells the peer a count, and is false if the queue is full.
    pub fn note(&mut self, count: u64) -> Result<bool> {
        let request =
            Request::signalled(tag(self.index, count)).with_immediate(count as u32 | NOTE);
        let posted = match &mut self.sender {
            Sender::Connected(queue) => queue.send(Inline(&[]), request),
            Sender::Datagram(queue, Some(to)) => queue.send_to(Inline(&[]), to, request),
            Sender::Datagram(_, None) => bail!(Why::NotConnected),
        };
        accepted(posted.map_err(|refused| refused.0))
    }
}
