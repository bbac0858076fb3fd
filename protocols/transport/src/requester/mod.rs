//! The sending half: it cuts requests into packets and keeps them until they are acknowledged.
//!
//! Packets are numbered with 64 bits, which never wrap, and a PSN is the low 24 of them.

mod response;

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use hcakit_wire::{
    Body, Deth, Extra, IbPath, PacketBuilder, Path, Position, Psn, Qpn, Reth, Service,
};

use crate::queue_pair::Halt;
use crate::{Adapter, Attributes, Counter, MAX_MESSAGE, Operation, Request, Status};

/// A long message asks for an acknowledgement this often, which keeps its window moving.
const ACK_INTERVAL: u64 = 16;

#[derive(Debug)]
struct Entry<S> {
    request: Request<S>,
    /// Its packets or, for a read, those of its response. A local operation has none.
    packets: Range<u64>,
    /// It cannot go on, and fails once everything before it is complete.
    failure: Option<Status>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Timer {
    Stopped,
    Acknowledgement(Duration),
    ReceiverNotReady(Duration),
}

#[derive(Debug)]
pub(crate) struct Requester<S> {
    /// The requests that are taken and not complete, oldest first.
    entries: VecDeque<Entry<S>>,
    /// No entry before this index has a packet left to send.
    cursor: usize,
    /// The oldest packet that is not acknowledged.
    oldest: u64,
    /// The packet to send next.
    next: u64,
    /// The first packet that has never been sent.
    fresh: u64,
    /// How many reads and atomic operations are sent and not complete.
    fetching: u8,
    timer: Timer,
    recovery: Recovery,
}

/// What has been tried since the last progress.
#[derive(Debug, Default)]
struct Recovery {
    retries: u8,
    rnr_retries: u8,
    /// How many response packets have come from beyond a gap.
    useless: u64,
    /// A loss has been acted on, so further signs of it are echoes.
    went_back: bool,
    /// The receiver was not ready, so one packet is enough to ask again.
    probing: bool,
}

impl<S> Requester<S> {
    pub(crate) fn new() -> Self {
        Self {
            entries: VecDeque::new(),
            cursor: 0,
            oldest: 0,
            next: 0,
            fresh: 0,
            fetching: 0,
            timer: Timer::Stopped,
            recovery: Recovery::default(),
        }
    }

    pub(crate) fn start_at(&mut self, psn: Psn) {
        let first = psn.get().into();
        (self.oldest, self.next, self.fresh) = (first, first, first);
    }

    pub(crate) fn next_psn(&self) -> Psn {
        psn_of(self.fresh)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    #[inline]
    pub(crate) fn deadline(&self) -> Option<Duration> {
        match self.timer {
            Timer::Stopped => None,
            Timer::Acknowledgement(at) | Timer::ReceiverNotReady(at) => Some(at),
        }
    }

    /// Builds the next request packet, if one may go.
    #[inline]
    pub(crate) fn transmit(
        &mut self,
        now: Duration,
        attributes: &Attributes,
        take_more: bool,
        frame: &mut Vec<u8>,
        adapter: &mut impl Adapter<Send = S>,
    ) -> Result<bool, Halt> {
        match self.timer {
            Timer::ReceiverNotReady(at) if now < at => return Ok(false),
            Timer::ReceiverNotReady(_) => self.timer = Timer::Stopped,
            Timer::Acknowledgement(at) if now >= at => self.time_out(attributes, adapter)?,
            Timer::Acknowledgement(_) | Timer::Stopped => {}
        }
        let window = if self.recovery.probing { 1 } else { attributes.window.max(1).into() };
        while self.next - self.oldest < window {
            if self.cursor == self.entries.len() && !(take_more && self.take(attributes, adapter)) {
                break;
            }
            let entry = &self.entries[self.cursor];
            if entry.failure.is_some() || entry.packets.is_empty() {
                if self.cursor > 0 {
                    break;
                }
                let outcome =
                    entry.failure.map_or_else(|| adapter.execute_local(&entry.request.handle), Err);
                self.complete(outcome, adapter)?;
            } else if self.next >= entry.packets.end {
                self.cursor += 1;
            } else if self.must_wait(entry, attributes) {
                break;
            } else if let Err(status) = self.build(entry, attributes, window, frame, adapter) {
                self.entries[self.cursor].failure = Some(status);
            } else {
                self.note_sent(now, attributes, adapter)?;
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Takes one more request from the send queue, when all earlier ones have been sent.
    #[inline]
    fn take(&mut self, attributes: &Attributes, adapter: &mut impl Adapter<Send = S>) -> bool {
        let Some(request) = adapter.next_request() else { return false };
        let failure = check(&request, attributes).err();
        let silent = failure.is_some() || matches!(request.operation, Operation::Local);
        let count = if silent { 0 } else { attributes.mtu.packets(request.length) };
        self.entries.push_back(Entry {
            request,
            packets: self.fresh..self.fresh + u64::from(count),
            failure,
        });
        true
    }

    /// Whether a request that has not started is held back by earlier ones.
    #[inline]
    fn must_wait(&self, entry: &Entry<S>, attributes: &Attributes) -> bool {
        let no_room = || {
            self.fetching >= attributes.initiator_depth
                || entry.packets.end - self.oldest > Psn::HALF.into()
        };
        self.next == self.fresh
            && (entry.request.fence && self.fetching > 0
                || entry.request.operation.fetches() && no_room())
    }

    #[inline]
    fn build(
        &self,
        Entry { request, packets, .. }: &Entry<S>,
        attributes: &Attributes,
        window: u64,
        frame: &mut Vec<u8>,
        adapter: &mut impl Adapter<Send = S>,
    ) -> Result<(), Status> {
        let offset = ((self.next - packets.start) as u32).wrapping_mul(attributes.mtu.bytes());
        let left = request.length.saturating_sub(offset);
        let position = Position { first: offset == 0, last: self.next + 1 == packets.end };
        let part = left.min(attributes.mtu.bytes());
        let (body, bytes, notifies) = match request.operation {
            Operation::Send(extra) => (Body::Send(position, extra), part, true),
            Operation::Write(remote, immediate) => (
                Body::Write(position, Reth { remote, length: left }, immediate),
                part,
                immediate.is_some(),
            ),
            // A read that is tried again asks only for what is still missing.
            Operation::Read(remote) => {
                (Body::Read(Reth { remote: remote.advanced(offset), length: left }), 0, false)
            }
            Operation::Atomic(remote, atomic) => (Body::Atomic(remote, atomic), 0, false),
            Operation::Local | Operation::Invalid(_) => return Err(Status::LocalOperation),
        };
        let mut headers = attributes.headers(psn_of(self.next), body);
        headers.solicited = request.solicited && notifies && position.last;

        let mut datagram;
        let path = if attributes.service == Service::Ud {
            datagram = adapter.destination(&request.handle)?;
            let qkey = if datagram.qkey.is_controlled() { attributes.qkey } else { datagram.qkey };
            let immediate =
                if let Body::Send(_, Extra::Immediate(data)) = body { Some(data) } else { None };
            headers.body = Body::Datagram(Deth { qkey, source: attributes.qpn }, immediate);
            headers.destination = datagram.qpn;
            if let (Qpn::SMI, Path::InfiniBand(path)) = (attributes.qpn, &mut datagram.path) {
                path.virtual_lane = IbPath::MANAGEMENT_LANE;
            }
            &datagram.path
        } else {
            let in_flight = self.next + 1 - self.oldest;
            let due =
                (self.next + 1 - packets.start).is_multiple_of(ACK_INTERVAL) || in_flight >= window;
            headers.ack_request =
                attributes.service == Service::Rc && (position.last || bytes == 0 || due);
            &attributes.path
        };

        let mut builder = PacketBuilder::new(frame, path, &headers, bytes as u16);
        if bytes > 0 {
            adapter.gather(&request.handle, offset, bytes, builder.frame())?;
        }
        builder.finish();
        Ok(())
    }

    #[inline]
    fn note_sent(
        &mut self,
        now: Duration,
        attributes: &Attributes,
        adapter: &mut impl Adapter<Send = S>,
    ) -> Result<(), Halt> {
        let entry = &self.entries[self.cursor];
        let (fetches, end) = (entry.request.operation.fetches(), entry.packets.end);
        if self.next < self.fresh {
            adapter.count(Counter::RetransmittedPackets);
        } else {
            self.fetching += u8::from(fetches);
        }
        self.next = if fetches { end } else { self.next + 1 };
        self.fresh = self.fresh.max(self.next);
        self.cursor += usize::from(self.next == end);
        if attributes.service != Service::Rc {
            self.oldest = self.next;
            if self.next == end {
                self.complete(Ok(()), adapter)?;
            }
        } else if self.timer == Timer::Stopped {
            self.restart_timer(now, attributes);
        }
        Ok(())
    }

    #[inline]
    fn restart_timer(&mut self, now: Duration, attributes: &Attributes) {
        self.timer = match attributes.timeout.duration() {
            Some(wait) if self.oldest < self.next => {
                Timer::Acknowledgement(now.saturating_add(wait))
            }
            _ => Timer::Stopped,
        };
    }

    /// Retires the oldest request.
    #[inline]
    fn complete(
        &mut self,
        outcome: Result<(), Status>,
        adapter: &mut impl Adapter<Send = S>,
    ) -> Result<(), Halt> {
        if let Some(entry) = self.entries.pop_front() {
            self.cursor = self.cursor.saturating_sub(1);
            match outcome {
                Ok(()) => adapter.complete_request(entry.request, Ok(())),
                Err(status) => complete_in_error(entry.request, status, adapter),
            }
        }
        outcome.map_err(|_| Halt)
    }

    /// Flushes every request, whether taken or still in the send queue.
    #[cold]
    pub(crate) fn flush(&mut self, adapter: &mut impl Adapter<Send = S>) {
        while let Some(request) =
            self.entries.pop_front().map(|entry| entry.request).or_else(|| adapter.next_request())
        {
            complete_in_error(request, Status::Flushed, adapter);
        }
        *self = Self { oldest: self.fresh, next: self.fresh, fresh: self.fresh, ..Self::new() };
    }
}

#[inline]
fn psn_of(packet: u64) -> Psn {
    Psn::wrapping(packet as u32)
}

/// Whether this queue pair can carry out such a request at all.
#[inline]
fn check<S>(request: &Request<S>, attributes: &Attributes) -> Result<(), Status> {
    let lengths = match (request.operation, attributes.service) {
        (Operation::Invalid(status), _) => return Err(status),
        (Operation::Local, _) => return Ok(()),
        (Operation::Send(Extra::Invalidate(_)), Service::Uc | Service::Ud) => {
            return Err(Status::LocalOperation);
        }
        (Operation::Send(_), Service::Ud) => 0..=attributes.mtu.bytes(),
        (Operation::Send(_) | Operation::Write(..), Service::Rc | Service::Uc) => 0..=MAX_MESSAGE,
        (Operation::Read(_), Service::Rc) if attributes.initiator_depth > 0 => 0..=MAX_MESSAGE,
        (Operation::Atomic(..), Service::Rc) if attributes.initiator_depth > 0 => 8..=8,
        _ => return Err(Status::LocalOperation),
    };
    if lengths.contains(&request.length) { Ok(()) } else { Err(Status::LocalLength) }
}

#[cold]
fn complete_in_error<A: Adapter>(request: Request<A::Send>, status: Status, adapter: &mut A) {
    adapter.count(Counter::ReqCqeError);
    match status {
        Status::Flushed => adapter.count(Counter::ReqCqeFlushError),
        Status::RemoteInvalidRequest => adapter.count(Counter::ReqRemoteInvalidRequest),
        Status::RemoteAccess => adapter.count(Counter::ReqRemoteAccessErrors),
        Status::RetriesExceeded => adapter.count(Counter::ReqTransportRetriesExceeded),
        Status::RnrRetriesExceeded => adapter.count(Counter::ReqRnrRetriesExceeded),
        _ => {}
    }
    adapter.complete_request(request, Err(status));
}
