//! A queue pair: its attributes and state, around a requester and a responder.

use std::time::Duration;

use hcakit_wire::{
    AckTimeout, Body, Headers, Mtu, Packet, Path, Pkey, Psn, Qkey, Qpn, RnrTimer, Service,
};

use crate::requester::Requester;
use crate::responder::Responder;
use crate::{Adapter, Event};

/// What a queue pair's owner sets. Change the MTU only while no message is under way.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attributes {
    /// The service.
    pub service: Service,
    /// Its number on the wire. As [`Qpn::SMI`] or [`Qpn::GSI`] it accepts every partition, and as
    /// the former also every Q_Key, and sends on the management lane.
    pub qpn: Qpn,
    /// A connection's peer.
    pub peer: Qpn,
    /// The way to a connection's peer.
    pub path: Path,
    /// The largest payload of a packet. For UD, the port's.
    pub mtu: Mtu,
    /// The partition.
    pub pkey: Pkey,
    /// The key that arriving datagrams must present.
    pub qkey: Qkey,
    /// What the peer may do.
    pub rights: Rights,
    /// Receives come from a shared queue, so an error flushes only the one in use.
    pub shared_receives: bool,
    /// How long to wait for an acknowledgement.
    pub timeout: AckTimeout,
    /// How often to send again without progress before giving up.
    pub retries: u8,
    /// How often to send again to a receiver that is not ready, or [`Self::RNR_FOR_EVER`].
    pub rnr_retries: u8,
    /// How long the peer is told to wait when no receive is posted.
    pub rnr_timer: RnrTimer,
    /// How many reads and atomic operations may be outstanding towards the peer.
    pub initiator_depth: u8,
    /// How many of them the peer may have outstanding here.
    pub responder_depth: u8,
    /// How many packets may be unacknowledged, which is also the most that one loss costs.
    pub window: u16,
}

impl Attributes {
    /// The value of [`Self::rnr_retries`] that never gives up.
    pub const RNR_FOR_EVER: u8 = 7;

    /// The headers of a packet to the peer.
    #[inline]
    pub(crate) fn headers(&self, psn: Psn, body: Body) -> Headers {
        let Self { service, pkey, peer: destination, .. } = *self;
        Headers { service, solicited: false, ack_request: false, pkey, destination, psn, body }
    }
}

/// The operations that a queue pair lets its peer ask for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rights {
    /// RDMA reads.
    pub read: bool,
    /// RDMA writes.
    pub write: bool,
    /// Atomic operations.
    pub atomic: bool,
}

/// A queue pair's state. To reset one, replace it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// It neither sends nor receives: RESET or INIT.
    Idle,
    /// It receives and responds.
    ReadyToReceive,
    /// It does everything.
    ReadyToSend,
    /// It finishes the requests that it has taken, and takes no more.
    Draining,
    /// It has finished them.
    Drained,
    /// A UC or UD request failed. It flushes its send queue but still receives.
    SendError,
    /// It flushes both queues.
    Error,
}

/// Why a packet was not for this queue pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Discard {
    /// The queue pair does not receive in its present state.
    State,
    /// The packet belongs to another service.
    Service,
    /// The partition keys do not match.
    Pkey,
    /// The datagram presents the wrong key.
    Qkey,
    /// The packet does not come from the connection's peer.
    Source,
}

/// The transport state of one queue pair. An idle one owns no heap memory and needs no call.
///
/// `S` and `R` are the adapter's handles of send and receive queue entries. The adapter also
/// decides which changes of state are legal.
#[derive(Debug)]
pub struct QueuePair<S, R> {
    /// What its owner has set.
    pub attributes: Attributes,
    state: State,
    established: bool,
    requester: Requester<S>,
    responder: Responder<R>,
}

impl<S, R> QueuePair<S, R> {
    /// An idle queue pair that grants its peer nothing.
    pub fn new(service: Service, qpn: Qpn) -> Self {
        let attributes = Attributes {
            service,
            qpn,
            peer: Qpn::default(),
            path: Path::default(),
            mtu: Mtu::B1024,
            pkey: Pkey::DEFAULT,
            qkey: Qkey::default(),
            rights: Rights::default(),
            shared_receives: false,
            timeout: AckTimeout::default(),
            retries: 7,
            rnr_retries: Attributes::RNR_FOR_EVER,
            rnr_timer: RnrTimer::default(),
            initiator_depth: 1,
            responder_depth: 1,
            window: 128,
        };
        let (requester, responder) = (Requester::new(), Responder::new());
        Self { attributes, state: State::Idle, established: false, requester, responder }
    }

    /// The state.
    #[inline]
    pub fn state(&self) -> State {
        self.state
    }

    /// The sequence number of the next new request packet.
    pub fn send_psn(&self) -> Psn {
        self.requester.next_psn()
    }

    /// The sequence number that the peer's next request packet should have.
    pub fn expected_psn(&self) -> Psn {
        self.responder.expected
    }

    /// Makes an idle queue pair receive, from this sequence number on.
    pub fn ready_to_receive(&mut self, expected: Psn) {
        if self.state == State::Idle {
            self.responder.expected = expected;
            self.state = State::ReadyToReceive;
        }
    }

    /// Makes a receiving queue pair send too, from this sequence number on.
    pub fn ready_to_send(&mut self, first: Psn) {
        if self.state == State::ReadyToReceive {
            self.requester.start_at(first);
            self.state = State::ReadyToSend;
        }
    }

    /// Stops taking requests. [`Event::Drained`] follows from [`Self::transmit`].
    pub fn drain(&mut self) {
        if self.state == State::ReadyToSend {
            self.state = State::Draining;
        }
    }

    /// Takes requests again after a drain or a send error.
    pub fn resume(&mut self) {
        if matches!(self.state, State::Draining | State::Drained | State::SendError) {
            self.state = State::ReadyToSend;
        }
    }

    /// Enters the error state and flushes both queues. [`Self::transmit`] flushes what is posted
    /// later.
    pub fn fail(&mut self, adapter: &mut impl Adapter<Send = S, Receive = R>) {
        self.requester.flush(adapter);
        self.responder.flush(&self.attributes, adapter);
        if self.state != State::Error && self.attributes.shared_receives {
            adapter.event(Event::LastReceiveReached);
        }
        self.state = State::Error;
    }

    /// When [`Self::transmit`] must be called even if nothing else happens.
    #[inline]
    pub fn deadline(&self) -> Option<Duration> {
        self.requester.deadline()
    }

    /// Takes a packet that is addressed to this queue pair. Any answer comes from
    /// [`Self::transmit`].
    #[inline]
    pub fn receive(
        &mut self,
        now: Duration,
        packet: &Packet<'_>,
        adapter: &mut impl Adapter<Send = S, Receive = R>,
    ) -> Result<(), Discard> {
        self.admit(packet)?;
        match packet.headers.body {
            Body::Congestion => {}
            Body::Acknowledge(_) | Body::AtomicAcknowledge(..) | Body::ReadResponse(..) => {
                if self.requester.receive(now, &self.attributes, packet, adapter).is_err() {
                    self.fail(adapter);
                }
            }
            _ => {
                let connected = self.attributes.service != Service::Ud;
                if self.state == State::ReadyToReceive && connected && !self.established {
                    self.established = true;
                    adapter.event(Event::Established);
                }
                if self.responder.receive(&self.attributes, packet, adapter).is_err() {
                    self.fail(adapter);
                }
            }
        }
        Ok(())
    }

    #[inline]
    fn admit(&self, packet: &Packet<'_>) -> Result<(), Discard> {
        let Attributes { service, qpn, pkey, qkey, ref path, .. } = self.attributes;
        match packet.headers.body {
            _ if matches!(self.state, State::Idle | State::Error) => Err(Discard::State),
            _ if packet.headers.service != service => Err(Discard::Service),
            _ if qpn > Qpn::GSI && !pkey.admits(packet.headers.pkey) => Err(Discard::Pkey),
            Body::Datagram(deth, _) if deth.qkey != qkey && qpn != Qpn::SMI => Err(Discard::Qkey),
            _ if service != Service::Ud && !packet.path.returns_from(path) => Err(Discard::Source),
            _ => Ok(()),
        }
    }

    /// Does whatever is due. Returns `true` if that has replaced the contents of `frame` with a
    /// packet to send, and then there may be more.
    ///
    /// Only the caller paces the answer to a long read. It should deliver waiting packets between
    /// bursts, so that a request to go back is seen soon.
    #[inline]
    pub fn transmit(
        &mut self,
        now: Duration,
        frame: &mut Vec<u8>,
        adapter: &mut impl Adapter<Send = S, Receive = R>,
    ) -> bool {
        match self.state {
            State::Idle => false,
            State::Error => {
                self.fail(adapter);
                false
            }
            // Two long transfers in opposite directions must not starve each other's timers.
            _ if self.responder.should_yield() => {
                self.request(now, frame, adapter) || self.respond(frame, adapter)
            }
            _ => self.respond(frame, adapter) || self.request(now, frame, adapter),
        }
    }

    #[inline]
    fn respond(
        &mut self,
        frame: &mut Vec<u8>,
        adapter: &mut impl Adapter<Send = S, Receive = R>,
    ) -> bool {
        let sent = self.responder.transmit(&self.attributes, frame, adapter);
        if sent && self.responder.has_ended() {
            self.fail(adapter);
        }
        sent
    }

    #[inline]
    fn request(
        &mut self,
        now: Duration,
        frame: &mut Vec<u8>,
        adapter: &mut impl Adapter<Send = S, Receive = R>,
    ) -> bool {
        if matches!(self.state, State::ReadyToSend | State::Draining) {
            let take_more = self.state == State::ReadyToSend;
            match self.requester.transmit(now, &self.attributes, take_more, frame, adapter) {
                Ok(true) => return true,
                Ok(false) if !take_more && self.requester.is_empty() => {
                    self.state = State::Drained;
                    adapter.event(Event::Drained);
                }
                Ok(false) => {}
                Err(_) if self.attributes.service == Service::Rc => self.fail(adapter),
                Err(_) => self.state = State::SendError,
            }
        }
        if self.state == State::SendError {
            self.requester.flush(adapter);
        }
        false
    }
}

/// A work request has completed in error, so its queue can do no more.
#[derive(Debug)]
pub(crate) struct Halt;
