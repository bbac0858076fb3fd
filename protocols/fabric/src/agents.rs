//! One adapter's agents, and the order in which they run.

use std::task::Poll;
use std::time::Duration;

use hcakit_verbs::driver::Family;
use hcakit_verbs::{Adapter, CompletionQueue, Counter, Gid, LinkLayer, Mtu, Result, Route, Wake};
use hcakit_wire::management::Mad;

use crate::cm::Cm;
use crate::ethernet::EthernetAgent;
use crate::infiniband::InfinibandAgent;
use crate::{MadPort, NetworkOptions};

/// Enough for every agent's queues.
const COMPLETIONS: u32 = 8191;
/// The most completions in one run, so that a flood cannot hold the lock or starve the timers.
const BUDGET: u32 = 256;

/// The agent that finds peers on the port's kind of link.
pub(crate) enum Link<F: Family> {
    Ethernet(Box<EthernetAgent<F>>),
    InfiniBand(Box<InfinibandAgent<F>>),
}

/// All that is behind a [`Network`](crate::Network)'s lock.
///
/// Whatever it keeps of the application's, such as a queue pair, keeps the agents running. So a
/// handle must take that out again when it is dropped.
pub(crate) struct Agents<F: Family> {
    pub link: Link<F>,
    pub mads: MadPort<F>,
    pub cm: Cm<F>,
    cq: CompletionQueue<F>,
}

impl<F: Family> Agents<F> {
    pub fn new(adapter: &Adapter<F>, options: &NetworkOptions) -> Result<Self> {
        options.traffic.check()?;
        let (domain, cq) = (adapter.domain()?, adapter.completion_queue(COMPLETIONS)?);
        let link = match adapter.info().link_layer {
            LinkLayer::Ethernet => {
                Link::Ethernet(EthernetAgent::new(adapter, &domain, cq.handle(), options)?.into())
            }
            LinkLayer::InfiniBand => Link::InfiniBand(
                InfinibandAgent::new(adapter, &domain, cq.handle(), options)?.into(),
            ),
        };
        let mads = MadPort::new(&domain, cq.handle())?;
        Ok(Self { link, mads, cm: Cm::new(adapter, options)?, cq })
    }

    /// Does what is due, and gives the time at which more will be.
    pub fn run(&mut self, now: Duration) -> Duration {
        let Self { link, mads, cm, cq } = self;
        // Arming comes first, so whatever the poll misses interrupts.
        let armed = cq.keep_armed(Wake::Any).is_ok();
        let taken = cq.poll_each(BUDGET, |completion| match link {
            _ if mads.owns(&completion) => match mads.complete(completion) {
                Some((from, mad)) if Mad(mad).class() == hcakit_wire::cm::CLASS => {
                    cm.receive(now, link, from.route, Mad(mad))
                }
                Some((from, mad)) => {
                    if let Link::InfiniBand(agent) = link {
                        agent.receive(now, from, Mad(mad), mads)
                    }
                }
                None => {}
            },
            Link::Ethernet(agent) => agent.complete(now, completion),
            Link::InfiniBand(agent) => agent.complete(completion),
        });
        let due = cm.run(now, link);
        let due = due.min(match link {
            Link::Ethernet(agent) => agent.run(now),
            Link::InfiniBand(agent) => agent.run(now, mads),
        });
        self.send_for_cm();
        match (taken, armed) {
            // There may be more, and a queue that had completions waiting has not been armed.
            (1.., _) => now,
            (_, false) => due.min(now + Duration::from_millis(10)),
            _ => due,
        }
    }

    /// A route that has become unusable is as a lost packet, which the CM repeats and reports.
    pub fn send_for_cm(&mut self) {
        for (route, mad) in self.cm.outgoing() {
            if let Err(error) = self.mads.send(&route.into(), &mad.0) {
                tracing::debug!("a CM message to {} was not sent: {error}", route.peer);
            }
        }
    }

    /// Finds the way to `peer`, from `source` if that is given. It can be asked again and again,
    /// and ends in an answer or an error within seconds.
    pub fn resolve(
        &mut self,
        now: Duration,
        peer: Gid,
        source: Option<Gid>,
    ) -> Poll<Result<(Route, Mtu)>> {
        self.link.resolve(now, peer, source)
    }

    pub fn counters(&self) -> Vec<Counter> {
        let link = match &self.link {
            Link::Ethernet(agent) => agent.counters(),
            Link::InfiniBand(agent) => agent.counters(),
        };
        [link, self.mads.counters(), self.cm.counters().collect()].concat()
    }
}

impl<F: Family> Link<F> {
    /// See [`Agents::resolve`].
    pub fn resolve(
        &mut self,
        now: Duration,
        peer: Gid,
        source: Option<Gid>,
    ) -> Poll<Result<(Route, Mtu)>> {
        match self {
            Self::Ethernet(agent) => agent.resolve(now, peer.to_ip(), source.map(Gid::to_ip)),
            Self::InfiniBand(agent) => agent.resolve(now, peer),
        }
    }
}
