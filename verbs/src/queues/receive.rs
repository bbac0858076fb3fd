//! Posting receives.
#![allow(unsafe_code)]

use std::sync::Arc;

use crate::driver::{Family, QpNotes, ReceiveLedger, ReceiveRing, SrqDriver};
use crate::{CqHandle, Error, Pool, Refused, Result, Target};

type Posted<T> = std::result::Result<(), Refused<T>>;

/// The receiving half of a queue pair.
#[derive(Debug)]
pub struct ReceiveQueue<F: Family> {
    pub(crate) ring: F::Receives,
    pub(crate) notes: Arc<QpNotes>,
}

impl<F: Family> ReceiveQueue<F> {
    /// How many receives fit: at least what was asked for.
    pub fn depth(&self) -> u32 {
        self.ring.depth()
    }

    /// Posts a receive, whose completion carries `tag`. A buffer takes a message of up to its
    /// capacity.
    #[inline(always)]
    pub fn post<T: Target>(&mut self, target: T, tag: u64) -> Posted<T> {
        self.batch().post(target, tag)
    }

    /// Collects receives, and hands them over together when it is dropped.
    #[inline(always)]
    pub fn batch(&mut self) -> ReceiveBatch<'_, F::Receives> {
        ReceiveBatch::new(&mut self.ring)
    }

    /// Fills a new queue from `pool` for good. Each message is then lent to
    /// [`Handler::lent`](crate::Handler::lent), and its buffer is posted again on return, which costs
    /// one store. A message's tag is its buffer's place in the queue.
    pub fn lend(&mut self, pool: &mut Pool) -> Result<()> {
        let (depth, available) = (self.depth() as usize, pool.available());
        if self.ring.begin() != 0 || depth == 0 {
            return Err(Error::Invalid(
                "only a receive queue that is still unused can lend".into(),
            ));
        }
        if available < depth {
            return Err(Error::Invalid(format!(
                "lending needs a buffer for each of {depth} receives, but the pool has {available}"
            )));
        }
        let mut batch = self.batch();
        for (buf, tag) in pool.take_many(depth).zip(0..) {
            batch.push(buf, tag, true)?;
        }
        drop(batch);
        // The count is the poller's now, even once a failure has emptied the ring.
        // SAFETY: it is not replaced.
        unsafe { self.ring.window() }.close();
        Ok(())
    }

    /// The driver's own ring.
    #[doc(hidden)]
    pub fn ring(&self) -> &F::Receives {
        &self.ring
    }
}

/// Receives that are handed over together.
#[derive(Debug)]
pub struct ReceiveBatch<'a, R: ReceiveRing> {
    ring: &'a mut R,
    head: u64,
    posted: bool,
}

impl<'a, R: ReceiveRing> ReceiveBatch<'a, R> {
    #[inline(always)]
    fn new(ring: &'a mut R) -> Self {
        Self { head: ring.begin(), ring, posted: false }
    }

    /// As [`ReceiveQueue::post`].
    #[inline(always)]
    pub fn post<T: Target>(&mut self, target: T, tag: u64) -> Posted<T> {
        self.push(target, tag, false)
    }

    #[inline(always)]
    fn push<T: Target>(&mut self, target: T, tag: u64, lent: bool) -> Posted<T> {
        // SAFETY: the head is the ring's, and only `lend` lends: single buffers, into an unused ring.
        unsafe { self.ring.push(&mut self.head, target, tag, lent) }?;
        self.posted = true;
        Ok(())
    }
}

impl<R: ReceiveRing> Drop for ReceiveBatch<'_, R> {
    #[inline(always)]
    fn drop(&mut self) {
        // A lending ring's count is the poller's to write, and must not be set back.
        if self.posted {
            // SAFETY: the head is the ring's, which the batch has borrowed since `begin`.
            unsafe { self.ring.ring(self.head) }
        }
    }
}

/// Names a [`SharedQueue`] in [`QpOptions::shared`](crate::QpOptions::shared), and keeps it alive.
#[derive(Clone, Debug)]
pub struct SrqHandle {
    pub(crate) driver: Arc<dyn SrqDriver>,
    ledger: Arc<ReceiveLedger>,
    pub(crate) cq: CqHandle,
}

impl SrqHandle {
    /// # Safety
    ///
    /// The ledger must be that queue's, with its seat at `cq`.
    #[doc(hidden)]
    pub unsafe fn new(
        driver: Arc<dyn SrqDriver>,
        ledger: Arc<ReceiveLedger>,
        cq: CqHandle,
    ) -> Self {
        Self { driver, ledger, cq }
    }

    #[doc(hidden)]
    pub fn ledger(&self) -> &Arc<ReceiveLedger> {
        &self.ledger
    }

    /// The number by which events name the queue.
    pub fn number(&self) -> u32 {
        self.driver.number()
    }

    /// Asks for one [`Event::SharedQueueLow`](crate::Event::SharedQueueLow) when fewer than `limit`
    /// receives are left.
    pub fn set_limit(&self, limit: u32) -> Result<()> {
        self.driver.set_limit(limit)
    }
}

/// Receives that several queue pairs draw on, and that all complete on one completion queue.
#[derive(Debug)]
pub struct SharedQueue<F: Family> {
    pub(crate) ring: F::Shared,
    pub(crate) handle: SrqHandle,
}

impl<F: Family> SharedQueue<F> {
    /// What queue pairs are made with.
    pub fn handle(&self) -> &SrqHandle {
        &self.handle
    }

    /// As [`ReceiveQueue::depth`].
    pub fn depth(&self) -> u32 {
        self.ring.depth()
    }

    /// As [`ReceiveQueue::post`].
    #[inline(always)]
    pub fn post<T: Target>(&mut self, target: T, tag: u64) -> Posted<T> {
        self.batch().post(target, tag)
    }

    /// As [`ReceiveQueue::batch`].
    #[inline(always)]
    pub fn batch(&mut self) -> ReceiveBatch<'_, F::Shared> {
        ReceiveBatch::new(&mut self.ring)
    }

    /// The driver's own ring.
    #[doc(hidden)]
    pub fn ring(&self) -> &F::Shared {
        &self.ring
    }
}
