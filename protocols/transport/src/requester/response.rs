//! What an RC requester does about acknowledgements, responses, and the lack of them.

use std::time::Duration;

use hcakit_wire::{Body, Packet, RnrTimer, Syndrome};

use super::{Recovery, Requester, Timer, psn_of};
use crate::queue_pair::Halt;
use crate::{Adapter, Attributes, Counter, Operation, Status};

impl<S> Requester<S> {
    #[inline]
    pub(crate) fn receive(
        &mut self,
        now: Duration,
        attributes: &Attributes,
        packet: &Packet<'_>,
        adapter: &mut impl Adapter<Send = S>,
    ) -> Result<(), Halt> {
        let number = self.oldest + u64::from(packet.headers.psn.since(psn_of(self.oldest)));
        let syndrome = match packet.headers.body {
            Body::Acknowledge(aeth) => Some(aeth.syndrome),
            _ => None,
        };
        // A responder that has everything may still ask for the packet after the last.
        let limit = self.fresh + u64::from(syndrome == Some(Syndrome::SequenceError));
        if number >= limit {
            return Ok(());
        }

        // Any response acknowledges all that came before it, and an ACK its own packet too.
        let acknowledged = number + u64::from(syndrome == Some(Syndrome::Ack));
        self.acknowledge(acknowledged, now, attributes, adapter)?;
        if self.oldest < acknowledged {
            // A read or atomic response is missing.
            if syndrome.is_none() && matches!(self.timer, Timer::Acknowledgement(_)) {
                self.note_useless_data(now, attributes);
            }
            return self.repair(Counter::ImpliedNakSeqErr, attributes, adapter);
        }
        match syndrome {
            None => self.accept_data(now, attributes, packet, adapter),
            Some(Syndrome::Ack) => Ok(()),
            Some(Syndrome::SequenceError) if number == self.fresh => Ok(()),
            Some(Syndrome::SequenceError) => {
                self.repair(Counter::PacketSeqErr, attributes, adapter)
            }
            Some(Syndrome::NotReady(wait)) => {
                self.wait_for_receiver(now, wait, attributes, adapter)
            }
            Some(Syndrome::InvalidRequest) => {
                self.complete(Err(Status::RemoteInvalidRequest), adapter)
            }
            Some(Syndrome::RemoteAccess) => self.complete(Err(Status::RemoteAccess), adapter),
            Some(Syndrome::RemoteOperation) => self.complete(Err(Status::RemoteOperation), adapter),
        }
    }

    /// Completes the sends and writes before packet `end`, as far as the first read or atomic.
    #[inline]
    fn acknowledge(
        &mut self,
        end: u64,
        now: Duration,
        attributes: &Attributes,
        adapter: &mut impl Adapter<Send = S>,
    ) -> Result<(), Halt> {
        let before = self.oldest;
        while self.oldest < end
            && let Some(entry) =
                self.entries.front().filter(|entry| !entry.request.operation.fetches())
        {
            self.oldest = entry.packets.end.min(end);
            if self.oldest == entry.packets.end {
                self.complete(Ok(()), adapter)?;
            }
        }
        if self.oldest > before {
            self.note_progress(now, attributes);
        }
        Ok(())
    }

    #[inline]
    fn note_progress(&mut self, now: Duration, attributes: &Attributes) {
        self.next = self.next.max(self.oldest);
        self.recovery = Recovery::default();
        self.restart_timer(now, attributes);
    }

    /// Takes the read or atomic response that the oldest request waits for.
    #[inline]
    fn accept_data(
        &mut self,
        now: Duration,
        attributes: &Attributes,
        packet: &Packet<'_>,
        adapter: &mut impl Adapter<Send = S>,
    ) -> Result<(), Halt> {
        let Some(entry) = self.entries.front() else { return Ok(()) };
        let (request, data, mtu) = (&entry.request, packet.payload, attributes.mtu.bytes());
        let offset = ((self.oldest - entry.packets.start) as u32).wrapping_mul(mtu);
        let last = self.oldest + 1 == entry.packets.end;
        let fits = data.len() == request.length.saturating_sub(offset).min(mtu) as usize;
        let outcome = match (request.operation, packet.headers.body) {
            // Any part may be marked as the first, since a repeated read starts anew.
            (Operation::Read(_), Body::ReadResponse(position, _))
                if fits && position.last == last =>
            {
                if data.is_empty() {
                    Ok(())
                } else {
                    adapter.scatter_response(&request.handle, offset, data)
                }
            }
            (Operation::Atomic(..), Body::AtomicAcknowledge(_, original)) => {
                adapter.scatter_atomic(&request.handle, original)
            }
            _ => Err(Status::BadResponse),
        };
        if last || outcome.is_err() {
            self.complete(outcome, adapter)?;
            self.fetching -= 1;
        }
        self.oldest += 1;
        self.note_progress(now, attributes);
        Ok(())
    }

    /// The rest of a long response keeps coming after a gap. The responder may be slow to see the
    /// repeated request, which is no reason to time out. Or that request, or the start of its answer,
    /// was lost too, so it is made again at ever longer intervals.
    #[cold]
    fn note_useless_data(&mut self, now: Duration, attributes: &Attributes) {
        self.restart_timer(now, attributes);
        self.recovery.useless += 1;
        let useless = self.recovery.useless;
        if useless >= 256 && useless == 4_u64.pow(useless.ilog(4)) {
            self.go_back(Timer::Stopped);
        }
    }

    /// Acts on a sign of loss, unless that has been done since the last progress.
    #[cold]
    fn repair(
        &mut self,
        sign: Counter,
        attributes: &Attributes,
        adapter: &mut impl Adapter<Send = S>,
    ) -> Result<(), Halt> {
        if std::mem::replace(&mut self.recovery.went_back, true) {
            return Ok(());
        }
        adapter.count(sign);
        self.retry(attributes, adapter)
    }

    #[cold]
    pub(super) fn time_out(
        &mut self,
        attributes: &Attributes,
        adapter: &mut impl Adapter<Send = S>,
    ) -> Result<(), Halt> {
        adapter.count(Counter::LocalAckTimeoutErr);
        self.retry(attributes, adapter)
    }

    fn retry(
        &mut self,
        attributes: &Attributes,
        adapter: &mut impl Adapter<Send = S>,
    ) -> Result<(), Halt> {
        if self.recovery.retries >= attributes.retries {
            return self.complete(Err(Status::RetriesExceeded), adapter);
        }
        self.recovery.retries += 1;
        self.go_back(Timer::Stopped);
        Ok(())
    }

    #[cold]
    fn wait_for_receiver(
        &mut self,
        now: Duration,
        wait: RnrTimer,
        attributes: &Attributes,
        adapter: &mut impl Adapter<Send = S>,
    ) -> Result<(), Halt> {
        if matches!(self.timer, Timer::ReceiverNotReady(_)) {
            return Ok(());
        }
        adapter.count(Counter::RnrNakRetryErr);
        let used = self.recovery.rnr_retries;
        if attributes.rnr_retries != Attributes::RNR_FOR_EVER && used >= attributes.rnr_retries {
            return self.complete(Err(Status::RnrRetriesExceeded), adapter);
        }
        // The peer has answered, so earlier timeouts no longer count against it.
        self.recovery = Recovery {
            retries: 0,
            useless: 0,
            rnr_retries: used.saturating_add(1),
            went_back: true,
            probing: true,
        };
        self.go_back(Timer::ReceiverNotReady(now.saturating_add(wait.duration())));
        Ok(())
    }

    fn go_back(&mut self, timer: Timer) {
        (self.next, self.cursor, self.timer) = (self.oldest, 0, timer);
    }
}
