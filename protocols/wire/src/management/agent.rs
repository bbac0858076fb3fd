//! A node as its managers see it.

use std::collections::BTreeMap;
use std::time::Duration;

use super::attribute::{capability, notice, port_info, sm_info};
use super::{Class, Forwarding, Hop, Mad, Method, Port, PortState, Status};
use crate::{Guid, Lid, Packet};

/// A trap is sent this often and this far apart, unless the manager acknowledges it.
const TRAP_ATTEMPTS: u8 = 3;
const TRAP_INTERVAL: Duration = Duration::from_secs(1);

/// What kind of node it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeKind {
    /// A channel adapter, whose ports each have addresses.
    Adapter = 1,
    /// A switch, whose addresses belong to an internal port 0.
    Switch = 2,
}

/// What never changes about a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Node {
    /// Its kind.
    pub kind: NodeKind,
    /// Its GUID, which is also its first port's. An adapter's further ports count up from it.
    pub guid: Guid,
    /// The maker's IEEE identifier.
    pub vendor_id: u32,
    /// The maker's number for the device.
    pub device_id: u16,
    /// How many external ports it has. They are numbered from 1.
    pub ports: u8,
}

/// What [`Agent::receive`] has done with a packet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Disposition {
    /// It has built a packet to send out of this port.
    Send(u8),
    /// It has built a packet to send towards this LID.
    Route(Lid),
    /// The packet is for a manager or service on this node.
    Host,
    /// Nothing follows.
    Done,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Notice {
    LinkChange,
    LocalChange { description: bool },
}

#[derive(Clone, Debug)]
struct Trap {
    notice: Notice,
    port: u8,
    transaction: u64,
    attempts: u8,
    due: Duration,
}

/// The subnet and performance management agents of one node, with all that they manage.
#[derive(Clone, Debug)]
pub struct Agent {
    node: Node,
    description: [u8; 64],
    /// By number. An adapter's port 0 is hidden.
    ports: Vec<Port>,
    /// The virtual lanes of the service levels, by input and output port. They start as lane 0.
    pub(super) lanes: BTreeMap<(u8, u8), [u8; 8]>,
    forwarding: Option<Forwarding>,
    /// At most one for each port.
    traps: Vec<Trap>,
    transactions: u64,
}

impl Agent {
    /// A node that has just been turned on, with no link up.
    pub fn new(node: Node, description: &[u8]) -> Self {
        use capability::*;
        let common = TRAPS | SL_MAPPING | SYSTEM_IMAGE_GUID | EXTENDED_SPEEDS;
        let port = |number: u8| match (node.kind, number) {
            (NodeKind::Switch, 0) => Port::new(node.guid, common),
            (NodeKind::Switch, _) => Port::new(node.guid, 0),
            (NodeKind::Adapter, _) => Port::new(
                Guid(node.guid.0.wrapping_add(number.into()).wrapping_sub(1)),
                common | MASK_NOTICE | OTHER_CHANGES_NOTICE | CLIENT_REREGISTRATION,
            ),
        };
        let mut agent = Self {
            node,
            description: [0; 64],
            ports: (0..=node.ports).map(port).collect(),
            lanes: BTreeMap::new(),
            forwarding: (node.kind == NodeKind::Switch).then(Forwarding::new),
            traps: Vec::new(),
            transactions: 0,
        };
        agent.set_description(description);
        agent.ports[0].set_carrier(true);
        agent.ports[0].enter(PortState::Active);
        agent
    }

    /// What never changes.
    pub fn node(&self) -> &Node {
        &self.node
    }

    /// The port with this number.
    #[inline]
    pub fn port(&self, number: u8) -> Option<&Port> {
        self.ports.get(usize::from(number)).filter(|_| number > 0 || self.forwarding.is_some())
    }

    /// The port with this number, for counting and for taking its changes.
    #[inline]
    pub fn port_mut(&mut self, number: u8) -> Option<&mut Port> {
        self.ports.get_mut(usize::from(number)).filter(|_| number > 0 || self.forwarding.is_some())
    }

    /// The port that has the addresses, for a packet that arrives on this one.
    pub(super) fn end_port_number(&self, arrival: u8) -> u8 {
        if self.forwarding.is_some() { 0 } else { arrival }
    }

    /// A switch's tables.
    #[inline]
    pub fn forwarding(&self) -> Option<&Forwarding> {
        self.forwarding.as_ref()
    }

    /// A switch's tables, for a manager inside it.
    pub fn forwarding_mut(&mut self) -> Option<&mut Forwarding> {
        self.forwarding.as_mut()
    }

    /// The virtual lane for a service level between two ports; lane 15 means that the packet is
    /// dropped. A node's own packets come from port 0.
    #[inline]
    pub fn lane(&self, input: u8, output: u8, service_level: u8) -> u8 {
        let lanes = self.lanes.get(&(input, output)).map_or(0, |lanes| u64::from_be_bytes(*lanes));
        (lanes >> (60 - 4 * (service_level & 0xf))) as u8 & 0xf
    }

    /// The description, padded with zeros.
    pub fn description(&self) -> &[u8; 64] {
        &self.description
    }

    /// Takes the first 64 bytes of a new description, and tells the manager.
    pub fn set_description(&mut self, text: &[u8]) {
        let padded = std::array::from_fn(|index| text.get(index).copied().unwrap_or(0));
        if std::mem::replace(&mut self.description, padded) != padded {
            (1..=self.node.ports)
                .for_each(|port| self.raise(port, Notice::LocalChange { description: true }));
        }
    }

    /// Sets the bits of a port's capability mask that belong to the host, and tells the manager.
    pub fn set_services(&mut self, number: u8, services: u32) {
        let Some(port) = self.port_mut(number) else { return };
        let before = port.get(port_info::CAPABILITY_MASK) as u32;
        let mask = before & !capability::HOST_SERVICES | services & capability::HOST_SERVICES;
        port_info::CAPABILITY_MASK.set(&mut port.info, mask);
        if mask != before {
            self.raise(number, Notice::LocalChange { description: false });
        }
    }

    /// Says whether a port has a partner.
    pub fn set_carrier(&mut self, number: u8, carrier: bool) {
        if self.port_mut(number).is_some_and(|port| port.set_carrier(carrier)) {
            self.note_link_change();
        }
    }

    pub(super) fn note_link_change(&mut self) {
        if let Some(forwarding) = &mut self.forwarding {
            forwarding.note_port_change();
            self.raise(0, Notice::LinkChange);
        }
    }

    /// Answers a get or a set that has reached the node through port `arrival`, or takes note of a
    /// trap's acknowledgement. A directed route is left as it is.
    ///
    /// `None` if there is no answer, as for a wrong management key when `check_key` is set.
    pub fn process(&mut self, request: &Mad, arrival: u8, check_key: bool) -> Option<Mad> {
        let class = request.class();
        if class.is_subnet() && check_key && !self.key_admits(request, arrival) {
            return None;
        }
        if request.method() == Method::TRAP_REPRESS {
            self.traps.retain(|trap| trap.transaction != request.get(Mad::TRANSACTION));
        }
        if !matches!(request.method(), Method::GET | Method::SET) {
            return None;
        }
        let mut answer = request.with_method(Method::GET_RESPONSE);
        answer.data_mut().fill(0);
        let outcome = match class {
            _ if !request.has_version_1() => Err(Status::BadVersion),
            Class::SUBNET | Class::DIRECTED => self.subnet(request, arrival, answer.data_mut()),
            Class::PERFORMANCE => self.performance(request, arrival, answer.data_mut()),
            _ => Err(Status::Unsupported),
        };
        Mad::STATUS.set(&mut answer.0, outcome.map_or_else(|status| status as u16, |()| 0));
        Some(answer)
    }

    /// Handles a packet from the wire that is addressed to the node: follows its directed route, and
    /// answers what an agent answers. Any packet to send is built in `frame`.
    pub fn receive(
        &mut self,
        packet: &Packet<'_>,
        arrival: u8,
        frame: &mut Vec<u8>,
    ) -> Disposition {
        let Some(mut mad) = Mad::carried_by(packet) else { return Disposition::Done };
        if mad.class() == Class::DIRECTED {
            match mad.advance(arrival) {
                Some(Hop::Arrived) => {}
                Some(hop) if self.forwarding.is_some() => return self.pass_on(&mad, hop, frame),
                _ => return Disposition::Done,
            }
        }
        let has_agent = match mad.class() {
            Class::SUBNET | Class::DIRECTED => mad.get(Mad::ATTRIBUTE) != sm_info::ID.into(),
            class => class == Class::PERFORMANCE,
        };
        // A switch has no host that could refuse the rest.
        let asks = matches!(mad.method(), Method::GET | Method::SET | Method::TRAP_REPRESS);
        if !asks || !has_agent && self.forwarding.is_none() {
            return Disposition::Host;
        }
        let Some(mut answer) = self.process(&mad, arrival, true) else { return Disposition::Done };
        if answer.class() == Class::DIRECTED {
            answer.turn_around();
        }
        if answer.ends_directed() {
            return answer
                .advance(arrival)
                .map_or(Disposition::Done, |hop| self.pass_on(&answer, hop, frame));
        }
        answer.emit_reply(frame, packet);
        Disposition::Send(arrival)
    }

    fn pass_on(&self, mad: &Mad, hop: Hop, frame: &mut Vec<u8>) -> Disposition {
        match hop {
            Hop::Arrived => Disposition::Done,
            Hop::Port(port) => {
                mad.emit(frame, Lid::PERMISSIVE, Lid::PERMISSIVE);
                Disposition::Send(port)
            }
            Hop::Lid(lid) => {
                mad.emit(frame, self.ports[0].lid(), lid);
                Disposition::Route(lid)
            }
        }
    }

    /// A port that no manager has claimed has nobody to tell.
    fn raise(&mut self, port: u8, mut notice: Notice) {
        if self.port(port).is_some_and(|port| port.get(port_info::MASTER_SM_LID) != 0) {
            for earlier in self.traps.extract_if(.., |trap| trap.port == port) {
                if earlier.notice == (Notice::LocalChange { description: true }) {
                    notice = earlier.notice;
                }
            }
            self.transactions += 1;
            self.traps.push(Trap {
                notice,
                port,
                transaction: self.transactions,
                attempts: 0,
                due: Duration::ZERO,
            });
        }
    }

    /// When [`Self::trap`] next has one.
    #[inline]
    pub fn deadline(&self) -> Option<Duration> {
        self.traps.iter().map(|trap| trap.due).min()
    }

    /// Builds a trap that is due, and returns the port that it is from and the manager's LID.
    pub fn trap(&mut self, now: Duration, frame: &mut Vec<u8>) -> Option<(u8, Lid)> {
        let trap = self.traps.iter_mut().find(|trap| trap.due <= now)?;
        (trap.attempts, trap.due) = (trap.attempts + 1, now.saturating_add(TRAP_INTERVAL));
        let (number, port) = (trap.port, &self.ports[usize::from(trap.port)]);
        let mut mad = Mad::new(Class::SUBNET, Method::TRAP, notice::ID, 0);
        Mad::TRANSACTION.set(&mut mad.0, trap.transaction);
        let lid = port.lid().0.into();
        let details: &[_] = match trap.notice {
            // Urgent, and informational.
            Notice::LinkChange => {
                &[(notice::TYPE, 1), (notice::TRAP_NUMBER, 128), (notice::SWITCH_LID, lid)]
            }
            Notice::LocalChange { description } => &[
                (notice::TYPE, 4),
                (notice::TRAP_NUMBER, 144),
                (notice::CHANGED_LID, lid),
                (notice::CAPABILITY_MASK, port.get(port_info::CAPABILITY_MASK)),
                (notice::OTHER_LOCAL_CHANGES, description.into()),
                (notice::NODE_DESCRIPTION_CHANGED, description.into()),
            ],
        };
        let common = [
            (notice::IS_GENERIC, 1),
            (notice::PRODUCER_TYPE, self.node.kind as u64),
            (notice::ISSUER_LID, lid),
        ];
        for &(field, value) in common.iter().chain(details) {
            field.set(mad.data_mut(), value);
        }
        let manager = Lid(port.get(port_info::MASTER_SM_LID) as u16);
        mad.emit(frame, port.lid(), manager);
        self.traps.retain(|trap| trap.attempts < TRAP_ATTEMPTS);
        Some((number, manager))
    }
}
