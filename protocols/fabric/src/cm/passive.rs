//! The end that listens.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use hcakit_verbs::driver::Family;
use hcakit_verbs::{Error, Gid, Lid, Mtu, Qkey, QpControl, Qpn, Result, Route};
use hcakit_wire::AckTimeout;
use hcakit_wire::cm::{
    ABOUT_REP, ABOUT_REQ, CommId, Drep, IpHeader, Message, Mra, PortSpace, Reason, Rej, Rep, Req,
    Rtu, SidrRep, SidrReq,
};
use hcakit_wire::management::Mad;

use super::active::dynamic_port;
use super::machine::{Cm, LONGEST_WAIT};
use super::options::check_private;
use super::record::{Bell, Caller, Key, Record, State, rnr_code, transport_code};
use super::{CmOptions, ConnectionInfo, Ending, Service};

const MAX_BACKLOG: u64 = 4096;
/// How long the application has to answer a request.
pub(super) const TIME_TO_ANSWER: Duration = Duration::from_secs(60);
/// The low bits of a traffic class.
const ECN: u8 = 0b11;

/// What a listener is found by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Binding {
    service: u64,
    datagrams: bool,
    ip: Option<IpAddr>,
}

/// A listener's requests that the application has not taken.
pub(super) struct Backlog {
    pub keys: BTreeSet<Key>,
    pub bell: Arc<Bell>,
    most: usize,
    by_ip: bool,
}

impl Caller {
    pub fn new(from: &Route, id: CommId, datagrams: bool) -> Self {
        // Within a subnet only some packets have a GID.
        let gid = if from.peer.lid == Lid(0) { from.peer.gid } else { Gid::default() };
        Self { gid, lid: from.peer.lid, id, datagrams }
    }
}

impl<F: Family> Record<F> {
    /// The message that turns its request down. For an MTU it names the one in `info`.
    pub fn refusal(&self, reason: Reason, private_data: Vec<u8>) -> Mad {
        if self.datagrams {
            let status = match reason {
                Reason::INVALID_SERVICE_ID => SidrRep::UNSUPPORTED,
                _ => SidrRep::REJECTED,
            };
            let (request, service) = (self.peer_id, self.req.service);
            let rep = SidrRep { request, status, service, private_data, ..SidrRep::default() };
            return rep.to_mad(self.transaction);
        }
        let (detail_bytes, detail) = match reason {
            Reason::INVALID_MTU => (1, u64::from(self.info.mtu.code()) << 60),
            _ => (0, 0),
        };
        let (sender, receiver) = (self.id, self.peer_id);
        Rej { sender, receiver, about: ABOUT_REQ, detail_bytes, reason, detail, private_data }
            .to_mad(self.transaction)
    }
}

impl<F: Family> Cm<F> {
    pub(super) fn listen(
        &mut self,
        mut service: Service,
        datagrams: bool,
        backlog: usize,
    ) -> Result<(Service, Binding, Arc<Bell>)> {
        Error::check("the backlog", backlog as u64, 1, MAX_BACKLOG)?;
        let ip = service.ip().filter(|ip| !ip.is_unspecified());
        if let Some(ip) = ip
            && self.is_ethernet()
            && !self.adapter.port()?.gids.contains(&ip.into())
        {
            return Err(Error::Invalid(format!(
                "{ip} is not an address of this port; give it to the port, or listen at 0.0.0.0"
            )));
        }
        let space = if datagrams { PortSpace::Udp } else { PortSpace::Tcp };
        let binding = |service| Binding { service, datagrams, ip };
        if let Service::Ip(address) = &mut service
            && address.port() == 0
        {
            let first = fastrand::u32(..1 << 14);
            let free = |port: &u16| !self.listeners.contains_key(&binding(space.service(*port)));
            let port = (first..first + (1 << 14)).map(dynamic_port).find(free);
            address.set_port(port.unwrap_or(dynamic_port(first)));
        }
        let (binding, bell) = (binding(service.id(space)), Arc::<Bell>::default());
        if self.listeners.contains_key(&binding) {
            return Err(Error::Invalid(format!(
                "{service} has a listener already; drop that one, or choose another port"
            )));
        }
        let (keys, by_ip) = (BTreeSet::new(), service.ip().is_some());
        self.listeners.insert(binding, Backlog { keys, bell: bell.clone(), most: backlog, by_ip });
        Ok((service, binding, bell))
    }

    pub(super) fn stop_listening(&mut self, now: Duration, binding: &Binding) {
        for key in self.listeners.remove(binding).into_iter().flat_map(|backlog| backlog.keys) {
            self.refuse(now, key, Reason::INVALID_SERVICE_ID, Vec::new());
        }
    }

    /// Hands the oldest request to the application.
    pub(super) fn take_request(
        &mut self,
        binding: &Binding,
    ) -> Option<(Key, Arc<Bell>, ConnectionInfo)> {
        let key = *self.listeners.get(binding)?.keys.first()?;
        self.dequeue(key);
        let record = self.records.get_mut(&key)?;
        Some((key, record.bell.insert(Arc::default()).clone(), record.info.clone()))
    }

    pub(super) fn dequeue(&mut self, key: Key) {
        let binding = self.records.get_mut(&key).and_then(|record| record.queued_at.take());
        if let Some(backlog) = binding.and_then(|binding| self.listeners.get_mut(&binding)) {
            backlog.keys.remove(&key);
            backlog.bell.set(!backlog.keys.is_empty());
        }
    }

    /// Answers a message that names no connection.
    pub(super) fn on_stranger(&mut self, now: Duration, way: (Route, Mtu), mad: &Mad) {
        let transaction = mad.get(Mad::TRANSACTION);
        match Message::parse(mad) {
            Some(Message::Req(req)) => self.on_request(now, way, transaction, req, false),
            Some(Message::SidrReq(SidrReq { request, pkey, service, private_data })) => {
                let (sender_gid, mtu) = (way.0.peer.gid, Some(way.1));
                let req = Req {
                    sender: request,
                    pkey,
                    service,
                    private_data,
                    sender_gid,
                    mtu,
                    ..Req::default()
                };
                self.on_request(now, way, transaction, req, true);
            }
            Some(Message::Rep(Rep { sender: receiver, receiver: sender, .. })) => {
                let (about, reason) = (ABOUT_REP, Reason::INVALID_COMM_ID);
                self.send_rej(
                    way.0,
                    transaction,
                    &Rej { sender, receiver, about, reason, ..Rej::default() },
                );
            }
            // Its connection has gone, which is all that the sender wants to hear.
            Some(Message::Dreq(dreq)) => {
                let drep = Drep { sender: dreq.receiver, receiver: dreq.sender, ..Drep::default() };
                self.send(way.0, drep.to_mad(transaction));
            }
            _ => self.counts.dropped += 1,
        }
    }

    fn on_request(
        &mut self,
        now: Duration,
        (mut route, mtu): (Route, Mtu),
        transaction: u64,
        req: Req,
        datagrams: bool,
    ) {
        let caller = Caller::new(&route, req.sender, datagrams);
        let peer_qp = (req.guid, req.sender_gid, req.qp);
        if let Some(&key) = self.callers.get(&caller) {
            return self.on_duplicate(key);
        } else if let Some(answer) = self.time_wait.answer(&caller) {
            self.counts.duplicates += 1;
            return self.send(route, answer.clone());
        } else if !datagrams && self.peer_qps.get(&peer_qp).is_some_and(|&(_, psn)| psn == req.psn)
        {
            // It is a late copy of an earlier attempt at a connection that has since been made.
            return self.counts.duplicates += 1;
        }

        if !self.is_ethernet() {
            route.pkey = req.pkey;
            if !datagrams {
                (route.priority, route.traffic_class) = (req.service_level, req.traffic_class);
            }
        } else if route.traffic_class == 0 {
            route.traffic_class = req.traffic_class & !ECN;
        }
        let info = ConnectionInfo {
            peer_qp: req.qp,
            mtu: req.mtu.map_or(mtu, |wanted| wanted.min(mtu)),
            reads_in: req.initiator_depth,
            reads_out: req.responder_resources,
            private_data: req.private_data.clone(),
            ..ConnectionInfo::new(req.sender_gid, req.service)
        };
        let mut record = Record::new(State::Offered, info, req, datagrams);
        (record.peer_id, record.route, record.transaction) = (caller.id, route, transaction);
        let (refusal, psn) = (record.refusal(Reason::NO_RESOURCES, Vec::new()), record.req.psn);
        let binding = match self.admit(now, &mut record) {
            Ok(binding) => binding,
            Err(reason) => return self.send_refusal(route, record.refusal(reason, Vec::new())),
        };
        (record.caller, record.queued_at) = (Some(caller), Some(binding));
        (record.peer_qp, record.deadline) = ((!datagrams).then_some(peer_qp), now + TIME_TO_ANSWER);
        let Ok(key) = self.insert(record) else { return self.send_refusal(route, refusal) };
        self.callers.insert(caller, key);
        self.peer_qps.extend((!datagrams).then_some((peer_qp, (key, psn))));
        self.set_timer(key, Some(now + TIME_TO_ANSWER));
        if let Some(backlog) = self.listeners.get_mut(&binding) {
            backlog.keys.insert(key);
            backlog.bell.set(true);
        }
    }

    /// Finds a request's listener and takes its IP header off, or says why it is refused.
    fn admit(
        &mut self,
        now: Duration,
        record: &mut Record<F>,
    ) -> std::result::Result<Binding, Reason> {
        let Record { req, info, datagrams, .. } = record;
        let header = IpHeader::parse(&req.private_data);
        let (binding, backlog) = [header.map(|(header, _)| header.destination), None]
            .into_iter()
            .map(|ip| Binding { service: req.service, datagrams: *datagrams, ip })
            .find_map(|binding| Some((binding, self.listeners.get(&binding)?)))
            .ok_or(Reason::INVALID_SERVICE_ID)?;
        if backlog.by_ip {
            let (header, rest) = header.ok_or(Reason::INVALID_SERVICE_ID)?;
            info.local = Some(SocketAddr::new(header.destination, req.service as u16));
            (info.peer, info.private_data) = (Some(header.source), rest.to_vec());
        }
        let full = backlog.keys.len() >= backlog.most;
        if req.transport > 1 {
            Err(Reason::INVALID_TRANSPORT)
        } else if req.mtu != Some(info.mtu) {
            Err(Reason::INVALID_MTU)
        } else if !*datagrams && self.close_stale(now, &(req.guid, req.sender_gid, req.qp)) {
            Err(Reason::STALE_CONNECTION)
        } else if full {
            Err(Reason::NO_RESOURCES)
        } else {
            Ok(binding)
        }
    }

    fn on_duplicate(&mut self, key: Key) {
        self.counts.duplicates += 1;
        match self.records.get(&key) {
            Some(record @ Record { state: State::Offered, datagrams: false, .. }) => {
                let (sender, receiver) = (record.id, record.peer_id);
                let timeout = AckTimeout::from_duration(TIME_TO_ANSWER);
                let mra = Mra { sender, receiver, about: ABOUT_REQ, timeout, ..Mra::default() };
                self.send(record.route, mra.to_mad(record.transaction));
            }
            Some(Record { state: State::Accepted, .. }) => self.repeat(key),
            _ => {}
        }
    }

    /// A request that is still waiting for an answer of this kind.
    fn offered(&mut self, key: Key, datagrams: bool) -> Result<&mut Record<F>> {
        let gone = || Error::Invalid("the request has ended; wait for the next".into());
        let record = self.records.get_mut(&key).ok_or_else(gone)?;
        if record.state != State::Offered {
            return Err(match record.ending.take() {
                Some(Ending::Failed(error)) => error,
                _ => gone(),
            });
        }
        match record.datagrams == datagrams {
            true => Ok(record),
            false => Err(Error::Invalid(
                "`accept` is for a request to connect, and `answer` for one about datagrams".into(),
            )),
        }
    }

    pub(super) fn accept(
        &mut self,
        now: Duration,
        key: Key,
        qp: &QpControl<F>,
        options: &CmOptions,
    ) -> Result<()> {
        // What is said of an earlier queue pair with this number must not be taken for this one.
        self.follow_events(now);
        options.check(Rep::PRIVATE_BYTES)?;
        let (own, guid) = (self.vet(qp, options)?, self.adapter.info().node_guid);
        let record = self.offered(key, false)?;
        let objection = if record.req.transport != transport_code(qp.transport()) {
            Some((Reason::INVALID_TRANSPORT, "another transport; use RC or UC at both ends"))
        } else {
            (record.info.mtu > own.mtu)
                .then_some((Reason::INVALID_MTU, "too large an MTU; it may now ask again for less"))
        };
        if let Some((reason, what)) = objection {
            record.info.mtu = own.mtu;
            let error = Error::Invalid(format!("{} asked for {what}", record.info.peer_name()));
            self.refuse(now, key, reason, Vec::new());
            return Err(error);
        }
        record.info.reads_in = record.info.reads_in.min(own.read_depth);
        record.info.reads_out = record.info.reads_out.min(own.read_depth);
        (record.qp, record.options) = (Some(qp.clone()), options.clone());
        record.mark_route();
        record.start_receiving(own.psn, record.req.psn)?;
        let rep = Rep {
            sender: record.id,
            receiver: record.peer_id,
            qp: own.qp,
            psn: own.psn,
            responder_resources: record.info.reads_in,
            initiator_depth: record.info.reads_out,
            ack_delay: AckTimeout::default(),
            rnr_retries: rnr_code(options.queue_pair.rnr_retries),
            guid,
            private_data: options.private_data.clone(),
        };
        let each = record.req.sender_timeout.duration().unwrap_or_default();
        let asked = (each * (u32::from(record.req.cm_retries) + 1)).min(LONGEST_WAIT);
        let mad = rep.to_mad(record.transaction);
        self.own_qps.insert(own.qp, key);
        self.insist(now, key, State::Accepted, mad);
        self.records
            .entry(key)
            .and_modify(|record| record.deadline = record.deadline.max(now + asked));
        Ok(())
    }

    pub(super) fn answer(
        &mut self,
        now: Duration,
        key: Key,
        (qp, qkey): (Qpn, Qkey),
        private_data: &[u8],
    ) -> Result<()> {
        check_private(private_data, SidrRep::PRIVATE_BYTES)?;
        let record = self.offered(key, true)?;
        let (request, service, private_data) =
            (record.peer_id, record.req.service, private_data.into());
        let rep = SidrRep { request, status: 0, qp, service, qkey, private_data };
        record.last = Some(rep.to_mad(record.transaction));
        self.repeat(key);
        self.finish(now, key, Ending::Closed);
        Ok(())
    }

    pub(super) fn on_rtu(&mut self, now: Duration, rtu: &Rtu) {
        match self.addressed(rtu.receiver, rtu.sender) {
            Some((key, Record { state: State::Accepted, .. })) => self.establish(now, key),
            Some(_) => self.counts.duplicates += 1,
            None => self.counts.dropped += 1,
        }
    }

    /// The peer has shown, by an RTU or otherwise, that it has the REP.
    pub(super) fn establish(&mut self, now: Duration, key: Key) {
        if let Some(record @ Record { state: State::Accepted, .. }) = self.records.get_mut(&key) {
            match record.start_sending(record.req.rnr_retries) {
                Ok(()) => self.set_timer(key, None),
                Err(error) => self.close(now, key, Ending::Failed(error)),
            }
        }
    }
}
