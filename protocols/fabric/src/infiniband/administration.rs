//! The client of the subnet administrator (SA).

use std::time::Duration;

use hcakit_verbs::driver::Family;
use hcakit_verbs::{Address, Error, Gid, Pkey, PortInfo, PortState, Route};
use hcakit_wire::management::Mad;
use hcakit_wire::management::administration::{ADMINISTRATOR, status};

use super::groups::Groups;
use super::paths::Paths;
use crate::mad::{Answer, PATIENCE, Progress, Transactions, Unanswered};
use crate::{MadAddress, MadPort};

/// What a request is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Question {
    Path(Gid),
    /// A join, or a leave if the group is no longer wanted.
    Membership(Gid),
    Groups,
}

/// Why a question has no useful answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Refusal {
    Inactive,
    Unanswered(Unanswered),
    Status(u16),
}

impl Refusal {
    /// For an answer that says nothing usable.
    pub const MALFORMED: Self = Self::Unanswered(Unanswered::Broken);

    /// `what` is the request, such as "the path query for ...".
    pub fn explain(self, what: &str) -> Error {
        let timeout =
            |cure| Error::Timeout { what: format!("an answer to {what}"), after: PATIENCE, cure };
        let (why, code) = match self {
            Self::Inactive => {
                return timeout("the port is not active, so check its cable and subnet manager");
            }
            Self::Unanswered(Unanswered::Silence) => {
                return timeout("check that the subnet manager is running");
            }
            Self::Unanswered(Unanswered::Broken) => {
                return Error::Invalid(format!(
                    "the subnet manager's answer to {what} is malformed or too long; see its log"
                ));
            }
            Self::Status(code @ (status::NO_RECORDS | status::INVALID_GID)) => {
                ("check the GID, that its port is active, and that both share a partition", code)
            }
            Self::Status(code @ status::INCOMPLETE) => {
                ("there is no such group, so give a queue key to make it", code)
            }
            Self::Status(code @ status::INVALID) => {
                ("check the GID, the queue key and the partition", code)
            }
            Self::Status(code) => ("see its log", code),
        };
        Error::Invalid(format!("the subnet manager refused {what} with status {code:#x}: {why}"))
    }
}

#[derive(Debug)]
pub(super) struct Client {
    /// `None` unless the port is active.
    manager: Option<MadAddress>,
    pub own: Gid,
    pub partition: Option<Pkey>,
    pub transactions: Transactions<Question>,
    pub paths: Paths,
    pub groups: Groups,
    requests: u64,
    timeouts: u64,
}

impl Client {
    pub fn new(partition: Option<Pkey>) -> Self {
        let (manager, own, paths, groups, requests, timeouts) = Default::default();
        let transactions = Transactions::new();
        Self { manager, own, partition, transactions, paths, groups, requests, timeouts }
    }

    /// Forgets what the administrator has said, and asks again for all that is still wanted.
    pub fn start_over(&mut self, port: &PortInfo) {
        self.own = port.gids.first().copied().unwrap_or_default();
        self.manager = port.sm_lid.filter(|_| port.state == PortState::Active).map(|lid| {
            let gid = Gid::new(self.own.prefix(), ADMINISTRATOR);
            let route = Route::from(Address { gid, lid, ..Address::default() });
            Route { priority: port.sm_service_level.unwrap_or(0), ..route }.into()
        });
        self.paths.clear();
        for question in self.transactions.take_all() {
            self.ask(question);
        }
        self.groups.renew_all();
    }

    /// It is false if too many questions are open.
    pub fn ask(&mut self, question: Question) -> bool {
        let request = match question {
            Question::Path(peer) => self.path_request(peer),
            Question::Membership(group) => self.membership_request(group),
            Question::Groups => Groups::listing_request(),
        };
        let started = self.transactions.start(question, request);
        self.requests += u64::from(started);
        started
    }

    /// It is false for a MAD that answers no open question.
    pub fn receive<F: Family>(
        &mut self,
        now: Duration,
        from: &MadAddress,
        mad: Mad,
        port: &mut MadPort<F>,
    ) -> bool {
        let sender = from.route.peer.lid;
        let Some(manager) = self.manager.filter(|own| own.route.peer.lid == sender) else {
            return false;
        };
        match self.transactions.receive(now, &manager, mad, port) {
            Progress::Unexpected => return false,
            Progress::Waiting => {}
            Progress::Ended(question, outcome) => {
                let outcome = outcome.map_err(Refusal::Unanswered).and_then(|answer| match answer
                    .mad
                    .get(Mad::STATUS)
                {
                    0 => Ok(*answer),
                    status => Err(Refusal::Status(status as u16)),
                });
                self.settle(now, question, outcome);
            }
        }
        true
    }

    /// Does what is due, and gives the time at which more will be.
    pub fn run<F: Family>(&mut self, now: Duration, port: &mut MadPort<F>) -> Duration {
        for group in self.groups.take_due(now) {
            if !self.ask(Question::Membership(group)) {
                self.groups.postpone(now, group);
            }
        }
        let silent = self.transactions.run(now, self.manager.as_ref(), port);
        let refusal = match self.manager {
            Some(_) => Refusal::Unanswered(Unanswered::Silence),
            None => Refusal::Inactive,
        };
        self.timeouts += silent.len() as u64;
        silent.iter().for_each(|question| self.settle(now, *question, Err(refusal)));
        match silent.is_empty() {
            true => self.transactions.deadline().min(self.groups.deadline()),
            // The agents that ran before this one may be waiting for the outcome.
            false => now,
        }
    }

    fn settle(&mut self, now: Duration, question: Question, outcome: Result<Answer, Refusal>) {
        match question {
            Question::Path(peer) => self.settle_path(now, peer, outcome),
            Question::Membership(group) => self.groups.settle(now, group, outcome),
            Question::Groups => self.groups.settle_listing(outcome),
        }
    }

    pub fn counters(&self) -> [(&'static str, u64); 3] {
        [
            ("sa_requests", self.requests),
            ("sa_retries", self.transactions.retries),
            ("sa_timeouts", self.timeouts),
        ]
    }
}
