//! The application's handles on a listener and on its requests.

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use hcakit_verbs::driver::Family;
use hcakit_verbs::{Error, Qkey, QpControl, Qpn, Result};
use hcakit_wire::cm::{Reason, Rej, SidrRep};

use super::connection::Handle;
use super::options::check_private;
use super::passive::Binding;
use super::record::{Bell, Key};
use super::{CmOptions, Connection, ConnectionInfo, Service};
use crate::Network;

impl<F: Family> Network<F> {
    /// Listens for connections. Up to `backlog` requests, at most 4096, wait to be taken, and more
    /// are rejected.
    pub fn listen(&self, service: impl Into<Service>, backlog: usize) -> Result<Listener<F>> {
        Listener::new(self, service.into(), false, backlog)
    }

    /// Listens for peers that [look up](Self::look_up) a datagram service. Its IP ports are apart
    /// from those of connections, as UDP's are from TCP's.
    pub fn listen_for_lookups(
        &self,
        service: impl Into<Service>,
        backlog: usize,
    ) -> Result<Listener<F>> {
        Listener::new(self, service.into(), true, backlog)
    }
}

/// Where requests arrive. Dropping it rejects those that have not been taken.
#[derive(Debug)]
pub struct Listener<F: Family> {
    network: Network<F>,
    service: Service,
    binding: Binding,
    bell: Arc<Bell>,
}

impl<F: Family> Listener<F> {
    fn new(
        network: &Network<F>,
        service: Service,
        datagrams: bool,
        backlog: usize,
    ) -> Result<Self> {
        let (service, binding, bell) =
            network.with_cm(|cm, _| cm.listen(service, datagrams, backlog))?;
        Ok(Self { network: network.clone(), service, binding, bell })
    }

    /// What it listens at, with the port that was chosen for port 0.
    pub fn service(&self) -> Service {
        self.service
    }

    /// The oldest request, if there is one.
    pub fn try_next(&self) -> Option<Request<F>> {
        self.network.peek(|agents| agents.cm.take_request(&self.binding)).map(|it| self.request(it))
    }

    /// Waits for a request. [`Duration::MAX`] is for ever.
    pub fn next(&self, timeout: Duration) -> Result<Request<F>> {
        let taken = self.network.wait(Some(timeout), |agents, _| {
            agents.cm.take_request(&self.binding).map_or(Poll::Pending, Poll::Ready)
        });
        taken.map(|it| self.request(it)).ok_or_else(|| Error::Timeout {
            what: format!("a request to {}", self.service),
            after: timeout,
            cure: "start a client, and check the address and the port that it uses",
        })
    }

    /// A descriptor that is readable while there is a request.
    pub fn descriptor(&self) -> Result<BorrowedFd<'_>> {
        self.network.peek(|agents| {
            let backlog = agents.cm.listeners.get(&self.binding);
            self.bell.descriptor(backlog.is_some_and(|backlog| !backlog.keys.is_empty()))
        })
    }

    fn request(&self, (key, bell, info): (Key, Arc<Bell>, ConnectionInfo)) -> Request<F> {
        Request { handle: Handle { network: self.network.clone(), key, bell }, info }
    }
}

impl<F: Family> Drop for Listener<F> {
    fn drop(&mut self) {
        if self.network.is_ours() {
            self.network.with_cm(|cm, now| cm.stop_listening(now, &self.binding));
        }
    }
}

/// A peer's request, to be answered within a minute. Dropping it rejects it, as does an answer that
/// fails.
#[derive(Debug)]
pub struct Request<F: Family> {
    handle: Handle<F>,
    info: ConnectionInfo,
}

impl<F: Family> Request<F> {
    /// Who asks, on what terms, and with what private data.
    pub fn info(&self) -> &ConnectionInfo {
        &self.info
    }

    /// Connects a new queue pair to the peer's, and waits until it can send.
    pub fn accept(self, qp: &QpControl<F>, options: &CmOptions) -> Result<Connection<F>> {
        self.start_accept(qp, options)?.once_established()
    }

    /// [`accept`](Self::accept) without waiting. The queue pair receives at once, and can send after
    /// [`Established`](super::ConnectionEvent::Established).
    pub fn start_accept(self, qp: &QpControl<F>, options: &CmOptions) -> Result<Connection<F>> {
        self.handle.network.with_cm(|cm, now| cm.accept(now, self.handle.key, qp, options))?;
        Ok(Connection(self.handle))
    }

    /// Answers a lookup with a datagram queue pair, its key and up to 136 bytes of private data.
    pub fn answer(self, qp: Qpn, qkey: Qkey, private_data: &[u8]) -> Result<()> {
        self.handle
            .network
            .with_cm(|cm, now| cm.answer(now, self.handle.key, (qp, qkey), private_data))
    }

    /// Turns it down, with up to 148 bytes of private data, or 136 for a lookup.
    pub fn reject(self, private_data: &[u8]) -> Result<()> {
        let lookup = self.handle.look(|record| record.datagrams) == Some(true);
        check_private(
            private_data,
            if lookup { SidrRep::PRIVATE_BYTES } else { Rej::PRIVATE_BYTES },
        )?;
        let Handle { network, key, .. } = &self.handle;
        network.with_cm(|cm, now| cm.refuse(now, *key, Reason::CONSUMER, private_data.into()));
        Ok(())
    }
}
