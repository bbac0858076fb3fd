//! An Ethernet port's agent.

use std::net::IpAddr;
use std::task::Poll;
use std::time::Duration;

use hcakit_verbs::driver::Family;
use hcakit_verbs::{Adapter, Completion, Counter, CqHandle, Domain, Error, Mtu, Result, Route};

use crate::NetworkOptions;

pub(crate) struct EthernetAgent<F: Family>(Adapter<F>);

impl<F: Family> EthernetAgent<F> {
    pub fn new(
        adapter: &Adapter<F>,
        _: &Domain<F>,
        _: &CqHandle,
        options: &NetworkOptions,
    ) -> Result<Self> {
        options.addresses.iter().try_for_each(|own| adapter.add_address(own.checked()?))?;
        Ok(Self(adapter.clone()))
    }

    pub fn complete(&mut self, _: Duration, _: Completion<'_>) {}

    pub fn run(&mut self, _: Duration) -> Duration {
        Duration::MAX
    }

    pub fn resolve(
        &mut self,
        _: Duration,
        peer: IpAddr,
        _: Option<IpAddr>,
    ) -> Poll<Result<(Route, Mtu)>> {
        Poll::Ready(Err(Error::Unsupported(format!("finding {peer} from {}", self.0.info().name))))
    }

    pub fn counters(&self) -> Vec<Counter> {
        Vec::new()
    }
}
