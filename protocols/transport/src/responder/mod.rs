//! The receiving half: it puts request packets in order and carries them out.

mod answer;

use hcakit_wire::{Body, Deth, Extra, Packet, Position, Psn, Reth, Service, Syndrome};

use self::answer::{Answers, Fetch};
use crate::queue_pair::Halt;
use crate::{
    Access, Adapter, Attributes, Counter, Event, GRH_BYTES, MAX_MESSAGE, Receive, Received, Status,
};

/// The message that has begun to arrive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Message {
    None,
    Send { arrived: u32 },
    Write { target: Reth, arrived: u32 },
}

/// Why a request packet was not carried out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Refusal {
    NoReceive,
    Invalid,
    Access,
    /// The receive buffer is too small, or its memory cannot be written.
    Buffer(Status),
}

#[derive(Debug)]
pub(crate) struct Responder<R> {
    pub(crate) expected: Psn,
    message: Message,
    /// The receive in use. UC keeps it for the next message when it abandons one.
    receive: Option<Receive<R>>,
    /// A NAK has asked for the expected packet, so later ones are dropped in silence.
    awaiting_retry: bool,
    answers: Answers,
}

impl<R> Responder<R> {
    pub(crate) fn new() -> Self {
        Self {
            expected: Psn::default(),
            message: Message::None,
            receive: None,
            awaiting_retry: false,
            answers: Answers::default(),
        }
    }

    #[inline]
    pub(crate) fn receive(
        &mut self,
        attributes: &Attributes,
        packet: &Packet<'_>,
        adapter: &mut impl Adapter<Receive = R>,
    ) -> Result<(), Halt> {
        if attributes.service == Service::Rc {
            self.receive_reliable(attributes, packet, adapter);
            return Ok(());
        }
        if attributes.service == Service::Uc {
            if packet.headers.psn != self.expected {
                adapter.count(Counter::OutOfSequence);
                self.message = Message::None;
            }
            if matches!(packet.headers.body, Body::Send(at, _) | Body::Write(at, ..) if at.first) {
                self.message = Message::None;
            }
            self.expected = packet.headers.psn;
        }
        // Nothing can be asked for again, so the rest of a damaged message is dropped as invalid.
        let Err(refusal) = self.execute(attributes, packet, adapter) else { return Ok(()) };
        self.message = Message::None;
        self.expected += 1;
        match refusal {
            Refusal::Buffer(status) => {
                self.fail_receive(status, adapter);
                Err(Halt)
            }
            Refusal::NoReceive | Refusal::Invalid | Refusal::Access => Ok(()),
        }
    }

    #[inline]
    fn receive_reliable(
        &mut self,
        attributes: &Attributes,
        packet: &Packet<'_>,
        adapter: &mut impl Adapter<Receive = R>,
    ) {
        let psn = packet.headers.psn;
        if self.answers.is_ending() {
            return;
        }
        if psn == self.expected {
            self.awaiting_retry = false;
            match self.execute(attributes, packet, adapter) {
                Ok(()) => self.answers.note_executed(&packet.headers),
                Err(refusal) => self.refuse(refusal, attributes, adapter),
            }
        } else if psn.is_before(self.expected) {
            adapter.count(Counter::DuplicateRequest);
            self.answers.repeat(&packet.headers, attributes.mtu);
        } else if !self.awaiting_retry {
            adapter.count(Counter::OutOfSequence);
            self.awaiting_retry = true;
            self.answers.verdict = Some(Syndrome::SequenceError);
        }
    }

    #[cold]
    fn refuse(
        &mut self,
        refusal: Refusal,
        attributes: &Attributes,
        adapter: &mut impl Adapter<Receive = R>,
    ) {
        let (syndrome, status) = match refusal {
            Refusal::NoReceive => {
                self.awaiting_retry = true;
                self.answers.verdict = Some(Syndrome::NotReady(attributes.rnr_timer));
                return;
            }
            Refusal::Invalid => (Syndrome::InvalidRequest, Status::RemoteInvalidRequest),
            Refusal::Access => (Syndrome::RemoteAccess, Status::LocalAccess),
            Refusal::Buffer(status @ Status::LocalLength) => (Syndrome::InvalidRequest, status),
            Refusal::Buffer(status) => (Syndrome::RemoteOperation, status),
        };
        self.answers.verdict = Some(syndrome);
        // The owner hears of it once: through the receive in use, or else through an event.
        if self.receive.is_some() {
            self.fail_receive(status, adapter);
        } else if refusal == Refusal::Access {
            adapter.event(Event::AccessViolation);
        } else {
            adapter.event(Event::InvalidRequest);
        }
    }

    /// Carries out the expected packet, and expects the next.
    #[inline]
    fn execute(
        &mut self,
        attributes: &Attributes,
        packet: &Packet<'_>,
        adapter: &mut impl Adapter<Receive = R>,
    ) -> Result<(), Refusal> {
        let (rights, mtu) = (attributes.rights, attributes.mtu);
        let may_fetch = || {
            self.message == Message::None
                && packet.payload.is_empty()
                && self.answers.has_room(attributes)
        };
        let fetch = match packet.headers.body {
            Body::Send(position, extra) if fits(position, packet, attributes) => {
                self.send(position, extra, attributes, packet, adapter)?;
                None
            }
            Body::Datagram(deth, immediate) if fits(Position::ONLY, packet, attributes) => {
                self.datagram(deth, immediate, packet, adapter)?;
                None
            }
            Body::Write(position, reth, immediate)
                if rights.write && fits(position, packet, attributes) =>
            {
                self.write(position, reth, immediate, attributes, packet, adapter)?;
                None
            }
            Body::Read(reth) if rights.read && may_fetch() => {
                check_range(Access::Read, reth, adapter)?;
                adapter.count(Counter::RxReadRequests);
                Some(Fetch::Read(reth))
            }
            Body::Atomic(remote, atomic)
                if rights.atomic && may_fetch() && remote.address.is_multiple_of(8) =>
            {
                let original = adapter.atomic(remote, atomic).ok_or_else(|| denied(adapter))?;
                adapter.count(Counter::RxAtomicRequests);
                Some(Fetch::Atomic(original))
            }
            _ => return Err(Refusal::Invalid),
        };
        if self.message == Message::None {
            self.answers.messages = self.answers.messages.wrapping_add(1);
        }
        let psn = self.expected;
        self.expected += fetch.map_or(1, |fetch| fetch.packets(mtu));
        if let Some(fetch) = fetch {
            self.answers.push(psn, fetch, attributes);
        }
        Ok(())
    }

    #[inline]
    fn send(
        &mut self,
        position: Position,
        extra: Extra,
        attributes: &Attributes,
        packet: &Packet<'_>,
        adapter: &mut impl Adapter<Receive = R>,
    ) -> Result<(), Refusal> {
        let offset = match (position.first, self.message) {
            (true, Message::None) => 0,
            (false, Message::Send { arrived }) => arrived,
            _ => return Err(Refusal::Invalid),
        };
        let length = self.store(offset, packet.payload, adapter)?;
        if let Extra::Invalidate(rkey) = extra
            && !adapter.invalidate(rkey)
        {
            return Err(denied(adapter));
        }
        if position.last {
            self.deliver(
                Received { length, written: false, extra, source: attributes.peer, packet },
                adapter,
            );
        } else {
            self.message = Message::Send { arrived: length };
        }
        Ok(())
    }

    #[inline]
    fn datagram(
        &mut self,
        deth: Deth,
        immediate: Option<u32>,
        packet: &Packet<'_>,
        adapter: &mut impl Adapter<Receive = R>,
    ) -> Result<(), Refusal> {
        let length = self.store(GRH_BYTES, packet.payload, adapter)?;
        // An IPv4 header takes the second half of the space.
        self.store(
            GRH_BYTES.saturating_sub(packet.network_header.len() as u32),
            packet.network_header,
            adapter,
        )?;
        let extra = immediate.map_or(Extra::None, Extra::Immediate);
        self.deliver(
            Received { length, written: false, extra, source: deth.source, packet },
            adapter,
        );
        Ok(())
    }

    #[inline]
    fn write(
        &mut self,
        position: Position,
        reth: Reth,
        immediate: Option<u32>,
        attributes: &Attributes,
        packet: &Packet<'_>,
        adapter: &mut impl Adapter<Receive = R>,
    ) -> Result<(), Refusal> {
        let (target, offset) = match (position.first, self.message) {
            (true, Message::None) => (reth, 0),
            (false, Message::Write { target, arrived }) => (target, arrived),
            _ => return Err(Refusal::Invalid),
        };
        let length = offset + packet.payload.len() as u32;
        if length > target.length || position.last != (length == target.length) {
            return Err(Refusal::Invalid);
        }
        if immediate.is_some() {
            self.hold_receive(adapter)?;
        }
        // The write itself checks the key of a message that has one packet.
        if position.first && !position.last {
            check_range(Access::Write, target, adapter)?;
        }
        if length > 0 && !adapter.write_remote(target.remote.advanced(offset), packet.payload) {
            return Err(denied(adapter));
        }
        if position.first {
            adapter.count(Counter::RxWriteRequests);
        }
        self.message =
            if position.last { Message::None } else { Message::Write { target, arrived: length } };
        if let Some(extra) = immediate.map(Extra::Immediate) {
            self.deliver(
                Received { length, written: true, extra, source: attributes.peer, packet },
                adapter,
            );
        }
        Ok(())
    }

    #[inline]
    fn hold_receive(
        &mut self,
        adapter: &mut impl Adapter<Receive = R>,
    ) -> Result<&Receive<R>, Refusal> {
        if self.receive.is_none() {
            self.receive = adapter.next_receive();
        }
        self.receive.as_ref().ok_or_else(|| {
            adapter.count(Counter::OutOfBuffer);
            Refusal::NoReceive
        })
    }

    /// Copies data into the receive buffer, and returns the offset of its end.
    #[inline]
    fn store(
        &mut self,
        offset: u32,
        data: &[u8],
        adapter: &mut impl Adapter<Receive = R>,
    ) -> Result<u32, Refusal> {
        let receive = self.hold_receive(adapter)?;
        let end = offset + data.len() as u32;
        if end > receive.capacity.min(MAX_MESSAGE) {
            adapter.count(Counter::RespLocalLengthError);
            return Err(Refusal::Buffer(Status::LocalLength));
        }
        if !data.is_empty() {
            adapter.scatter(&receive.handle, offset, data).map_err(Refusal::Buffer)?;
        }
        Ok(end)
    }

    #[inline]
    fn deliver(&mut self, received: Received<'_>, adapter: &mut impl Adapter<Receive = R>) {
        self.message = Message::None;
        if let Some(receive) = self.receive.take() {
            adapter.complete_receive(receive.handle, Ok(received));
        }
    }

    #[cold]
    fn fail_receive(&mut self, status: Status, adapter: &mut impl Adapter<Receive = R>) {
        if let Some(receive) = self.receive.take() {
            adapter.count(Counter::RespCqeError);
            if status == Status::Flushed {
                adapter.count(Counter::RespCqeFlushError);
            }
            adapter.complete_receive(receive.handle, Err(status));
        }
    }

    /// Flushes the receive in use and, unless the queue is shared, all the others.
    #[cold]
    pub(crate) fn flush(
        &mut self,
        attributes: &Attributes,
        adapter: &mut impl Adapter<Receive = R>,
    ) {
        self.answers = Answers::default();
        self.fail_receive(Status::Flushed, adapter);
        while !attributes.shared_receives
            && let Some(receive) = adapter.next_receive()
        {
            self.receive = Some(receive);
            self.fail_receive(Status::Flushed, adapter);
        }
    }
}

/// Whether a packet's payload is as long as its place in the message demands.
#[inline]
fn fits(position: Position, packet: &Packet<'_>, attributes: &Attributes) -> bool {
    let mtu = attributes.mtu.bytes() as usize;
    let least = if position.last { usize::from(!position.first) } else { mtu };
    (least..=mtu).contains(&packet.payload.len())
}

/// An empty message touches no memory, so its key and address mean nothing.
#[inline]
fn check_range(
    access: Access,
    Reth { remote, length }: Reth,
    adapter: &mut impl Adapter,
) -> Result<(), Refusal> {
    if length > MAX_MESSAGE {
        Err(Refusal::Invalid)
    } else if length == 0 || adapter.permits(access, remote, length) {
        Ok(())
    } else {
        Err(denied(adapter))
    }
}

#[cold]
fn denied(adapter: &mut impl Adapter) -> Refusal {
    adapter.count(Counter::RespRemoteAccessErrors);
    Refusal::Access
}
