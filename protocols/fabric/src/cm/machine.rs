//! The CM's tables and timers, and the way in for messages.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::net::IpAddr;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use hcakit_verbs::driver::{EventInbox, Family};
use hcakit_verbs::{
    Adapter, Counter, Endpoint, Error, Event, Gid, LinkLayer, Mtu, Psn, QpControl, QpState, Qpn,
    Result, Route, Transition, Transport,
};
use hcakit_wire::cm::{ABOUT_REP, ABOUT_REQ, CommId, Message, Mra};
use hcakit_wire::management::Mad;

use super::passive::{Backlog, Binding};
use super::record::{Caller, Key, PeerQp, Record, State};
use super::time_wait::TimeWait;
use super::{CmOptions, Ending};
use crate::NetworkOptions;
use crate::agents::Link;

const MAX_RECORDS: usize = 1 << 16;
/// The most messages that wait for their senders' MAC addresses.
const MAX_PARKED: usize = 1024;
/// The most time that a peer can ask for.
pub(super) const LONGEST_WAIT: Duration = Duration::from_secs(70);

/// What waits for the way to one peer.
#[derive(Default)]
pub(super) struct Unresolved {
    pub records: BTreeSet<Key>,
    messages: Vec<Mad>,
}

#[derive(Default)]
pub(super) struct Counts {
    pub received: u64,
    pub sent: u64,
    pub resent: u64,
    pub duplicates: u64,
    pub dropped: u64,
    pub rejected: u64,
    pub stale: u64,
    pub timers: u64,
}

pub(crate) struct Cm<F: Family> {
    pub(super) adapter: Adapter<F>,
    pub(super) addresses: Vec<IpAddr>,
    events: Arc<EventInbox>,
    next_key: u32,
    pub(super) records: BTreeMap<Key, Record<F>>,
    pub(super) callers: BTreeMap<Caller, Key>,
    pub(super) own_qps: BTreeMap<Qpn, Key>,
    /// Each with the first PSN, which tells one life of a queue pair from the next.
    pub(super) peer_qps: BTreeMap<PeerQp, (Key, Psn)>,
    pub(super) listeners: BTreeMap<Binding, Backlog>,
    /// By the peer's GID and the source's.
    pub(super) unresolved: BTreeMap<(Gid, Option<Gid>), Unresolved>,
    parked: usize,
    pub(super) time_wait: TimeWait,
    timers: BTreeSet<(Duration, Key)>,
    outbox: Vec<(Route, Mad)>,
    pub(super) counts: Counts,
}

impl<F: Family> Cm<F> {
    pub fn new(adapter: &Adapter<F>, options: &NetworkOptions) -> Result<Self> {
        Ok(Self {
            adapter: adapter.clone(),
            addresses: options.addresses.iter().map(|own| own.ip.to_canonical()).collect(),
            events: adapter.service().events().watch()?,
            // Peers may remember the ids of the program that ran before.
            next_key: fastrand::u32(..Key::LIMIT),
            records: BTreeMap::new(),
            callers: BTreeMap::new(),
            own_qps: BTreeMap::new(),
            peer_qps: BTreeMap::new(),
            listeners: BTreeMap::new(),
            unresolved: BTreeMap::new(),
            parked: 0,
            time_wait: TimeWait::default(),
            timers: BTreeSet::new(),
            outbox: Vec::new(),
            counts: Counts::default(),
        })
    }

    /// Takes a datagram of the CM's class.
    pub fn receive(&mut self, now: Duration, link: &mut Link<F>, from: Route, mad: Mad) {
        self.counts.received += 1;
        let Some(message) = Message::parse(&mad) else { return self.counts.dropped += 1 };
        let known = match message {
            Message::Req(_) | Message::SidrReq(_) => false,
            Message::Rep(rep) => self.on_rep(now, rep),
            Message::Dreq(dreq) => self.on_dreq(now, &dreq, mad.get(Mad::TRANSACTION)),
            Message::Mra(mra) => return self.on_mra(now, &mra),
            Message::Rej(rej) => return self.on_rej(now, &from, rej),
            Message::Rtu(rtu) => return self.on_rtu(now, &rtu),
            Message::Drep(drep) => return self.on_drep(now, &drep),
            Message::SidrRep(rep) => return self.on_sidr_rep(now, rep),
        };
        if known {
            return;
        }
        // The answer needs a way back, and on Ethernet a datagram does not show one.
        let way = match self.is_ethernet() {
            true => link.resolve(now, from.peer.gid, from.source),
            false => Poll::Ready(self.adapter.port().map(|port| (from, port.mtu))),
        };
        match way {
            Poll::Ready(Ok(way)) => self.on_stranger(now, way, &mad),
            Poll::Pending if self.parked < MAX_PARKED => {
                self.parked += 1;
                let waiting = self.unresolved.entry((from.peer.gid, from.source)).or_default();
                waiting.messages.push(mad);
            }
            _ => self.counts.dropped += 1,
        }
    }

    /// Does what is due, and gives the time at which more will be.
    pub fn run(&mut self, now: Duration, link: &mut Link<F>) -> Duration {
        self.follow_events(now);
        for ((peer, source), waiting) in mem::take(&mut self.unresolved) {
            match link.resolve(now, peer, source) {
                Poll::Ready(way) => self.on_resolved(now, waiting, &way),
                Poll::Pending => drop(self.unresolved.insert((peer, source), waiting)),
            }
        }
        while let Some(&(due, key)) = self.timers.first()
            && due <= now
        {
            self.counts.timers += 1;
            self.set_timer(key, None);
            self.on_timer(now, key);
        }
        self.timers.first().map_or(Duration::MAX, |timer| timer.0).min(self.time_wait.expire(now))
    }

    /// What is to be sent from QP1 to QP1.
    pub fn outgoing(&mut self) -> impl Iterator<Item = (Route, Mad)> {
        self.outbox.drain(..)
    }

    pub fn counters(&self) -> impl Iterator<Item = Counter> {
        let Counts { received, sent, resent, duplicates, dropped, rejected, stale, timers } =
            self.counts;
        let entries = self.records.len()
            + self.callers.len()
            + self.own_qps.len()
            + self.peer_qps.len()
            + self.unresolved.len()
            + self.timers.len()
            + self.parked;
        [
            ("cm_received", received),
            ("cm_sent", sent),
            ("cm_resent", resent),
            ("cm_duplicates", duplicates),
            ("cm_dropped", dropped),
            ("cm_rejects_sent", rejected),
            ("cm_stale_connections", stale),
            ("cm_timers_fired", timers),
            ("cm_table_entries", entries as u64),
            ("cm_time_wait_entries", self.time_wait.len() as u64),
        ]
        .into_iter()
        .map(|(name, value)| Counter { name, value })
    }

    pub(super) fn is_ethernet(&self) -> bool {
        self.adapter.info().link_layer == LinkLayer::Ethernet
    }

    pub(super) fn follow_events(&mut self, now: Duration) {
        while let Some(event) = self.events.pop() {
            match event {
                Event::Established(qp) => {
                    if let Some(&key) = self.own_qps.get(&qp) {
                        self.establish(now, key);
                    }
                }
                Event::QpFailed(qp, why) => {
                    if let Some(&key) = self.own_qps.get(&qp) {
                        let error = format!("QP {qp} failed, as {why}; connect a new one");
                        self.close(now, key, Ending::Failed(Error::Invalid(error)));
                    }
                }
                Event::Fatal(why) => {
                    for key in Vec::from_iter(self.records.keys().copied()) {
                        self.fail(now, key, Error::Failed(why.clone()));
                    }
                }
                _ => {}
            }
        }
    }

    fn on_resolved(&mut self, now: Duration, waiting: Unresolved, way: &Result<(Route, Mtu)>) {
        self.parked -= waiting.messages.len();
        for mad in waiting.messages {
            match way {
                Ok(way) => self.on_stranger(now, *way, &mad),
                Err(_) => self.counts.dropped += 1,
            }
        }
        for key in waiting.records {
            match way {
                Ok(way) => self.ask(now, key, *way),
                Err(Error::Timeout { what, after, cure }) => {
                    self.fail(now, key, Error::Timeout { what: what.clone(), after: *after, cure });
                }
                Err(error) => self.fail(now, key, Error::Invalid(error.to_string())),
            }
        }
    }

    fn on_timer(&mut self, now: Duration, key: Key) {
        let Some(record) = self.records.get(&key) else { return };
        if record.state == State::Draining {
            self.check_drain(now, key);
        } else if now >= record.deadline {
            self.give_up(now, key);
        } else {
            let due = record.deadline.min(now + record.options.response_timeout);
            self.counts.resent += 1;
            self.repeat(key);
            self.set_timer(key, Some(due));
        }
    }

    /// The message goes on being repeated meanwhile, so a lost answer costs no more than it did.
    fn on_mra(&mut self, now: Duration, mra: &Mra) {
        match (self.addressed(mra.receiver, mra.sender), mra.about) {
            (Some((_, record @ Record { state: State::Asking, .. })), ABOUT_REQ)
            | (Some((_, record @ Record { state: State::Accepted, .. })), ABOUT_REP) => {
                if !mem::replace(&mut record.extended, true) {
                    let more = mra.timeout.duration().unwrap_or_default().min(LONGEST_WAIT);
                    record.deadline = record.deadline.max(now + more);
                }
            }
            _ => self.counts.dropped += 1,
        }
    }

    /// The connection that a message's two ids name.
    pub(super) fn addressed(&mut self, own: CommId, peer: CommId) -> Option<(Key, &mut Record<F>)> {
        let record = self.records.get_mut(&Key::of(own))?;
        let right = record.id == own && (record.peer_id == peer || record.state == State::Asking);
        (right && !record.datagrams).then_some((Key::of(own), record))
    }

    pub(super) fn insert(&mut self, mut record: Record<F>) -> Result<Key> {
        let count = self.records.len() as u64 + 1;
        Error::check("the number of connections", count, 0, MAX_RECORDS as u64)?;
        loop {
            self.next_key = self.next_key % (Key::LIMIT - 1) + 1;
            let key = Key(self.next_key);
            if let Entry::Vacant(entry) = self.records.entry(key) {
                record.id = CommId(key.0);
                entry.insert(record);
                return Ok(key);
            }
        }
    }

    /// Checks all that can be known before the peer is involved, and gives the queue pair's terms.
    pub(super) fn vet(&self, qp: &QpControl<F>, options: &CmOptions) -> Result<Endpoint> {
        let (own, settings) = (qp.endpoint()?, &options.queue_pair);
        let read_depth = options.read_depth.unwrap_or(own.read_depth);
        qp.check(&Transition::ReadyToSend {
            read_depth,
            ack_timeout: settings.ack_timeout,
            retries: settings.retries,
            rnr_retries: settings.rnr_retries,
        })?;
        let fault = if !qp.belongs_to(&self.adapter) {
            "belongs to another adapter; use that adapter's network"
        } else if qp.transport() == Transport::Datagram {
            "is for datagrams, and cannot be connected; look its peer up instead"
        } else if self.own_qps.contains_key(&own.qp) || qp.query()?.state != QpState::Init {
            "has been used for a connection; make a new one, or reset it"
        } else {
            let read_depth = if qp.transport() == Transport::Reliable { read_depth } else { 0 };
            let mtu = settings.mtu.map_or(own.mtu, |most| most.min(own.mtu));
            return Ok(Endpoint { read_depth, mtu, ..own });
        };
        Err(Error::Invalid(format!("QP {} {fault}", own.qp)))
    }

    pub(super) fn send(&mut self, route: Route, mad: Mad) {
        self.counts.sent += 1;
        self.outbox.push((route, mad));
    }

    /// Sends a record's last message.
    pub(super) fn repeat(&mut self, key: Key) {
        if let Some(Record { route, last: Some(mad), .. }) = self.records.get(&key) {
            self.send(*route, mad.clone());
        }
    }

    /// Enters a state in which `mad` is sent until it is answered.
    pub(super) fn insist(&mut self, now: Duration, key: Key, state: State, mad: Mad) {
        let Some(record) = self.records.get_mut(&key) else { return };
        (record.state, record.last, record.extended) = (state, Some(mad), false);
        (record.since, record.deadline) = (now, now + record.options.patience());
        let due = now + record.options.response_timeout;
        self.repeat(key);
        self.set_timer(key, Some(due));
    }

    pub(super) fn set_timer(&mut self, key: Key, due: Option<Duration>) {
        let Some(record) = self.records.get_mut(&key) else { return };
        if let Some(old) = mem::replace(&mut record.due, due) {
            self.timers.remove(&(old, key));
        }
        self.timers.extend(due.map(|due| (due, key)));
    }
}
