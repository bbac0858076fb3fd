//! An open adapter.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use hcakit_hal::PciFunction;

use crate::driver::{Family, Service};
use crate::{
    AdapterInfo, Clock, CompletionQueue, Counter, Domain, Error, Event, LocalAddress, PortInfo,
    PortState, QpOptions, Result, Transport,
};

/// An open adapter. A clone is the same adapter, which closes with the last object made from it.
#[derive(Clone, Debug)]
pub struct Adapter<F: Family> {
    pub(crate) family: F,
    service: Arc<dyn Service>,
}

impl<F: Family> Adapter<F> {
    /// Wraps what a driver has opened.
    pub fn new(family: F) -> Self {
        Self { service: family.device().service(), family }
    }

    /// The same, with background work that includes the driver's.
    #[doc(hidden)]
    pub fn with_service(family: F, service: Arc<dyn Service>) -> Self {
        Self { family, service }
    }

    /// Its driver.
    #[doc(hidden)]
    pub fn family(&self) -> &F {
        &self.family
    }

    /// Its PCI function, which has the clock that all waiting goes by.
    #[doc(hidden)]
    pub fn function(&self) -> &dyn PciFunction {
        &**self.family.device().space().function()
    }

    /// What it is, and what it can do.
    pub fn info(&self) -> &AdapterInfo {
        self.family.device().info()
    }

    /// Its port as it is now.
    pub fn port(&self) -> Result<PortInfo> {
        self.family.device().port()
    }

    /// Waits until the port is active. A card's link takes seconds to train after it is opened.
    pub fn wait_for_port(&self, timeout: Duration) -> Result<PortInfo> {
        let function = self.function();
        let start = function.now();
        loop {
            self.service.run_for_port();
            let port = self.port()?;
            let cure = match port.state {
                PortState::Active => return Ok(port),
                PortState::Down => "check the cable and the switch's port",
                _ => "the link is up, so start a subnet manager such as OpenSM",
            };
            let waited = function.now().saturating_sub(start);
            if waited >= timeout {
                return Err(Error::Timeout {
                    what: "port activation".into(),
                    after: timeout,
                    cure,
                });
            }
            function
                .pause((waited / 4).clamp(Duration::from_micros(100), Duration::from_millis(50)));
        }
    }

    /// Gives an Ethernet port an IP address, which queue pairs then offer in place of its
    /// link-local one. This only fills the adapter's table: to have the port answer ARP for it too,
    /// give it to the adapter's network instead.
    pub fn add_address(&self, address: impl Into<LocalAddress>) -> Result<()> {
        self.family.device().add_address(address.into())
    }

    /// Its transport counters, over all its queue pairs.
    pub fn counters(&self) -> Result<Vec<Counter>> {
        self.family.device().counters()
    }

    /// Reads its clock against the system's, to convert the timestamps of completions.
    pub fn clock(&self) -> Result<Clock> {
        Clock::read(self.family.device())
    }

    /// Makes a protection domain: queue pairs, and the memory that they and their peers can use.
    pub fn domain(&self) -> Result<Domain<F>> {
        let handle = self.family.device().create_domain()?;
        Ok(Domain { handle, family: self.family.clone(), relaxed: false })
    }

    /// Makes a completion queue. [`completions_for`](Self::completions_for) says how many entries
    /// each queue pair needs.
    pub fn completion_queue(&self, entries: u32) -> Result<CompletionQueue<F>> {
        self.completion_queue_on(entries, None)
    }

    /// [`completion_queue`](Self::completion_queue) with its ring on the NUMA node of your choice.
    /// `None` prefers the adapter's.
    pub fn completion_queue_on(
        &self,
        entries: u32,
        numa_node: Option<u32>,
    ) -> Result<CompletionQueue<F>> {
        let most = self.info().limits.completion_entries;
        Error::check("a completion queue's entries", entries.into(), 1, most.into())?;
        self.family
            .create_cq(entries, numa_node)
            .map(|(ring, handle)| CompletionQueue::new(ring, handle))
    }

    /// Makes a completion queue with room for the sends and the receives of `count` such queue pairs.
    pub fn completion_queue_for(
        &self,
        count: u32,
        transport: Transport,
        options: &QpOptions,
    ) -> Result<CompletionQueue<F>> {
        let (sends, receives) = self.completions_for(transport, options)?;
        self.completion_queue_on(count.saturating_mul(sends + receives), options.numa_node)
    }

    /// The entries that a queue pair reserves for its sends, and for its receives. They can be more
    /// than its depths, as rings are rounded up and small requests pack closer.
    pub fn completions_for(&self, transport: Transport, options: &QpOptions) -> Result<(u32, u32)> {
        self.family.device().completions_for(transport, options)
    }

    /// The oldest event that has not been read.
    pub fn next_event(&self) -> Option<Event> {
        self.service.events().pop()
    }

    /// A descriptor that is readable while there is an event.
    pub fn event_descriptor(&self) -> BorrowedFd<'_> {
        self.service.events().signal.as_fd()
    }

    /// The background work, for an application that runs it in a loop of its own.
    pub fn service(&self) -> &Arc<dyn Service> {
        &self.service
    }

    /// Drops it, and says whether that closed the adapter in good order. It fails if the adapter
    /// had to be reset, or if a clone or an object made from it is keeping it open.
    pub fn close(self) -> Result<()> {
        drop(self.family);
        self.service.check_closed()
    }
}
