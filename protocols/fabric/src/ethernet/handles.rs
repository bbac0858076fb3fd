//! What applications ask of the Ethernet agent.

use std::net::IpAddr;

use hcakit_verbs::driver::Family;
use hcakit_verbs::{Error, Result};

use super::EthernetAgent;
use super::routes::Scoped;
use crate::agents::Link;
use crate::{HostAddress, Network};

/// The port's place in an IP multicast group, from [`Network::subscribe`]. Dropping it leaves.
#[derive(Debug)]
#[must_use = "dropping it leaves the group"]
pub struct Subscription<F: Family> {
    group: Scoped,
    network: Network<F>,
}

impl<F: Family> Network<F> {
    /// An Ethernet port's IP addresses, from its link-local one on. InfiniBand has none.
    pub fn addresses(&self) -> Vec<HostAddress> {
        self.on_ethernet(|agent| Ok(agent.routes.addresses().to_vec())).unwrap_or_default()
    }

    /// Gives an Ethernet port another address, announces it and answers for it.
    pub fn add_address(&self, address: impl Into<HostAddress>) -> Result<()> {
        self.on_ethernet(|agent| agent.add_address(address.into()))
    }

    /// Asks switches and routers for an IP multicast group, by IGMP or MLD, on the VLAN of the
    /// address `from`. `None` takes the port's first address of the group's IP version.
    ///
    /// The group's packets still need a steering rule, or a datagram queue pair that has joined.
    pub fn subscribe(&self, group: IpAddr, from: Option<IpAddr>) -> Result<Subscription<F>> {
        let ip = group.to_canonical();
        if !ip.is_multicast() {
            return Err(Error::Invalid(format!(
                "{ip} is no multicast group; give one in 224.0.0.0/4 or ff00::/8"
            )));
        }
        let group = self.on_ethernet(|agent| {
            let (own, _) = agent.routes.choose(ip, from.map(|from| from.to_canonical()))?;
            agent.join(own, ip).map(|()| (own.vlan_id(), ip))
        })?;
        Ok(Subscription { group, network: self.clone() })
    }

    fn on_ethernet<T>(&self, act: impl FnOnce(&mut EthernetAgent<F>) -> Result<T>) -> Result<T> {
        self.with(|agents, now| match &mut agents.link {
            Link::Ethernet(agent) => act(agent).inspect(|_| _ = agent.run(now)),
            _ => Err(Error::Unsupported("IP on an InfiniBand port, whose peers have GIDs".into())),
        })
    }
}

impl<F: Family> Drop for Subscription<F> {
    fn drop(&mut self) {
        if self.network.is_ours() {
            // It was made on Ethernet, so this cannot fail.
            let _ = self.network.on_ethernet(|agent| {
                agent.leave(self.group);
                Ok(())
            });
        }
    }
}
