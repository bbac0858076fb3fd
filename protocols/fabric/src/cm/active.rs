//! The end that asks.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use hcakit_verbs::driver::Family;
use hcakit_verbs::{Error, Gid, Lid, Mtu, QpControl, Result, Route};
use hcakit_wire::AckTimeout;
use hcakit_wire::cm::{
    ABOUT_REP, CommId, IpHeader, PortSpace, Reason, Rej, Rep, Req, Rtu, SidrRep, SidrReq,
};

use super::machine::Cm;
use super::record::{Bell, Key, Record, State, rnr_code, transport_code};
use super::rejection::rejected;
use super::{CmOptions, ConnectionInfo, DatagramService, Ending, Service, Target};

/// Enough to go through every MTU and meet a stale connection or two.
const ATTEMPTS: u32 = 8;

/// A port of the dynamic range, which only serves to tell connections apart in the peer's logs.
pub(super) fn dynamic_port(number: u32) -> u16 {
    0xc000 | number as u16
}

impl<F: Family> Cm<F> {
    /// Starts a connection, or with no queue pair a question about a datagram service.
    pub(super) fn start(
        &mut self,
        target: &Target,
        qp: Option<&QpControl<F>>,
        options: &CmOptions,
    ) -> Result<(Key, Arc<Bell>)> {
        let (space, room) = match qp {
            Some(_) => (PortSpace::Tcp, Req::PRIVATE_BYTES),
            None => (PortSpace::Udp, SidrReq::PRIVATE_BYTES),
        };
        options.check(room - target.service.ip().map_or(0, |_| IpHeader::BYTES))?;
        let by_ip = target.service.ip().filter(|_| self.is_ethernet()).map(Gid::from);
        let gid = target.gid.or(by_ip).ok_or_else(|| {
            Error::Invalid(format!(
                "there is no way to find the port that has {}; give the peer's GID too",
                target.service
            ))
        })?;
        let mut info = ConnectionInfo::new(gid, target.service.id(space));
        if let Service::Ip(peer) = target.service {
            let peer = SocketAddr::new(peer.ip().to_canonical(), peer.port());
            let source = self.source_for(peer.ip(), target.source)?;
            (info.local, info.peer) = (Some((source, 0).into()), Some(peer));
        }
        let mut req = Req { service: info.service_id, ..Req::default() };
        if let Some(qp) = qp {
            let (own, settings) = (self.vet(qp, options)?, &options.queue_pair);
            (info.mtu, info.reads_in, info.reads_out) = (own.mtu, own.read_depth, own.read_depth);
            req = Req {
                guid: self.adapter.info().node_guid,
                qp: own.qp,
                psn: own.psn,
                transport: transport_code(qp.transport()),
                responder_resources: own.read_depth,
                initiator_depth: own.read_depth,
                receiver_timeout: AckTimeout::from_duration(options.response_timeout),
                sender_timeout: AckTimeout::from_duration(options.response_timeout),
                cm_retries: options.retries,
                retries: settings.retries,
                rnr_retries: rnr_code(settings.rnr_retries),
                ack_timeout: settings
                    .ack_timeout
                    .map_or(AckTimeout::NEVER, AckTimeout::from_duration),
                sender_lid: own.address.lid,
                sender_gid: own.address.gid,
                receiver_gid: gid,
                ..req
            };
        }
        let bell = Arc::<Bell>::default();
        let mut record = Record::new(State::Resolving, info, req, qp.is_none());
        (record.qp, record.options, record.bell) =
            (qp.cloned(), options.clone(), Some(bell.clone()));
        let source = target.source.filter(|_| self.is_ethernet()).map(Gid::from);
        record.route.source = source;
        let key = self.insert(record)?;
        self.own_qps.extend(qp.map(|qp| (qp.number(), key)));
        self.unresolved.entry((gid, source)).or_default().records.insert(key);
        Ok((key, bell))
    }

    /// On Ethernet the route will know better.
    fn source_for(&self, peer: IpAddr, wanted: Option<IpAddr>) -> Result<IpAddr> {
        let suits = |own: &IpAddr| own.is_ipv4() == peer.is_ipv4();
        let none = if peer.is_ipv4() {
            Ipv4Addr::UNSPECIFIED.into()
        } else {
            Ipv6Addr::UNSPECIFIED.into()
        };
        match wanted.map(|own| own.to_canonical()) {
            Some(own) if suits(&own) => Ok(own),
            Some(own) => Err(Error::Invalid(format!(
                "{own} cannot reach {peer}; give a source of the same IP version"
            ))),
            None => Ok(self.addresses.iter().copied().find(suits).unwrap_or(none)),
        }
    }

    /// Completes the request with the way to the peer, and sends it.
    pub(super) fn ask(&mut self, now: Duration, key: Key, (route, mtu): (Route, Mtu)) {
        let ethernet = self.is_ethernet();
        let Some(record) = self.records.get_mut(&key) else { return };
        record.route = route;
        record.mark_route();
        let Record { req, info, route, options, .. } = record;
        info.mtu = info.mtu.min(mtu);
        req.sender_gid = route.source.unwrap_or(req.sender_gid);
        req.pkey = route.pkey;
        req.traffic_class = route.traffic_class;
        req.service_level = route.priority;
        req.subnet_local = !ethernet
            && route.source.is_none()
            && req.sender_gid.prefix() == req.receiver_gid.prefix();
        req.hop_limit = if req.subnet_local { 0 } else { route.hop_limit };
        (req.sender_lid, req.receiver_lid) = match ethernet {
            true => (Lid::PERMISSIVE, Lid::PERMISSIVE),
            false => (req.sender_lid, route.peer.lid),
        };
        req.private_data = match (&mut info.local, info.peer) {
            (Some(local), Some(peer)) => {
                let routed = route.source.filter(|_| ethernet).map(Gid::to_ip);
                let routed = routed.filter(|own| own.is_ipv4() == peer.is_ipv4());
                *local = (routed.unwrap_or(local.ip()), dynamic_port(key.0)).into();
                IpHeader { source: *local, destination: peer.ip() }.before(&options.private_data)
            }
            _ => options.private_data.clone(),
        };
        self.send_request(now, key);
    }

    fn send_request(&mut self, now: Duration, key: Key) {
        let Some(record) = self.records.get_mut(&key) else { return };
        record.transaction = record.id.0.into();
        (record.req.sender, record.req.mtu) = (record.id, Some(record.info.mtu));
        let mad = if record.datagrams {
            let Req { service, pkey, private_data, .. } = record.req.clone();
            SidrReq { request: record.id, pkey, service, private_data }.to_mad(record.transaction)
        } else {
            record.req.to_mad(record.transaction)
        };
        self.insist(now, key, State::Asking, mad);
    }

    /// Asks anew if what the peer objects to can be mended, and otherwise fails.
    pub(super) fn on_refusal(&mut self, now: Duration, key: Key, rej: Rej) {
        let Some(record) = self.records.get_mut(&key) else { return };
        let offered = record.info.mtu;
        let mtu = match rej.reason {
            Reason::STALE_CONNECTION => Some(offered),
            Reason::INVALID_MTU => Mtu::from_code((rej.detail >> 60) as u8)
                .filter(|&wanted| rej.detail_bytes > 0 && wanted < offered)
                .or(Mtu::from_code(offered.code() - 1)),
            _ => None,
        };
        match mtu.filter(|_| record.id.0 / Key::LIMIT + 1 < ATTEMPTS) {
            Some(mtu) => {
                (record.info.mtu, record.id) = (mtu, CommId(record.id.0 + Key::LIMIT));
                self.send_request(now, key);
            }
            None => {
                let error = rejected(&record.info, rej.reason, rej.private_data);
                self.fail(now, key, error);
            }
        }
    }

    /// False if the REP is for no connection.
    pub(super) fn on_rep(&mut self, now: Duration, rep: Rep) -> bool {
        let Some((key, record)) = self.addressed(rep.receiver, rep.sender) else { return false };
        match record.state {
            State::Asking => {}
            State::Established | State::Closing => {
                self.counts.duplicates += 1;
                self.repeat(key);
                return true;
            }
            _ => return false,
        }
        let (route, transaction) = (record.route, record.transaction);
        let peer_qp = (rep.guid, record.info.peer_gid, rep.qp);
        let refusal = |reason| Rej {
            sender: rep.receiver,
            receiver: rep.sender,
            about: ABOUT_REP,
            reason,
            ..Rej::default()
        };
        if self.close_stale(now, &peer_qp) {
            self.send_rej(route, transaction, &refusal(Reason::STALE_CONNECTION));
            self.on_refusal(now, key, refusal(Reason::STALE_CONNECTION));
            return true;
        }
        self.peer_qps.insert(peer_qp, (key, rep.psn));
        self.set_timer(key, None);
        let Some(record) = self.records.get_mut(&key) else { return true };
        (record.peer_id, record.peer_qp) = (rep.sender, Some(peer_qp));
        let info = &mut record.info;
        info.reads_in = info.reads_in.min(rep.initiator_depth);
        info.reads_out = info.reads_out.min(rep.responder_resources);
        (info.peer_qp, info.private_data) = (rep.qp, rep.private_data);
        match record
            .start_receiving(record.req.psn, rep.psn)
            .and_then(|()| record.start_sending(rep.rnr_retries))
        {
            Ok(()) => {
                let rtu = Rtu { sender: record.id, receiver: record.peer_id, ..Rtu::default() };
                record.last = Some(rtu.to_mad(transaction));
                self.repeat(key);
            }
            Err(error) => {
                self.send_rej(route, transaction, &refusal(Reason::NO_RESOURCES));
                self.fail(now, key, error);
            }
        }
        true
    }

    pub(super) fn on_sidr_rep(&mut self, now: Duration, rep: SidrRep) {
        let key = Key::of(rep.request);
        let Some(record) = self.records.get_mut(&key).filter(|record| {
            record.datagrams && record.id == rep.request && record.state == State::Asking
        }) else {
            return self.counts.dropped += 1;
        };
        let SidrRep { qp, qkey, private_data, .. } = rep;
        let reason = match rep.status {
            0 => {
                let (route, mtu) = (record.route, record.info.mtu);
                record.found = Some(DatagramService { route, qp, qkey, mtu, private_data });
                return self.finish(now, key, Ending::Closed);
            }
            SidrRep::UNSUPPORTED => Reason::INVALID_SERVICE_ID,
            SidrRep::REJECTED => Reason::CONSUMER,
            _ => Reason::NO_RESOURCES,
        };
        let error = rejected(&record.info, reason, private_data);
        self.fail(now, key, error);
    }
}
