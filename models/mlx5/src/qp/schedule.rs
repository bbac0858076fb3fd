//! Which queue pair sends next. One that has nothing to do costs nothing.

use std::time::Duration;

use hcakit_layouts::mlx5::{EventType, QpState};
use hcakit_model_core::{Context, Deadline, Direction, Frame, LinkType};
use hcakit_transport::State;
use hcakit_wire::Qpn;

use super::address::{Addresses, Route};
use super::engine::View;
use super::{Engine, QueuePair, QueuePairs, Receives};
use crate::ConnectX5;
use crate::ethernet::Class;
use crate::objects::Doorbell;

/// How many frames a queue pair sends before the next has its turn.
const TURN: usize = 16;
/// A receive rings no doorbell, so a queue pair in the error state looks for more to flush, ever
/// less often.
const FIRST_FLUSH: Duration = Duration::from_micros(50);
const LAST_FLUSH: Duration = Duration::from_millis(250);

impl QueuePair {
    /// When it must have a turn even if nothing else happens.
    #[inline]
    fn deadline(&mut self, now: Duration) -> Deadline {
        if self.engine.state() != State::Error || !matches!(self.queues.receives, Receives::Own(_))
        {
            return self.engine.deadline();
        }
        self.flush_interval = (self.flush_interval * 2).clamp(FIRST_FLUSH, LAST_FLUSH);
        Some(now + self.flush_interval)
    }
}

impl QueuePairs {
    /// Takes a doorbell, if it names a queue pair.
    #[inline]
    pub(crate) fn ring(&mut self, context: &Context, doorbell: &Doorbell<'_>) -> bool {
        let number = doorbell.queue();
        let Some(qp) = self.table.get_mut(number) else { return false };
        let state = qp.state();
        match &mut qp.queues.send {
            Some(ring) if !matches!(state, QpState::Rst | QpState::Init | QpState::Rtr) => {
                ring.ring(context, doorbell);
                qp.flush_interval = Duration::ZERO;
                self.wake(number);
            }
            _ => context.violation(format_args!("QP {number:#x} cannot send, in {}", state.name())),
        }
        true
    }

    #[inline]
    fn wake(&mut self, number: u32) {
        if let Some(qp) = self.table.get_mut(number)
            && !std::mem::replace(&mut qp.is_ready, true)
        {
            self.ready.push_back(number);
        }
    }

    /// Ends a turn in which the queue pair ran out of work. A timer that is already set to go off
    /// early stays, since most are never needed.
    #[inline]
    fn rest(&mut self, now: Duration, number: u32) {
        let Some(qp) = self.table.get_mut(number) else { return };
        qp.is_ready = false;
        if let Some(due) = qp.deadline(now)
            && qp.timer.is_none_or(|set| due < set)
        {
            if let Some(set) = qp.timer.replace(due) {
                self.timers.remove(&(set, number));
            }
            self.timers.insert((due, number));
        }
    }

    fn expire_timers(&mut self, now: Duration) {
        while let Some(&(at, number)) = self.timers.first()
            && at <= now
        {
            self.timers.remove(&(at, number));
            if let Some(qp) = self.table.get_mut(number) {
                qp.timer = None;
            }
            self.wake(number);
        }
    }
}

impl ConnectX5 {
    /// Lets `work` drive a queue pair's engine, which then gets a turn to send.
    #[inline]
    pub(super) fn serve<T>(
        &mut self,
        context: &Context,
        number: u32,
        work: impl FnOnce(&mut Engine, &mut View<'_>) -> T,
    ) -> Option<T> {
        self.qps.wake(number);
        self.drive(context, number, work)
    }

    #[inline]
    fn drive<T>(
        &mut self,
        context: &Context,
        number: u32,
        work: impl FnOnce(&mut Engine, &mut View<'_>) -> T,
    ) -> Option<T> {
        let Self { qps, objects, port, infiniband, capabilities, config, .. } = self;
        let QueuePair { engine, queues, .. } = &mut **qps.table.get_mut(number)?;
        let addresses = Addresses { link: config.link, port, infiniband, capabilities };
        let mut view =
            View { context, objects, addresses, queues, whole_send: None, lost_completion: false };
        let result = work(engine, &mut view);
        if view.lost_completion && engine.state() != State::Error {
            view.raise(EventType::WqCatasError);
            engine.fail(&mut view);
        }
        Some(result)
    }

    /// Sends while the link has room.
    pub(crate) fn step_queue_pairs(&mut self, context: &mut Context) -> Deadline {
        let now = context.now();
        self.qps.expire_timers(now);
        while context.can_transmit()
            && let Some(number) = self.qps.ready.pop_front()
        {
            if (0..TURN).all(|_| self.send_frame(context, number)) {
                self.qps.ready.push_back(number);
            } else {
                self.qps.rest(now, number);
            }
            // Frames that are dropped take no room, and must not make a step endless.
            if self.qps.dropped >= TURN {
                self.qps.dropped = 0;
                return Some(now);
            }
        }
        self.qps.timers.first().map(|(at, _)| *at)
    }

    /// Sends a queue pair's next frame, if it has one.
    #[inline]
    fn send_frame(&mut self, context: &mut Context, number: u32) -> bool {
        let mut frame = context.frame();
        let built = self.drive(context, number, |engine, view| {
            let sent = engine.transmit(view.context.now(), &mut frame, view);
            sent.then_some((view.queues.route, engine.attributes.qpn == Qpn::SMI))
        });
        match built.flatten() {
            Some((route, management)) => self.emit(context, frame, route, management),
            None => {
                context.recycle(frame);
                return false;
            }
        }
        true
    }

    #[inline]
    fn emit(&mut self, context: &mut Context, frame: Frame, route: Route, management: bool) {
        let passes = match self.config.link {
            LinkType::Ethernet => self.port.fits(&frame),
            LinkType::InfiniBand => {
                route == Route::Forced || self.infiniband.lets_out(&frame, management)
            }
        };
        if self.config.link == LinkType::Ethernet && passes && route != Route::Forced {
            let on_link = route != Route::Local && context.link_up();
            self.ethernet.statistics.count(Direction::Transmit, Class::Roce, &frame, on_link);
        }
        match route {
            Route::Forced => context.loop_back(frame),
            _ if !passes => {
                self.qps.dropped += 1;
                context.recycle(frame);
            }
            Route::Link => context.transmit(frame),
            Route::Local => context.loop_back(frame),
            Route::Both => {
                let mut copy = context.frame();
                copy.extend_from_slice(&frame);
                context.loop_back(copy);
                context.transmit(frame);
            }
        }
    }
}
