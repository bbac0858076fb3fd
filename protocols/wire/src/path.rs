//! Where a packet goes: everything in front of its base transport header.

use zerocopy::network_endian::U16;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::net::Ipv6;
use crate::{Gid, Lid, MacAddr};

/// The addresses of a packet on either kind of link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Path {
    /// RoCEv2: Ethernet, IP and UDP.
    Roce(RocePath),
    /// Native InfiniBand.
    InfiniBand(IbPath),
}

impl Path {
    /// The global addresses, which only native InfiniBand may lack.
    #[inline]
    pub fn global(&self) -> Option<&GlobalRoute> {
        match self {
            Self::Roce(path) => Some(&path.global),
            Self::InfiniBand(path) => path.global.as_ref(),
        }
    }

    /// Whether a packet that arrived with these addresses was sent by the far end of `outward`.
    #[inline]
    pub fn returns_from(&self, outward: &Self) -> bool {
        match (self, outward) {
            (Self::Roce(back), Self::Roce(out)) => back.global.source == out.global.destination,
            (Self::InfiniBand(back), Self::InfiniBand(out)) => back.source == out.destination,
            _ => false,
        }
    }
}

impl Default for Path {
    fn default() -> Self {
        Self::InfiniBand(IbPath::default())
    }
}

/// The addresses of a RoCEv2 packet. It uses IPv4 if both GIDs are mapped IPv4 addresses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RocePath {
    /// The sending port.
    pub source_mac: MacAddr,
    /// The next hop.
    pub destination_mac: MacAddr,
    /// The VLAN tag's control word: priority in the top three bits, id in the low twelve.
    pub vlan: Option<u16>,
    /// The IP header's fields.
    pub global: GlobalRoute,
    /// The UDP source port, which only serves to spread flows over links.
    pub source_port: u16,
}

/// The addresses of a native InfiniBand packet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct IbPath {
    /// The sending port.
    pub source: Lid,
    /// The receiving port or multicast group.
    pub destination: Lid,
    /// The service level, 0 to 15.
    pub service_level: u8,
    /// The virtual lane, 0 to 15.
    pub virtual_lane: u8,
    /// The global route header's fields, if there is one.
    pub global: Option<GlobalRoute>,
}

impl IbPath {
    /// The virtual lane of subnet management packets.
    pub const MANAGEMENT_LANE: u8 = 15;
}

/// What an IP header and InfiniBand's global route header have in common.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GlobalRoute {
    /// The sender.
    pub source: Gid,
    /// The receiver.
    pub destination: Gid,
    /// DSCP and ECN.
    pub traffic_class: u8,
    /// 20 bits, which IPv4 does not carry.
    pub flow_label: u32,
    /// The hops left.
    pub hop_limit: u8,
}

impl GlobalRoute {
    /// `None` unless the header's version is 6.
    #[inline]
    pub(crate) fn from_header(header: &Ipv6) -> Option<Self> {
        let word = header.version_class_flow.get();
        (word >> 28 == 6).then_some(Self {
            source: Gid(header.source),
            destination: Gid(header.destination),
            traffic_class: (word >> 20) as u8,
            flow_label: word & 0xf_ffff,
            hop_limit: header.hop_limit,
        })
    }

    #[inline]
    pub(crate) fn header(&self, next_header: u8, payload_length: u16) -> Ipv6 {
        let word = 6 << 28 | u32::from(self.traffic_class) << 20 | self.flow_label & 0xf_ffff;
        Ipv6 {
            version_class_flow: word.into(),
            payload_length: payload_length.into(),
            next_header,
            hop_limit: self.hop_limit,
            source: self.source.0,
            destination: self.destination.0,
        }
    }
}

/// InfiniBand's local route header, which is all that a switch reads of a data packet.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Lrh {
    /// The virtual lane, then the link version, which is 0.
    pub lane_version: u8,
    /// The service level in the top four bits, and the next header in the low two.
    pub level_next: u8,
    /// The destination LID.
    pub destination: U16,
    /// The packet's length through the invariant CRC, in 4-byte words.
    pub words: U16,
    /// The source LID.
    pub source: U16,
}

impl Lrh {
    /// The next header is the base transport header.
    pub(crate) const NEXT_LOCAL: u8 = 2;
    /// The next header is the global route header.
    pub(crate) const NEXT_GLOBAL: u8 = 3;

    /// The addresses at the start of a packet, without any global ones and without any check.
    #[inline]
    pub fn peek(packet: &[u8]) -> Option<IbPath> {
        Self::ref_from_prefix(packet).ok().map(|(header, _)| header.path())
    }

    /// Moves a whole packet to another virtual lane, and renews its variant CRC.
    pub fn change_lane(frame: &mut [u8], lane: u8) {
        if let Some((packet @ [_, ..], vcrc)) = frame.split_last_chunk_mut() {
            packet[0] = lane << 4 | packet[0] & 0xf;
            *vcrc = crate::crc::variant(packet);
        }
    }

    #[inline]
    pub(crate) fn path(&self) -> IbPath {
        IbPath {
            source: Lid(self.source.get()),
            destination: Lid(self.destination.get()),
            service_level: self.level_next >> 4,
            virtual_lane: self.lane_version >> 4,
            global: None,
        }
    }
}
