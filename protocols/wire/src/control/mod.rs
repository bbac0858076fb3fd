//! What a host must speak to be found on an Ethernet: ARP (RFC 826), neighbour discovery (RFC 4861),
//! echoes (RFC 792 and 4443), IGMP (RFC 2236 and 3376) and MLD (RFC 2710 and 3810).
//!
//! Each message has one form for both IP versions, and its addresses choose between them.

mod emit;
mod parse;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

pub use self::parse::Unusable;
use crate::MacAddr;
use crate::net::checksum;

/// The EtherType of ARP.
pub const ETHER_TYPE_ARP: u16 = 0x0806;
/// The IP protocol number of ICMP.
pub const PROTOCOL_ICMP: u8 = 1;
/// The IP protocol number of IGMP.
pub const PROTOCOL_IGMP: u8 = 2;
/// The IP protocol number of ICMPv6.
pub const PROTOCOL_ICMPV6: u8 = 58;
/// The group of every IPv4 host on a link.
pub const ALL_HOSTS: IpAddr = IpAddr::V4(Ipv4Addr::new(224, 0, 0, 1));
/// The group of every IPv6 host on a link.
pub const ALL_NODES: IpAddr = IpAddr::V6(Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1));

/// Ethernet and IPv4, and the lengths of their addresses.
const ARP_KINDS: [u8; 6] = [0, 1, 8, 0, 6, 4];
const HOP_BY_HOP: u8 = 0;
/// No router has passed on a packet that still has it.
const ON_LINK: u8 = 255;
const SOURCE_MAC_OPTION: u8 = 1;
const TARGET_MAC_OPTION: u8 = 2;
const SOLICITED: u8 = 0x40;
const OVERRIDE: u8 = 0x20;

/// The first byte of each message.
mod kind {
    pub const ARP_REQUEST: u8 = 1;
    pub const ARP_REPLY: u8 = 2;
    pub const ECHO_REPLY: u8 = 0;
    pub const ECHO: u8 = 8;
    pub const IGMP_QUERY: u8 = 0x11;
    pub const IGMP1_REPORT: u8 = 0x12;
    pub const IGMP2_REPORT: u8 = 0x16;
    pub const IGMP2_LEAVE: u8 = 0x17;
    pub const IGMP3_REPORT: u8 = 0x22;
    pub const ECHO6: u8 = 128;
    pub const ECHO6_REPLY: u8 = 129;
    pub const MLD_QUERY: u8 = 130;
    pub const MLD1_REPORT: u8 = 131;
    pub const MLD1_DONE: u8 = 132;
    pub const SOLICITATION: u8 = 135;
    pub const ADVERTISEMENT: u8 = 136;
    pub const MLD2_REPORT: u8 = 143;
}

/// Whom a message is from and for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Envelope {
    /// The sender.
    pub source: Station,
    /// The receiver, of the same IP version.
    pub destination: Station,
    /// The VLAN's id, or 0 for none.
    pub vlan: u16,
}

/// A host or a group, at both layers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Station {
    /// Its Ethernet address.
    pub mac: MacAddr,
    /// Its IP address.
    pub ip: IpAddr,
}

impl Station {
    /// An IP multicast group. Any other address is reached by broadcast.
    pub fn group(ip: IpAddr) -> Self {
        Self { mac: MacAddr::of_group(ip).unwrap_or(MacAddr::BROADCAST), ip }
    }

    /// Where to ask who has `target`: everyone, or its solicited-node group.
    pub fn asked_about(target: IpAddr) -> Self {
        const SOLICITED_NODE: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 1, 0xff00, 0);
        Self::group(match target {
            IpAddr::V4(_) => target,
            IpAddr::V6(ip) => (SOLICITED_NODE | ip & Ipv6Addr::from_bits(0xff_ffff)).into(),
        })
    }
}

/// The generations of the group protocols, oldest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Dialect {
    /// IGMPv1, which cannot leave.
    First,
    /// IGMPv2 and MLDv1.
    Plain,
    /// IGMPv3 and MLDv2.
    Records,
}

/// What a report says, as the type of its record. All are for every source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Interest {
    /// The host is still a member.
    Stays = 2,
    /// It has left.
    Leaves = 3,
    /// It has joined.
    Joins = 4,
}

/// A message that a host acts on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Heard<'a> {
    /// The sender asks who has this address.
    Question(IpAddr),
    /// Says who has an address.
    Answer {
        /// The address and its owner.
        owner: Station,
        /// Whether it replaces another that is known.
        overrides: bool,
    },
    /// A ping, from its identifier on.
    Echo(&'a [u8]),
    /// A router asks for the members of a group.
    Query {
        /// The group, or `None` for all.
        group: Option<IpAddr>,
        /// How soon it wants to know.
        within: Duration,
        /// What it speaks.
        dialect: Dialect,
    },
}

/// A message that a host sends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Said<'a> {
    /// Asks who has this address.
    Question(IpAddr),
    /// Says that the source has its address.
    Answer,
    /// Answers a ping with its body.
    EchoReply(&'a [u8]),
    /// Reports on a group. The destination is [`Dialect::listeners`].
    Report(IpAddr, Interest, Dialect),
}

impl Dialect {
    /// Where a report goes, if it can be made at all.
    pub fn listeners(self, group: IpAddr, interest: Interest) -> Option<Station> {
        let routers = |last: u8| match group {
            IpAddr::V4(_) => IpAddr::from([224, 0, 0, last]),
            IpAddr::V6(_) => IpAddr::from([0xff02, 0, 0, 0, 0, 0, 0, last.into()]),
        };
        Some(Station::group(match (self, interest) {
            (Self::Records, _) => routers(22),
            (Self::Plain, Interest::Leaves) => routers(2),
            (Self::First, Interest::Leaves) => return None,
            _ => group,
        }))
    }
}

/// A message's checksum, which on IPv6 covers the addresses too.
fn message_checksum(source: IpAddr, destination: IpAddr, message: &[u8]) -> u16 {
    let (IpAddr::V6(source), IpAddr::V6(destination)) = (source, destination) else {
        return checksum(&[message]);
    };
    let rest = [message.len() as u32, PROTOCOL_ICMPV6.into()].map(u32::to_be_bytes);
    checksum(&[&source.octets(), &destination.octets(), rest.as_flattened(), message])
}
