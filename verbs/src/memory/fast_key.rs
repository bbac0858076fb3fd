//! Keys that are bound and invalidated through a send queue, with no call to firmware.
#![allow(unsafe_code)]

use std::ops::RangeBounds;
use std::sync::{Arc, Weak};

use hcakit_dma::DmaAccess;

use crate::driver::{Binding, Family, Handle, KeyChange, NewFastKey, SendLedger};
use crate::queues::Push;
use crate::{Access, Domain, Error, Region, Remote, RemoteKey, Request, Result};

/// A key that gives peers one part of a [`Region`] at a time, from [`Domain::fast_key`].
///
/// It starts invalid. [`bind`](crate::Post::bind) makes it valid under a new number, and
/// [`invalidate`](crate::Post::invalidate) or a peer's
/// [`send_invalidate`](crate::Post::send_invalidate) ends that. If one of its requests fails, make a
/// new key.
///
/// Dropping it revokes it. If a request of it has not come back by then, the key lasts until that
/// queue's first later request for a key, or until the queue is gone.
#[derive(Debug)]
pub struct FastKey {
    key: RemoteKey,
    most: Access,
    object: Handle,
    domain: Handle,
    region: Arc<Region>,
    /// Where its last request ends in each queue. One that ran after the key was destroyed would
    /// change whichever key had its number by then.
    requests: Vec<(Weak<SendLedger>, u64)>,
}

impl<F: Family> Domain<F> {
    /// Makes a key for parts of `region`, which it keeps alive. It can give more access than the
    /// region's own key does, so that one can be [`Access::LOCAL`].
    pub fn fast_key(&self, region: &Arc<Region>) -> Result<FastKey> {
        let device = self.family.device();
        if !device.info().features.fast_keys {
            return Err(Error::Unsupported("fast registration".into()));
        }
        if !device.space().has(&region.memory) {
            return Err(Error::Invalid("the region belongs to another adapter".into()));
        }
        let NewFastKey { key, most, object } =
            device.create_fast_key(&self.handle, self.relaxed, Box::new(region.clone()))?;
        let (domain, region) = (self.handle.clone(), region.clone());
        Ok(FastKey { key, most, object, domain, region, requests: Vec::new() })
    }
}

impl FastKey {
    /// The number of its latest binding.
    pub fn key(&self) -> RemoteKey {
        self.key
    }

    /// The memory that it can be bound to.
    pub fn region(&self) -> &Arc<Region> {
        &self.region
    }

    pub(crate) fn bind(
        &mut self,
        queue: &mut (impl Push + ?Sized),
        range: impl RangeBounds<usize>,
        access: Access,
        request: Request,
    ) -> Result<Remote> {
        let (start, len) = self.region.part(range)?;
        Error::check("a binding's length", len, 1, self.region.len() as u64)?;
        access.check(self.region.local)?;
        if access | self.most != self.most {
            return Err(Error::Unsupported(format!("binding a fast key with {access:?}")));
        }
        // Stepping by two keeps the low bit, by which drivers tell a region's key from a pool's.
        let key = RemoteKey(self.key.0 & !0xff | u32::from((self.key.0 as u8).wrapping_add(2)));
        let (address, iova) =
            (self.region.remote().address + start, self.region.memory.iova() + start);
        let writable = self.region.local == DmaAccess::ReadWrite;
        self.post(queue, key, Some(Binding { address, iova, len, writable, access }), request)?;
        if !request.rehearsal {
            self.key = key;
        }
        Ok(Remote { address, key })
    }

    pub(crate) fn invalidate(
        &mut self,
        queue: &mut (impl Push + ?Sized),
        request: Request,
    ) -> Result<()> {
        self.post(queue, self.key, None, request)
    }

    fn post(
        &mut self,
        queue: &mut (impl Push + ?Sized),
        key: RemoteKey,
        binding: Option<Binding>,
        request: Request,
    ) -> Result<()> {
        let change = KeyChange { domain: &self.domain, key, binding };
        // SAFETY: the binding is inside the region, which the key keeps, and see `drop`.
        let (ledger, end) = unsafe { queue.push_key(&change, request) }?;
        match self.requests.iter_mut().find(|(own, _)| own.as_ptr() == Arc::as_ptr(ledger)) {
            Some((_, last)) => *last = end,
            None => {
                self.requests.retain(|(own, _)| own.strong_count() > 0);
                self.requests.push((Arc::downgrade(ledger), end));
            }
        }
        Ok(())
    }
}

impl Drop for FastKey {
    fn drop(&mut self) {
        for (ledger, end) in &self.requests {
            if let Some(ledger) = ledger.upgrade() {
                ledger.keep_until(*end, Box::new(self.object.clone()));
            }
        }
    }
}
