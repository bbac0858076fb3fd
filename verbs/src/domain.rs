//! A protection domain, and what is made in one.
#![allow(unsafe_code)]

use std::sync::Arc;

use hcakit_dma::{DmaAccess, DmaMemory, Placement};

use crate::driver::{Family, Handle, Memory, NewQp, QpNotes, QpPlan, Registration};
use crate::{
    Access, CqHandle, Datagram, Destination, Error, Management, Pool, Qkey, QpControl, QpOptions,
    Qpn, QueuePair, ReceiveQueue, Received, Region, Result, Route, SendQueue, SharedQueue,
    Transport,
};

/// Queue pairs, and the memory that they and their peers can use. A clone is the same domain.
#[derive(Clone, Debug)]
pub struct Domain<F: Family> {
    pub(crate) family: F,
    pub(crate) handle: Handle,
    pub(crate) relaxed: bool,
}

impl<F: Family> Domain<F> {
    /// The same domain, whose new pools, regions and keys let the bus reorder the adapter's accesses.
    /// Some processors need that for their full bandwidth.
    ///
    /// A completion still follows its data. But the last word of a peer's write may now arrive before
    /// the rest, so [`Region::load`] no longer shows that the whole write is there.
    pub fn with_relaxed_ordering(&self) -> Result<Self> {
        if !self.family.device().info().features.relaxed_ordering {
            return Err(Error::Unsupported("relaxed ordering".into()));
        }
        Ok(Self { relaxed: true, ..self.clone() })
    }

    /// Makes `count` buffers of `size` bytes, near the adapter.
    pub fn pool(&self, count: usize, size: usize) -> Result<Pool> {
        self.pool_in(count, size, Placement::default())
    }

    /// [`pool`](Self::pool) on the pages and the NUMA node of your choice.
    pub fn pool_in(&self, count: usize, size: usize, placement: Placement) -> Result<Pool> {
        let longest = self.family.device().info().limits.message_bytes;
        Error::check("a buffer's size", size as u64, 1, longest.into())?;
        Error::check("a pool's count", count as u64, 1, u32::MAX.into())?;
        let memory = self.allocate(count * Pool::stride(size), placement)?;
        let key = self.key(&memory, placement.access, None)?;
        // SAFETY: the memory is fresh, zeroed and long enough, and its key is for local use only.
        unsafe { Pool::new(key, memory.as_ptr(), count, size as u32) }
    }

    /// Makes `len` bytes of zeros, near the adapter, that peers may use as `access` allows.
    pub fn region(&self, len: usize, access: Access) -> Result<Region> {
        self.region_in(len, access, Placement::default())
    }

    /// [`region`](Self::region) on the pages and the NUMA node of your choice.
    pub fn region_in(&self, len: usize, access: Access, placement: Placement) -> Result<Region> {
        Error::check("a region's length", len as u64, 1, isize::MAX as u64)?;
        self.region_of(self.allocate(len, placement)?, placement.access, access)
    }

    fn allocate(&self, len: usize, placement: Placement) -> Result<Arc<DmaMemory>> {
        Ok(Arc::new(self.family.device().space().allocate(len, placement)?))
    }

    pub(crate) fn region_of(
        &self,
        memory: Arc<DmaMemory>,
        local: DmaAccess,
        access: Access,
    ) -> Result<Region> {
        let registration = self.key(&memory, local, Some(access))?;
        Ok(Region { registration, memory, local, handed_over: None })
    }

    /// Makes a key for memory that was mapped for this adapter with `local` access.
    pub(crate) fn key(
        &self,
        pages: &Arc<DmaMemory>,
        local: DmaAccess,
        access: Option<Access>,
    ) -> Result<Registration> {
        access.unwrap_or_default().check(local)?;
        let memory = Memory {
            address: pages.as_ptr().addr().get() as u64,
            iova: pages.iova(),
            len: pages.len() as u64,
            writable: local == DmaAccess::ReadWrite,
            relaxed: self.relaxed,
            access,
            owner: Box::new(pages.clone()),
        };
        // SAFETY: it describes the pages, which its owner keeps mapped.
        unsafe { self.family.device().register(&self.handle, memory) }
    }

    /// Makes a reliable connected (RC) queue pair. Receives can be posted at once, and sends once it
    /// is [connected](QpControl::connect).
    pub fn queue_pair(
        &self,
        send_cq: &CqHandle,
        receive_cq: &CqHandle,
        options: &QpOptions,
    ) -> Result<QueuePair<F>> {
        self.create_qp(Transport::Reliable, None, send_cq, receive_cq, options)
    }

    /// Makes an unreliable connected (UC) queue pair, which has sends and writes and drops a message
    /// that loses a packet.
    pub fn unreliable_pair(
        &self,
        send_cq: &CqHandle,
        receive_cq: &CqHandle,
        options: &QpOptions,
    ) -> Result<QueuePair<F>> {
        self.create_qp(Transport::Unreliable, None, send_cq, receive_cq, options)
    }

    /// Makes a datagram (UD) queue pair, which is ready to send.
    pub fn datagram_pair(
        &self,
        send_cq: &CqHandle,
        receive_cq: &CqHandle,
        options: &QpOptions,
    ) -> Result<QueuePair<F, Datagram>> {
        self.create_qp(Transport::Datagram, None, send_cq, receive_cq, options)
    }

    /// Makes a datagram queue pair for MADs. A port has one QP0 and one QP1, which peers know by
    /// those numbers whatever [`QpControl::number`] is. The queue key is the role's own.
    pub fn management_pair(
        &self,
        role: Management,
        cq: &CqHandle,
        options: &QpOptions,
    ) -> Result<QueuePair<F, Datagram>> {
        let qkey = if role == Management::Subnet { Qkey(0) } else { Qkey::GSI };
        let options = QpOptions { qkey, ..options.clone() };
        self.create_qp(Transport::Datagram, Some(role), cq, cq, &options)
    }

    fn create_qp<K>(
        &self,
        transport: Transport,
        management: Option<Management>,
        send_cq: &CqHandle,
        receive_cq: &CqHandle,
        options: &QpOptions,
    ) -> Result<QueuePair<F, K>> {
        self.check_own(send_cq)?;
        self.check_own(receive_cq)?;
        if options
            .shared
            .as_ref()
            .is_some_and(|srq| !Arc::ptr_eq(&srq.cq.shared, &receive_cq.shared))
        {
            return Err(Error::Invalid(
                "a queue pair on a shared queue must use that queue's completion queue".into(),
            ));
        }
        if options.fast_keys && transport != Transport::Reliable {
            return Err(Error::Invalid("`fast_keys` needs a reliable connection".into()));
        }
        let notes = Arc::new(QpNotes::default());
        notes.start(transport == Transport::Datagram, options.first_psn);
        let domain = &self.handle;
        let plan =
            QpPlan { domain, transport, management, send_cq, receive_cq, options, notes: &notes };
        let NewQp { control: driver, sends, receives } = self.family.create_qp(&plan)?;
        Ok(QueuePair {
            send: SendQueue::new(sends, notes.clone()),
            receive: ReceiveQueue { ring: receives, notes: notes.clone() },
            control: QpControl {
                family: self.family.clone(),
                driver,
                notes,
                transport,
                pkey: options.pkey,
            },
        })
    }

    /// Makes a shared receive queue for at least `depth` receives of up to `max_parts` buffers,
    /// which reserves an entry of `cq` for each.
    pub fn shared_queue(
        &self,
        cq: &CqHandle,
        depth: u32,
        max_parts: u32,
    ) -> Result<SharedQueue<F>> {
        self.check_own(cq)?;
        let (ring, handle) = self.family.create_srq(&self.handle, cq, depth, max_parts)?;
        Ok(SharedQueue { ring, handle })
    }

    /// Prepares the address of a datagram queue pair, or of a group with [`Qpn::MULTICAST`].
    pub fn destination(&self, route: impl Into<Route>, qp: Qpn, qkey: Qkey) -> Result<Destination> {
        self.family.device().destination(&route.into(), qp, qkey)
    }

    /// The way back to the port that sent a datagram, whose address is the route's `peer`. To reply,
    /// make a [`destination`](Self::destination) of it and [`Received::source_qp`].
    ///
    /// `datagram` is the received buffer, with its [header](crate::DATAGRAM_HEADER). On Ethernet
    /// that header has no MAC, so `peer.mac` is zero and must come from elsewhere, such as the
    /// request's payload, unless the sender used the link-local address that is made from it.
    pub fn route_to_sender(&self, message: &Received, datagram: &[u8]) -> Result<Route> {
        crate::sender::route_back(self.family.device().info().link_layer, message, datagram)
    }

    pub(crate) fn check_own(&self, cq: &CqHandle) -> Result<()> {
        let own = self.family.device().service();
        if std::ptr::addr_eq(Arc::as_ptr(&own), Arc::as_ptr(&cq.shared.service)) {
            Ok(())
        } else {
            Err(Error::Invalid("the completion queue belongs to another adapter".into()))
        }
    }
}
