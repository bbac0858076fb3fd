//! Reading a frame.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use zerocopy::FromBytes;

use super::{
    ARP_KINDS, Dialect, ETHER_TYPE_ARP, Envelope, HOP_BY_HOP, Heard, ON_LINK, OVERRIDE,
    PROTOCOL_ICMP, PROTOCOL_ICMPV6, PROTOCOL_IGMP, SOURCE_MAC_OPTION, Station, TARGET_MAC_OPTION,
    kind, message_checksum,
};
use crate::MacAddr;
use crate::net::{Ethernet, Ipv4, Ipv6, checksum, ether_type};

/// Why a frame holds nothing to act on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unusable {
    /// It breaks its protocol's rules.
    Malformed,
    /// It is some other message, or a fragment.
    Other,
}

type Parsed<'a> = Result<Heard<'a>, Unusable>;

fn require(rule: bool) -> Result<(), Unusable> {
    rule.then_some(()).ok_or(Unusable::Malformed)
}

fn bytes<const N: usize>(message: &[u8], at: usize) -> Result<[u8; N], Unusable> {
    message.get(at..).and_then(<[u8]>::first_chunk).copied().ok_or(Unusable::Malformed)
}

fn is_host(mac: MacAddr) -> bool {
    !mac.is_multicast() && mac != MacAddr::default()
}

impl Envelope {
    /// Reads a frame, and checks its lengths and checksums. A question's source has the MAC address
    /// that the question itself gives.
    pub fn parse(frame: &[u8]) -> Result<(Self, Heard<'_>), Unusable> {
        let (header, packet) = Ethernet::parse(frame).ok_or(Unusable::Malformed)?;
        let [source, destination] = [header.source, header.destination]
            .map(|mac| Station { mac, ip: Ipv4Addr::UNSPECIFIED.into() });
        let mut envelope = Self { source, destination, vlan: header.vlan.unwrap_or(0) & 0xfff };
        let heard = match header.ether_type {
            ETHER_TYPE_ARP => envelope.arp(packet),
            ether_type::IPV4 => envelope.ipv4(packet),
            ether_type::IPV6 => envelope.ipv6(packet),
            _ => Err(Unusable::Other),
        }?;
        let Station { mac, ip } = envelope.source;
        require(is_host(mac) && !ip.is_multicast() && ip != Ipv4Addr::BROADCAST)?;
        Ok((envelope, heard))
    }

    fn arp(&mut self, packet: &[u8]) -> Parsed<'static> {
        require(bytes(packet, 0)? == ARP_KINDS)?;
        self.source =
            Station { mac: MacAddr(bytes(packet, 8)?), ip: bytes::<4>(packet, 14)?.into() };
        self.destination.ip = bytes::<4>(packet, 24)?.into();
        match bytes(packet, 6)? {
            [0, kind::ARP_REQUEST] => Ok(Heard::Question(self.destination.ip)),
            [0, kind::ARP_REPLY] => Ok(Heard::Answer { owner: self.source, overrides: true }),
            _ => Err(Unusable::Other),
        }
    }

    /// Notes the addresses, and checks the message between them.
    fn enclose(&mut self, [from, to]: [IpAddr; 2], message: &[u8]) -> Result<(), Unusable> {
        (self.source.ip, self.destination.ip) = (from, to);
        require(message.len() >= 8 && message_checksum(from, to, message) == 0)
    }

    fn ipv4<'a>(&mut self, packet: &'a [u8]) -> Parsed<'a> {
        let (header, _) = Ipv4::ref_from_prefix(packet).map_err(|_| Unusable::Malformed)?;
        let start = usize::from(header.version_length & 0xf) * 4;
        let message = packet.get(start..header.total_length.get().into());
        let message = message.ok_or(Unusable::Malformed)?;
        require(header.version_length >> 4 == 4 && start >= size_of::<Ipv4>())?;
        require(checksum(&[&packet[..start]]) == 0)?;
        if header.is_fragment() || ![PROTOCOL_ICMP, PROTOCOL_IGMP].contains(&header.protocol) {
            return Err(Unusable::Other);
        }
        self.enclose([header.source, header.destination].map(IpAddr::from), message)?;
        match (header.protocol, message[0], message[1]) {
            (PROTOCOL_ICMP, kind::ECHO, 0) => Ok(Heard::Echo(&message[4..])),
            (PROTOCOL_IGMP, kind::IGMP_QUERY, code) => {
                let (dialect, tenths) = match (message.len(), code.into()) {
                    (8, 0) => (Dialect::First, 100),
                    (8, code) => (Dialect::Plain, code),
                    (12.., code) => (Dialect::Records, floating(code, 4)),
                    _ => return Err(Unusable::Malformed),
                };
                query(bytes::<4>(message, 4)?.into(), tenths * 100, dialect)
            }
            _ => Err(Unusable::Other),
        }
    }

    fn ipv6<'a>(&mut self, packet: &'a [u8]) -> Parsed<'a> {
        let (header, rest) = Ipv6::ref_from_prefix(packet).map_err(|_| Unusable::Malformed)?;
        let mut message = rest.get(..header.payload_length.get().into());
        let mut protocol = header.next_header;
        if let (HOP_BY_HOP, Some(options @ &[next, len, ..])) = (protocol, message) {
            (protocol, message) = (next, options.get(8 + 8 * usize::from(len)..));
        }
        let message = message.ok_or(Unusable::Malformed)?;
        let source = Ipv6Addr::from(header.source);
        require(header.version_class_flow.get() >> 28 == 6 && source.to_ipv4_mapped().is_none())?;
        if protocol != PROTOCOL_ICMPV6 {
            return Err(Unusable::Other);
        }
        self.enclose([header.source, header.destination].map(IpAddr::from), message)?;
        let subject = || bytes::<16>(message, 8).map(IpAddr::from);
        let neighbour = |option| {
            let target = subject()?;
            require(header.hop_limit == ON_LINK && !target.is_multicast())?;
            mac_option(&message[24..], option).map(|mac| (target, mac))
        };
        match (message[0], message[1]) {
            (kind::ECHO6, 0) => Ok(Heard::Echo(&message[4..])),
            (kind::SOLICITATION, 0) => {
                let (target, mac) = neighbour(SOURCE_MAC_OPTION)?;
                self.source.mac = mac.unwrap_or(self.source.mac);
                Ok(Heard::Question(target))
            }
            (kind::ADVERTISEMENT, 0) => {
                let (ip, mac) = neighbour(TARGET_MAC_OPTION)?;
                let owner = Station { mac: mac.ok_or(Unusable::Other)?, ip };
                Ok(Heard::Answer { owner, overrides: message[4] & OVERRIDE != 0 })
            }
            (kind::MLD_QUERY, _) => {
                require(header.hop_limit == 1 && source.is_unicast_link_local())?;
                let code = u16::from_be_bytes(bytes(message, 4)?).into();
                match message.len() {
                    24 => query(subject()?, code, Dialect::Plain),
                    28.. => query(subject()?, floating(code, 12), Dialect::Records),
                    _ => Err(Unusable::Malformed),
                }
            }
            _ => Err(Unusable::Other),
        }
    }
}

/// A query's delay, which with its top bit set is three bits of exponent and a mantissa.
fn floating(code: u64, mantissa_bits: u32) -> u64 {
    let one = 1 << mantissa_bits;
    if code < 8 * one { code } else { (code % one + one) << (code / one % 8 + 3) }
}

fn query(group: IpAddr, milliseconds: u64, dialect: Dialect) -> Parsed<'static> {
    require(group.is_multicast() || group.is_unspecified())?;
    let group = group.is_multicast().then_some(group);
    Ok(Heard::Query { group, within: Duration::from_millis(milliseconds), dialect })
}

fn mac_option(mut options: &[u8], wanted: u8) -> Result<Option<MacAddr>, Unusable> {
    let mut found = None;
    while !options.is_empty() {
        let [kind, len] = bytes(options, 0)?;
        require(len != 0)?;
        if kind == wanted {
            let mac = MacAddr(bytes(options, 2)?);
            require(is_host(mac))?;
            found = Some(mac);
        }
        options = options.get(8 * usize::from(len)..).ok_or(Unusable::Malformed)?;
    }
    Ok(found)
}
