//! What an application says about its place in the network.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use hcakit_verbs::{Error, LocalAddress, Pkey, Result};

/// How a port joins its network.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NetworkOptions {
    /// The IP addresses of an Ethernet port, beside its link-local one.
    pub addresses: Vec<HostAddress>,
    /// The routers for peers outside those addresses' prefixes: at most one for each IP version.
    pub gateways: Vec<IpAddr>,
    /// How the packets of connections are marked.
    pub traffic: Traffic,
    /// The InfiniBand partition of paths and new groups. With none, the subnet manager picks one.
    pub partition: Option<Pkey>,
}

/// How packets are marked for the switches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Traffic {
    /// The differentiated services code point, from 0 to 63.
    pub dscp: u8,
    /// The priority in a VLAN tag, from 0 to 7. On InfiniBand the subnet manager chooses.
    pub priority: u8,
    /// Whether a congested switch may mark a packet instead of dropping it, as by default.
    pub ecn: bool,
}

impl Default for Traffic {
    fn default() -> Self {
        Self { dscp: 0, priority: 0, ecn: true }
    }
}

impl Traffic {
    pub(crate) fn check(self) -> Result<()> {
        Error::check("the DSCP", self.dscp.into(), 0, 63)?;
        Error::check("the priority", self.priority.into(), 0, 7)
    }
}

/// An IP address of a port, with its subnet. As text it is `IP[/PREFIX][@VLAN]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HostAddress {
    /// The address.
    pub ip: IpAddr,
    /// How many leading bits it shares with the hosts that are reached without a router.
    pub prefix: u8,
    /// The VLAN that it is on.
    pub vlan: Option<u16>,
}

impl HostAddress {
    /// Whether `peer` is in its subnet.
    pub fn covers(&self, peer: IpAddr) -> bool {
        let shared = match (self.ip, peer) {
            (IpAddr::V4(own), IpAddr::V4(peer)) => (own.to_bits() ^ peer.to_bits()).leading_zeros(),
            (IpAddr::V6(own), IpAddr::V6(peer)) => (own.to_bits() ^ peer.to_bits()).leading_zeros(),
            _ => return false,
        };
        shared >= self.prefix.into()
    }

    pub(crate) fn checked(self) -> Result<Self> {
        let ip = self.ip.to_canonical();
        let bits = if ip.is_ipv4() { 32 } else { 128 };
        Error::check("the prefix's length", self.prefix.into(), 0, bits)?;
        Error::check("the VLAN", self.vlan.unwrap_or(0).into(), 0, 4094)?;
        Ok(Self { ip, ..self })
    }
}

/// With no VLAN, and the usual prefix: 24 bits for IPv4 and 64 for IPv6.
impl From<IpAddr> for HostAddress {
    fn from(ip: IpAddr) -> Self {
        let ip = ip.to_canonical();
        Self { ip, prefix: if ip.is_ipv4() { 24 } else { 64 }, vlan: None }
    }
}

impl From<HostAddress> for LocalAddress {
    fn from(HostAddress { ip, vlan, .. }: HostAddress) -> Self {
        Self { ip, vlan }
    }
}

impl FromStr for HostAddress {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        fn suffix<T: FromStr>(text: &str, mark: char) -> Option<(&str, Option<T>)> {
            let Some((rest, number)) = text.split_once(mark) else { return Some((text, None)) };
            Some((rest, Some(number.trim().parse().ok()?)))
        }
        let parse = || {
            let (rest, vlan) = suffix(text, '@')?;
            let (ip, prefix) = suffix(rest, '/')?;
            let ip = ip.trim();
            let ip = ip.strip_prefix('[').and_then(|ip| ip.strip_suffix(']')).unwrap_or(ip);
            let usual = Self::from(ip.parse::<IpAddr>().ok()?);
            Some(Self { prefix: prefix.unwrap_or(usual.prefix), vlan, ..usual })
        };
        let address = parse().ok_or_else(|| {
            let shown: String = text.chars().take(64).collect();
            Error::Invalid(format!(
                "{shown:?} is no address; give IP[/PREFIX][@VLAN], as 10.0.0.1/24 or fd00::1/64@7"
            ))
        });
        address?.checked()
    }
}

impl fmt::Display for HostAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.ip, self.prefix)?;
        self.vlan.map_or(Ok(()), |vlan| write!(f, "@{vlan}"))
    }
}
