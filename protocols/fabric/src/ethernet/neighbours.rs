//! Which MAC address each next hop has.

use std::collections::HashMap;
use std::net::IpAddr;
use std::task::Poll;
use std::time::Duration;

use hcakit_verbs::driver::Family;
use hcakit_verbs::{Error, MacAddr, Result};
use hcakit_wire::control::{Said, Station};

use super::routes::Scoped;
use super::sender::Sender;

/// How long an answer is believed.
const LIFETIME: Duration = Duration::from_secs(60);
const RETRY: Duration = Duration::from_secs(1);
const TRIES: u32 = 4;
/// How long silence is remembered, so that all who were waiting learn of it.
const MOURNING: Duration = Duration::from_secs(2);
/// The least time between two walks over the table.
const GRAIN: Duration = Duration::from_millis(50);
const CAPACITY: usize = 8192;
/// Hosts that only asked about us are noted up to here, so a flood leaves room for our own peers.
const UNASKED: usize = CAPACITY / 2;

#[derive(Clone, Copy)]
enum State {
    Asking { from: IpAddr, tries: u32 },
    Known(MacAddr),
    Silent,
}

struct Entry {
    state: State,
    until: Duration,
}

#[derive(Default)]
pub(super) struct Neighbours {
    /// Strangers choose the keys, so the hash is a keyed one.
    table: HashMap<Scoped, Entry>,
    due: Duration,
}

fn ask(
    sender: &mut Sender<impl Family>,
    now: Duration,
    hop: Scoped,
    from: IpAddr,
    tries: u32,
) -> Entry {
    let (vlan, target) = hop;
    sender.send((vlan, from), Station::asked_about(target), Said::Question(target));
    Entry { state: State::Asking { from, tries: tries + 1 }, until: now + RETRY }
}

impl Neighbours {
    pub fn len(&self) -> usize {
        self.table.len()
    }

    pub fn find(
        &mut self,
        sender: &mut Sender<impl Family>,
        now: Duration,
        hop: Scoped,
        from: IpAddr,
    ) -> Poll<Result<MacAddr>> {
        match self.table.get(&hop).map(|entry| (entry.state, now < entry.until)) {
            Some((State::Known(mac), true)) => Poll::Ready(Ok(mac)),
            Some((State::Asking { .. }, _)) => Poll::Pending,
            Some((State::Silent, true)) => Poll::Ready(Err(Error::Timeout {
                what: format!("an answer from {} about its MAC address", hop.1),
                after: RETRY * TRIES,
                cure: "check the address, the VLAN and the cable",
            })),
            None if self.len() >= CAPACITY => Poll::Ready(Err(Error::Invalid(format!(
                "the port knows {CAPACITY} neighbours already; try again in a minute"
            )))),
            _ => {
                self.put(hop, ask(sender, now, hop, from, 0));
                Poll::Pending
            }
        }
    }

    /// Notes what a host has said about itself. Only one that `addressed` us gets a new entry.
    pub fn learn(&mut self, now: Duration, hop: Scoped, mac: MacAddr, addressed: bool) {
        if self.table.contains_key(&hop) || addressed && self.len() < UNASKED {
            self.put(hop, Entry { state: State::Known(mac), until: now + LIFETIME });
        }
    }

    pub fn knows(&self, hop: Scoped) -> bool {
        matches!(self.table.get(&hop), Some(Entry { state: State::Known(_), .. }))
    }

    /// The cable may lead somewhere else now.
    pub fn forget(&mut self) {
        self.table.retain(|_, entry| matches!(entry.state, State::Asking { .. }));
    }

    fn put(&mut self, hop: Scoped, entry: Entry) {
        self.due = self.due.min(entry.until);
        self.table.insert(hop, entry);
    }

    /// Asks again, gives up and forgets, and says when it must next.
    pub fn run(&mut self, sender: &mut Sender<impl Family>, now: Duration) -> Duration {
        if now >= self.due {
            self.table.retain(|&hop, entry| {
                *entry = match entry.state {
                    _ if now < entry.until => return true,
                    State::Asking { tries: TRIES, .. } => {
                        Entry { state: State::Silent, until: now + MOURNING }
                    }
                    State::Asking { from, tries } => ask(sender, now, hop, from, tries),
                    State::Known(_) | State::Silent => return false,
                };
                true
            });
            let next = self.table.values().map(|entry| entry.until).min();
            self.due = next.unwrap_or(Duration::MAX).max(now + GRAIN);
        }
        self.due
    }
}
