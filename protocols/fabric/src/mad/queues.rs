//! One management queue pair, which mends itself after a failure.

use hcakit_verbs::driver::Family;
use hcakit_verbs::{
    Buf, Completion, CqHandle, DATAGRAM_HEADER, Datagram, Destination, Domain, Management, Pool,
    PostDatagram, QpOptions, Qpn, QueuePair, Received, Request, Result, Transition, Work,
};

const BUFFER: usize = DATAGRAM_HEADER + 256;

#[derive(Debug)]
pub(super) struct Queues<F: Family> {
    pair: QueuePair<F, Datagram>,
    pool: Pool,
    /// The requests that have not completed.
    sends: u32,
    receives: u32,
    /// A request has failed, and the rest are on their way back.
    broken: bool,
}

impl<F: Family> Queues<F> {
    pub fn new(
        domain: &Domain<F>,
        cq: &CqHandle,
        role: Management,
        options: QpOptions,
    ) -> Result<Self> {
        let pair = domain.management_pair(role, cq, &QpOptions { max_inline: 0, ..options })?;
        // One more is with whoever reads it while its place is refilled.
        let pool = domain.pool((pair.send.depth() + pair.receive.depth()) as usize + 1, BUFFER)?;
        let mut queues = Self { pair, pool, sends: 0, receives: 0, broken: false };
        queues.refill();
        Ok(queues)
    }

    pub fn number(&self) -> Qpn {
        self.pair.control.number()
    }

    pub fn is_idle(&self) -> bool {
        self.sends == 0
    }

    /// It is false if there is no room.
    pub fn send(&mut self, to: &Destination, mad: &[u8; 256]) -> bool {
        let has_room = !self.broken && self.sends < self.pair.send.depth();
        let Some(mut buf) = self.pool.take().filter(|_| has_room) else { return false };
        let posted = buf.copy_from(mad).is_ok()
            && self.pair.send.send_to(buf, to, Request::signalled(0)).is_ok();
        self.sends += u32::from(posted);
        posted
    }

    /// Takes one of its completions, and gives the datagram that it may bring.
    pub fn complete(&mut self, completion: Completion<'_>) -> Option<(Received, Buf)> {
        let mut arrival = None;
        match completion {
            Completion::Sent(..) => self.sends -= 1,
            Completion::Received(message, buf) => {
                self.receives -= 1;
                arrival = Some((message, buf));
            }
            Completion::Failed(failure, _) => {
                match failure.work {
                    Work::Receive => self.receives -= 1,
                    _ => self.sends -= 1,
                }
                if !std::mem::replace(&mut self.broken, true) {
                    tracing::debug!("a management queue pair starts again: {failure}");
                    // An adapter that refuses this has failed, which flushes everything too.
                    let _ = self.pair.control.modify(&Transition::Error);
                }
            }
            Completion::Lent(..) | Completion::Scattered(..) => {}
        }
        if self.broken && self.sends + self.receives == 0 {
            self.broken = self.pair.reset().is_err();
        }
        self.refill();
        arrival
    }

    fn refill(&mut self) {
        while !self.broken
            && self.receives < self.pair.receive.depth()
            && let Some(buf) = self.pool.take()
            && self.pair.receive.post(buf, 0).is_ok()
        {
            self.receives += 1;
        }
    }
}
