//! An Ethernet port's agent: it finds neighbours, answers them, and keeps the port in its groups.

mod groups;
mod handles;
mod neighbours;
mod routes;
mod sender;

use std::net::IpAddr;
use std::sync::Arc;
use std::task::{Poll, ready};
use std::time::Duration;

use hcakit_verbs::driver::{EventInbox, Family};
use hcakit_verbs::{
    Adapter, Address, Completion, Counter, CqHandle, Domain, EthernetControl, EthernetPair, Event,
    Filter, Flow, MacAddr, Mtu, Protocol, QpOptions, ReceiveQueue, Result, Route,
};
use hcakit_wire::control::{
    ALL_HOSTS, ALL_NODES, ETHER_TYPE_ARP, Envelope, Heard, Said, Station, Unusable,
};
use rustc_hash::FxHashMap;

use self::groups::Groups;
pub use self::handles::Subscription;
use self::neighbours::Neighbours;
use self::routes::{Routes, Scoped};
use self::sender::Sender;
use crate::{HostAddress, NetworkOptions, Traffic};

/// The frames in each direction that can wait.
const DEPTH: u32 = 128;
/// An Ethernet header with a VLAN tag.
const FRAMING: usize = 18;

#[derive(Default)]
struct Counts {
    received: u64,
    malformed: u64,
    ignored: u64,
    echoes: u64,
    conflicts: u64,
}

pub(crate) struct EthernetAgent<F: Family> {
    adapter: Adapter<F>,
    events: Arc<EventInbox>,
    mtu: Mtu,
    traffic: Traffic,
    routes: Routes,
    neighbours: Neighbours,
    groups: Groups,
    counts: Counts,
    /// For each address and group that it listens at.
    rules: FxHashMap<IpAddr, Flow>,
    /// Made with the first IPv4 address.
    arp_rule: Option<Flow>,
    control: EthernetControl,
    sender: Sender<F>,
    _receives: ReceiveQueue<F>,
}

impl<F: Family> EthernetAgent<F> {
    pub fn new(
        adapter: &Adapter<F>,
        domain: &Domain<F>,
        cq: &CqHandle,
        options: &NetworkOptions,
    ) -> Result<Self> {
        let events = adapter.service().events().watch()?;
        let port = adapter.port()?;
        let mac = port.mac.unwrap_or_default();
        let frame = usize::from(port.ethernet_mtu.unwrap_or_default()) + FRAMING;
        let sizes = QpOptions { send_depth: DEPTH, receive_depth: DEPTH, ..QpOptions::default() };
        let EthernetPair { control, send, mut receive } = domain.ethernet_pair(cq, cq, &sizes)?;
        receive.lend(&mut domain.pool(receive.depth() as usize, frame)?)?;
        let pool = domain.pool(DEPTH as usize, frame)?;
        let mut agent = Self {
            adapter: adapter.clone(),
            events,
            mtu: port.mtu,
            traffic: options.traffic,
            routes: Routes::new(mac),
            neighbours: Neighbours::default(),
            groups: Groups::default(),
            counts: Counts::default(),
            rules: FxHashMap::default(),
            arp_rule: None,
            control,
            sender: Sender { mac, queue: send, pool, sent: 0, unsent: 0 },
            _receives: receive,
        };
        agent.answer_for(agent.routes.link_local())?;
        options.addresses.iter().try_for_each(|address| agent.add_address(*address))?;
        options.gateways.iter().try_for_each(|gateway| agent.routes.add_gateway(*gateway))?;
        Ok(agent)
    }

    fn add_address(&mut self, address: HostAddress) -> Result<()> {
        let address = address.checked()?;
        self.adapter.add_address(address)?;
        if self.routes.find(address.ip).is_none() {
            self.answer_for(address)?;
        }
        self.routes.add_address(address);
        Ok(())
    }

    fn answer_for(&mut self, own: HostAddress) -> Result<()> {
        self.listen_at(own.ip)?;
        if own.ip.is_ipv6() {
            self.join(own, ALL_NODES)?;
            self.join(own, Station::asked_about(own.ip).ip)?;
            self.join(own, Station::asked_about(self.routes.link_local().ip).ip)?;
        } else {
            self.join(own, ALL_HOSTS)?;
            if self.arp_rule.is_none() {
                let arp = Filter { ether_type: Some(ETHER_TYPE_ARP), ..Filter::default() };
                self.arp_rule = Some(self.adapter.steer(&arp, &[&self.control])?);
            }
        }
        self.announce(own);
        Ok(())
    }

    /// Corrects neighbours that remember another MAC address, or none.
    fn announce(&mut self, own: HostAddress) {
        let (to, said) = match own.ip {
            IpAddr::V4(_) => (own.ip, Said::Question(own.ip)),
            IpAddr::V6(_) => (ALL_NODES, Said::Answer),
        };
        self.sender.send((own.vlan_id(), own.ip), Station::group(to), said);
    }

    /// Takes only the control protocol at `ip`, and leaves the rest to the application's rules.
    fn listen_at(&mut self, ip: IpAddr) -> Result<()> {
        if !self.rules.contains_key(&ip) {
            let protocol = Some(match ip {
                IpAddr::V6(_) => Protocol::Icmpv6,
                IpAddr::V4(ip) if ip.is_multicast() => Protocol::Igmp,
                IpAddr::V4(_) => Protocol::Icmp,
            });
            let filter = Filter { destination_ip: Some(ip), protocol, ..Filter::default() };
            self.rules.insert(ip, self.adapter.steer(&filter, &[&self.control])?);
        }
        Ok(())
    }

    fn join(&mut self, own: HostAddress, ip: IpAddr) -> Result<()> {
        // Routers heed MLD only from a link-local address.
        let from = if ip.is_ipv4() { own.ip } else { self.routes.link_local().ip };
        self.groups.join((own.vlan_id(), ip), from)?;
        self.listen_at(ip).inspect_err(|_| self.leave((own.vlan_id(), ip)))
    }

    fn leave(&mut self, group @ (_, ip): Scoped) {
        self.groups.leave(group);
        if !self.groups.has(ip) {
            self.rules.remove(&ip);
        }
    }

    /// Takes one of its pair's completions.
    pub fn complete(&mut self, now: Duration, completion: Completion<'_>) {
        let Completion::Lent(_, frame) = completion else { return };
        self.counts.received += 1;
        match Envelope::parse(frame).and_then(|(envelope, heard)| self.hear(now, envelope, heard)) {
            Ok(()) => {}
            Err(Unusable::Malformed) => self.counts.malformed += 1,
            Err(Unusable::Other) => self.counts.ignored += 1,
        }
    }

    fn hear(
        &mut self,
        now: Duration,
        envelope: Envelope,
        heard: Heard<'_>,
    ) -> std::result::Result<(), Unusable> {
        let Envelope { source, destination, vlan } = envelope;
        match heard {
            Heard::Question(target) => {
                let ours = self.routes.owns((vlan, target));
                // A host with no address yet is making sure that nobody has this one.
                let probe = source.ip.is_unspecified();
                if !probe {
                    self.learn(now, vlan, source, ours);
                }
                if !ours {
                    return Err(Unusable::Other);
                }
                let to = if probe && target.is_ipv6() { Station::group(ALL_NODES) } else { source };
                self.sender.send((vlan, target), to, Said::Answer);
            }
            Heard::Answer { owner, overrides } => {
                if overrides || !self.neighbours.knows((vlan, owner.ip)) {
                    self.learn(now, vlan, owner, false);
                }
            }
            Heard::Echo(body) => {
                if !self.routes.owns((vlan, destination.ip)) || source.ip.is_unspecified() {
                    return Err(Unusable::Other);
                }
                self.counts.echoes += 1;
                self.sender.send((vlan, destination.ip), source, Said::EchoReply(body));
            }
            Heard::Query { group, within, dialect } => {
                self.groups.query(now, (vlan, source.ip), group, within, dialect);
            }
        }
        Ok(())
    }

    fn learn(&mut self, now: Duration, vlan: u16, Station { mac, ip }: Station, addressed: bool) {
        if !self.routes.owns((vlan, ip)) {
            self.neighbours.learn(now, (vlan, ip), mac, addressed);
        } else if mac != self.sender.mac {
            self.counts.conflicts += 1;
            if self.counts.conflicts.is_power_of_two() {
                tracing::warn!("{mac} claims this port's address {ip}; give one of them another");
            }
        }
    }

    /// Does what is due, and gives the time at which more will be.
    pub fn run(&mut self, now: Duration) -> Duration {
        while let Some(event) = self.events.pop() {
            // A card's link comes up seconds after it is opened, so nobody has heard it yet.
            if event == Event::PortUp {
                self.neighbours.forget();
                self.groups.report_again();
                for own in self.routes.addresses().to_vec() {
                    self.announce(own);
                }
            }
        }
        self.neighbours.run(&mut self.sender, now).min(self.groups.run(&mut self.sender, now))
    }

    pub fn resolve(
        &mut self,
        now: Duration,
        peer: IpAddr,
        source: Option<IpAddr>,
    ) -> Poll<Result<(Route, Mtu)>> {
        let (own, hop) = self.routes.choose(peer, source)?;
        let mac = match MacAddr::of_group(hop) {
            Some(group) => group,
            None if self.routes.find(hop).is_some() => self.sender.mac,
            None => {
                ready!(self.neighbours.find(&mut self.sender, now, (own.vlan_id(), hop), own.ip))?
            }
        };
        let Traffic { dscp, priority, ecn } = self.traffic;
        let plain = Route::from(Address { gid: peer.into(), mac, ..Address::default() });
        let source = Some(own.ip.into());
        Poll::Ready(Ok((
            Route { source, traffic_class: dscp << 2, priority, ecn, ..plain },
            self.mtu,
        )))
    }

    pub fn counters(&self) -> Vec<Counter> {
        let Counts { received, malformed, ignored, echoes, conflicts } = self.counts;
        let counters = [
            ("frames_received", received),
            ("frames_malformed", malformed),
            ("frames_ignored", ignored),
            ("frames_sent", self.sender.sent),
            ("frames_unsent", self.sender.unsent),
            ("echoes_answered", echoes),
            ("address_conflicts", conflicts),
            ("neighbours", self.neighbours.len() as u64),
        ];
        counters.map(|(name, value)| Counter { name, value }).into()
    }
}
