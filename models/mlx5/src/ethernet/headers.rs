//! What the port understands of a frame's headers.

use std::ops::Range;

use hcakit_layouts::Layout;
use hcakit_layouts::mlx5::ethernet::FteMatchSetLyr24;
use hcakit_wire::MacAddr;
use hcakit_wire::net::{Ipv4, Ipv6, PROTOCOL_UDP, checksum, ether_type};
use zerocopy::FromBytes;

/// The length of the two addresses, after which a tag or the type comes.
pub(super) const ADDRESSES: usize = 12;
/// The length of a header without a tag.
pub(super) const UNTAGGED: usize = 14;
pub(super) const TAG: usize = 4;
const SERVICE_VLAN: u16 = 0x88a8;
const PROTOCOL_TCP: u8 = 6;

/// The big-endian word at `offset`, or zero past the end.
#[inline]
pub(super) fn word(bytes: &[u8], offset: usize) -> u16 {
    bytes.get(offset..).and_then(<[u8]>::first_chunk).map_or(0, |word| u16::from_be_bytes(*word))
}

#[inline]
pub(super) fn destination(frame: &[u8]) -> MacAddr {
    MacAddr(frame.first_chunk().copied().unwrap_or_default())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Transport {
    Tcp,
    Udp,
}

/// An IP packet in a frame.
#[derive(Clone, Debug)]
pub(super) struct Ip {
    pub(super) is_v6: bool,
    /// Where its headers are, options and extensions included.
    pub(super) header: Range<usize>,
    /// Where it says that it ends, which need not be where the frame does.
    pub(super) end: usize,
    /// Where the source and then the destination address are.
    addresses: Range<usize>,
    pub(super) protocol: u8,
    traffic_class: u8,
    hop_limit: u8,
    pub(super) is_fragment: bool,
}

impl Ip {
    fn v4(frame: &[u8], start: usize) -> Option<Self> {
        let (header, _) = Ipv4::ref_from_prefix(&frame[start..]).ok()?;
        let len = usize::from(header.version_length & 0xf) * 4;
        let sound = header.version_length >> 4 == 4 && len >= size_of::<Ipv4>();
        sound.then_some(Self {
            is_v6: false,
            header: start..start + len,
            end: start + usize::from(header.total_length.get()),
            addresses: start + 12..start + 20,
            protocol: header.protocol,
            traffic_class: header.traffic_class,
            hop_limit: header.time_to_live,
            is_fragment: header.is_fragment(),
        })
    }

    fn v6(frame: &[u8], start: usize) -> Option<Self> {
        const HOP_BY_HOP: u8 = 0;
        const FRAGMENT: u8 = 44;
        const DESTINATION_OPTIONS: u8 = 60;
        let (header, _) = Ipv6::ref_from_prefix(&frame[start..]).ok()?;
        let (first, payload) = (header.version_class_flow.get(), start + size_of::<Ipv6>());
        let (mut protocol, mut next, mut is_fragment) = (header.next_header, payload, false);
        while !is_fragment && matches!(protocol, HOP_BY_HOP | FRAGMENT | DESTINATION_OPTIONS) {
            let &[following, len] = frame.get(next..)?.first_chunk()?;
            is_fragment = protocol == FRAGMENT;
            (protocol, next) = (following, next + 8 + 8 * usize::from(len));
        }
        (first >> 28 == 6).then_some(Self {
            is_v6: true,
            header: start..next,
            end: payload + usize::from(header.payload_length.get()),
            addresses: start + 8..payload,
            protocol,
            traffic_class: (first >> 20) as u8,
            hop_limit: header.hop_limit,
            is_fragment,
        })
    }

    /// The source and destination addresses.
    pub(super) fn addresses<'a>(&self, frame: &'a [u8]) -> (&'a [u8], &'a [u8]) {
        frame[self.addresses.clone()].split_at(self.addresses.len() / 2)
    }

    /// The transport, if the frame holds its whole header, and where that header ends.
    pub(super) fn transport(&self, frame: &[u8]) -> Option<(Transport, usize)> {
        let start = self.header.end;
        let (transport, len) = match self.protocol {
            _ if self.is_fragment => return None,
            PROTOCOL_TCP => (Transport::Tcp, usize::from(word(frame, start + 12) >> 12).max(5) * 4),
            PROTOCOL_UDP => (Transport::Udp, 8),
            _ => return None,
        };
        (start + len <= frame.len()).then_some((transport, start + len))
    }

    /// The checksum of the pseudo-header and the payload, if the frame holds all of that.
    pub(super) fn payload_checksum(&self, frame: &[u8]) -> Option<u16> {
        let payload = frame.get(self.header.end..self.end)?;
        let rest = [u16::from(self.protocol), payload.len() as u16].map(u16::to_be_bytes);
        Some(checksum(&[&frame[self.addresses.clone()], rest.as_flattened(), payload]))
    }
}

#[derive(Clone, Debug)]
pub(super) struct Headers {
    /// The first tag's type and control word.
    tag: Option<(u16, u16)>,
    /// The type that follows all tags.
    ether_type: u16,
    pub(super) ip: Option<Ip>,
}

impl Headers {
    /// Reads as much as makes sense. Every range that it gives lies within the frame.
    pub(super) fn parse(frame: &[u8]) -> Self {
        let (mut at, mut tag) = (ADDRESSES, None);
        while at < ADDRESSES + 2 * TAG && matches!(word(frame, at), ether_type::VLAN | SERVICE_VLAN)
        {
            tag.get_or_insert((word(frame, at), word(frame, at + 2)));
            at += TAG;
        }
        let ether_type = word(frame, at);
        let ip = match ether_type {
            ether_type::IPV4 => Ip::v4(frame, at + 2),
            ether_type::IPV6 => Ip::v6(frame, at + 2),
            _ => None,
        };
        Self { tag, ether_type, ip: ip.filter(|ip| ip.header.end <= frame.len()) }
    }

    /// The control word of the first tag, if that is a customer's.
    pub(super) fn customer_tag(&self) -> Option<u16> {
        self.tag.filter(|(kind, _)| *kind == ether_type::VLAN).map(|(_, control)| control)
    }

    /// The fields that flow entries match.
    pub(super) fn flow(&self, frame: &[u8]) -> FteMatchSetLyr24 {
        let high = |at| u32::from(word(frame, at)) << 16 | u32::from(word(frame, at + 2));
        let (kind, control) = self.tag.unwrap_or_default();
        let link = FteMatchSetLyr24::ZERO
            .with_dmac_47_16(high(0))
            .with_dmac_15_0(word(frame, 4))
            .with_smac_47_16(high(6))
            .with_smac_15_0(word(frame, 10))
            .with_cvlan_tag(kind == ether_type::VLAN)
            .with_svlan_tag(kind == SERVICE_VLAN)
            .with_first_prio((control >> 13) as u8)
            .with_first_cfi(control >> 12 & 1 == 1)
            .with_first_vid(control & 0xfff)
            .with_ethertype(self.ether_type);
        let Some(ip) = &self.ip else { return link };

        let widened = |address: &[u8]| {
            let mut wide = [0; 16];
            wide[16 - address.len()..].copy_from_slice(address);
            wide
        };
        let (source, destination) = ip.addresses(frame);
        let network = link
            .with_ip_version(if ip.is_v6 { 6 } else { 4 })
            .with_ip_protocol(ip.protocol)
            .with_ip_dscp(ip.traffic_class >> 2)
            .with_ip_ecn(ip.traffic_class & 3)
            .with_ttl_hoplimit(ip.hop_limit)
            .with_frag(ip.is_fragment)
            .with_src_ipv4_src_ipv6(widened(source))
            .with_dst_ipv4_dst_ipv6(widened(destination));

        let [from, to, flags] = [0, 2, 12].map(|at| word(frame, ip.header.end + at));
        match ip.transport(frame) {
            Some((Transport::Tcp, _)) => {
                network.with_tcp_sport(from).with_tcp_dport(to).with_tcp_flags(flags & 0x1ff)
            }
            Some((Transport::Udp, _)) => network.with_udp_sport(from).with_udp_dport(to),
            None => network,
        }
    }
}
