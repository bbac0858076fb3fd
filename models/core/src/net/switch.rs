//! What a switch implements, and the Ethernet one.

use std::any::Any;
use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::frame::FramePool;
use crate::{Deadline, Frame, LinkType};

/// A port of a fabric. Numbers are small, and a number is used again once its port has gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PortId(pub usize);

/// Joins the ports of one type of link. Its fabric makes one call at a time.
pub trait Switch: Any + Send {
    /// What its ports speak.
    fn link_type(&self) -> LinkType;

    /// Learns that a port's link has come up or gone down. An adapter at the other end knows
    /// already.
    fn link_changed(&mut self, port: PortId, up: bool, egress: &mut Egress);

    /// Takes a frame from a port whose link is up. The frame may be malformed.
    fn receive(&mut self, from: PortId, frame: Frame, egress: &mut Egress);

    /// Does what depends on time, and says when there is more.
    fn step(&mut self, _egress: &mut Egress) -> Deadline {
        None
    }
}

/// Where a switch puts frames. They are delivered when its call returns.
#[derive(Debug, Default)]
pub struct Egress {
    pub(super) now: Duration,
    pub(super) pool: FramePool,
    pub(super) frames: Vec<(PortId, Frame)>,
}

impl Egress {
    /// The fabric's time.
    pub fn now(&self) -> Duration {
        self.now
    }

    /// An empty buffer.
    pub fn frame(&mut self) -> Frame {
        self.pool.take()
    }

    /// Sends a frame out of a port. It is lost if that link is down.
    #[inline]
    pub fn send(&mut self, to: PortId, frame: Frame) {
        self.frames.push((to, frame));
    }

    /// Sends a copy of a frame out of a port.
    pub fn send_copy(&mut self, to: PortId, frame: &[u8]) {
        let copy = self.pool.copy_of(frame);
        self.send(to, copy);
    }

    /// Gives back the buffer of a frame that goes nowhere.
    pub fn recycle(&mut self, frame: Frame) {
        self.pool.recycle(frame);
    }
}

/// When it knows this many addresses, the switch forgets them and learns anew.
const ADDRESSES: usize = 8192;

/// A learning bridge, which floods what it cannot place.
#[derive(Debug, Default)]
pub(super) struct EthernetSwitch {
    ports: Vec<PortId>,
    learnt: FxHashMap<[u8; 6], PortId>,
}

impl Switch for EthernetSwitch {
    fn link_type(&self) -> LinkType {
        LinkType::Ethernet
    }

    fn link_changed(&mut self, port: PortId, up: bool, _: &mut Egress) {
        if up {
            self.ports.push(port);
        } else {
            self.ports.retain(|other| *other != port);
            self.learnt.retain(|_, other| *other != port);
        }
    }

    fn receive(&mut self, from: PortId, frame: Frame, egress: &mut Egress) {
        let (&[destination, source, ..], 14..) = (frame.as_chunks::<6>().0, frame.len()) else {
            return egress.recycle(frame);
        };
        let is_group = source[0] & 1 != 0;
        if !is_group && self.learnt.get(&source) != Some(&from) {
            if self.learnt.len() == ADDRESSES {
                self.learnt.clear();
            }
            self.learnt.insert(source, from);
        }
        match self.learnt.get(&destination) {
            Some(&to) if to != from => return egress.send(to, frame),
            Some(_) => {}
            None => {
                for &to in self.ports.iter().filter(|to| **to != from) {
                    egress.send_copy(to, &frame);
                }
            }
        }
        egress.recycle(frame);
    }
}
