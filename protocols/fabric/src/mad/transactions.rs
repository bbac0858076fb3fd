//! Requests to one manager: matching their answers, asking again, and gathering long answers.

use std::time::Duration;

use hcakit_verbs::driver::Family;
use hcakit_wire::management::Mad;
use hcakit_wire::management::administration::RECORDS;
use hcakit_wire::management::rmpp::{Rmpp, SEGMENT};

use super::{MadAddress, MadPort};

const CAPACITY: usize = 512;
/// Each wait is twice the one before.
const FIRST_WAIT: Duration = Duration::from_millis(250);
const ATTEMPTS: u32 = 5;
/// How long a silent manager is given.
pub(crate) const PATIENCE: Duration = FIRST_WAIT.saturating_mul((1 << ATTEMPTS) - 1);
/// The segments that may be on their way at once, and in all.
const WINDOW: u32 = 16;
const SEGMENTS: u32 = 8192;
const BUSY: u64 = 1;

/// A whole answer.
#[derive(Debug)]
pub(crate) struct Answer {
    /// Its last datagram, for the headers.
    pub mad: Mad,
    /// What followed the headers in each.
    pub data: Vec<u8>,
}

/// Why a request has no answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unanswered {
    Silence,
    /// The answer was broken off, malformed or too long.
    Broken,
}

/// What a datagram has done to the transactions.
#[derive(Debug)]
pub(crate) enum Progress<K> {
    Unexpected,
    Waiting,
    Ended(K, Result<Box<Answer>, Unanswered>),
}

#[derive(Debug)]
struct Transaction<K> {
    key: K,
    /// What to send when it is due: the request, and later the newest acknowledgement.
    mad: Mad,
    attempts: u32,
    due: Duration,
    data: Vec<u8>,
    acknowledged: u32,
}

/// The requests that await an answer, each under a key of the caller's.
#[derive(Debug)]
pub(crate) struct Transactions<K> {
    open: Vec<Transaction<K>>,
    next_id: u64,
    /// How often something has been sent again.
    pub retries: u64,
}

impl<K: Copy + PartialEq> Transactions<K> {
    /// The ids start anywhere, so that an answer to an earlier process matches nothing.
    pub fn new() -> Self {
        Self { open: Vec::new(), next_id: fastrand::u64(..), retries: 0 }
    }

    /// Queues a request in place of any with its key. It is false if there is no room.
    pub fn start(&mut self, key: K, mut mad: Mad) -> bool {
        self.open.retain(|open| open.key != key);
        if self.open.len() == CAPACITY {
            return false;
        }
        self.next_id = self.next_id.wrapping_add(1);
        Mad::TRANSACTION.set(&mut mad.0, self.next_id);
        let (due, data) = Default::default();
        self.open.push(Transaction { key, mad, attempts: 0, due, data, acknowledged: 0 });
        true
    }

    pub fn is_open(&self, key: K) -> bool {
        self.open.iter().any(|open| open.key == key)
    }

    /// Forgets every request, and gives their keys.
    pub fn take_all(&mut self) -> Vec<K> {
        self.open.drain(..).map(|open| open.key).collect()
    }

    pub fn deadline(&self) -> Duration {
        self.open.iter().map(|open| open.due).min().unwrap_or(Duration::MAX)
    }

    /// Sends what is due, and gives the keys of the requests that have met only silence. With no
    /// manager, an attempt is as good as lost.
    pub fn run<F: Family>(
        &mut self,
        now: Duration,
        manager: Option<&MadAddress>,
        port: &mut MadPort<F>,
    ) -> Vec<K> {
        let spent = self.open.extract_if(.., |open| open.due <= now && open.attempts == ATTEMPTS);
        let spent = spent.map(|open| open.key).collect();
        for open in self.open.iter_mut().filter(|open| open.due <= now) {
            self.retries += u64::from(open.attempts > 0);
            open.due = now + FIRST_WAIT * (1 << open.attempts);
            open.attempts += 1;
            manager.inspect(|manager| port.send_or_count(manager, &open.mad));
        }
        spent
    }

    /// Takes a datagram that the manager has sent.
    pub fn receive<F: Family>(
        &mut self,
        now: Duration,
        manager: &MadAddress,
        mad: Mad,
        port: &mut MadPort<F>,
    ) -> Progress<K> {
        let Some(index) = self.open.iter().position(|open| answers(&mad, &open.mad)) else {
            return Progress::Unexpected;
        };
        let open = &mut self.open[index];
        let expected = (open.data.len() / SEGMENT) as u32 + 1;
        let outcome = match Rmpp::of(&mad) {
            None if mad.get(Mad::STATUS) & BUSY != 0 => return Progress::Waiting,
            None => Ok(mad.0[RECORDS..].to_vec()),
            Some(Rmpp::Data { number, .. }) if number != expected => {
                // The sender has missed the acknowledgement, or a segment is lost and will come again.
                if number == open.acknowledged && number > 0 {
                    port.send_or_count(manager, &open.mad);
                }
                return Progress::Waiting;
            }
            Some(Rmpp::Data { number: SEGMENTS, last: None }) => {
                port.send_or_count(manager, &Rmpp::stop(&mad));
                Err(Unanswered::Broken)
            }
            Some(Rmpp::Data { number, last }) => {
                open.data.extend(&mad.0[RECORDS..][..last.unwrap_or(SEGMENT)]);
                open.mad = Rmpp::ack(&mad, number, number + WINDOW);
                (open.attempts, open.due) = (1, now + FIRST_WAIT);
                if last.is_some() || number == 1 || number >= open.acknowledged + WINDOW {
                    open.acknowledged = number;
                    port.send_or_count(manager, &open.mad);
                }
                match last {
                    Some(_) => Ok(std::mem::take(&mut open.data)),
                    None => return Progress::Waiting,
                }
            }
            Some(Rmpp::Ack { .. } | Rmpp::Stop) => Err(Unanswered::Broken),
        };
        let key = self.open.swap_remove(index).key;
        Progress::Ended(key, outcome.map(|data| Box::new(Answer { mad, data })))
    }
}

fn answers(answer: &Mad, request: &Mad) -> bool {
    answer.class() == request.class()
        && answer.method() == request.method().answer()
        && [Mad::TRANSACTION, Mad::ATTRIBUTE]
            .iter()
            .all(|field| answer.get(*field) == request.get(*field))
}
