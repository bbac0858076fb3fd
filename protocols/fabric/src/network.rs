//! The handle on an adapter's agents.

use std::fmt;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;
use std::time::Duration;

use hcakit_verbs::driver::{Family, Signal};
use hcakit_verbs::{Adapter, CompletionQueue, Counter, Error, Gid, Mtu, Result, Route, Wake};
use parking_lot::{Condvar, Mutex};

use crate::NetworkOptions;
use crate::agents::Agents;

/// An adapter's place in its network. A clone is the same one.
#[derive(Clone)]
pub struct Network<F: Family> {
    // The agents go first, so that the adapter's last owner finds no other handle on them.
    shared: Arc<Shared<F>>,
    adapter: Adapter<F>,
}

struct Shared<F: Family> {
    agents: Mutex<Agents<F>>,
    /// Told after each run of the agents.
    ran: Condvar,
    /// Raised when a call has given the agents something to do.
    wake: Arc<Signal>,
    has_thread: AtomicBool,
    process: u32,
    chores: Mutex<Option<Arc<dyn Fn() + Send + Sync>>>,
}

impl<F: Family> Network<F> {
    /// Starts the agents of an adapter that has none. The caller must [`service`](Self::service)
    /// them.
    pub fn new(adapter: &Adapter<F>, options: &NetworkOptions) -> Result<Self> {
        Self::with_signal(adapter, options, Arc::new(Signal::new()?))
    }

    /// [`new`](Self::new), with a descriptor that is being watched already.
    #[doc(hidden)]
    pub fn with_signal(
        adapter: &Adapter<F>,
        options: &NetworkOptions,
        wake: Arc<Signal>,
    ) -> Result<Self> {
        let agents = Mutex::new(Agents::new(adapter, options)?);
        let (ran, has_thread, chores) = Default::default();
        let shared =
            Arc::new(Shared { agents, ran, wake, has_thread, process: std::process::id(), chores });
        Ok(Self { shared, adapter: adapter.clone() })
    }

    /// The same agents, in a handle that keeps this clone of their adapter.
    #[doc(hidden)]
    pub fn held_by(&self, adapter: &Adapter<F>) -> Self {
        Self { shared: self.shared.clone(), adapter: adapter.clone() }
    }

    /// Says that a thread services it, so that blocking calls only sleep.
    #[doc(hidden)]
    pub fn set_has_thread(&self) {
        self.shared.has_thread.store(true, Ordering::Relaxed);
    }

    pub(crate) fn has_thread(&self) -> bool {
        self.shared.has_thread.load(Ordering::Relaxed)
    }

    /// Its adapter.
    pub fn adapter(&self) -> &Adapter<F> {
        &self.adapter
    }

    /// Runs every agent, and says how long until it must be called again. It must also be called
    /// after each run of the driver's service, and when one of the
    /// [`descriptors`](Self::descriptors) is readable.
    pub fn service(&self) -> Duration {
        self.shared.wake.lower();
        let mut agents = self.shared.agents.lock();
        let due = agents.run(self.now());
        self.shared.ran.notify_all();
        due.saturating_sub(self.now())
    }

    /// What to watch, beside the descriptors of the driver's service.
    pub fn descriptors(&self) -> Vec<RawFd> {
        vec![self.shared.wake.as_fd().as_raw_fd()]
    }

    /// With no service thread, a blocking call runs its own adapter's service while it waits. This
    /// makes it call `chores` too, such as the service of the thread's other adapters.
    pub fn while_waiting(&self, chores: impl Fn() + Send + Sync + 'static) {
        *self.shared.chores.lock() = Some(Arc::new(chores));
    }

    /// Calls `look` until it is ready, or gives `None` at `timeout`. In between it sleeps until `cq`
    /// is worth polling, for at most 50 ms, or does the service's work if no thread does.
    pub fn block_on<T>(
        &self,
        cq: &mut CompletionQueue<F>,
        timeout: Option<Duration>,
        mut look: impl FnMut(&mut CompletionQueue<F>) -> Poll<T>,
    ) -> Result<Option<T>> {
        let start = self.now();
        loop {
            let waited = self.now().saturating_sub(start);
            let left = timeout.unwrap_or(Duration::MAX).saturating_sub(waited);
            match look(cq) {
                Poll::Ready(found) => return Ok(Some(found)),
                Poll::Pending if left.is_zero() => return Ok(None),
                Poll::Pending if self.has_thread() => {
                    cq.wait(Wake::Any, Some(left.min(Duration::from_millis(50))))?;
                }
                Poll::Pending => self.work_a_little(waited, left),
            }
        }
    }

    /// What the agents have sent, answered and dropped.
    pub fn counters(&self) -> Vec<Counter> {
        self.shared.agents.lock().counters()
    }

    /// Finds the way to a port, and the largest MTU on it. `peer` is an IP address on Ethernet, and
    /// a GID on InfiniBand.
    pub fn resolve(&self, peer: impl Into<Gid>) -> Result<(Route, Mtu)> {
        let peer = peer.into();
        self.wait(None, |agents, now| agents.resolve(now, peer, None))
            .unwrap_or_else(|| Err(Error::Invalid(format!("the search for {peer} was given up"))))
    }

    /// [`resolve`](Self::resolve) without waiting. Ask again after the service has run.
    pub fn try_resolve(&self, peer: impl Into<Gid>) -> Poll<Result<(Route, Mtu)>> {
        self.with(|agents, now| agents.resolve(now, peer.into(), None))
    }

    /// The adapter's time, which is virtual under a test's clock.
    pub fn now(&self) -> Duration {
        self.adapter.function().now()
    }

    /// False in a forked child, where the lock may be held for good and a `Drop` must do nothing.
    pub(crate) fn is_ours(&self) -> bool {
        self.shared.process == std::process::id()
    }

    /// Calls `act` on the agents with the time, and has the service look at their timers after it.
    pub(crate) fn with<T>(&self, act: impl FnOnce(&mut Agents<F>, Duration) -> T) -> T {
        let mut agents = self.shared.agents.lock();
        let outcome = act(&mut agents, self.now());
        self.shared.wake.raise();
        outcome
    }

    /// [`with`](Self::with), for a call that starts nothing.
    pub(crate) fn peek<T>(&self, look: impl FnOnce(&mut Agents<F>) -> T) -> T {
        look(&mut self.shared.agents.lock())
    }

    /// Calls `look` after each run of the agents until it is ready, or gives `None` at `timeout`.
    /// Only the first call may start something that needs a timer.
    pub(crate) fn wait<T>(
        &self,
        timeout: Option<Duration>,
        mut look: impl FnMut(&mut Agents<F>, Duration) -> Poll<T>,
    ) -> Option<T> {
        let start = self.now();
        let mut agents = self.shared.agents.lock();
        let mut seen = look(&mut agents, start);
        self.shared.wake.raise();
        loop {
            let waited = self.now().saturating_sub(start);
            let left = timeout.unwrap_or(Duration::MAX).saturating_sub(waited);
            match seen {
                Poll::Ready(found) => return Some(found),
                Poll::Pending if left.is_zero() => return None,
                Poll::Pending if self.has_thread() => {
                    self.shared.ran.wait_for(&mut agents, left);
                }
                Poll::Pending => {
                    drop(agents);
                    self.work_a_little(waited, left);
                    agents = self.shared.agents.lock();
                }
            }
            seen = look(&mut agents, self.now());
        }
    }

    /// Lets a little time pass, ever more as a wait goes on, and does the service thread's work.
    pub(crate) fn work_a_little(&self, waited: Duration, left: Duration) {
        let step = (waited / 8).clamp(Duration::from_micros(10), Duration::from_millis(10));
        self.adapter.function().pause(step.min(left));
        let chores = self.shared.chores.lock().clone();
        chores.inspect(|chores| chores());
        self.adapter.family().device().service().run();
        self.service();
        // Whoever sleeps on the descriptors has not seen the timers that this may have set.
        self.shared.wake.raise();
    }
}

impl<F: Family> fmt::Debug for Network<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Network").field(&self.adapter.info().name).finish()
    }
}
