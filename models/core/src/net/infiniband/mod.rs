//! An InfiniBand switch, with a management agent of its own.

mod administrator;
mod manager;

use hcakit_wire::management::{
    Agent, Class, Disposition, Mad, Method, Node, NodeKind, PortCounter, PortState,
};
use hcakit_wire::{Gid, Guid, IbPath, Lid, Lrh, Packet};
use rustc_hash::FxHashMap;

use self::manager::Manager;
use super::{Egress, PortId, Switch};
use crate::{Deadline, Frame, LinkType, earliest};

/// The port through which the switch itself sends and receives.
const INTERNAL: u8 = 0;
/// Locally administered: the switch imitates no product.
const VENDOR: u32 = 0x02_00_00;
const GUID: Guid = Guid(0x0200_0000_0000_5701);

/// Who activates the ports of an [`InfinibandSwitch`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SubnetManager {
    /// The switch, which has 254 ports. It gives the Nth LID N + 1 and floods multicast, and answers
    /// path queries and joins. It gives way to any other manager that configures it.
    #[default]
    BuiltIn,
    /// Only a real one, such as OpenSM. The switch has 36 ports, since a manager visits each.
    External,
}

/// Forwards InfiniBand packets by its tables, and tells the subnet manager when a link changes.
#[derive(Debug)]
pub struct InfinibandSwitch {
    agent: Agent,
    manager: Option<Manager>,
    /// What is plugged into each port, from port 1 on. A port stays taken while its link is down.
    cables: Vec<PortId>,
    numbers: FxHashMap<PortId, u8>,
}

impl InfinibandSwitch {
    /// A switch with nothing plugged in.
    pub fn new(subnet_manager: SubnetManager) -> Self {
        let built_in = subnet_manager == SubnetManager::BuiltIn;
        let ports = if built_in { 254 } else { 36 };
        let node =
            Node { kind: NodeKind::Switch, guid: GUID, vendor_id: VENDOR, device_id: 1, ports };
        let mut agent = Agent::new(node, b"hcakit emulated switch");
        let manager = built_in.then(|| Manager::new(&mut agent));
        Self { agent, manager, cables: Vec::new(), numbers: FxHashMap::default() }
    }

    /// Its ports, tables and counters.
    pub fn agent(&self) -> &Agent {
        &self.agent
    }

    /// Makes the built-in manager forget every group, number the ports from `first_lid`, and ask
    /// them to register again.
    pub fn restart_manager(&mut self, first_lid: Lid) {
        if let Some(manager) = &mut self.manager {
            manager.restart(first_lid, &mut self.agent);
        }
    }

    /// The ports that have joined a group at the built-in manager.
    pub fn members(&self, group: Gid) -> Vec<Guid> {
        self.manager.iter().flat_map(|manager| manager.administrator.members(group)).collect()
    }

    fn count(&mut self, number: u8, counter: PortCounter) {
        if let Some(port) = self.agent.port_mut(number) {
            port.counters.add(counter, 1);
        }
    }

    /// Sends a packet out of the port that the table names.
    #[inline]
    fn route(&mut self, input: u8, destination: Lid, frame: Frame, egress: &mut Egress) {
        match self.agent.forwarding().and_then(|tables| tables.unicast(destination)) {
            Some(output) if output != input && output != INTERNAL => {
                self.send(input, output, frame, egress)
            }
            _ => {
                self.count(input, PortCounter::RelayErrors);
                egress.recycle(frame);
            }
        }
    }

    fn replicate(&mut self, input: u8, group: Lid, frame: &[u8], egress: &mut Egress) {
        for output in (1..=self.cables.len() as u8).filter(|&output| output != input) {
            let is_member = match &self.manager {
                Some(_) => {
                    self.agent.port(output).is_some_and(|port| port.state() == PortState::Active)
                }
                None => {
                    self.agent.forwarding().is_some_and(|tables| tables.is_member(group, output))
                }
            };
            if is_member {
                let copy = egress.pool.copy_of(frame);
                self.send(input, output, copy, egress);
            }
        }
    }

    #[inline]
    fn send(&mut self, input: u8, output: u8, mut frame: Frame, egress: &mut Egress) {
        let Some(path) = Lrh::peek(&frame) else { return egress.recycle(frame) };
        let (lane, needed) = match path.virtual_lane {
            IbPath::MANAGEMENT_LANE => (Some(IbPath::MANAGEMENT_LANE), PortState::Initialize),
            _ => {
                let lane = self.agent.lane(input, output, path.service_level);
                (Some(lane).filter(|&lane| lane != IbPath::MANAGEMENT_LANE), PortState::Active)
            }
        };
        let cable = self.cables.get(usize::from(output).wrapping_sub(1)).copied();
        let port = self.agent.port_mut(output).filter(|port| port.state() >= needed);
        let (Some(lane), Some(cable), Some(port)) = (lane, cable, port) else {
            self.count(output, PortCounter::TransmitDiscards);
            return egress.recycle(frame);
        };
        if lane != path.virtual_lane {
            Lrh::change_lane(&mut frame, lane);
        }
        port.counters.sent(path.destination, &frame);
        egress.send(cable, frame);
    }

    /// Handles a packet for the switch itself, which includes every hop of a directed route.
    #[cold]
    fn manage(&mut self, input: u8, frame: &[u8], egress: &mut Egress) {
        let Ok(packet) = Packet::parse_infiniband(frame) else {
            return self.count(input, PortCounter::ReceiveErrors);
        };
        if let Some(manager) = &mut self.manager
            && let Some(request) = Mad::carried_by(&packet)
            && request.class() == Class::ADMINISTRATION
        {
            for answer in manager.administer(&request) {
                let mut out = egress.frame();
                answer.emit_reply(&mut out, &packet);
                self.send(INTERNAL, input, out, egress);
            }
            return;
        }
        let mut out = egress.frame();
        match self.agent.receive(&packet, input, &mut out) {
            Disposition::Send(output) => {
                let sets = |mad: Mad| mad.class().is_subnet() && mad.method() == Method::SET;
                if output == input && Mad::carried_by(&packet).is_some_and(sets) {
                    self.manager = None;
                }
                self.send(INTERNAL, output, out, egress);
            }
            Disposition::Route(destination) => self.route(INTERNAL, destination, out, egress),
            Disposition::Host
                if (self.manager.as_mut()).is_some_and(|manager| {
                    manager.receive(&packet, input, egress.now(), &mut self.agent, &mut out)
                }) =>
            {
                self.send(INTERNAL, input, out, egress);
            }
            Disposition::Host | Disposition::Done => egress.recycle(out),
        }
    }
}

impl Switch for InfinibandSwitch {
    fn link_type(&self) -> LinkType {
        LinkType::InfiniBand
    }

    fn link_changed(&mut self, cable: PortId, up: bool, _: &mut Egress) {
        let ports = self.agent.node().ports;
        if !self.numbers.contains_key(&cable) && self.cables.len() < ports.into() {
            self.cables.push(cable);
            self.numbers.insert(cable, self.cables.len() as u8);
        }
        let Some(&number) = self.numbers.get(&cable) else {
            return tracing::error!(
                "all {ports} ports of the InfiniBand switch are taken: use another fabric"
            );
        };
        self.agent.set_carrier(number, up);
        if let Some(manager) = &mut self.manager {
            manager.link_changed(number, up);
        }
    }

    fn receive(&mut self, from: PortId, frame: Frame, egress: &mut Egress) {
        let Some(&input) = self.numbers.get(&from) else { return egress.recycle(frame) };
        let (Some(path), Some(port)) = (Lrh::peek(&frame), self.agent.port_mut(input)) else {
            self.count(input, PortCounter::ReceiveErrors);
            return egress.recycle(frame);
        };
        let is_management = path.virtual_lane == IbPath::MANAGEMENT_LANE;
        if port.state() < if is_management { PortState::Initialize } else { PortState::Armed } {
            return egress.recycle(frame);
        }
        let destination = path.destination;
        port.counters.received(destination, &frame);
        if destination == Lid::PERMISSIVE
            || self.agent.port(INTERNAL).is_some_and(|own| own.owns(destination))
        {
            self.manage(input, &frame, egress);
        } else if destination.is_multicast() && !is_management {
            self.replicate(input, destination, &frame, egress);
        } else {
            return self.route(input, destination, frame, egress);
        }
        egress.recycle(frame);
    }

    fn step(&mut self, egress: &mut Egress) -> Deadline {
        let now = egress.now();
        loop {
            let deadline =
                earliest(self.agent.deadline(), self.manager.as_ref().and_then(Manager::deadline));
            if deadline.is_none_or(|deadline| deadline > now) {
                return deadline;
            }
            let mut frame = egress.frame();
            if let Some((_, manager)) = self.agent.trap(now, &mut frame) {
                self.route(INTERNAL, manager, frame, egress);
            } else if let Some(output) =
                self.manager.as_mut().and_then(|manager| manager.ask(now, &mut frame))
            {
                self.send(INTERNAL, output, frame, egress);
            }
        }
    }
}
