//! The least that a subnet manager can do: it gives each neighbour a LID and activates its link.
//!
//! It uses real management packets, so that an adapter cannot tell it from any other manager.

use std::collections::BTreeMap;
use std::time::Duration;

use hcakit_wire::management::attribute::port_info;
use hcakit_wire::management::{Agent, Class, Mad, Method, PortState};
use hcakit_wire::{Gid, Lid, Packet};

use super::INTERNAL;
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
}

impl Manager {
    pub(super) fn new(agent: &mut Agent) -> Self {
        let mut set = Mad::new(Class::SUBNET, Method::SET, port_info::ID, INTERNAL.into());
        port_info::LID.set(set.data_mut(), OWN_LID.0);
        agent.process(&set, INTERNAL, false);
        Self { activations: BTreeMap::new() }
    }

    pub(super) fn link_changed(&mut self, port: u8, up: bool) {
        self.activations.remove(&port);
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
        let mut set = Mad::directed(&[port], Method::SET, port_info::ID, 0);
        for (field, value) in [
            (port_info::GID_PREFIX, Gid::DEFAULT_PREFIX),
            (port_info::LID, lid_of(port).0.into()),
            (port_info::MASTER_SM_LID, OWN_LID.0.into()),
            (port_info::SUBNET_TIMEOUT, 18),
            (port_info::PORT_STATE, activation.goal as u64),
        ] {
            field.set(set.data_mut(), value);
        }
        set.advance(INTERNAL);
        set.emit(frame, Lid::PERMISSIVE, Lid::PERMISSIVE);
        Some(port)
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
            mad.with_method(Method::TRAP_REPRESS).emit(reply, OWN_LID, lid_of(port));
            return true;
        }
        if mad.get(Mad::ATTRIBUTE) == port_info::ID.into() && self.activations.contains_key(&port) {
            match PortState::from_code(port_info::PORT_STATE.get(mad.data())) {
                Some(PortState::Active) => {
                    self.activations.remove(&port);
                    activate(agent, port);
                }
                Some(PortState::Armed) => {
                    self.activations.insert(port, Activation::new(PortState::Active, now));
                    // Before the neighbour can send, so that its first packet is not lost.
                    activate(agent, port);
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

fn lid_of(port: u8) -> Lid {
    Lid(OWN_LID.0 + u16::from(port))
}

/// Activates the switch's own end of a link, and routes the neighbour's LID through it.
fn activate(agent: &mut Agent, port: u8) {
    for state in [PortState::Armed, PortState::Active] {
        let mut set = Mad::new(Class::SUBNET, Method::SET, port_info::ID, port.into());
        port_info::PORT_STATE.set(set.data_mut(), state as u64);
        agent.process(&set, INTERNAL, false);
    }
    if let Some(tables) = agent.forwarding_mut() {
        tables.route(lid_of(port), port);
    }
}
