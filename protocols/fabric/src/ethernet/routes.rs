//! The port's addresses and gateways, and which of them lead to a peer.

use std::net::{IpAddr, Ipv4Addr};

use hcakit_verbs::{Error, Gid, MacAddr, Result};

use crate::HostAddress;

/// An address on a VLAN, whose id is 0 for none.
pub(super) type Scoped = (u16, IpAddr);

impl HostAddress {
    pub(super) fn vlan_id(&self) -> u16 {
        self.vlan.unwrap_or(0)
    }
}

fn is_link_local(ip: IpAddr) -> bool {
    matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local())
}

pub(super) struct Routes {
    /// The link-local one is first. The adapter's table of GIDs bounds them.
    addresses: Vec<HostAddress>,
    gateways: Vec<IpAddr>,
}

impl Routes {
    pub fn new(mac: MacAddr) -> Self {
        Self { addresses: vec![Gid::link_local(mac).to_ip().into()], gateways: Vec::new() }
    }

    pub fn link_local(&self) -> HostAddress {
        self.addresses[0]
    }

    pub fn addresses(&self) -> &[HostAddress] {
        &self.addresses
    }

    pub fn add_address(&mut self, address: HostAddress) {
        match self.addresses.iter_mut().find(|own| own.ip == address.ip) {
            Some(own) => *own = address,
            None => self.addresses.push(address),
        }
    }

    pub fn add_gateway(&mut self, gateway: IpAddr) -> Result<()> {
        let gateway = gateway.to_canonical();
        let same_version = |other: &IpAddr| other.is_ipv4() == gateway.is_ipv4();
        let fault = if self.gateways.iter().any(|other| same_version(other) && *other != gateway) {
            "is the second of its IP version; give one"
        } else if self.find(gateway).is_some() {
            "is the port's own address; give the router's"
        } else if gateway.is_multicast() || self.towards_gateway(gateway).is_none() {
            "is in none of the port's subnets; add an address there, or check its prefix"
        } else {
            self.gateways.push(gateway);
            return Ok(());
        };
        Err(Error::Invalid(format!("the gateway {gateway} {fault}")))
    }

    pub fn find(&self, ip: IpAddr) -> Option<HostAddress> {
        self.addresses.iter().copied().find(|own| own.ip == ip)
    }

    /// The link-local address is on every VLAN that another is on.
    pub fn owns(&self, (vlan, ip): Scoped) -> bool {
        let link_local = ip == self.link_local().ip;
        self.addresses.iter().any(|own| own.vlan_id() == vlan && (own.ip == ip || link_local))
    }

    /// The first address of `other`'s version that can cross a router.
    pub fn routable(&self, other: IpAddr) -> Option<HostAddress> {
        let usable = |own: &HostAddress| own.ip.is_ipv4() == other.is_ipv4();
        self.addresses.iter().copied().find(|own| usable(own) && !is_link_local(own.ip))
    }

    /// The first of the addresses with the longest prefix that has `peer`.
    fn beside(&self, peer: IpAddr) -> Option<HostAddress> {
        let near = self.addresses.iter().rev().filter(|own| own.covers(peer));
        near.max_by_key(|own| own.prefix).copied()
    }

    fn towards_gateway(&self, gateway: IpAddr) -> Option<HostAddress> {
        if is_link_local(gateway) { self.routable(gateway) } else { self.beside(gateway) }
    }

    /// The address to send to `peer` from, and the next hop.
    pub fn choose(&self, peer: IpAddr, source: Option<IpAddr>) -> Result<(HostAddress, IpAddr)> {
        if peer.is_unspecified() || peer.is_loopback() || peer == Ipv4Addr::BROADCAST {
            return Err(Error::Invalid(format!("{peer} is no peer's address; give its port's")));
        }
        let gateway = self.gateways.iter().copied().find(|each| each.is_ipv4() == peer.is_ipv4());
        let own = match source.filter(|source| !source.is_unspecified()) {
            Some(source) => self.find(source).filter(|own| own.ip.is_ipv4() == peer.is_ipv4()),
            None if peer.is_multicast() => {
                self.routable(peer).or(peer.is_ipv6().then(|| self.link_local()))
            }
            None => (self.find(peer).or_else(|| self.beside(peer)))
                .or_else(|| self.towards_gateway(gateway?))
                .or_else(|| self.routable(peer)),
        };
        let own = own.ok_or_else(|| {
            let version = if peer.is_ipv4() { "IPv4 address" } else { "IPv6 address" };
            let source = source.map_or(version.into(), |source| format!("address {source}"));
            Error::Invalid(format!("the port has no {source} to reach {peer} from; add one"))
        })?;
        let on_link = |ip| {
            is_link_local(ip)
                || self.addresses.iter().any(|each| each.vlan == own.vlan && each.covers(ip))
        };
        if peer.is_multicast() || on_link(peer) {
            return Ok((own, peer));
        }
        let gateway = gateway.filter(|gateway| on_link(*gateway) && !is_link_local(own.ip));
        gateway.map(|gateway| (own, gateway)).ok_or_else(|| {
            Error::Invalid(format!(
                "{peer} is outside the subnet of {own}; give a gateway, or check the prefix"
            ))
        })
    }
}
