//! Two ends, and a wire between them that does what a test tells it to.

use std::time::Duration;

use hcakit_transport::{Discard, QueuePair, Rights};
use hcakit_wire::{Headers, IbPath, Lid, Mtu, Packet, Path, Psn, Qpn, Service};

use crate::host::Host;

pub const MTU: usize = 256;
const LATENCY: Duration = Duration::from_micros(2);

pub fn pattern(length: usize) -> Vec<u8> {
    (0..length).map(|index| (index % 251) as u8 + 1).collect()
}

pub struct End {
    pub qp: QueuePair<usize, ()>,
    pub host: Host,
    /// Every packet that it has sent.
    pub sent: Vec<Headers>,
    pub frames: Vec<Vec<u8>>,
    /// Frames on their way here, with the round in which each arrives.
    incoming: Vec<(u64, Vec<u8>)>,
}

impl End {
    pub fn new(service: Service, own: u16, peer: u16, psn: Psn) -> Self {
        let mut qp = QueuePair::new(service, Qpn::wrapping(own.into()));
        let attributes = &mut qp.attributes;
        attributes.peer = Qpn::wrapping(peer.into());
        attributes.path = Path::InfiniBand(IbPath {
            source: Lid(own),
            destination: Lid(peer),
            ..IbPath::default()
        });
        attributes.mtu = Mtu::B256;
        attributes.rights = Rights { read: true, write: true, atomic: true };
        (attributes.initiator_depth, attributes.responder_depth) = (4, 4);
        qp.ready_to_receive(psn);
        let mut host = Host::default();
        host.memory = vec![0; 8192];
        Self { qp, host, sent: Vec::new(), frames: Vec::new(), incoming: Vec::new() }
    }

    pub fn receive(&mut self, now: Duration, frame: &[u8]) -> Result<(), Discard> {
        self.qp.receive(now, &Packet::parse_infiniband(frame).unwrap(), &mut self.host)
    }
}

/// For each packet, the delay in rounds of every copy that arrives.
type Fate = Box<dyn FnMut(&Headers) -> Vec<u64>>;

pub struct Wire {
    pub a: End,
    pub b: End,
    pub now: Duration,
    pub fate: Fate,
    /// The most packets that an end sends in a round.
    pub burst: usize,
    round: u64,
}

impl Wire {
    pub fn new(service: Service, psn: u32) -> Self {
        let psn = Psn::wrapping(psn);
        let [a, b] = [(10, 20), (20, 10)].map(|(own, peer)| {
            let mut end = End::new(service, own, peer, psn);
            end.qp.ready_to_send(psn);
            end
        });
        Self { a, b, now: Duration::ZERO, fate: Box::new(|_| vec![0]), burst: 32, round: 0 }
    }

    pub fn reliable() -> Self {
        Self::new(Service::Rc, 0)
    }

    /// Loses the first packet that fits the description.
    pub fn lose_once(&mut self, fits: impl Fn(&Headers) -> bool + 'static) {
        let mut lost = false;
        self.fate = Box::new(move |headers| {
            if fits(headers) && !std::mem::replace(&mut lost, true) { vec![] } else { vec![0] }
        });
    }

    /// Lets each end receive and send. `false` once nothing will ever happen again.
    pub fn step(&mut self) -> bool {
        let Self { a, b, now, fate, burst, round } = self;
        let mut busy = false;
        let mut turn = |from: &mut End, to: &mut End| {
            for (_, frame) in
                from.incoming.extract_if(.., |(due, _)| due <= round).collect::<Vec<_>>()
            {
                assert!(matches!(from.receive(*now, &frame), Ok(()) | Err(Discard::State)));
            }
            for _ in 0..*burst {
                let mut frame = Vec::new();
                if !from.qp.transmit(*now, &mut frame, &mut from.host) {
                    break;
                }
                let headers = Packet::parse_infiniband(&frame).unwrap().headers;
                to.incoming.extend(
                    fate(&headers).into_iter().map(|delay| (*round + delay, frame.clone())),
                );
                from.sent.push(headers);
                from.frames.push(frame);
                busy = true;
            }
        };
        turn(a, b);
        turn(b, a);
        *round += 1;
        assert!(*round < 1_000_000, "the traffic never ends");
        let busy = busy || !a.incoming.is_empty() || !b.incoming.is_empty();
        let deadline = a.qp.deadline().into_iter().chain(b.qp.deadline()).min();
        *now = if busy { *now + LATENCY } else { deadline.unwrap_or(*now).max(*now) };
        busy || deadline.is_some()
    }

    pub fn settle(&mut self) {
        while self.step() {}
    }
}
