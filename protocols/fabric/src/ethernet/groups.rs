//! The IP multicast groups that the port is in, and telling routers and switches about them.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use hcakit_verbs::driver::Family;
use hcakit_verbs::{Error, Result};
use hcakit_wire::control::{ALL_HOSTS, ALL_NODES, Dialect, Interest, Said};

use super::routes::Scoped;
use super::sender::Sender;

const CAPACITY: usize = 2048;
/// A change is reported twice, this far apart, in case one is lost.
const REPEAT: Duration = Duration::from_secs(1);
/// How long a router that speaks an older dialect is taken to be there.
const OLD_ROUTER: Duration = Duration::from_secs(260);
/// The least time between two walks over the table.
const GRAIN: Duration = Duration::from_millis(10);

struct Group {
    /// What its reports come from.
    from: IpAddr,
    users: usize,
    /// When to report next.
    due: Duration,
    /// How many reports must still say that it has been joined or left.
    changes: u8,
}

impl Group {
    fn change(&mut self) {
        (self.due, self.changes) = (Duration::ZERO, 2);
    }
}

#[derive(Default)]
pub(super) struct Groups {
    table: BTreeMap<Scoped, Group>,
    /// For a VLAN that has had groups and for whether they are IPv4: an older dialect, until when.
    old_routers: BTreeMap<(u16, bool), (Dialect, Duration)>,
    due: Duration,
}

impl Groups {
    pub fn join(&mut self, group: Scoped, from: IpAddr) -> Result<()> {
        if !self.table.contains_key(&group) {
            let count = self.table.len() as u64 + 1;
            Error::check("the number of multicast groups", count, 1, CAPACITY as u64)?;
        }
        let new = Group { from, users: 0, due: Duration::MAX, changes: 0 };
        let group = self.table.entry(group).or_insert(new);
        group.users += 1;
        if group.users == 1 {
            group.change();
            self.due = Duration::ZERO;
        }
        Ok(())
    }

    pub fn leave(&mut self, group: Scoped) {
        let Some(group) = self.table.get_mut(&group) else { return };
        group.users = group.users.saturating_sub(1);
        if group.users == 0 {
            group.change();
            self.due = Duration::ZERO;
        }
    }

    /// Whether it is joined on any VLAN.
    pub fn has(&self, ip: IpAddr) -> bool {
        self.table.iter().any(|((_, each), group)| *each == ip && group.users > 0)
    }

    /// A switch forgets the groups of a link that went down.
    pub fn report_again(&mut self) {
        self.table.values_mut().for_each(Group::change);
        self.due = Duration::ZERO;
    }

    /// Takes a query from `router`. Each answer goes at a random moment, to spread the hosts' load.
    pub fn query(
        &mut self,
        now: Duration,
        (vlan, router): Scoped,
        asked: Option<IpAddr>,
        within: Duration,
        dialect: Dialect,
    ) {
        let scope = (vlan, router.is_ipv4());
        let mut ours = false;
        for ((vlan, ip), group) in &mut self.table {
            if (*vlan, ip.is_ipv4()) == scope && asked.is_none_or(|asked| asked == *ip) {
                let answer = now + within.saturating_sub(GRAIN).mul_f64(fastrand::f64());
                group.due = group.due.min(answer);
                (self.due, ours) = (self.due.min(group.due), true);
            }
        }
        if ours && dialect < Dialect::Records && dialect <= self.dialect(now, scope) {
            self.old_routers.insert(scope, (dialect, now + OLD_ROUTER));
        }
    }

    fn dialect(&self, now: Duration, scope: (u16, bool)) -> Dialect {
        let old = self.old_routers.get(&scope).filter(|(_, until)| now < *until);
        old.map_or(Dialect::Records, |(dialect, _)| *dialect)
    }

    /// Sends the reports that are due, and says when more will be.
    pub fn run(&mut self, sender: &mut Sender<impl Family>, now: Duration) -> Duration {
        if now < self.due {
            return self.due;
        }
        let mut table = std::mem::take(&mut self.table);
        table.retain(|&(vlan, ip), group| {
            if now >= group.due && sender.has_room() {
                let interest = match (group.users, group.changes) {
                    (0, _) => Interest::Leaves,
                    (_, 0) => Interest::Stays,
                    _ => Interest::Joins,
                };
                let dialect = self.dialect(now, (vlan, ip.is_ipv4()));
                // Every host is in these two, which goes without saying.
                let to = dialect.listeners(ip, interest);
                if let Some(to) = to.filter(|_| ![ALL_HOSTS, ALL_NODES].contains(&ip)) {
                    sender.send((vlan, group.from), to, Said::Report(ip, interest, dialect));
                }
                group.changes = group.changes.saturating_sub(1);
                group.due = if group.changes > 0 { now + REPEAT } else { Duration::MAX };
            }
            group.users > 0 || group.changes > 0
        });
        let next = table.values().map(|group| group.due).min();
        (self.table, self.due) = (table, next.unwrap_or(Duration::MAX).max(now + GRAIN));
        self.due
    }
}
