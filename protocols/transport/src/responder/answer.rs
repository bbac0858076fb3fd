//! What an RC responder owes its peer: read and atomic responses in order, then one ACK or NAK.

use std::collections::VecDeque;

use hcakit_wire::{Aeth, Body, Headers, Mtu, PacketBuilder, Position, Psn, Reth, Syndrome};

use super::{Responder, denied};
use crate::{Adapter, Attributes, Event};

/// After so many response packets in a row, the requester half gets a turn.
const BURST: u8 = 8;

/// A request that is answered with data.
#[derive(Clone, Copy, Debug)]
pub(super) enum Fetch {
    /// Memory is read as the response goes out, and again if the request is repeated.
    Read(Reth),
    /// The value found is kept, since the operation must not run twice.
    Atomic(u64),
}

impl Fetch {
    pub(super) fn packets(self, mtu: Mtu) -> u32 {
        match self {
            Self::Read(reth) => mtu.packets(reth.length),
            Self::Atomic(_) => 1,
        }
    }
}

#[derive(Debug)]
struct Slot {
    /// The sequence numbers of the whole response.
    first: Psn,
    packets: u32,
    /// What is left to send, from packet `sent` on.
    fetch: Fetch,
    sent: u32,
    /// The next packet is the first since the request, or its repetition, arrived.
    starting: bool,
    /// The last packet has gone out at least once, so the requester may be done with it.
    answered: bool,
    messages: u32,
}

#[derive(Debug, Default)]
pub(super) struct Answers {
    /// The latest reads and atomic operations, oldest first.
    slots: VecDeque<Slot>,
    /// No slot before this index has anything left to send.
    cursor: usize,
    /// What to say once the responses are out.
    pub(super) verdict: Option<Syndrome>,
    /// How many messages are complete.
    pub(super) messages: u32,
    /// The latest send or write packet. An ACK never names a read, which Linux's Soft-RoCE would
    /// then complete without its data.
    last_stored: Option<Psn>,
    /// Where a read lost its key in mid-response.
    broken_at: Option<Psn>,
    ended: bool,
    burst: u8,
}

impl Answers {
    /// Whether a NAK that ends the connection waits to be sent.
    #[inline]
    pub(super) fn is_ending(&self) -> bool {
        matches!(
            self.verdict,
            Some(Syndrome::InvalidRequest | Syndrome::RemoteAccess | Syndrome::RemoteOperation)
        )
    }

    /// Whether the peer stays within its depth by asking for one more.
    pub(super) fn has_room(&self, attributes: &Attributes) -> bool {
        self.slots.len() < attributes.responder_depth.into()
            || self.slots.front().is_some_and(|slot| slot.answered)
    }

    pub(super) fn push(&mut self, first: Psn, fetch: Fetch, attributes: &Attributes) {
        if self.slots.len() >= attributes.responder_depth.into() {
            self.slots.pop_front();
            self.cursor = self.cursor.saturating_sub(1);
        }
        let (packets, messages) = (fetch.packets(attributes.mtu), self.messages);
        self.slots.push_back(Slot {
            first,
            packets,
            fetch,
            sent: 0,
            starting: true,
            answered: false,
            messages,
        });
    }

    #[inline]
    pub(super) fn note_executed(&mut self, headers: &Headers) {
        let stored = matches!(headers.body, Body::Send(..) | Body::Write(..));
        if stored {
            self.last_stored = Some(headers.psn);
        }
        self.verdict = match self.verdict {
            // Packets were dropped while that NAK waited, and must still be asked for.
            Some(Syndrome::SequenceError | Syndrome::NotReady(_)) => Some(Syndrome::SequenceError),
            // A response acknowledges all that came before it.
            _ if !stored => None,
            verdict => verdict.or(headers.ack_request.then_some(Syndrome::Ack)),
        };
    }

    /// Answers a request packet that has been carried out before.
    #[cold]
    pub(super) fn repeat(&mut self, headers: &Headers, mtu: Mtu) {
        if matches!(headers.body, Body::Send(..) | Body::Write(..)) {
            self.verdict = self.verdict.or(self.last_stored.map(|_| Syndrome::Ack));
            return;
        }
        let holds = |slot: &Slot| headers.psn.since(slot.first) < slot.packets;
        let Some(index) = self.slots.iter().rposition(holds) else { return };
        let slot = &mut self.slots[index];
        let sent = headers.psn.since(slot.first);
        match (slot.fetch, headers.body) {
            (Fetch::Read(_), Body::Read(reth))
                if sent + mtu.packets(reth.length) == slot.packets =>
            {
                slot.fetch = Fetch::Read(reth);
            }
            (Fetch::Atomic(_), Body::Atomic(..)) => {}
            _ => return,
        }
        (slot.sent, slot.starting) = (sent, true);
        self.cursor = self.cursor.min(index);
    }

    #[inline]
    fn transmit_data(
        &mut self,
        attributes: &Attributes,
        frame: &mut Vec<u8>,
        adapter: &mut impl Adapter,
    ) -> bool {
        while let Some(slot) = self.slots.get_mut(self.cursor) {
            if slot.sent < slot.packets {
                if slot.transmit(attributes, frame, adapter) {
                    return true;
                }
                // A stale duplicate may name memory that was rightly released since.
                if !slot.answered {
                    denied(adapter);
                    adapter.event(Event::AccessViolation);
                    (self.verdict, self.broken_at) =
                        (Some(Syndrome::RemoteAccess), Some(slot.first + slot.sent));
                    return false;
                }
                slot.sent = slot.packets;
            }
            self.cursor += 1;
        }
        false
    }
}

impl Slot {
    /// `false` if the memory cannot be read.
    #[inline]
    fn transmit(
        &mut self,
        attributes: &Attributes,
        frame: &mut Vec<u8>,
        adapter: &mut impl Adapter,
    ) -> bool {
        let (psn, path) = (self.first + self.sent, &attributes.path);
        let aeth = Aeth { syndrome: Syndrome::Ack, messages: self.messages };
        let position = Position { first: self.starting, last: self.sent + 1 == self.packets };
        match self.fetch {
            Fetch::Atomic(original) => {
                PacketBuilder::build(
                    frame,
                    path,
                    &attributes.headers(psn, Body::AtomicAcknowledge(aeth, original)),
                    &[],
                );
            }
            Fetch::Read(Reth { remote, length }) => {
                let bytes = length.min(attributes.mtu.bytes());
                let headers = attributes.headers(psn, Body::ReadResponse(position, aeth));
                let mut builder = PacketBuilder::new(frame, path, &headers, bytes as u16);
                if bytes > 0 && !adapter.read_remote(remote, bytes, builder.frame()) {
                    return false;
                }
                builder.finish();
                self.fetch =
                    Fetch::Read(Reth { remote: remote.advanced(bytes), length: length - bytes });
            }
        }
        self.sent += 1;
        self.starting = false;
        self.answered |= position.last;
        true
    }
}

impl<R> Responder<R> {
    /// Builds the next response, ACK or NAK, if one is owed.
    #[inline]
    pub(crate) fn transmit(
        &mut self,
        attributes: &Attributes,
        frame: &mut Vec<u8>,
        adapter: &mut impl Adapter,
    ) -> bool {
        let answers = &mut self.answers;
        if answers.transmit_data(attributes, frame, adapter) {
            answers.burst = answers.burst.saturating_add(1);
            return true;
        }
        answers.ended = answers.is_ending();
        let Some(syndrome) = answers.verdict.take() else { return false };
        let psn = if syndrome == Syndrome::Ack { answers.last_stored } else { answers.broken_at };
        let body = Body::Acknowledge(Aeth { syndrome, messages: answers.messages });
        PacketBuilder::build(
            frame,
            &attributes.path,
            &attributes.headers(psn.unwrap_or(self.expected), body),
            &[],
        );
        true
    }

    /// Whether the NAK that ends the connection has been built.
    #[inline]
    pub(crate) fn has_ended(&self) -> bool {
        self.answers.ended
    }

    /// Whether it is the requester's turn, which starts a new burst.
    #[inline]
    pub(crate) fn should_yield(&mut self) -> bool {
        let yields = self.answers.burst >= BURST;
        if yields {
            self.answers.burst = 0;
        }
        yields
    }
}
