//! The application's handle on a connection.

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;
use std::{fmt, mem};

use hcakit_verbs::driver::Family;
use hcakit_verbs::{Error, QpControl, Result};

use super::machine::Cm;
use super::record::{Bell, Key, Record, State};
use super::{CmOptions, ConnectionInfo, Target};
use crate::Network;

/// What happens to a connection.
#[derive(Debug)]
pub enum ConnectionEvent {
    /// Its queue pair can send.
    Established,
    /// It is over, and its queue pair's last completion has been polled. This comes exactly once,
    /// and nothing follows it.
    Ended(Ending),
}

/// Why a connection ended.
#[derive(Debug)]
pub enum Ending {
    /// This end disconnected.
    Closed,
    /// The peer did.
    ClosedByPeer,
    /// It was [rejected](Error::Rejected), timed out or broke.
    Failed(Error),
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Closed => f.write_str("this end closed the connection"),
            Self::ClosedByPeer => f.write_str("the peer closed the connection"),
            Self::Failed(error) => error.fmt(f),
        }
    }
}

impl From<Ending> for Error {
    fn from(ending: Ending) -> Self {
        match ending {
            Ending::Failed(error) => error,
            closed => Self::Invalid(format!("{closed}; connect again")),
        }
    }
}

/// Keeps a record, and ends it when dropped.
#[derive(Debug)]
pub(super) struct Handle<F: Family> {
    pub network: Network<F>,
    pub key: Key,
    pub bell: Arc<Bell>,
}

impl<F: Family> Handle<F> {
    pub fn start(
        network: &Network<F>,
        target: &Target,
        qp: Option<&QpControl<F>>,
        options: &CmOptions,
    ) -> Result<Self> {
        let (key, bell) = network.with_cm(|cm, _| cm.start(target, qp, options))?;
        Ok(Self { network: network.clone(), key, bell })
    }

    pub fn look<T>(&self, look: impl FnOnce(&mut Record<F>) -> T) -> Option<T> {
        self.network.peek(|agents| agents.cm.records.get_mut(&self.key).map(look))
    }

    pub fn descriptor(&self) -> Result<BorrowedFd<'_>> {
        self.look(|record| self.bell.descriptor(record.has_event()))
            .unwrap_or_else(|| Err(reported()))
    }

    /// Waits until `look` finds something. The record's own timers see to it that it does.
    pub fn wait<T>(&self, mut look: impl FnMut(&mut Record<F>) -> Poll<Result<T>>) -> Result<T> {
        let found = self.network.wait(None, |agents, _| {
            agents.cm.records.get_mut(&self.key).map_or(Poll::Ready(Err(reported())), &mut look)
        });
        found.unwrap_or_else(|| Err(reported()))
    }
}

impl<F: Family> Drop for Handle<F> {
    fn drop(&mut self) {
        if self.network.is_ours() {
            self.network.with_cm(|cm, now| cm.release(now, self.key));
        }
    }
}

pub(super) fn reported() -> Error {
    Error::Invalid("the end has been reported already; start again with a new handle".into())
}

impl<F: Family> Network<F> {
    /// Connects a new queue pair to a listener, and waits until it can send.
    ///
    /// If the peer rejects it or is silent, the queue pair is left in the error state.
    pub fn connect(
        &self,
        target: impl Into<Target>,
        qp: &QpControl<F>,
        options: &CmOptions,
    ) -> Result<Connection<F>> {
        self.start_connect(target, qp, options)?.once_established()
    }

    /// [`connect`](Self::connect) without waiting. The connection's events tell the rest.
    pub fn start_connect(
        &self,
        target: impl Into<Target>,
        qp: &QpControl<F>,
        options: &CmOptions,
    ) -> Result<Connection<F>> {
        Handle::start(self, &target.into(), Some(qp), options).map(Connection)
    }

    /// Calls `act` on the CM, and sends what that gave at once: a program may be about to end.
    pub(super) fn with_cm<T>(&self, act: impl FnOnce(&mut Cm<F>, Duration) -> T) -> T {
        self.with(|agents, now| {
            let outcome = act(&mut agents.cm, now);
            agents.send_for_cm();
            outcome
        })
    }
}

/// A connection between two queue pairs. Dropping it disconnects.
///
/// However it ends, its queue pair goes to the error state, so what is posted comes back flushed.
#[derive(Debug)]
pub struct Connection<F: Family>(pub(super) Handle<F>);

impl<F: Family> Connection<F> {
    /// The addresses, the terms and the peer's private data.
    pub fn info(&self) -> ConnectionInfo {
        let info = self.0.look(|record| record.info.clone());
        info.unwrap_or_else(|| ConnectionInfo::new(Default::default(), 0))
    }

    /// False once either end has begun to close it, or it has failed.
    pub fn is_open(&self) -> bool {
        self.0.look(|record| record.is_open()) == Some(true)
    }

    /// The next event, if there is one. Poll the queue pair's completions too, as
    /// [`Ended`](ConnectionEvent::Ended) waits for the last of them.
    pub fn next_event(&self) -> Option<ConnectionEvent> {
        let now = self.0.network.now();
        self.0.network.peek(|agents| {
            agents.cm.check_drain(now, self.0.key);
            let record =
                agents.cm.records.get_mut(&self.0.key).filter(|record| record.has_event())?;
            let event = match mem::take(&mut record.newly_established) {
                true => Some(ConnectionEvent::Established),
                false => record.ending.take().map(ConnectionEvent::Ended),
            };
            record.update_bell();
            event
        })
    }

    /// A descriptor that is readable while there is an event.
    pub fn descriptor(&self) -> Result<BorrowedFd<'_>> {
        self.0.descriptor()
    }

    /// Waits for [`Established`](ConnectionEvent::Established), and takes that event. If the
    /// connection ends first, the error takes the place of [`Ended`](ConnectionEvent::Ended).
    pub fn wait_established(&self) -> Result<()> {
        self.0.wait(|record| {
            let outcome = match record.state {
                _ if mem::take(&mut record.newly_established) => Ok(()),
                State::Established => Ok(()),
                State::Draining | State::Over => {
                    Err(record.ending.take().map_or_else(reported, Error::from))
                }
                _ => return Poll::Pending,
            };
            record.update_bell();
            Poll::Ready(outcome)
        })
    }

    pub(super) fn once_established(self) -> Result<Self> {
        self.wait_established().map(|()| self)
    }

    /// Starts to close it, and returns at once. Sends that have not completed may be lost.
    pub fn disconnect(&self) {
        self.0.network.with_cm(|cm, now| cm.close(now, self.0.key, Ending::Closed));
    }

    /// Waits for [`Ended`](ConnectionEvent::Ended), and calls `poll` now and then meanwhile.
    /// That must poll the queue pair's completions, unless another thread does.
    pub fn wait_ended(&self, timeout: Duration, mut poll: impl FnMut()) -> Result<Ending> {
        let (network, start) = (&self.0.network, self.0.network.now());
        loop {
            poll();
            let waited = network.now().saturating_sub(start);
            let pause = (waited / 4).clamp(Duration::from_millis(1), Duration::from_millis(50));
            match self.next_event() {
                Some(ConnectionEvent::Ended(ending)) => return Ok(ending),
                Some(ConnectionEvent::Established) => continue,
                None if waited >= timeout => break,
                None => network.wait(Some(pause), |_, _| Poll::<()>::Pending),
            };
        }
        Err(Error::Timeout {
            what: format!("the end of the connection to {}", self.info().peer_name()),
            after: timeout,
            cure: "disconnect it, and poll its queue pair's completions",
        })
    }
}
