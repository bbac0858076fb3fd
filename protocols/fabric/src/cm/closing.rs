//! Every way in which a connection ends. They all meet in `finish`.

use std::time::Duration;

use hcakit_verbs::driver::{Drain, Family};
use hcakit_verbs::{Error, Route, Transition};
use hcakit_wire::cm::{ABOUT_NOTHING, Drep, Dreq, Reason, Rej};
use hcakit_wire::management::Mad;

use super::Ending;
use super::machine::Cm;
use super::passive::TIME_TO_ANSWER;
use super::record::{Caller, Key, PeerQp, Record, State};
use super::rejection::rejected;

/// Ample for an adapter to flush a queue pair.
const FLUSH_TIME: Duration = Duration::from_millis(20);

impl<F: Family> Record<F> {
    fn stop_queue_pair(&mut self) {
        if let Some(qp) = self.qp.take() {
            // Only a failed adapter refuses, and that fails every request too.
            let _ = qp.modify(&Transition::Error);
            self.drain = Some(Drain::new(&qp));
        }
    }
}

impl<F: Family> Cm<F> {
    /// Ends it from this side, in whatever way its state calls for.
    pub(super) fn close(&mut self, now: Duration, key: Key, ending: Ending) {
        let Some(record) = self.records.get(&key) else { return };
        match record.state {
            State::Resolving => self.finish(now, key, ending),
            State::Asking => self.withdraw(now, key, ending),
            State::Offered => self.refuse(now, key, Reason::CONSUMER, Vec::new()),
            // The peer may be established already, and then it would ignore a REJ.
            State::Accepted | State::Established => {
                let (sender, receiver, qp) = (record.id, record.peer_id, record.info.peer_qp);
                let dreq = Dreq { sender, receiver, qp, ..Dreq::default() };
                self.stop(key, ending);
                self.insist(now, key, State::Closing, dreq.to_mad(1 << 32 | u64::from(sender.0)));
            }
            State::Closing | State::Draining | State::Over => {}
        }
    }

    /// The application has dropped its handle.
    pub(super) fn release(&mut self, now: Duration, key: Key) {
        self.close(now, key, Ending::Closed);
        let Some(record) = self.records.get_mut(&key) else { return };
        record.bell = None;
        if record.state != State::Closing {
            self.set_timer(key, None);
            self.records.remove(&key);
        }
    }

    pub(super) fn refuse(
        &mut self,
        now: Duration,
        key: Key,
        reason: Reason,
        private_data: Vec<u8>,
    ) {
        if let Some(record @ Record { state: State::Offered, .. }) = self.records.get_mut(&key) {
            record.last = Some(record.refusal(reason, private_data));
            self.counts.rejected += 1;
            self.repeat(key);
            self.finish(now, key, Ending::Closed);
        }
    }

    pub(super) fn send_rej(&mut self, route: Route, transaction: u64, rej: &Rej) {
        self.send_refusal(route, rej.to_mad(transaction));
    }

    pub(super) fn send_refusal(&mut self, route: Route, mad: Mad) {
        self.counts.rejected += 1;
        self.send(route, mad);
    }

    /// Tells the peer that this end has stopped waiting.
    fn withdraw(&mut self, now: Duration, key: Key, ending: Ending) {
        if let Some(record @ Record { datagrams: false, .. }) = self.records.get(&key) {
            let rej = Rej {
                sender: record.id,
                receiver: record.peer_id,
                about: ABOUT_NOTHING,
                reason: Reason::TIMEOUT,
                detail_bytes: 8,
                detail: self.adapter.info().node_guid.0,
                private_data: Vec::new(),
            };
            self.send_rej(record.route, record.transaction, &rej);
        }
        self.finish(now, key, ending);
    }

    pub(super) fn give_up(&mut self, now: Duration, key: Key) {
        let Some(record) = self.records.get_mut(&key) else { return };
        let (peer, after) = (record.info.peer_name(), record.deadline.saturating_sub(record.since));
        let timeout = |what, after, cure| Ending::Failed(Error::Timeout { what, after, cure });
        match record.state {
            State::Asking | State::Accepted => {
                let cure = match record.extended {
                    true => "it asked for more time, so see why its application does not answer",
                    false => {
                        "check that it is up and has RDMA at that address, and that the network passes RDMA"
                    }
                };
                self.withdraw(now, key, timeout(format!("an answer from {peer}"), after, cure));
            }
            State::Offered => {
                let what = format!("an answer to the request from {peer}");
                record.ending = Some(timeout(what, TIME_TO_ANSWER, "accept or reject sooner"));
                self.refuse(now, key, Reason::CONSUMER, Vec::new());
            }
            // A peer that never confirms leaves it no less closed.
            _ => self.finish(now, key, Ending::Closed),
        }
    }

    /// Closes the connection that a peer's queue pair was in, as the peer has forgotten it.
    pub(super) fn close_stale(&mut self, now: Duration, peer_qp: &PeerQp) -> bool {
        let Some(&(key, _)) = self.peer_qps.get(peer_qp) else { return false };
        self.counts.stale += 1;
        let error = Error::Invalid(format!(
            "the connection was stale, as {} has restarted or used its QP {} anew; connect again",
            peer_qp.1.to_ip(),
            peer_qp.2,
        ));
        self.close(now, key, Ending::Failed(error));
        true
    }

    pub(super) fn on_rej(&mut self, now: Duration, from: &Route, rej: Rej) {
        // A peer that has had no answer does not know this end's id.
        let by_caller = self.callers.get(&Caller::new(from, rej.sender, false)).copied();
        let found = match by_caller.filter(|_| rej.receiver.0 == 0) {
            Some(key) => self.records.get_mut(&key).map(|record| (key, record)),
            None => self.addressed(rej.receiver, rej.sender),
        };
        match found {
            Some((key, Record { state: State::Asking, .. })) => self.on_refusal(now, key, rej),
            Some((key, record)) => {
                let error = rejected(&record.info, rej.reason, rej.private_data);
                self.fail(now, key, error);
            }
            None => self.counts.dropped += 1,
        }
    }

    /// False if the DREQ is for no connection.
    pub(super) fn on_dreq(&mut self, now: Duration, dreq: &Dreq, transaction: u64) -> bool {
        let Some((key, record)) = self.addressed(dreq.receiver, dreq.sender) else { return false };
        if record.qp.as_ref().is_some_and(|qp| qp.number() != dreq.qp)
            || record.state == State::Resolving
        {
            self.counts.dropped += 1;
            return true;
        }
        // Only a peer that has the REP disconnects, and it may have sent data first.
        record.newly_established |= record.state == State::Accepted;
        let route = record.route;
        self.finish(now, key, Ending::ClosedByPeer);
        let drep = Drep { sender: dreq.receiver, receiver: dreq.sender, ..Drep::default() };
        self.send(route, drep.to_mad(transaction));
        true
    }

    pub(super) fn on_drep(&mut self, now: Duration, drep: &Drep) {
        match self.addressed(drep.receiver, drep.sender) {
            Some((key, Record { state: State::Closing, .. })) => {
                self.finish(now, key, Ending::Closed)
            }
            Some(_) => self.counts.duplicates += 1,
            None => self.counts.dropped += 1,
        }
    }

    pub(super) fn fail(&mut self, now: Duration, key: Key, error: Error) {
        self.finish(now, key, Ending::Failed(error));
    }

    /// Lets go of both queue pairs. The first reason is the one that the application hears.
    fn stop(&mut self, key: Key, ending: Ending) {
        let Some(record) = self.records.get_mut(&key) else { return };
        record.ending.get_or_insert(ending);
        if let Some(qp) = &record.qp {
            self.own_qps.remove(&qp.number());
        }
        if let Some(peer_qp) = record.peer_qp.take() {
            self.peer_qps.remove(&peer_qp);
        }
        record.stop_queue_pair();
    }

    /// Ends the protocol, and leaves only what the application is still to hear.
    pub(super) fn finish(&mut self, now: Duration, key: Key, ending: Ending) {
        let Some(state) = self.records.get(&key).map(|record| record.state) else { return };
        if matches!(state, State::Draining | State::Over) {
            return;
        }
        self.stop(key, ending);
        self.dequeue(key);
        self.set_timer(key, None);
        let Some(record) = self.records.get_mut(&key) else { return };
        let way = (record.info.peer_gid, record.route.source);
        if let Some(waiting) = self.unresolved.get_mut(&way) {
            waiting.records.remove(&key);
        }
        if let Some(caller) = record.caller.take() {
            let answer = record.last.take().filter(|_| state == State::Offered);
            let answer =
                answer.unwrap_or_else(|| record.refusal(Reason::STALE_CONNECTION, Vec::new()));
            self.callers.remove(&caller);
            self.time_wait.insert(now, caller, answer);
        }
        (record.state, record.since) = (State::Draining, now);
        match record.bell {
            Some(_) => self.check_drain(now, key),
            None => drop(self.records.remove(&key)),
        }
    }

    /// The poller tells nobody of its progress, so this looks, ever more rarely.
    pub(super) fn check_drain(&mut self, now: Duration, key: Key) {
        let Some(record @ Record { state: State::Draining, .. }) = self.records.get_mut(&key)
        else {
            return;
        };
        let waited = now.saturating_sub(record.since);
        let due = match &mut record.drain {
            Some(drain) if !drain.is_done() => {
                if waited >= FLUSH_TIME {
                    drain.flushed();
                }
                let next = now + waited.clamp(Duration::from_millis(1), Duration::from_secs(1));
                record.due.or(Some(next))
            }
            _ => {
                record.state = State::Over;
                None
            }
        };
        record.update_bell();
        self.set_timer(key, due);
    }
}
