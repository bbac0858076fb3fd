//! The least that a subnet manager can do: it gives each neighbour a LID and activates its link.
//! Its administrator answers queries for paths and groups.
//!
//! It uses real management packets, so that an adapter cannot tell it from any other manager.

use std::collections::BTreeMap;
use std::time::Duration;

use hcakit_wire::management::attribute::{node_info, port_info};
use hcakit_wire::management::{Agent, Class, Mad, Method, PortState};
use hcakit_wire::{Gid, Guid, Lid, Packet};

use super::INTERNAL;
use super::administrator::Administrator;
use crate::{Deadline, Frame};

const OWN_LID: Lid = Lid(1);
/// An adapter may answer only once its driver has set up QP0, so the manager asks for ever.
const FIRST_WAIT: Duration = Duration::from_millis(2);
const LONGEST_WAIT: Duration = Duration::from_millis(500);

#[derive(Debug)]
struct Activation {
    /// The state to ask the neighbour's port for next.
    goal: PortState,
    due: Duration,
    wait: Duration,
}

impl Activation {
    fn new(goal: PortState, due: Duration) -> Self {
        Self { goal, due, wait: FIRST_WAIT }
    }
}

#[derive(Debug)]
pub(super) struct Manager {
    /// The links that are up and not yet active, by the switch's port.
    activations: BTreeMap<u8, Activation>,
    /// The GUIDs of the neighbours that have told theirs, by the switch's port.
    neighbours: BTreeMap<u8, Guid>,
    pub(super) administrator: Administrator,
    /// The LID of the neighbour on port 1.
    first_lid: Lid,
    /// It has restarted, so the neighbours may hold what it has forgotten.
    reregisters: bool,
}

impl Manager {
    pub(super) fn new(agent: &mut Agent) -> Self {
        let mut set = Mad::new(Class::SUBNET, Method::SET, port_info::ID, INTERNAL.into());
        port_info::LID.set(set.data_mut(), OWN_LID.0);
        agent.process(&set, INTERNAL, false);
        Self {
            activations: BTreeMap::new(),
            neighbours: BTreeMap::new(),
            administrator: Administrator::new(),
            first_lid: Lid(OWN_LID.0 + 1),
            reregisters: false,
        }
    }

    pub(super) fn restart(&mut self, first_lid: Lid, agent: &mut Agent) {
        const NOWHERE: u8 = 0xff;
        for &port in self.neighbours.keys() {
            self.activations.insert(port, Activation::new(PortState::Active, Duration::ZERO));
            if let Some(tables) = agent.forwarding_mut() {
                tables.route(self.lid_of(port), NOWHERE);
            }
        }
        let highest = Lid::FIRST_MULTICAST.0 - u16::from(u8::MAX);
        self.first_lid = Lid(first_lid.0.clamp(OWN_LID.0 + 1, highest));
        (self.administrator, self.reregisters) = (Administrator::new(), true);
    }

    fn lid_of(&self, port: u8) -> Lid {
        Lid(self.first_lid.0 + u16::from(port) - 1)
    }

    /// The datagrams that answer a request to the administrator.
    pub(super) fn administer(&mut self, request: &Mad) -> Vec<Mad> {
        let gid_of = |guid: &Guid| Gid::new(Gid::DEFAULT_PREFIX, *guid);
        let ports: Vec<_> =
            self.neighbours.iter().map(|(port, guid)| (gid_of(guid), self.lid_of(*port))).collect();
        let lid_of = |gid| ports.iter().find(|(own, _)| *own == gid).map(|(_, lid)| *lid);
        self.administrator.answer(request, lid_of)
    }

    pub(super) fn link_changed(&mut self, port: u8, up: bool) {
        self.activations.remove(&port);
        if let Some(guid) = self.neighbours.remove(&port) {
            self.administrator.remove(guid, None);
        }
        self.activations
            .extend(up.then(|| (port, Activation::new(PortState::Armed, Duration::ZERO))));
    }

    pub(super) fn deadline(&self) -> Deadline {
        self.activations.values().map(|activation| activation.due).min()
    }

    /// Builds a request that is due, and returns the port to send it from.
    pub(super) fn ask(&mut self, now: Duration, frame: &mut Frame) -> Option<u8> {
        let (&port, activation) =
            self.activations.iter_mut().find(|(_, activation)| activation.due <= now)?;
        (activation.due, activation.wait) =
            (now + activation.wait, LONGEST_WAIT.min(activation.wait * 2));
        let goal = activation.goal;
        let mut request = match self.neighbours.contains_key(&port) {
            true => self.settings(port, goal),
            false => Mad::directed(&[port], Method::GET, node_info::ID, 0),
        };
        request.advance(INTERNAL);
        request.emit(frame, Lid::PERMISSIVE, Lid::PERMISSIVE);
        Some(port)
    }

    fn settings(&self, port: u8, goal: PortState) -> Mad {
        let mut set = Mad::directed(&[port], Method::SET, port_info::ID, 0);
        for (field, value) in [
            (port_info::GID_PREFIX, Gid::DEFAULT_PREFIX),
            (port_info::LID, self.lid_of(port).0.into()),
            (port_info::MASTER_SM_LID, OWN_LID.0.into()),
            (port_info::SUBNET_TIMEOUT, 18),
            (port_info::PORT_STATE, goal as u64),
            (port_info::CLIENT_REREGISTER, self.reregisters.into()),
        ] {
            field.set(set.data_mut(), value);
        }
        set
    }

    /// Takes a neighbour's answer or trap. Returns whether it has built a reply.
    pub(super) fn receive(
        &mut self,
        packet: &Packet<'_>,
        port: u8,
        now: Duration,
        agent: &mut Agent,
        reply: &mut Frame,
    ) -> bool {
        let Some(mad) = Mad::carried_by(packet).filter(|mad| mad.class().is_subnet()) else {
            return false;
        };
        if mad.method() == Method::TRAP {
            mad.with_method(Method::TRAP_REPRESS).emit(reply, OWN_LID, self.lid_of(port));
            return true;
        }
        if mad.get(Mad::ATTRIBUTE) == node_info::ID.into()
            && self.activations.contains_key(&port)
            && !self.neighbours.contains_key(&port)
        {
            self.neighbours.insert(port, Guid(node_info::PORT_GUID.get(mad.data())));
            self.activations.insert(port, Activation::new(PortState::Armed, now));
        }
        if mad.get(Mad::ATTRIBUTE) == port_info::ID.into() && self.activations.contains_key(&port) {
            match PortState::from_code(port_info::PORT_STATE.get(mad.data())) {
                Some(PortState::Active) => {
                    self.activations.remove(&port);
                    activate(agent, port, self.lid_of(port));
                }
                Some(PortState::Armed) => {
                    self.activations.insert(port, Activation::new(PortState::Active, now));
                    // Before the neighbour can send, so that its first packet is not lost.
                    activate(agent, port, self.lid_of(port));
                }
                _ => {
                    self.activations
                        .entry(port)
                        .and_modify(|activation| activation.goal = PortState::Armed);
                }
            }
        }
        false
    }
}

/// Activates the switch's own end of a link, and routes the neighbour's LID through it.
fn activate(agent: &mut Agent, port: u8, lid: Lid) {
    for state in [PortState::Armed, PortState::Active] {
        let mut set = Mad::new(Class::SUBNET, Method::SET, port_info::ID, port.into());
        port_info::PORT_STATE.set(set.data_mut(), state as u64);
        agent.process(&set, INTERNAL, false);
    }
    if let Some(tables) = agent.forwarding_mut() {
        tables.route(lid, port);
    }
}
