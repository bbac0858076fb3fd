//! Learning, away from the poller, that a stopped queue pair has nothing more to report.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};

use super::{CqShared, Family, ReceiveLedger, SendLedger};
use crate::QpControl;

/// A ledger and its completion queue, neither of which this keeps alive.
#[derive(Debug)]
pub(super) struct Watched<L> {
    ledger: Weak<L>,
    cq: Weak<CqShared>,
}

impl<L> Watched<L> {
    pub fn new(ledger: &Arc<L>, cq: &Arc<CqShared>) -> Self {
        Self { ledger: Arc::downgrade(ledger), cq: Arc::downgrade(cq) }
    }

    fn copy(&self) -> Self {
        Self { ledger: self.ledger.clone(), cq: self.cq.clone() }
    }

    fn is_idle(&self, idle: fn(&L) -> bool) -> bool {
        self.ledger.upgrade().is_none_or(|ledger| idle(&ledger))
    }
}

#[derive(Debug, Default)]
pub(super) struct Queues {
    pub sends: Option<Watched<SendLedger>>,
    pub receives: Option<Watched<ReceiveLedger>>,
}

/// Follows a queue pair in the error state until the application has polled its last completion.
///
/// It does not keep the queue pair alive.
#[derive(Debug)]
pub struct Drain {
    queues: Queues,
    /// Each completion queue, and the question that its poller is to answer.
    questions: Option<Vec<(Weak<CqShared>, u64)>>,
}

impl Drain {
    /// Starts to follow `qp`.
    pub fn new<F: Family>(qp: &QpControl<F>) -> Self {
        let Queues { sends, receives } = &*qp.notes.queues.lock();
        let (sends, receives) =
            (sends.as_ref().map(Watched::copy), receives.as_ref().map(Watched::copy));
        Self { queues: Queues { sends, receives }, questions: None }
    }

    /// Says that the adapter has had time to flush. A silent request that succeeded is never
    /// reported and a shared queue is never idle, so from now on it is enough that each poller finds
    /// its ring empty.
    pub fn flushed(&mut self) {
        let Queues { sends, receives } = &self.queues;
        let cqs = sends.iter().map(|own| &own.cq).chain(receives.iter().map(|own| &own.cq));
        let ask = |cq: Arc<CqShared>| {
            let question = cq.asked.fetch_add(1, Ordering::SeqCst) + 1;
            cq.call_poller();
            (Arc::downgrade(&cq), question)
        };
        self.questions.get_or_insert_with(|| cqs.filter_map(Weak::upgrade).map(ask).collect());
    }

    /// Whether no completion is left.
    pub fn is_done(&self) -> bool {
        let answered = |(cq, question): &(Weak<CqShared>, u64)| {
            cq.upgrade().is_none_or(|cq| cq.answered.load(Ordering::SeqCst) >= *question)
        };
        self.questions.as_ref().is_some_and(|questions| questions.iter().all(answered))
            || self.queues.sends.iter().all(|own| own.is_idle(SendLedger::is_idle))
                && self.queues.receives.iter().all(|own| own.is_idle(ReceiveLedger::is_idle))
    }
}
