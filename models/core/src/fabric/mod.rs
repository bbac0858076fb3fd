//! A fabric: adapters and switches that one `step` drives, and the clock that they share.
//!
//! One lock covers them all, so whoever holds it knows that no DMA is in progress. A store to a
//! register takes only the lock of a queue, which each holder of the large lock empties first.

mod alarm;

use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{fmt, io, mem, process};

use parking_lot::{Condvar, Mutex, MutexGuard};

use self::alarm::Sleeper;
pub(crate) use self::alarm::{Alarm, event};
use crate::adapter::Plug;
use crate::net::{Listener, Network, Socket};
use crate::{Adapter, Error, LinkOptions, LinkType, Model, PortId, Result, Switch};

/// How many stores may wait. A driver that is further ahead delivers them itself.
const POSTED_STORES: usize = 4096;
/// The widest store that crosses the bus whole.
const WIDEST_STORE: usize = 64;
/// The virtual time that a step with work in it takes.
const TICK: Duration = Duration::from_micros(1);

struct Store {
    port: PortId,
    bar: u8,
    len: u8,
    offset: u64,
    data: [u8; WIDEST_STORE],
}

struct State {
    network: Network,
    /// The queue of stores that is not being filled.
    spare: Vec<Store>,
    /// Whether anything has happened since the last step.
    stirred: bool,
    /// How many steps have had work in them.
    progress: u64,
}

struct Shared {
    state: Mutex<State>,
    posted: Mutex<Vec<Store>>,
    progressed: Condvar,
    alarm: Arc<Alarm>,
    /// When the real clock started, if that is the clock.
    epoch: Option<Instant>,
    stop: AtomicBool,
}

impl Shared {
    /// Brings the time up to date, and delivers the stores that wait.
    fn catch_up(&self, state: &mut State) {
        mem::swap(&mut state.spare, &mut self.posted.lock());
        if let Some(epoch) = self.epoch {
            state.network.now = epoch.elapsed();
        }
        state.stirred |= !state.spare.is_empty();
        for Store { port, bar, len, offset, data } in &state.spare {
            state.network.slot(*port).write_bar(*bar, *offset, &data[..usize::from(*len)]);
        }
        state.spare.clear();
    }

    fn step(&self, state: &mut State) -> bool {
        self.catch_up(state);
        let worked = state.network.step() | mem::take(&mut state.stirred);
        if worked {
            state.progress += 1;
            self.progressed.notify_all();
        }
        worked
    }

    /// Takes one step on the virtual clock, which then moves on, but not beyond `limit`.
    fn step_until(&self, state: &mut State, limit: Duration) {
        let worked = self.step(state);
        let network = &mut state.network;
        let soon = network.now.saturating_add(TICK);
        let next = if worked { soon } else { network.deadline.unwrap_or(limit).max(soon) };
        network.now = next.min(limit);
    }

    fn spawn(self: Arc<Self>, epoch: Instant) -> io::Result<JoinHandle<()>> {
        let mut sleeper = Sleeper::new(Arc::clone(&self.alarm))?;
        thread::Builder::new().name("hcakit-fabric".into()).spawn(move || {
            let mut state = self.state.lock();
            while !self.stop.load(Ordering::Acquire) {
                if self.step(&mut state) {
                    MutexGuard::bump(&mut state);
                } else {
                    let deadline = state.network.deadline.and_then(|due| epoch.checked_add(due));
                    MutexGuard::unlocked(&mut state, || sleeper.wait(deadline));
                }
            }
        })
    }
}

struct Owner {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
    process: u32,
}

impl Drop for Owner {
    fn drop(&mut self) {
        if self.process != process::id() {
            // A forked child has neither the thread nor a claim to the sockets and captures.
            mem::forget((self.thread.take(), Arc::clone(&self.shared)));
        } else if let Some(thread) = self.thread.take() {
            self.shared.stop.store(true, Ordering::Release);
            self.shared.alarm.ring();
            // A model's panic has been printed already.
            let _ = thread.join();
        }
    }
}

/// Emulated adapters, and a switch for each type of link. Ethernet's is built in.
///
/// Clones name the same fabric, which ends when the last of them and of its adapters has gone.
#[derive(Clone)]
pub struct Fabric(Arc<Owner>);

/// Names a [`Fabric`] without keeping it alive.
#[derive(Clone, Debug, Default)]
pub struct WeakFabric(Weak<Owner>);

impl WeakFabric {
    /// Names no fabric.
    pub const fn new() -> Self {
        Self(Weak::new())
    }

    /// The fabric, unless it has ended or belongs to the process that forked this one.
    pub fn upgrade(&self) -> Option<Fabric> {
        self.0.upgrade().map(Fabric).filter(|fabric| !fabric.is_inherited())
    }
}

impl Fabric {
    /// A fabric on the real clock, driven by a thread that sleeps while there is no work.
    pub fn threaded() -> Result<Self> {
        use std::hash::{BuildHasher, RandomState};
        // The kernel's entropy keeps addresses apart when several processes share a wire.
        Self::new(RandomState::new().hash_one(process::id()), Some(Instant::now()))
    }

    /// A fabric that moves only in [`step`](Self::step), [`advance`](Self::advance) and its
    /// drivers' pauses. The same seed and calls give the same run.
    pub fn virtual_clock(seed: u64) -> Result<Self> {
        Self::new(seed, None)
    }

    fn new(seed: u64, epoch: Option<Instant>) -> Result<Self> {
        let failed = |cause| Error::os("start an emulated fabric", cause);
        let alarm = Arc::new(Alarm::new().map_err(failed)?);
        let queue = || Vec::with_capacity(POSTED_STORES);
        let network = Network::new(seed, epoch.is_some(), Arc::clone(&alarm));
        let shared = Arc::new(Shared {
            state: Mutex::new(State { network, spare: queue(), stirred: false, progress: 0 }),
            posted: Mutex::new(queue()),
            progressed: Condvar::new(),
            alarm,
            epoch,
            stop: AtomicBool::new(false),
        });
        let thread =
            epoch.map(|epoch| Arc::clone(&shared).spawn(epoch)).transpose().map_err(failed)?;
        Ok(Self(Arc::new(Owner { shared, thread, process: process::id() })))
    }

    /// A name for the fabric that does not keep it alive.
    pub fn downgrade(&self) -> WeakFabric {
        WeakFabric(Arc::downgrade(&self.0))
    }

    /// Adds a switch and returns true, unless its type of link has one already.
    pub fn add_switch(&self, switch: impl Switch) -> bool {
        self.change(|network| network.add_switch(Box::new(switch)))
    }

    /// Calls `visit` with the switch that is an `S`. The fabric stands still meanwhile, so `visit`
    /// must not use it or its adapters.
    pub fn with_switch<S: Switch, R>(&self, visit: impl FnOnce(&mut S) -> R) -> Option<R> {
        self.change(|network| network.switch_of_type().map(visit))
    }

    /// Plugs a model in, and links its port to the switch or to the wire that `options` names.
    pub fn plug(&self, model: impl Model, options: LinkOptions) -> Result<Adapter> {
        options.check()?;
        let release = event().map_err(|cause| Error::os("create an event descriptor", cause))?;
        let alarm = &self.0.shared.alarm;
        let wire = options.wire.as_deref().map(|path| Socket::connect(path, alarm)).transpose()?;
        let pci = model.pci();
        let port = self.change(|network| network.plug(Box::new(model), &options, wire))?;
        let (faults, claimed) = Default::default();
        Ok(Adapter(Arc::new(Plug { fabric: self.clone(), port, pci, release, faults, claimed })))
    }

    /// Makes each client of a new UNIX socket a port of a switch, for as long as the fabric lasts.
    /// Each frame follows its length as 32 big-endian bits, as with QEMU's `-netdev stream`.
    pub fn listen(&self, path: impl AsRef<Path>, link_type: LinkType) -> Result<()> {
        let listener = Listener::bind(path.as_ref(), &self.0.shared.alarm)?;
        self.change(|network| network.listen(listener, link_type))
    }

    /// The time since the fabric started.
    pub fn now(&self) -> Duration {
        let shared = &self.0.shared;
        shared.epoch.map_or_else(|| shared.state.lock().network.now, |epoch| epoch.elapsed())
    }

    /// Gives every adapter and switch one turn, and returns whether any had work. A virtual clock
    /// stands still.
    pub fn step(&self) -> bool {
        let shared = &self.0.shared;
        let worked = shared.step(&mut shared.state.lock());
        shared.alarm.ring();
        worked
    }

    /// Lets the fabric run for `time`.
    pub fn advance(&self, time: Duration) {
        let shared = &self.0.shared;
        if shared.epoch.is_some() {
            return thread::sleep(time);
        }
        let mut state = shared.state.lock();
        let limit = state.network.now.saturating_add(time);
        while state.network.now < limit {
            shared.step_until(&mut state, limit);
        }
        shared.step(&mut state);
    }

    /// Waits for up to `at_most`, until the fabric has got further than `seen`.
    pub(crate) fn pause(&self, at_most: Duration, seen: &AtomicU64) {
        let shared = &self.0.shared;
        let mut state = shared.state.lock();
        if shared.epoch.is_none() {
            let limit = state.network.now.saturating_add(at_most);
            return shared.step_until(&mut state, limit);
        }
        if state.progress == seen.load(Ordering::Relaxed) {
            shared.progressed.wait_for(&mut state, at_most);
        }
        seen.store(state.progress, Ordering::Relaxed);
    }

    /// Queues a store to a register.
    pub(crate) fn post(&self, port: PortId, bar: u8, offset: u64, bytes: &[u8]) {
        let shared = &self.0.shared;
        for (index, piece) in bytes.chunks(WIDEST_STORE).enumerate() {
            let offset = offset.saturating_add((index * WIDEST_STORE) as u64);
            let mut data = [0; WIDEST_STORE];
            data[..piece.len()].copy_from_slice(piece);
            let mut posted = shared.posted.lock();
            while posted.len() == POSTED_STORES {
                MutexGuard::unlocked(&mut posted, || self.inspect(|_| {}));
            }
            posted.push(Store { port, bar, len: piece.len() as u8, offset, data });
        }
        if shared.epoch.is_none() {
            // A test's model sees memory as it was at the store, and so catches an early doorbell.
            self.inspect(|_| {});
        }
        shared.alarm.ring();
    }

    /// Visits the network after every earlier store, in a way that gives it no new work.
    pub(crate) fn inspect<R>(&self, visit: impl FnOnce(&mut Network) -> R) -> R {
        let mut state = self.0.shared.state.lock();
        self.0.shared.catch_up(&mut state);
        visit(&mut state.network)
    }

    /// Visits the network after every earlier store, and has a step follow.
    pub(crate) fn change<R>(&self, visit: impl FnOnce(&mut Network) -> R) -> R {
        let mut state = self.0.shared.state.lock();
        self.0.shared.catch_up(&mut state);
        state.stirred = true;
        self.0.shared.alarm.ring();
        visit(&mut state.network)
    }

    /// Whether this process is a forked child of the fabric's, in which its lock may never open.
    pub(crate) fn is_inherited(&self) -> bool {
        self.0.process != process::id()
    }
}

impl fmt::Debug for Fabric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fabric").field("threaded", &self.0.thread.is_some()).finish()
    }
}
