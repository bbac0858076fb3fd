//! Multicast groups: joining, staying a member whatever the manager does, leaving and listing.

use std::collections::BTreeSet;
use std::task::Poll;
use std::time::Duration;

use hcakit_verbs::driver::Family;
use hcakit_verbs::{Address, Error, Gid, Mtu, Pkey, Qkey, Result, Route};
use hcakit_wire::management::administration::{MemberRecord, Record, STRIDE};
use hcakit_wire::management::{Mad, Method};
use rustc_hash::FxHashMap;

use super::administration::{Client, Question, Refusal};
use crate::Network;
use crate::agents::{Agents, Link};
use crate::mad::Answer;

const CAPACITY: u64 = 1024;
/// A manager that has just started may not have made a group yet.
const RETRY: Duration = Duration::from_secs(2);

type Outcome<T> = std::result::Result<T, Refusal>;

/// An InfiniBand multicast group, as the subnet manager has set it up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Group {
    /// The way to its members, with its GID, LID and partition.
    pub route: Route,
    /// The key that its datagrams carry.
    pub qkey: Qkey,
    /// Their largest payload.
    pub mtu: Mtu,
}

impl Group {
    fn read(bytes: &[u8]) -> Outcome<Self> {
        let record = MemberRecord::read(bytes);
        let route = Route {
            traffic_class: record.traffic_class,
            priority: record.service_level,
            hop_limit: record.hop_limit.max(1),
            pkey: record.pkey,
            ..Address { gid: record.group, lid: record.lid, ..Address::default() }.into()
        };
        let mtu = record.mtu.filter(|_| record.group.is_multicast() && record.lid.is_multicast());
        Ok(Self { route, qkey: record.qkey, mtu: mtu.ok_or(Refusal::MALFORMED)? })
    }
}

#[derive(Debug)]
struct Wanted {
    holders: usize,
    /// The key to make the group with, if there is none.
    qkey: Option<Qkey>,
    /// `None` while the first answer is awaited.
    outcome: Option<Outcome<Group>>,
}

#[derive(Debug, Default)]
pub(super) struct Groups {
    wanted: FxHashMap<Gid, Wanted>,
    /// The groups to ask about, and when.
    due: BTreeSet<[u8; 16]>,
    when: Duration,
    listing: Option<Outcome<Vec<Group>>>,
}

impl Groups {
    pub fn renew_all(&mut self) {
        self.due.extend(self.wanted.keys().map(|group| group.0));
        self.wanted.values_mut().for_each(|wanted| wanted.outcome = None);
        self.when = Duration::ZERO;
    }

    pub fn postpone(&mut self, now: Duration, group: Gid) {
        if self.due.is_empty() {
            self.when = now + RETRY;
        }
        self.due.extend(self.wanted.contains_key(&group).then_some(group.0));
    }

    pub fn take_due(&mut self, now: Duration) -> Vec<Gid> {
        match self.deadline() <= now {
            true => std::mem::take(&mut self.due).into_iter().map(Gid).collect(),
            false => Vec::new(),
        }
    }

    pub fn deadline(&self) -> Duration {
        if self.due.is_empty() { Duration::MAX } else { self.when }
    }

    pub fn settle(&mut self, now: Duration, group: Gid, outcome: Outcome<Answer>) {
        let Some(wanted) = self.wanted.get_mut(&group) else { return };
        let outcome = outcome.and_then(|answer| Group::read(&answer.data));
        wanted.outcome = Some(outcome);
        if outcome.is_err() {
            self.postpone(now, group);
        }
    }

    pub fn listing_request() -> Mad {
        MemberRecord::default().request(Method::GET_TABLE, 0)
    }

    pub fn settle_listing(&mut self, outcome: Outcome<Answer>) {
        self.listing = Some(outcome.and_then(|answer| {
            let stride = (8 * answer.mad.get(STRIDE) as usize).max(MemberRecord::SIZE);
            let mut groups: Vec<_> =
                answer.data.chunks(stride).map(Group::read).collect::<Outcome<_>>()?;
            // Some managers list a group once for each member.
            groups.sort_by_key(|group| group.route.peer.gid.0);
            groups.dedup_by_key(|group| group.route.peer.gid);
            Ok(groups)
        }));
    }
}

impl Client {
    pub fn membership_request(&self, group: Gid) -> Mad {
        let (method, qkey) = match self.groups.wanted.get(&group) {
            Some(wanted) => (Method::SET, wanted.qkey),
            None => (Method::DELETE, None),
        };
        let record = MemberRecord {
            group,
            port: self.own,
            qkey: qkey.unwrap_or_default(),
            pkey: Pkey(self.partition.unwrap_or_default().0 | 0x8000),
            join_state: MemberRecord::FULL_MEMBER,
            ..MemberRecord::default()
        };
        record
            .request(method, MemberRecord::MEMBERSHIP | qkey.map_or(0, |_| MemberRecord::CREATION))
    }

    fn hold(&mut self, now: Duration, group: Gid, qkey: Option<Qkey>) -> Result<()> {
        if let Some(wanted) = self.groups.wanted.get_mut(&group) {
            wanted.holders += 1;
            return Ok(());
        }
        Error::check("the number of groups", self.groups.wanted.len() as u64 + 1, 1, CAPACITY)?;
        self.groups.wanted.insert(group, Wanted { holders: 1, qkey, outcome: None });
        if !self.ask(Question::Membership(group)) {
            self.groups.postpone(now, group);
        }
        Ok(())
    }

    fn release(&mut self, group: Gid) {
        let Some(wanted) = self.groups.wanted.get_mut(&group) else { return };
        wanted.holders -= 1;
        if wanted.holders == 0 {
            self.groups.wanted.remove(&group);
            self.groups.due.remove(&group.0);
            self.ask(Question::Membership(group));
        }
    }
}

fn client<F: Family>(agents: &mut Agents<F>) -> Result<&mut Client> {
    match &mut agents.link {
        Link::InfiniBand(agent) => Ok(agent.follow_port()),
        Link::Ethernet(_) => Err(Error::Unsupported("InfiniBand groups on Ethernet".into())),
    }
}

/// Keeps a port in an InfiniBand multicast group, also when the subnet manager restarts. The port
/// leaves with the last that is dropped.
#[derive(Debug)]
pub struct GroupMember<F: Family> {
    network: Network<F>,
    gid: Gid,
}

impl<F: Family> GroupMember<F> {
    /// The group as it is now: a new manager may give it another LID. It waits while the port is
    /// joining, and fails if the last attempt has. Attempts go on as long as it is kept.
    pub fn group(&self) -> Result<Group> {
        let gid = self.gid;
        let outcome =
            self.network.ask_administrator(|client| client.groups.wanted.get(&gid)?.outcome);
        outcome?.map_err(|why| why.explain(&format!("the join of {gid}")))
    }
}

impl<F: Family> Drop for GroupMember<F> {
    fn drop(&mut self) {
        if !self.network.is_ours() {
            return;
        }
        self.network.with(|agents, now| {
            // The leave goes at once, as the agents may end with this handle.
            if let Link::InfiniBand(agent) = &mut agents.link {
                agent.client.release(self.gid);
                agent.run(now, &mut agents.mads);
            }
        });
    }
}

impl<F: Family> Network<F> {
    /// Has the subnet manager bring an InfiniBand group's traffic to the port. With a `qkey`, it
    /// makes the group if there is none. A datagram queue pair with the group's keys must then
    /// [`join`](hcakit_verbs::QpControl::join) it too.
    pub fn join_infiniband_group(&self, gid: Gid, qkey: Option<Qkey>) -> Result<GroupMember<F>> {
        if gid.0[0] != 0xff {
            return Err(Error::Invalid(format!("{gid} is no group's GID, which starts with ff")));
        }
        self.with(|agents, now| client(agents)?.hold(now, gid, qkey))?;
        let member = GroupMember { network: self.clone(), gid };
        match (member.group()?.qkey, qkey) {
            (own, Some(qkey)) if own != qkey => Err(Error::Invalid(format!(
                "{gid} has the queue key {:#x}; give that one, or none",
                own.0,
            ))),
            _ => Ok(member),
        }
    }

    /// The subnet's multicast groups that the port may see, in the order of their GIDs.
    pub fn infiniband_groups(&self) -> Result<Vec<Group>> {
        self.with(|agents, _| client(agents).map(|client| client.groups.listing = None))?;
        let outcome = self.ask_administrator(|client| {
            if client.groups.listing.is_none() && !client.transactions.is_open(Question::Groups) {
                client.ask(Question::Groups);
            }
            client.groups.listing.clone()
        });
        outcome?.map_err(|why| why.explain("the query for groups"))
    }

    /// Waits for the outcome of a question, which each has within seconds.
    fn ask_administrator<T>(&self, mut look: impl FnMut(&mut Client) -> Option<T>) -> Result<T> {
        let outcome = self.wait(None, |agents, _| {
            client(agents).map(&mut look).transpose().map_or(Poll::Pending, Poll::Ready)
        });
        outcome.unwrap_or_else(|| Err(Error::Invalid("the wait was given up".into())))
    }
}
