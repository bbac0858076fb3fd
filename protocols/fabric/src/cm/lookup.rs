//! Finding the queue pair of a datagram service: service id resolution, or SIDR.

use std::os::fd::BorrowedFd;
use std::task::Poll;

use hcakit_verbs::driver::Family;
use hcakit_verbs::{Error, Mtu, Qkey, Qpn, Result, Route};

use super::connection::{Handle, reported};
use super::record::{Record, State};
use super::{CmOptions, Target};
use crate::Network;

/// All that [`Domain::destination`](hcakit_verbs::Domain::destination) needs to reach a service.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DatagramService {
    /// The way to its port.
    pub route: Route,
    /// Its queue pair.
    pub qp: Qpn,
    /// The key that datagrams must carry.
    pub qkey: Qkey,
    /// The longest datagram, as far as this end knows.
    pub mtu: Mtu,
    /// Its private data, padded with zeros.
    pub private_data: Vec<u8>,
}

impl<F: Family> Network<F> {
    /// Asks a peer which queue pair gives a datagram service. The question holds 180 bytes of private
    /// data to an IP port, and 216 to a service id.
    pub fn look_up(
        &self,
        target: impl Into<Target>,
        options: &CmOptions,
    ) -> Result<DatagramService> {
        self.start_look_up(target, options)?.0.wait(outcome)
    }

    /// [`look_up`](Self::look_up) without waiting.
    pub fn start_look_up(
        &self,
        target: impl Into<Target>,
        options: &CmOptions,
    ) -> Result<Lookup<F>> {
        Handle::start(self, &target.into(), None, options).map(Lookup)
    }
}

/// A question about a datagram service. Dropping it stops asking.
#[derive(Debug)]
pub struct Lookup<F: Family>(Handle<F>);

impl<F: Family> Lookup<F> {
    /// The answer, once.
    pub fn poll(&self) -> Poll<Result<DatagramService>> {
        self.0.look(outcome).unwrap_or_else(|| Poll::Ready(Err(reported())))
    }

    /// A descriptor that is readable while the answer is there.
    pub fn descriptor(&self) -> Result<BorrowedFd<'_>> {
        self.0.descriptor()
    }
}

fn outcome<F: Family>(record: &mut Record<F>) -> Poll<Result<DatagramService>> {
    if record.state != State::Over {
        return Poll::Pending;
    }
    let ending = record.ending.take();
    record.update_bell();
    Poll::Ready(record.found.take().ok_or_else(|| ending.map_or_else(reported, Error::from)))
}
