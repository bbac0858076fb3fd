//! Connections by address, on each kind of link.

use std::os::fd::BorrowedFd;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hcakit::cm::{CmOptions, Connection, ConnectionEvent, Ending, Listener, Target};
use hcakit::emu::{Direction, Verdict};
use hcakit::{CompletionQueue, Inline, LinkLayer, Pool, Post, QpOptions, QueuePair, Request};
use hcakit_wire::Packet;
use hcakit_wire::cm::Message;
use hcakit_wire::management::Mad;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::rig::{Host, Lan};
use crate::verbs_rig::Done;

mod faults;
mod scale;
mod usage;

/// Longer than every retry and the time-wait.
const SETTLE: Duration = Duration::from_secs(100);
const RECEIVES: usize = 4;

/// A client and a server that listens.
struct Scene {
    listener: Listener,
    target: Target,
    client: Host,
    server: Host,
    lan: Lan,
}

impl Scene {
    fn new((lan, client, server): (Lan, Host, Host)) -> Self {
        let anywhere: std::net::SocketAddr = "0.0.0.0:7174".parse().unwrap();
        let listener = server.network.listen(anywhere, 128).unwrap();
        let native = server.adapter.info().link_layer == LinkLayer::InfiniBand;
        let gid = native.then(|| server.adapter.port().unwrap().gids[0]);
        let target = Target { gid, ..Target::from(address("10.0.0.2:7174")) };
        Self { listener, target, client, server, lan }
    }

    fn on_each_link() -> impl Iterator<Item = Self> {
        [Lan::ethernet_pair, Lan::infiniband_pair].into_iter().map(|pair| Self::new(pair()))
    }

    fn ends(&self) -> (End, End) {
        (End::new(&self.client), End::new(&self.server))
    }

    fn start(&self, near: &End) -> Connection {
        let options = CmOptions::default();
        self.client.network.start_connect(self.target, &near.qp.control, &options).unwrap()
    }

    fn request(&self) -> hcakit::cm::Request {
        self.listener.next(SETTLE).unwrap()
    }

    fn connect(&self, near: &End, far: &End) -> (Connection, Connection) {
        let active = self.start(near);
        let passive = self.request().accept(&far.qp.control, &CmOptions::default()).unwrap();
        active.wait_established().unwrap();
        (active, passive)
    }

    /// Sends a message, which must be the next to arrive.
    #[track_caller]
    fn carry(&self, from: &mut End, to: &mut End, text: &[u8]) {
        from.qp.send.send(Inline(text), Request::signalled(0)).unwrap();
        match self.lan.until(|| to.next()) {
            Done::Received(_, buf) => assert_eq!(&buf[..], text),
            other => panic!("expected a message, but got {other:?}"),
        }
        assert!(matches!(self.lan.until(|| from.next()), Done::Sent(..)));
    }

    /// Shows `judge` each packet that either host sends, and its CM message if it is one.
    fn tamper(&self, judge: impl FnMut(&mut Vec<u8>, Option<Message>) -> Verdict + Send + 'static) {
        let (judge, link) = (Arc::new(Mutex::new(judge)), self.client.adapter.info().link_layer);
        for host in [&self.client, &self.server] {
            let judge = judge.clone();
            host.card.set_filter(move |direction, frame| match parse(link, frame) {
                Some(packet) if direction == Direction::Transmit => {
                    let mad = packet.payload.try_into().ok().map(Mad);
                    judge.lock().unwrap()(frame, mad.as_ref().and_then(Message::parse))
                }
                _ => Verdict::Pass,
            });
        }
    }

    fn lose(&self, lost: fn(&Message) -> bool) {
        self.tamper(move |_, message| match message.as_ref().is_some_and(lost) {
            true => Verdict::Drop,
            false => Verdict::Pass,
        });
    }

    #[track_caller]
    fn expect_no_leak(&self) {
        self.lan.run(SETTLE);
        for host in [&self.client, &self.server] {
            let left = ["cm_table_entries", "cm_time_wait_entries"].map(|name| host.count(name));
            assert_eq!(left, [0, 0]);
        }
        assert!(self.listener.try_next().is_none());
    }
}

fn address(text: &str) -> std::net::SocketAddr {
    text.parse().unwrap()
}

fn parse(link: LinkLayer, frame: &[u8]) -> Option<Packet<'_>> {
    match link {
        LinkLayer::Ethernet => Packet::parse_roce(frame).ok(),
        LinkLayer::InfiniBand => Packet::parse_infiniband(frame).ok(),
    }
}

fn is_readable(descriptor: BorrowedFd<'_>) -> bool {
    poll(&mut [PollFd::new(&descriptor, PollFlags::IN)], Some(&Timespec::default())).unwrap() == 1
}

/// A queue pair with its receives posted.
struct End {
    qp: QueuePair,
    cq: CompletionQueue,
    pool: Pool,
}

impl End {
    fn new(host: &Host) -> Self {
        let cq = host.cq();
        let qp = host.domain.queue_pair(cq.handle(), cq.handle(), &QpOptions::default()).unwrap();
        let mut end = Self { qp, cq, pool: host.domain.pool(RECEIVES, 64).unwrap() };
        end.post();
        end
    }

    fn post(&mut self) {
        (0..RECEIVES).for_each(|_| self.qp.receive.post(self.pool.take().unwrap(), 0).unwrap());
    }

    /// Makes it a new queue pair with the old number.
    fn reuse(&mut self) {
        while self.next().is_some() {}
        self.qp.reset().unwrap();
        self.post();
    }

    fn next(&mut self) -> Option<Done> {
        let mut done = None;
        self.cq.poll_each(1, |completion| done = Some(completion.into()));
        done
    }

    /// Waits for the connection's end, after which there must be no completion and no event.
    #[track_caller]
    fn ending(&mut self, scene: &Scene, connection: &Connection) -> Ending {
        let ending = connection.wait_ended(SETTLE, || while self.next().is_some() {}).unwrap();
        scene.lan.run(Duration::from_secs(3));
        let (event, completion): (Option<ConnectionEvent>, _) =
            (connection.next_event(), self.next());
        assert!(event.is_none() && completion.is_none(), "{event:?} or {completion:?} came late");
        ending
    }
}
