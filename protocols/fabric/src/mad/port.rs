//! QP1, or QP0.

use hcakit_verbs::driver::Family;
use hcakit_verbs::{
    Completion, Counter, CqHandle, DATAGRAM_HEADER, Domain, Error, Management, Pkey, Qkey,
    QpOptions, Qpn, Result, Route,
};
use hcakit_wire::management::Mad;

use super::queues::Queues;

/// How many partitions beside the default one can have MADs on their way at once.
const PARTITIONS: usize = 4;

/// The other end of a MAD.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MadAddress {
    /// The way to its port. That of a received MAD names the default partition, and on Ethernet
    /// has no MAC unless the sender's address is made from it.
    pub route: Route,
    /// Its queue pair.
    pub qp: Qpn,
}

/// A port's QP1.
impl From<Route> for MadAddress {
    fn from(route: Route) -> Self {
        Self { route, qp: Qpn::GSI }
    }
}

/// Sends and receives a port's MADs. A port can have only one.
#[derive(Debug)]
pub struct MadPort<F: Family> {
    domain: Domain<F>,
    cq: CqHandle,
    role: Management,
    own: Queues<F>,
    /// A queue pair sends in one partition, so each of the others needs its own. One that has no
    /// partition is finishing its sends.
    senders: Vec<(Option<u16>, Queues<F>)>,
    sent: u64,
    received: u64,
    dropped: u64,
    malformed: u64,
}

impl<F: Family> MadPort<F> {
    /// Makes QP1, which takes up to 2,560 entries of `cq`.
    pub fn new(domain: &Domain<F>, cq: &CqHandle) -> Result<Self> {
        Self::with_role(domain, cq, Management::General, 512)
    }

    /// Makes QP0.
    pub fn for_subnet(domain: &Domain<F>, cq: &CqHandle) -> Result<Self> {
        Self::with_role(domain, cq, Management::Subnet, 64)
    }

    fn with_role(domain: &Domain<F>, cq: &CqHandle, role: Management, depth: u32) -> Result<Self> {
        let options =
            QpOptions { send_depth: depth, receive_depth: 2 * depth, ..QpOptions::default() };
        let own = Queues::new(domain, cq, role, options)?;
        let (domain, cq, senders) = (domain.clone(), cq.clone(), Vec::new());
        Ok(Self { domain, cq, role, own, senders, sent: 0, received: 0, dropped: 0, malformed: 0 })
    }

    /// Sends a MAD, or drops and counts it if the queue is full. It fails if the route is unusable.
    pub fn send(&mut self, to: &MadAddress, mad: &[u8; 256]) -> Result<()> {
        let qkey = if to.qp == Qpn::SMI { Qkey(0) } else { Qkey::GSI };
        let destination = self.domain.destination(to.route, to.qp, qkey)?;
        match self.sender(to.route.pkey)?.is_some_and(|queues| queues.send(&destination, mad)) {
            true => self.sent += 1,
            false => self.dropped += 1,
        }
        Ok(())
    }

    /// [`send`](Self::send), for a MAD whose sender can do nothing about an unusable route.
    pub(crate) fn send_or_count(&mut self, to: &MadAddress, mad: &Mad) {
        if let Err(error) = self.send(to, &mad.0) {
            tracing::debug!("a MAD was not sent: {error}");
            self.dropped += 1;
        }
    }

    /// `None` while all that there may be are busy with other partitions.
    fn sender(&mut self, pkey: Pkey) -> Result<Option<&mut Queues<F>>> {
        let partition = Some(pkey.partition());
        if pkey.partition() == Pkey::DEFAULT.partition() {
            return Ok(Some(&mut self.own));
        }
        if let Some(index) = self.senders.iter().position(|(own, _)| *own == partition) {
            return Ok(Some(&mut self.senders[index].1));
        }
        if self.senders.len() == PARTITIONS {
            let Some(idle) = self.senders.iter().position(|(_, queues)| queues.is_idle()) else {
                return Ok(None);
            };
            self.senders.remove(idle);
        }
        let options = QpOptions { send_depth: 64, receive_depth: 0, pkey, ..QpOptions::default() };
        Ok(match Queues::new(&self.domain, &self.cq, Management::Sender, options) {
            Ok(queues) => {
                self.senders.push((partition, queues));
                self.senders.last_mut().map(|(_, queues)| queues)
            }
            // A dropped one gives its room back at the next poll.
            Err(Error::NoRoom { .. }) => None,
            // The default partition reaches most ports too.
            Err(Error::Unsupported(_)) => Some(&mut self.own),
            Err(error) => return Err(error),
        })
    }

    /// Makes later MADs look their partition up again, as its place in the table may have changed.
    pub fn forget_partitions(&mut self) {
        self.senders.iter_mut().for_each(|(partition, _)| *partition = None);
    }

    /// Whether a completion is for [`complete`](Self::complete).
    pub fn owns(&self, completion: &Completion<'_>) -> bool {
        let qp = queue_pair(completion);
        qp == self.own.number() || self.senders.iter().any(|(_, queues)| queues.number() == qp)
    }

    /// Takes a completion that it [`owns`](Self::owns), and gives the MAD that it may bring.
    pub fn complete(&mut self, completion: Completion<'_>) -> Option<(MadAddress, [u8; 256])> {
        let qp = queue_pair(&completion);
        let senders = self.senders.iter_mut().map(|(_, queues)| queues);
        let queues = senders.chain([&mut self.own]).find(|queues| queues.number() == qp)?;
        let (message, buf) = queues.complete(completion)?;
        let mad = buf.get(DATAGRAM_HEADER..).and_then(|mad| <[u8; 256]>::try_from(mad).ok());
        let Some((route, mad)) = self.domain.route_to_sender(&message, &buf).ok().zip(mad) else {
            self.malformed += 1;
            return None;
        };
        self.received += 1;
        Some((MadAddress { route, qp: message.source_qp }, mad))
    }

    /// What it has sent, received and dropped.
    pub fn counters(&self) -> Vec<Counter> {
        let names = match self.role {
            Management::Subnet => ["smps_sent", "smps_received", "smps_not_sent", "smps_malformed"],
            _ => ["mads_sent", "mads_received", "mads_not_sent", "mads_malformed"],
        };
        let values = [self.sent, self.received, self.dropped, self.malformed];
        names.into_iter().zip(values).map(|(name, value)| Counter { name, value }).collect()
    }
}

fn queue_pair(completion: &Completion<'_>) -> Qpn {
    match completion {
        Completion::Sent(sent, _) => sent.qp,
        Completion::Received(message, _)
        | Completion::Lent(message, _)
        | Completion::Scattered(message, _) => message.qp,
        Completion::Failed(failure, _) => failure.qp,
    }
}
