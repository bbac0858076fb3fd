//! Starting an adapter's agents, running them with its other background work, and stopping them.
//!
//! The agents hold the adapter open, so the adapter cannot own them. The application's handles
//! share an [`AgentsGuard`] instead, whose end is theirs.

use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::process;
use std::sync::Arc;
use std::time::Duration;

use hcakit_verbs::driver::{EventInbox, Signal};
use parking_lot::Mutex;

use crate::{Adapter, AnyFamily, Error, Network, NetworkOptions, Result, Service};

/// What an [`Adapter`] does by address.
pub trait Networked {
    /// Its place in its network. The first call starts the agents, unless opening did.
    ///
    /// They run until the last of the adapter's clones, domains, queue pair controls and network
    /// handles is dropped.
    fn network(&self) -> Result<Network>;
}

impl Networked for Adapter {
    fn network(&self) -> Result<Network> {
        let family = self.family();
        let Some(guard) = family.agents.as_ref().filter(|guard| guard.background.is_ours()) else {
            return Err(Error::Invalid(
                "only the process that opened the adapter can use its network".into(),
            ));
        };
        let Background { network, wake, .. } = &*guard.background;
        let mut network = network.lock();
        if let Some(running) = &*network {
            return Ok(running.held_by(self));
        }
        let bare = Adapter::new(AnyFamily { agents: None, driver: family.driver.clone() });
        let started = Network::with_signal(&bare, &guard.options, wake.clone())?;
        if guard.background.has_thread {
            started.set_has_thread();
        }
        wake.raise();
        Ok(network.insert(started).held_by(self))
    }
}

/// The driver's background work, and then the agents' if they have started.
#[derive(Debug)]
pub(crate) struct Background {
    driver: Arc<dyn Service>,
    /// Locked while the agents run, so that whoever runs them never drops them.
    network: Mutex<Option<Network>>,
    wake: Arc<Signal>,
    process: u32,
    has_thread: bool,
}

impl Background {
    pub fn new(driver: Arc<dyn Service>, has_thread: bool) -> Result<Self> {
        let wake = Arc::new(Signal::new()?);
        Ok(Self { driver, network: Mutex::new(None), wake, process: process::id(), has_thread })
    }

    /// False in a forked child, where the lock may be held for good.
    fn is_ours(&self) -> bool {
        self.process == process::id()
    }
}

impl Service for Background {
    fn run(&self) -> Duration {
        let due = self.driver.run();
        if !self.is_ours() {
            return due;
        }
        match &*self.network.lock() {
            Some(network) => due.min(network.service()),
            None => {
                self.wake.lower();
                due
            }
        }
    }

    fn run_for_port(&self) {
        if !self.has_thread && self.is_ours() && self.network.lock().is_some() {
            self.run();
            // Whoever sleeps on the descriptors has not seen the timers that this may have set.
            self.wake.raise();
        }
    }

    fn descriptors(&self) -> Vec<RawFd> {
        [self.driver.descriptors(), vec![self.wake.as_fd().as_raw_fd()]].concat()
    }

    fn events(&self) -> &EventInbox {
        self.driver.events()
    }

    fn fail(&self, reason: String) {
        self.driver.fail(reason);
    }

    fn check_closed(&self) -> Result<()> {
        self.driver.check_closed()
    }
}

/// Dropping it stops the agents, and lets go of their hold on the adapter.
#[derive(Debug)]
pub(crate) struct AgentsGuard {
    background: Arc<Background>,
    options: NetworkOptions,
}

impl AgentsGuard {
    pub fn new(background: Arc<Background>, options: NetworkOptions) -> Self {
        Self { background, options }
    }
}

impl Drop for AgentsGuard {
    fn drop(&mut self) {
        if self.background.is_ours() {
            // Closing the adapter joins its thread, so the lock is released first.
            let network = self.background.network.lock().take();
            drop(network);
        }
    }
}
