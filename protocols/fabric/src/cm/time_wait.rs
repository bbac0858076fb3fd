//! Requests that have ended, remembered so that a late copy does not start them again.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use hcakit_wire::management::Mad;

use super::record::Caller;

/// Longer than a packet lives, and than Linux waits before it asks again.
const TIME_WAIT: Duration = Duration::from_secs(10);
/// Beyond this many, the oldest make way.
const CAPACITY: usize = 1 << 14;

#[derive(Default)]
pub(super) struct TimeWait {
    answers: BTreeMap<Caller, Mad>,
    expiries: VecDeque<(Duration, Caller)>,
}

impl TimeWait {
    pub fn insert(&mut self, now: Duration, caller: Caller, answer: Mad) {
        if self.answers.insert(caller, answer).is_none() {
            self.expiries.push_back((now + TIME_WAIT, caller));
        }
        self.expire(now);
    }

    /// What a copy of the request gets.
    pub fn answer(&self, caller: &Caller) -> Option<&Mad> {
        self.answers.get(caller)
    }

    /// Gives the time of the next expiry.
    pub fn expire(&mut self, now: Duration) -> Duration {
        while let Some(&(due, caller)) = self.expiries.front() {
            if due > now && self.expiries.len() <= CAPACITY {
                return due;
            }
            self.answers.remove(&caller);
            self.expiries.pop_front();
        }
        Duration::MAX
    }

    pub fn len(&self) -> usize {
        self.answers.len()
    }
}
