//! An InfiniBand port's agent: it answers the subnet's managers, and asks its administrator.

mod administration;
mod groups;
mod paths;
mod relay;

use std::task::Poll;
use std::time::Duration;

use hcakit_verbs::driver::Family;
use hcakit_verbs::{
    Adapter, Completion, Counter, CqHandle, Domain, Error, Gid, Mtu, Result, Route,
};
use hcakit_wire::management::{Class, Mad};

use self::administration::Client;
pub use self::groups::{Group, GroupMember};
use self::relay::{Unexpected, relay};
use crate::{MadAddress, MadPort, NetworkOptions};

#[derive(Debug)]
pub(crate) struct InfinibandAgent<F: Family> {
    adapter: Adapter<F>,
    /// QP0, if the function may have it.
    subnet: Option<MadPort<F>>,
    client: Client,
    /// The count of the port's changes that the client knows of.
    changes: Option<u64>,
    /// The same for QP1.
    partitions: Option<u64>,
    relayed: u64,
    unexpected: u64,
}

/// Takes the lack of a feature for `None`.
fn if_supported<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(Error::Unsupported(_)) => Ok(None),
        outcome => outcome.map(Some),
    }
}

impl<F: Family> InfinibandAgent<F> {
    pub fn new(
        adapter: &Adapter<F>,
        domain: &Domain<F>,
        cq: &CqHandle,
        options: &NetworkOptions,
    ) -> Result<Self> {
        if let Some(pkey) = options.partition {
            Error::check(
                "the partition, without its top bit,",
                pkey.partition().into(),
                1,
                0x7fff,
            )?;
        }
        let subnet = if_supported(MadPort::for_subnet(domain, cq))?;
        if_supported(adapter.announce_connection_manager(true))?;
        let (adapter, client) = (adapter.clone(), Client::new(options.partition));
        let (changes, partitions, relayed, unexpected) = Default::default();
        Ok(Self { adapter, subnet, client, changes, partitions, relayed, unexpected })
    }

    /// Takes a completion of QP0.
    pub fn complete(&mut self, completion: Completion<'_>) {
        let Some(subnet) = &mut self.subnet else { return };
        let Some((from, mad)) = subnet.complete(completion) else { return };
        let request = Some(Mad(mad)).filter(|mad| mad.class().is_subnet()).ok_or(Unexpected);
        match request.and_then(|request| relay(&self.adapter, from, request)) {
            Ok(answer) => {
                self.relayed += 1;
                answer.inspect(|(to, answer)| subnet.send_or_count(to, answer));
            }
            Err(Unexpected) => self.unexpected += 1,
        }
    }

    /// Takes a MAD from QP1 that is not the connection manager's.
    pub fn receive(&mut self, now: Duration, from: MadAddress, mad: Mad, mads: &mut MadPort<F>) {
        let taken = match mad.class() {
            Class::ADMINISTRATION => self.client.receive(now, &from, mad, mads),
            class if class.is_subnet() => false,
            _ => relay(&self.adapter, from, mad).is_ok_and(|answer| {
                self.relayed += 1;
                answer.inspect(|(to, answer)| mads.send_or_count(to, answer));
                true
            }),
        };
        self.unexpected += u64::from(!taken);
    }

    /// Does what is due, and gives the time at which more will be.
    pub fn run(&mut self, now: Duration, mads: &mut MadPort<F>) -> Duration {
        self.follow_port();
        if self.partitions != self.changes {
            self.partitions = self.changes;
            mads.forget_partitions();
        }
        self.client.run(now, mads)
    }

    /// After any change the manager may be a new one, which has renumbered ports and knows no group.
    fn follow_port(&mut self) -> &mut Client {
        let changes = Some(self.adapter.port_changes());
        if changes != self.changes
            && let Ok(port) = self.adapter.port()
        {
            self.changes = changes;
            self.client.start_over(&port);
        }
        &mut self.client
    }

    /// Asks the administrator for a path, unless it is known.
    pub fn resolve(&mut self, now: Duration, peer: Gid) -> Poll<Result<(Route, Mtu)>> {
        self.follow_port().resolve(now, peer)
    }

    pub fn counters(&self) -> Vec<Counter> {
        let own = [("mads_relayed", self.relayed), ("mads_unexpected", self.unexpected)];
        let subnet = self.subnet.iter().flat_map(MadPort::counters);
        let own = own.into_iter().chain(self.client.counters());
        own.map(|(name, value)| Counter { name, value }).chain(subnet).collect()
    }
}

impl<F: Family> Drop for InfinibandAgent<F> {
    fn drop(&mut self) {
        // An adapter that refuses has failed, or never had the bit.
        let _ = self.adapter.announce_connection_manager(false);
    }
}
