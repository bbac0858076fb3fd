//! Ports and switches, and the step that moves frames among them.
//!
//! A frame is received within its sender's turn, so nothing queues between two adapters. Only a
//! socket can be congested, and it then holds back the ports that send to it.

mod capture;
mod infiniband;
mod link;
mod port;
mod socket;
mod switch;

use std::any::Any;
use std::mem;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use parking_lot::Mutex;

use self::capture::Capture;
pub use self::infiniband::{InfinibandSwitch, SubnetManager};
use self::link::Link;
pub use self::link::{Direction, LinkCounters, LinkOptions, Traffic, Verdict};
use self::port::Port;
pub use self::socket::SocketFile;
pub(crate) use self::socket::{Listener, Socket};
use self::switch::EthernetSwitch;
pub use self::switch::{Egress, PortId, Switch};
use crate::fabric::Alarm;
use crate::host::Slot;
use crate::{Deadline, Error, LinkType, Model, Result, earliest};

/// How many answers an adapter that is held back may have waiting before they go regardless.
const BACKLOG: usize = 4096;

pub(crate) struct Network {
    pub(crate) now: Duration,
    /// When the last step wants the next.
    pub(crate) deadline: Deadline,
    real_time: bool,
    rng: Rng,
    alarm: Arc<Alarm>,
    ports: Vec<Option<Port>>,
    switches: Vec<Box<dyn Switch>>,
    listeners: Vec<(Listener, usize)>,
    egress: Egress,
}

impl Network {
    pub(crate) fn new(seed: u64, real_time: bool, alarm: Arc<Alarm>) -> Self {
        Self {
            now: Duration::ZERO,
            deadline: None,
            real_time,
            rng: Rng::with_seed(seed),
            alarm,
            ports: Vec::new(),
            switches: vec![Box::new(EthernetSwitch::default())],
            listeners: Vec::new(),
            egress: Egress::default(),
        }
    }

    fn switch_for(&self, link_type: LinkType) -> Result<usize> {
        let index = self.switches.iter().position(|switch| switch.link_type() == link_type);
        index.ok_or(Error::NoSwitch(link_type))
    }

    pub(crate) fn add_switch(&mut self, switch: Box<dyn Switch>) -> bool {
        let is_new = self.switch_for(switch.link_type()).is_err();
        self.switches.extend(is_new.then_some(switch));
        is_new
    }

    pub(crate) fn switch_of_type<S: Switch>(&mut self) -> Option<&mut S> {
        self.switches.iter_mut().find_map(|switch| (switch.as_mut() as &mut dyn Any).downcast_mut())
    }

    pub(crate) fn listen(&mut self, listener: Listener, link_type: LinkType) -> Result<()> {
        self.listeners.push((listener, self.switch_for(link_type)?));
        Ok(())
    }

    /// The capture that some link already keeps at `path`, or else a new one.
    fn capture(&self, path: &Path, link_type: LinkType) -> Result<Arc<Mutex<Capture>>> {
        let existing = path.canonicalize().ok();
        let mut open = self.ports.iter().flatten().filter_map(|port| port.capture.as_ref());
        match open.find(|capture| Some(&capture.lock().path) == existing.as_ref()) {
            Some(capture) if capture.lock().link_type == link_type => Ok(Arc::clone(capture)),
            Some(_) => Err(Error::MixedCapture(path.to_owned())),
            None => Capture::create(path, link_type, self.real_time.then_some(self.now))
                .map(|capture| Arc::new(Mutex::new(capture))),
        }
    }

    pub(crate) fn plug(
        &mut self,
        model: Box<dyn Model>,
        options: &LinkOptions,
        socket: Option<Socket>,
    ) -> Result<PortId> {
        let link_type = model.link_type();
        let switch = socket.is_none().then(|| self.switch_for(link_type)).transpose()?;
        let capture =
            options.pcap.as_ref().map(|path| self.capture(path, link_type)).transpose()?;
        let mut mac = [0x02; 6]; // Unicast, and locally administered.
        self.rng.fill(&mut mac[1..]);
        let slot = Some(Slot::new(model, mac, self.now));
        let link = Link::new(options.clone(), self.rng.u64(..));
        Ok(self.add(Port { slot, socket, switch, link, capture, up: false, held_by: None }))
    }

    fn add(&mut self, port: Port) -> PortId {
        let id = PortId(self.ports.iter().position(Option::is_none).unwrap_or(self.ports.len()));
        self.ports.resize_with(self.ports.len().max(id.0 + 1), || None);
        self.ports[id.0] = Some(port);
        self.sense_carrier(id);
        id
    }

    pub(crate) fn unplug(&mut self, id: PortId) -> Option<Port> {
        let mut port = self.ports.get_mut(id.0)?.take()?;
        port.socket.as_mut().map(Socket::flush);
        if let Some(switch) = port.switch.filter(|_| port.up) {
            self.switches[switch].link_changed(id, false, &mut self.egress);
        }
        Some(port)
    }

    fn port(&mut self, id: PortId) -> &mut Port {
        self.ports[id.0].as_mut().expect("a port stays for as long as its adapter's handle")
    }

    pub(crate) fn link(&mut self, id: PortId) -> &mut Link {
        &mut self.port(id).link
    }

    pub(crate) fn slot(&mut self, id: PortId) -> &mut Slot {
        let now = self.now;
        let slot = self.port(id).slot.as_mut().expect("only an adapter's port has a handle");
        slot.context.now = now;
        slot
    }

    /// Gives everything one turn, and returns whether anything had work.
    pub(crate) fn step(&mut self) -> bool {
        self.deadline = None;
        self.egress.now = self.now;
        let mut worked = self.accept_clients();
        for id in (0..self.ports.len()).map(PortId) {
            worked |= self.sense_carrier(id);
        }
        for switch in &mut self.switches {
            self.deadline = earliest(self.deadline, switch.step(&mut self.egress));
        }
        worked |= self.forward(None);
        for id in (0..self.ports.len()).map(PortId) {
            worked |= self.take_turn(id);
        }
        for port in self.ports.iter_mut().flatten() {
            worked |= port.socket.as_mut().is_some_and(Socket::flush);
            let model = port.slot.as_ref().and_then(|slot| slot.deadline);
            self.deadline = earliest(self.deadline, earliest(model, port.link.deadline()));
        }
        if !worked {
            let captures = self.ports.iter().flatten().filter_map(|port| port.capture.as_ref());
            captures.for_each(|capture| capture.lock().flush());
        }
        worked || self.deadline.is_some_and(|deadline| deadline <= self.now)
    }

    fn accept_clients(&mut self) -> bool {
        let accept = |(listener, switch): &(Listener, usize)| {
            listener.accept(&self.alarm).map(|socket| (Some(socket), Some(*switch)))
        };
        let Some((socket, switch)) = self.listeners.iter().find_map(accept) else { return false };
        let link = Link::new(LinkOptions::default(), 0);
        self.add(Port {
            slot: None,
            socket,
            switch,
            link,
            capture: None,
            up: false,
            held_by: None,
        });
        true
    }

    /// Tells a port's model the time, and both ends of its link any change, which it returns.
    fn sense_carrier(&mut self, id: PortId) -> bool {
        let Some(port) = &mut self.ports[id.0] else { return false };
        let up = port.has_carrier();
        let changed = up != mem::replace(&mut port.up, up);
        if let Some(slot) = &mut port.slot {
            (slot.context.now, slot.context.link_up) = (self.now, up);
            if changed && !slot.removed {
                slot.model.link_changed(&mut slot.context);
            }
        }
        if let Some(switch) = port.switch.filter(|_| changed) {
            self.switches[switch].link_changed(id, up, &mut self.egress);
        }
        if !up && port.slot.is_none() {
            self.ports[id.0] = None;
        }
        changed
    }

    fn take_turn(&mut self, id: PortId) -> bool {
        let now = self.now;
        let holder =
            self.ports[id.0].as_ref().and_then(|port| self.ports[port.held_by?.0].as_ref());
        let held_until = holder.and_then(|holder| holder.socket.as_ref()?.holds_back(now));
        self.deadline = earliest(self.deadline, held_until);

        let Some(port) = &mut self.ports[id.0] else { return false };
        let mut worked = port.deliver(now, &mut self.egress.pool);
        if port.switch.is_none() {
            worked |= port.receive_from_wire(now, &mut self.egress.pool);
        }
        let mut waiting = 0;
        if let Some(slot) = &mut port.slot {
            worked |= slot.step();
            waiting = slot.context.outgoing.len();
        }
        worked |= port.up != port.has_carrier();
        if held_until.is_some() && waiting < BACKLOG {
            return worked | self.cross(id);
        }
        port.held_by = None;
        if port.slot.is_none() && port.socket.as_mut().is_some_and(Socket::fill) {
            (worked, waiting) = (true, usize::MAX);
        }

        // The frames go back to the pool that they came from.
        self.swap_pools(id);
        worked |= self.cross(id);
        for _ in 0..waiting {
            let Some(port) = &mut self.ports[id.0] else { break };
            let Some(frame) = port.next_outgoing(&mut self.egress.pool) else { break };
            port.enter(Direction::Transmit, frame, false, now, &mut self.egress.pool);
            self.cross(id);
            worked = true;
        }
        self.swap_pools(id);
        worked
    }

    fn swap_pools(&mut self, id: PortId) {
        if let Some(slot) = &mut self.ports[id.0].as_mut().and_then(|port| port.slot.as_mut()) {
            mem::swap(&mut slot.context.pool, &mut self.egress.pool);
        }
    }

    /// Passes on what has crossed a link from its adapter or client; returns whether there was any.
    #[inline]
    fn cross(&mut self, id: PortId) -> bool {
        let mut any = false;
        while let Some(port) = &mut self.ports[id.0]
            && let Some(frame) = port.link.leave(Direction::Transmit, self.now)
        {
            any = true;
            match (port.switch, &mut port.socket) {
                (Some(switch), _) if port.up => {
                    self.switches[switch].receive(id, frame, &mut self.egress);
                    self.forward(Some(id));
                    continue;
                }
                (None, Some(wire)) => {
                    wire.send(&frame, self.now);
                    port.held_by = Some(id);
                }
                _ => {}
            }
            self.egress.recycle(frame);
        }
        any
    }

    /// Delivers what a switch has sent, and returns whether there was any.
    #[inline]
    fn forward(&mut self, from: Option<PortId>) -> bool {
        let Egress { frames, pool, .. } = &mut self.egress;
        let count = frames.len();
        for (to, frame) in frames.drain(..) {
            let port = |id: PortId| self.ports.get(id.0)?.as_ref();
            let ends = from.filter(|from| *from != to).and_then(port).zip(port(to));
            let captured = ends.is_some_and(|(from, to)| from.shares_capture(to));
            let Some(Some(port)) = self.ports.get_mut(to.0) else { continue };
            port.enter(Direction::Receive, frame, captured, self.now, pool);
            port.deliver(self.now, pool);
            // A flood waits for nobody.
            let congested = port.socket.as_ref().and_then(|socket| socket.holds_back(self.now));
            if let Some(from) = from.filter(|_| count == 1 && congested.is_some())
                && let Some(sender) = &mut self.ports[from.0]
            {
                sender.held_by = Some(to);
            }
        }
        count > 0
    }
}
