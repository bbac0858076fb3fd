//! Ethernet, IP and UDP headers, laid out as on the wire, and the Internet checksum.

use zerocopy::network_endian::{U16, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::MacAddr;

/// Values of an Ethernet frame's type field.
pub mod ether_type {
    /// IPv4.
    pub const IPV4: u16 = 0x0800;
    /// An IEEE 802.1Q tag, which is followed by the real type.
    pub const VLAN: u16 = 0x8100;
    /// IPv6.
    pub const IPV6: u16 = 0x86dd;
}

/// The IP protocol number of UDP.
pub const PROTOCOL_UDP: u8 = 17;
/// The UDP destination port of RoCEv2.
pub const ROCE_PORT: u16 = 4791;

/// An Ethernet II header with at most one VLAN tag.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ethernet {
    /// The receiver.
    pub destination: MacAddr,
    /// The sender.
    pub source: MacAddr,
    /// The tag's control word: priority in the top three bits, VLAN id in the low twelve.
    pub vlan: Option<u16>,
    /// What follows: see [`ether_type`].
    pub ether_type: u16,
}

impl Ethernet {
    /// Splits a frame into its header and the rest. `None` if it is too short.
    #[inline]
    pub fn parse(frame: &[u8]) -> Option<(Self, &[u8])> {
        let (destination, rest) = frame.split_first_chunk()?;
        let (source, rest) = rest.split_first_chunk()?;
        let (vlan, rest) = match rest.strip_prefix(&ether_type::VLAN.to_be_bytes()) {
            Some(tagged) => tagged
                .split_first_chunk()
                .map(|(tag, rest)| (Some(u16::from_be_bytes(*tag)), rest))?,
            None => (None, rest),
        };
        let (ether_type, rest) = rest.split_first_chunk()?;
        let (destination, source) = (MacAddr(*destination), MacAddr(*source));
        Some((
            Self { destination, source, vlan, ether_type: u16::from_be_bytes(*ether_type) },
            rest,
        ))
    }

    /// Appends the header to a frame.
    #[inline]
    pub fn emit(&self, frame: &mut Vec<u8>) {
        frame.extend_from_slice([self.destination.0, self.source.0].as_flattened());
        if let Some(tag) = self.vlan {
            frame.extend_from_slice([ether_type::VLAN, tag].map(u16::to_be_bytes).as_flattened());
        }
        frame.extend_from_slice(&self.ether_type.to_be_bytes());
    }
}

/// An IPv4 header without options (RFC 791).
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Ipv4 {
    /// The version, then the header's length in 4-byte words.
    pub version_length: u8,
    /// DSCP and ECN.
    pub traffic_class: u8,
    /// The bytes in the header and its payload.
    pub total_length: U16,
    /// Tells fragments of different datagrams apart.
    pub identification: U16,
    /// Three flags, then the fragment's offset.
    pub fragment: U16,
    /// The hops left.
    pub time_to_live: u8,
    /// What follows.
    pub protocol: u8,
    /// Covers this header only.
    pub checksum: U16,
    /// The sender.
    pub source: [u8; 4],
    /// The receiver.
    pub destination: [u8; 4],
}

impl Ipv4 {
    /// [`Self::version_length`] when there are no options.
    pub const PLAIN: u8 = 0x45;
    /// The flag in [`Self::fragment`] that forbids fragmentation.
    pub const DONT_FRAGMENT: u16 = 0x4000;

    /// Whether it carries only part of a datagram.
    pub fn is_fragment(&self) -> bool {
        self.fragment.get() & 0x3fff != 0
    }
}

/// An IPv6 header (RFC 8200). InfiniBand's global route header has the same layout.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Ipv6 {
    /// 4 bits of version, 8 of traffic class and 20 of flow label.
    pub version_class_flow: U32,
    /// The bytes after this header.
    pub payload_length: U16,
    /// What follows.
    pub next_header: u8,
    /// The hops left.
    pub hop_limit: u8,
    /// The sender.
    pub source: [u8; 16],
    /// The receiver.
    pub destination: [u8; 16],
}

/// A UDP header (RFC 768).
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Udp {
    /// The sender's port.
    pub source: U16,
    /// The receiver's port.
    pub destination: U16,
    /// The bytes in the header and its payload.
    pub length: U16,
    /// Zero if unused, as in RoCEv2.
    pub checksum: U16,
}

/// The Internet checksum (RFC 1071) of the parts laid end to end. Only the last may have an odd
/// length. Data that includes its own correct checksum gives zero.
#[inline]
pub fn checksum(parts: &[&[u8]]) -> u16 {
    let mut sum = 0_u64;
    for part in parts {
        let (words, odd) = part.as_chunks();
        sum += words.iter().map(|word| u64::from(u16::from_be_bytes(*word))).sum::<u64>();
        sum += odd.first().map_or(0, |&byte| u64::from(byte) << 8);
    }
    while sum > 0xffff {
        sum = (sum & 0xffff) + (sum >> 16);
    }
    !(sum as u16)
}
