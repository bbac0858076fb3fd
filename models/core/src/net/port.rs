//! One port: a link, and what is at its ends.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::capture::Capture;
use super::link::Link;
use super::socket::Socket;
use crate::frame::FramePool;
use crate::host::Slot;
use crate::{Direction, Frame, PortId};

/// An adapter on a switch, a socket's client on a switch, or an adapter on a socket.
pub(crate) struct Port {
    pub(super) slot: Option<Slot>,
    pub(super) socket: Option<Socket>,
    /// Its index among the switches.
    pub(super) switch: Option<usize>,
    pub(super) link: Link,
    pub(super) capture: Option<Arc<Mutex<Capture>>>,
    pub(super) up: bool,
    /// The congested socket that this port last sent to.
    pub(super) held_by: Option<PortId>,
}

impl Port {
    pub(super) fn has_carrier(&self) -> bool {
        let is_dark = |slot: &Slot| slot.cable_out || slot.removed || slot.context.port_disabled;
        !self.slot.as_ref().is_some_and(is_dark) && self.socket.as_ref().is_none_or(Socket::is_open)
    }

    pub(super) fn shares_capture(&self, other: &Self) -> bool {
        self.capture.as_ref().zip(other.capture.as_ref()).is_some_and(|(a, b)| Arc::ptr_eq(a, b))
    }

    /// The next frame that the adapter or client wants to send.
    #[inline]
    pub(super) fn next_outgoing(&mut self, pool: &mut FramePool) -> Option<Frame> {
        match &mut self.slot {
            Some(slot) => slot.context.outgoing.pop_front(),
            None => self.socket.as_mut()?.next_frame(pool),
        }
    }

    /// Puts a frame on the link, and in the capture unless it is `captured` already.
    #[inline]
    pub(super) fn enter(
        &mut self,
        direction: Direction,
        frame: Frame,
        captured: bool,
        now: Duration,
        pool: &mut FramePool,
    ) {
        if !self.up {
            return pool.recycle(frame);
        }
        if let Some(capture) = self.capture.as_ref().filter(|_| !captured) {
            capture.lock().record(now, &frame);
        }
        self.link.enter(direction, frame, now, pool);
    }

    /// Hands the adapter or client what has crossed the link, and returns whether there was any.
    #[inline]
    pub(super) fn deliver(&mut self, now: Duration, pool: &mut FramePool) -> bool {
        let mut any = false;
        while let Some(frame) = self.link.leave(Direction::Receive, now) {
            match (&mut self.slot, &mut self.socket) {
                (Some(slot), _) if self.up => slot.model.receive(&mut slot.context, &frame),
                (None, Some(socket)) => socket.send(&frame, now),
                _ => {}
            }
            pool.recycle(frame);
            any = true;
        }
        any
    }

    /// Takes in frames for an adapter whose link goes to a socket.
    pub(super) fn receive_from_wire(&mut self, now: Duration, pool: &mut FramePool) -> bool {
        let news = self.socket.as_mut().is_some_and(Socket::fill);
        while let Some(frame) = self.socket.as_mut().and_then(|socket| socket.next_frame(pool)) {
            self.enter(Direction::Receive, frame, false, now, pool);
            self.deliver(now, pool);
        }
        news
    }
}
