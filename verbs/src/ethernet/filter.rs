//! Which frames a steering rule takes.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use hcakit_wire::control::{PROTOCOL_ICMP, PROTOCOL_ICMPV6, PROTOCOL_IGMP};
use hcakit_wire::net::{PROTOCOL_UDP, ROCE_PORT, ether_type};

use crate::{Error, MacAddr, Result};

/// The IP protocols that a [`Filter`] can name, with their numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Protocol {
    /// ICMP, on IPv4.
    Icmp = PROTOCOL_ICMP,
    /// IGMP.
    Igmp = PROTOCOL_IGMP,
    /// ICMPv6, which includes neighbour discovery and MLD.
    Icmpv6 = PROTOCOL_ICMPV6,
    /// TCP.
    Tcp = 6,
    /// UDP.
    Udp = PROTOCOL_UDP,
}

/// The frames that have all of these values. A field that is `None` matches anything.
///
/// The port lets in its own address, broadcasts, and each MAC address or multicast group that a
/// filter names. Other frames arrive only while some filter is [`promiscuous`](Self::promiscuous).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Filter {
    /// The destination MAC address.
    pub destination_mac: Option<MacAddr>,
    /// The id in the first VLAN tag.
    pub vlan: Option<u16>,
    /// The type that follows any tags. An IP address implies it.
    pub ether_type: Option<u16>,
    /// The IP source.
    pub source_ip: Option<IpAddr>,
    /// The IP destination.
    pub destination_ip: Option<IpAddr>,
    /// The IP protocol.
    pub protocol: Option<Protocol>,
    /// The transport's source port.
    pub source_port: Option<u16>,
    /// The transport's destination port.
    pub destination_port: Option<u16>,
    /// Makes the port let in frames to any address, for every rule. A virtual function's physical
    /// function may ignore it.
    pub promiscuous: bool,
}

fn ether_type_of(ip: IpAddr) -> u16 {
    if ip.is_ipv4() { ether_type::IPV4 } else { ether_type::IPV6 }
}

impl Filter {
    /// How many fields a filter can name.
    pub const FIELDS: u32 = 8;

    /// Every frame on the link that no other rule takes.
    pub fn everything() -> Self {
        Self { promiscuous: true, ..Self::default() }
    }

    /// UDP to an address or a multicast group. As with a socket, `0.0.0.0` and `::` are any address
    /// of their kind, and port 0 is any port.
    pub fn udp(to: SocketAddr) -> Self {
        let ip = to.ip().to_canonical();
        Self {
            ether_type: Some(ether_type_of(ip)),
            destination_ip: Some(ip).filter(|ip| !ip.is_unspecified()),
            protocol: Some(Protocol::Udp),
            destination_port: Some(to.port()).filter(|port| *port != 0),
            ..Self::default()
        }
    }

    /// Everything that is sent to a multicast group. Switches pass it on once the port has
    /// subscribed to it.
    pub fn multicast(group: IpAddr) -> Self {
        Self { destination_ip: Some(group), ..Self::default() }
    }

    /// The fields that it names, in words.
    fn terms(&self) -> impl Iterator<Item = String> {
        let terms: [_; Self::FIELDS as usize] = [
            self.destination_mac.map(|mac| format!("destination MAC {mac}")),
            self.vlan.map(|id| format!("VLAN {id}")),
            self.ether_type.map(|kind| format!("EtherType {kind:#06x}")),
            self.source_ip.map(|ip| format!("source {ip}")),
            self.destination_ip.map(|ip| format!("destination {ip}")),
            self.protocol.map(|protocol| format!("{protocol:?}").to_uppercase()),
            self.source_port.map(|port| format!("source port {port}")),
            self.destination_port.map(|port| format!("destination port {port}")),
        ];
        terms.into_iter().flatten()
    }

    /// How many fields it names. Of two rules that match a frame, the one with more takes it.
    pub fn specificity(&self) -> u32 {
        self.terms().count() as u32
    }

    /// The address that its frames are sent to, if it names one or a group.
    pub fn addressee(&self) -> Option<MacAddr> {
        self.destination_mac.or(match self.destination_ip {
            Some(IpAddr::V4(Ipv4Addr::BROADCAST)) => Some(MacAddr::BROADCAST),
            ip => ip.and_then(MacAddr::of_group),
        })
    }

    /// The filter with what it implies filled in, unless no frame could match it.
    pub fn completed(&self) -> Result<Self> {
        let never = |why: &str| Err(Error::Invalid(format!("no frame can match {self}: {why}")));
        let [source_ip, destination_ip] =
            [self.source_ip, self.destination_ip].map(|ip| ip.map(|ip| ip.to_canonical()));
        let implied = [source_ip, destination_ip].map(|ip| ip.map(ether_type_of));
        let mut types = implied.into_iter().chain([self.ether_type]).flatten();
        let ether_type = types.next();
        let is_ip = matches!(ether_type, None | Some(ether_type::IPV4 | ether_type::IPV6));

        Error::check("the VLAN", self.vlan.unwrap_or(0).into(), 0, 4094)?;
        if types.any(|kind| Some(kind) != ether_type) {
            return never("its addresses and its EtherType must be all IPv4 or all IPv6");
        }
        if ether_type == Some(ether_type::VLAN) {
            return never("the EtherType is the one after the tag; name the VLAN instead");
        }
        if self.protocol.is_some() && !is_ip {
            return never("IP protocols need the EtherType of IPv4 or IPv6, or none");
        }
        match (self.protocol, self.source_port.or(self.destination_port)) {
            (None | Some(Protocol::Icmp | Protocol::Igmp | Protocol::Icmpv6), Some(_)) => {
                never("a port needs a protocol; choose TCP or UDP")
            }
            (Some(Protocol::Udp), _) if self.destination_port == Some(ROCE_PORT) => {
                never("that port is RoCE's, whose packets go to queue pairs")
            }
            _ => Ok(Self { source_ip, destination_ip, ether_type, ..*self }),
        }
    }
}

impl fmt::Display for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.terms().collect::<Vec<_>>().join(", ").as_str() {
            "" => f.write_str("[any frame]"),
            terms => write!(f, "[{terms}]"),
        }
    }
}
