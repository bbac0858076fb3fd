//! A stream's queues and messages. Nothing here waits.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::task::{Poll, ready};

use hcakit_verbs::driver::Family;
use hcakit_verbs::{
    Adapter, Buf, Cause, Completion, CompletionQueue, Failure, Inline, Pool, Post, QpOptions,
    QueuePair, Request, Result, Transport, Why,
};
use hcakit_wire::sdp::{Header, Kind, Receives};

use super::credits::{Credits, FOR_CLOSING, FOR_DATA, FOR_UPDATE};
use crate::cm::Connection;

/// A stream's queues, with every receive posted.
#[derive(Debug)]
pub struct Queues<F: Family> {
    pub pair: QueuePair<F>,
    pub cq: CompletionQueue<F>,
    pub receives: Receives,
    /// The buffers that are left for sending.
    pool: Pool,
}

impl<F: Family> Queues<F> {
    pub fn new(adapter: &Adapter<F>, receives: Receives) -> Result<Self> {
        let depth = u32::from(receives.count);
        let options = QpOptions {
            send_depth: 2 * depth,
            receive_depth: depth,
            max_inline: Header::BYTES as u32,
            ..QpOptions::default()
        };
        let (for_sends, for_receives) = adapter.completions_for(Transport::Reliable, &options)?;
        // A domain of its own has no key that the peer could use.
        let (domain, cq) = (adapter.domain()?, adapter.completion_queue(for_sends + for_receives)?);
        let mut pair = domain.queue_pair(cq.handle(), cq.handle(), &options)?;
        let mut pool = domain.pool(2 * depth as usize, receives.bytes as usize)?;
        pool.take_many(depth as usize).try_for_each(|buf| pair.receive.post(buf, 0))?;
        Ok(Self { pair, cq, receives, pool })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Writing {
    Open,
    /// The message that says so waits for a credit.
    Closing,
    Closed,
}

#[derive(Debug)]
pub struct Flow<F: Family> {
    pub connection: Connection<F>,
    pub queues: Queues<F>,
    credits: Credits,
    longest_payload: usize,
    /// Messages that have been polled and not yet looked at.
    arrived: VecDeque<Buf>,
    /// Messages with data, and how much of the first's has been read.
    unread: VecDeque<Buf>,
    taken: usize,
    /// Counts of messages: those posted, those up to the last that matters to the peer's reader,
    /// and those that the peer is known to have.
    posted: u64,
    essential: u64,
    delivered: u64,
    /// Whether data, or its end, has come since the last message from here.
    owes_receipt: bool,
    writing: Writing,
    discards: bool,
    peer_has_finished: bool,
    broken: Option<(ErrorKind, String)>,
}

impl<F: Family> Flow<F> {
    pub fn new(queues: Queues<F>, connection: Connection<F>, peer: Receives) -> Self {
        let own = queues.receives;
        Self {
            connection,
            queues,
            credits: Credits::new(own.count, peer.count),
            longest_payload: (own.bytes.min(peer.bytes) as usize).saturating_sub(Header::BYTES),
            arrived: VecDeque::with_capacity(own.count.into()),
            unread: VecDeque::with_capacity(own.count.into()),
            taken: 0,
            posted: 0,
            essential: 0,
            delivered: 0,
            owes_receipt: false,
            writing: Writing::Open,
            discards: false,
            peer_has_finished: false,
            broken: None,
        }
    }

    /// Takes what has completed.
    pub fn poll(&mut self) {
        let (Queues { cq, pool, .. }, mut failure) = (&mut self.queues, None);
        cq.poll_each(u32::MAX, |completion| match completion {
            Completion::Sent(sent, freed) => {
                self.delivered = self.delivered.max(sent.tag);
                pool.put_all(freed);
            }
            Completion::Received(_, buf) => self.arrived.push_back(buf),
            Completion::Failed(failed, _) => _ = failure.get_or_insert(failed),
            Completion::Lent(..) | Completion::Scattered(..) => {}
        });
        while let Some(message) = self.arrived.pop_front() {
            if let Err(fault) = self.take(message) {
                let reason = format!("the peer broke the stream's protocol with {fault}");
                self.fail(ErrorKind::InvalidData, reason);
            }
        }
        if let Some(failure) = failure {
            let (kind, reason) = explain(&failure);
            self.fail(kind, reason);
        }
    }

    fn take(&mut self, message: Buf) -> std::result::Result<(), &'static str> {
        if self.broken.is_some() {
            return Ok(());
        }
        let header = Header::parse(&message).ok_or("a message of the wrong length")?;
        let unseen = self.credits.receive(&header)?;
        self.delivered = self.delivered.max(self.posted.saturating_sub(unseen.into()));
        let payload = &message[Header::BYTES..];
        self.owes_receipt |= header.kind != Kind::DATA || !payload.is_empty();
        match header.kind {
            Kind::DATA if payload.is_empty() => {}
            Kind::DATA if self.peer_has_finished => return Err("data after its end"),
            Kind::DATA if self.discards => {}
            Kind::DATA => {
                // Small writes share a buffer, so that a few of them do not use up every credit.
                if !self.unread.back_mut().is_some_and(|last| append(last, payload)) {
                    self.unread.push_back(message);
                    return Ok(());
                }
            }
            Kind::DISCONNECT => self.peer_has_finished = true,
            Kind::ABORT => self.fail(ErrorKind::ConnectionReset, "the peer aborted the stream"),
            _ => return Err("a kind of message that buffered copy does not have"),
        }
        self.repost(message);
        Ok(())
    }

    fn repost(&mut self, buf: Buf) {
        if self.broken.is_none() {
            match self.queues.pair.receive.post(buf, 0) {
                Ok(()) => self.credits.reposted(),
                Err(refused) => self.fail(ErrorKind::Other, refused.to_string()),
            }
        }
    }

    /// Ends the connection. The first reason is the one that calls give from now on.
    pub fn fail(&mut self, kind: ErrorKind, reason: impl Into<String>) {
        if self.broken.is_none() {
            self.broken = Some((kind, reason.into()));
            self.connection.disconnect();
        }
    }

    fn check(&self) -> io::Result<()> {
        let Some((kind, reason)) = &self.broken else { return Ok(()) };
        Err(io::Error::new(*kind, reason.clone()))
    }

    /// Sends what the peer is owed: the end of the data, or credits.
    pub fn tell(&mut self) {
        if self.writing == Writing::Closing && self.send(Kind::DISCONNECT, &[]) {
            self.writing = Writing::Closed;
        }
        if self.credits.update_is_due() {
            self.send(Kind::DATA, &[]);
        }
    }

    /// Posts a message, and is false if that has to wait or the stream is broken.
    fn send(&mut self, kind: Kind, payload: &[u8]) -> bool {
        let is_update = kind == Kind::DATA && payload.is_empty();
        let needed = match kind {
            _ if is_update => FOR_UPDATE,
            Kind::DATA => FOR_DATA,
            _ => FOR_CLOSING,
        };
        if self.broken.is_some() || self.credits.available() < needed {
            return false;
        }
        let header = self.credits.header(kind, payload.len()).to_bytes();
        let (queue, request) = (&mut self.queues.pair.send, Request::signalled(self.posted + 1));
        let posted = if payload.is_empty() {
            queue.send(Inline(&header), request).map_err(|refused| refused.0)
        } else {
            let Some(mut buf) = self.queues.pool.take() else { return false };
            buf.truncate(Header::BYTES + payload.len());
            buf[..Header::BYTES].copy_from_slice(&header);
            buf[Header::BYTES..].copy_from_slice(payload);
            queue.send(buf, request).map_err(|refused| refused.0)
        };
        match posted {
            Ok(()) => {
                self.credits.spend();
                self.posted += 1;
                self.owes_receipt = false;
                if !is_update {
                    self.essential = self.posted;
                }
            }
            Err(Why::Full) => {}
            Err(why) => self.fail(ErrorKind::Other, why.to_string()),
        }
        posted.is_ok()
    }

    /// What arrived before a failure is read before it.
    pub fn read(&mut self, into: &mut [u8]) -> Poll<io::Result<usize>> {
        let mut filled = 0;
        while let Some(message) = self.unread.front().filter(|_| filled < into.len()) {
            let rest = &message[Header::BYTES + self.taken..];
            let len = rest.len().min(into.len() - filled);
            into[filled..filled + len].copy_from_slice(&rest[..len]);
            (filled, self.taken) = (filled + len, self.taken + len);
            if len == rest.len() {
                self.release();
            }
        }
        if filled > 0 || into.is_empty() || self.peer_has_finished || self.discards {
            return Poll::Ready(Ok(filled));
        }
        self.check()?;
        Poll::Pending
    }

    fn release(&mut self) {
        self.taken = 0;
        if let Some(buf) = self.unread.pop_front() {
            self.repost(buf);
        }
    }

    pub fn write(&mut self, data: &[u8]) -> Poll<io::Result<usize>> {
        if self.writing != Writing::Open {
            let reason = "the stream has been shut down for writing";
            return Poll::Ready(Err(io::Error::new(ErrorKind::BrokenPipe, reason)));
        }
        let parts = data.chunks(self.longest_payload);
        let written = parts.take_while(|part| self.send(Kind::DATA, part)).map(<[u8]>::len).sum();
        match self.check() {
            _ if written > 0 => Poll::Ready(Ok(written)),
            Err(error) if self.peer_has_finished && error.kind() == ErrorKind::ConnectionReset => {
                let reason = "the peer has closed the stream";
                Poll::Ready(Err(io::Error::new(ErrorKind::BrokenPipe, reason)))
            }
            Ok(()) if !data.is_empty() => Poll::Pending,
            outcome => Poll::Ready(outcome.map(|()| 0)),
        }
    }

    /// Drops what is unread, and all that comes later.
    pub fn stop_reading(&mut self) {
        self.discards = true;
        while !self.unread.is_empty() {
            self.release();
        }
    }

    /// Is ready once the end of the data has been posted.
    pub fn stop_writing(&mut self) -> Poll<io::Result<()>> {
        if self.writing == Writing::Open {
            self.writing = Writing::Closing;
        }
        self.tell();
        if self.writing == Writing::Closed {
            return Poll::Ready(Ok(()));
        }
        self.check()?;
        Poll::Pending
    }

    /// Is ready once the peer has all the data, and either has its end too or has closed.
    pub fn finish(&mut self) -> Poll<io::Result<()>> {
        self.stop_reading();
        let ending = self.stop_writing();
        let data = self.essential.saturating_sub((self.writing == Writing::Closed).into());
        if self.broken.is_some() && self.peer_has_finished && self.delivered >= data {
            return Poll::Ready(Ok(()));
        }
        ready!(ending)?;
        self.settle()
    }

    /// Tells the peer what has arrived. The adapter's own acknowledgement may have been lost, and
    /// is not repeated once the connection has ended.
    pub fn send_receipt(&mut self) {
        if self.owes_receipt {
            self.send(Kind::DATA, &[]);
        }
        self.essential = self.posted;
    }

    /// Tells the peer of an abort if a credit allows. The connection's end tells it otherwise.
    pub fn start_abort(&mut self) {
        self.writing = Writing::Closed;
        self.send(Kind::ABORT, &[]);
    }

    /// Is ready once the peer has every message that matters to it.
    pub fn settle(&mut self) -> Poll<io::Result<()>> {
        if self.delivered >= self.essential {
            return Poll::Ready(Ok(()));
        }
        self.check()?;
        Poll::Pending
    }
}

/// Adds to a buffer, if it has room.
fn append(buf: &mut Buf, bytes: &[u8]) -> bool {
    let len = buf.len();
    let fits = len + bytes.len() <= buf.capacity() && buf.set_len(len + bytes.len()).is_ok();
    if fits {
        buf[len..].copy_from_slice(bytes);
    }
    fits
}

fn explain(failure: &Failure) -> (ErrorKind, String) {
    let kind = match failure.after.unwrap_or(failure.cause) {
        Cause::Flushed => {
            return (ErrorKind::ConnectionReset, "the peer ended the connection".into());
        }
        Cause::RetriesExceeded => ErrorKind::TimedOut,
        Cause::LocalLength => ErrorKind::InvalidData,
        Cause::AdapterFailed => ErrorKind::NetworkDown,
        _ => ErrorKind::ConnectionReset,
    };
    (kind, failure.to_string())
}
