//! Path queries, and their answers for a while.

use std::task::Poll;
use std::time::Duration;

use hcakit_verbs::{Address, Error, Gid, Lid, Mtu, Result, Route};
use hcakit_wire::management::administration::{PathRecord, Record};
use hcakit_wire::management::{Mad, Method};
use rustc_hash::FxHashMap;

use super::administration::{Client, Question, Refusal};
use crate::mad::Answer;

const CAPACITY: usize = 4096;
/// Nobody is told when another port gets a new LID.
const LIFETIME: Duration = Duration::from_secs(30);
/// Long enough for all who asked to see it.
const REFUSAL_LIFETIME: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) struct Known {
    until: Duration,
    outcome: std::result::Result<(Route, Mtu), Refusal>,
}

pub(super) type Paths = FxHashMap<Gid, Known>;

impl Client {
    pub fn resolve(&mut self, now: Duration, peer: Gid) -> Poll<Result<(Route, Mtu)>> {
        if peer.to_ip().is_ipv4() || peer.is_multicast() || peer.guid().is_zero() {
            return Poll::Ready(Err(Error::Invalid(format!(
                "{} is no InfiniBand port's GID; give the one that the peer's `ibv_devinfo -v` or \
                 `hcakit info` shows",
                peer.to_ip(),
            ))));
        }
        if let Some(known) = self.paths.get(&peer).filter(|known| now < known.until) {
            let explain = |why: Refusal| why.explain(&format!("the path query for {peer}"));
            return Poll::Ready(known.outcome.map_err(explain));
        }
        // With no room for the question, a later call finds some.
        if !self.transactions.is_open(Question::Path(peer)) {
            self.ask(Question::Path(peer));
        }
        Poll::Pending
    }

    /// With no partition given, the administrator picks one that both ports are in.
    pub fn path_request(&self, peer: Gid) -> Mad {
        let pkey = self.partition.unwrap_or_default();
        let wanted = PathRecord { destination: peer, source: self.own, pkey, ..Default::default() };
        let partition = self.partition.map_or(0, |_| PathRecord::PKEY);
        wanted.request(Method::GET, PathRecord::ENDS | PathRecord::ONE_REVERSIBLE | partition)
    }

    pub fn settle_path(
        &mut self,
        now: Duration,
        peer: Gid,
        outcome: std::result::Result<Answer, Refusal>,
    ) {
        let outcome = outcome.and_then(|answer| {
            way(peer, self.own, PathRecord::read(&answer.data)).ok_or(Refusal::MALFORMED)
        });
        if self.paths.len() >= CAPACITY {
            // Making much room at once keeps the cost of an answer constant.
            self.paths.retain(|_, known| now < known.until);
            let mut spare = CAPACITY / 2;
            self.paths.retain(|_, _| spare.checked_sub(1).map(|less| spare = less).is_some());
        }
        let until = now + if outcome.is_ok() { LIFETIME } else { REFUSAL_LIFETIME };
        self.paths.insert(peer, Known { until, outcome });
    }
}

fn way(peer: Gid, own: Gid, path: PathRecord) -> Option<(Route, Mtu)> {
    let lid = path.destination_lid;
    let route = Route {
        source: (path.hop_limit > 1).then_some(own),
        traffic_class: path.traffic_class,
        priority: path.service_level,
        hop_limit: path.hop_limit.max(1),
        pkey: path.pkey,
        ..Address { gid: peer, lid, ..Address::default() }.into()
    };
    let usable = (1..Lid::FIRST_MULTICAST.0).contains(&lid.0) && path.pkey.partition() != 0;
    Some((route, path.mtu.filter(|_| usable)?))
}
