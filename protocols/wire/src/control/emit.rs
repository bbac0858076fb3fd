//! Writing a frame.

use std::net::IpAddr;

use zerocopy::IntoBytes;

use super::{
    ARP_KINDS, Dialect, ETHER_TYPE_ARP, Envelope, HOP_BY_HOP, Interest, ON_LINK, OVERRIDE,
    PROTOCOL_ICMP, PROTOCOL_ICMPV6, PROTOCOL_IGMP, SOLICITED, SOURCE_MAC_OPTION, Said,
    TARGET_MAC_OPTION, kind, message_checksum,
};
use crate::net::{Ethernet, Ipv4, Ipv6, checksum, ether_type};
use crate::{Gid, MacAddr};

const SHORTEST_FRAME: usize = 60;
const USUAL_HOPS: u8 = 64;
/// IPv4's option that makes routers look at a packet.
const ROUTER_ALERT: &[u8] = &[0x94, 4, 0, 0];
/// The same as an IPv6 extension header, padded.
const ROUTER_ALERT6: &[u8] = &[PROTOCOL_ICMPV6, 0, 5, 2, 0, 0, 1, 0];

fn octets(ip: IpAddr) -> Vec<u8> {
    Gid::from(ip).0[if ip.is_ipv4() { 12 } else { 0 }..].to_vec()
}

/// A report, with no checksum yet.
fn report(group: IpAddr, interest: Interest, dialect: Dialect) -> Vec<u8> {
    let one_record = |kind| vec![kind, 0, 0, 0, 0, 0, 0, 1, interest as u8, 0, 0, 0];
    let head = match (group.is_ipv4(), dialect, interest) {
        (true, Dialect::Records, _) => one_record(kind::IGMP3_REPORT),
        (true, _, Interest::Leaves) => vec![kind::IGMP2_LEAVE, 0, 0, 0],
        (true, Dialect::Plain, _) => vec![kind::IGMP2_REPORT, 0, 0, 0],
        (true, Dialect::First, _) => vec![kind::IGMP1_REPORT, 0, 0, 0],
        (false, Dialect::Records, _) => one_record(kind::MLD2_REPORT),
        (false, _, Interest::Leaves) => vec![kind::MLD1_DONE, 0, 0, 0, 0, 0, 0, 0],
        (false, ..) => vec![kind::MLD1_REPORT, 0, 0, 0, 0, 0, 0, 0],
    };
    [head, octets(group)].concat()
}

impl Envelope {
    /// The frame that carries `said`.
    pub fn emit(&self, said: Said<'_>) -> Vec<u8> {
        let (source, destination) = (self.source, self.destination);
        let ipv4 = source.ip.is_ipv4();
        let neighbour = |kind, flags, target, option| {
            let message = [&[kind, 0, 0, 0, flags, 0, 0, 0], &*octets(target), &[option, 1]];
            self.ip_packet(PROTOCOL_ICMPV6, ON_LINK, [&*message.concat(), &source.mac.0].concat())
        };
        let (ether_type, packet) = match said {
            Said::Question(target) if ipv4 => {
                self.arp_packet(kind::ARP_REQUEST, MacAddr([0; 6]), target)
            }
            Said::Question(target) => neighbour(kind::SOLICITATION, 0, target, SOURCE_MAC_OPTION),
            Said::Answer if ipv4 => {
                self.arp_packet(kind::ARP_REPLY, destination.mac, destination.ip)
            }
            Said::Answer => {
                let flags = if destination.ip.is_multicast() { 0 } else { SOLICITED };
                neighbour(kind::ADVERTISEMENT, flags | OVERRIDE, source.ip, TARGET_MAC_OPTION)
            }
            Said::EchoReply(body) => {
                let kind = if ipv4 { kind::ECHO_REPLY } else { kind::ECHO6_REPLY };
                self.ip_packet(PROTOCOL_ICMP, USUAL_HOPS, [&[kind, 0, 0, 0], body].concat())
            }
            Said::Report(group, interest, dialect) => {
                self.ip_packet(PROTOCOL_IGMP, 1, report(group, interest, dialect))
            }
        };
        let vlan = Some(self.vlan).filter(|id| *id != 0);
        let mut frame = Vec::new();
        Ethernet { destination: destination.mac, source: source.mac, vlan, ether_type }
            .emit(&mut frame);
        frame.extend(packet);
        frame.resize(frame.len().max(SHORTEST_FRAME), 0);
        frame
    }

    fn arp_packet(&self, kind: u8, mac: MacAddr, ip: IpAddr) -> (u16, Vec<u8>) {
        let (own, target) = (octets(self.source.ip), octets(ip));
        let parts = [&ARP_KINDS[..], &[0, kind], &self.source.mac.0, &own, &mac.0, &target];
        (ETHER_TYPE_ARP, parts.concat())
    }

    /// On IPv6 every `protocol` is ICMPv6. IGMP and its like there alert routers.
    fn ip_packet(&self, protocol: u8, hops: u8, mut message: Vec<u8>) -> (u16, Vec<u8>) {
        let (from, to) = (self.source.ip, self.destination.ip);
        let sum = message_checksum(from, to, &message);
        message[2..4].copy_from_slice(&sum.to_be_bytes());
        let alert = protocol == PROTOCOL_IGMP;
        if let (IpAddr::V4(from), IpAddr::V4(to)) = (from, to) {
            let options = if alert { ROUTER_ALERT } else { &[] };
            let mut header = Ipv4 {
                version_length: Ipv4::PLAIN + options.len() as u8 / 4,
                total_length: ((size_of::<Ipv4>() + options.len() + message.len()) as u16).into(),
                fragment: Ipv4::DONT_FRAGMENT.into(),
                time_to_live: hops,
                protocol,
                source: from.octets(),
                destination: to.octets(),
                ..Ipv4::default()
            };
            header.checksum = checksum(&[header.as_bytes(), options]).into();
            return (ether_type::IPV4, [header.as_bytes(), options, &message].concat());
        }
        let options = if alert { ROUTER_ALERT6 } else { &[] };
        let header = Ipv6 {
            version_class_flow: (6 << 28).into(),
            payload_length: ((options.len() + message.len()) as u16).into(),
            next_header: if alert { HOP_BY_HOP } else { PROTOCOL_ICMPV6 },
            hop_limit: hops,
            source: Gid::from(from).0,
            destination: Gid::from(to).0,
        };
        (ether_type::IPV6, [header.as_bytes(), options, &message].concat())
    }
}
