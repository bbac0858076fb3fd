//! Whole packets: checked on the way in, and built in place on the way out.

use std::net::IpAddr;

use zerocopy::{FromBytes, IntoBytes};

use crate::crc::{self, Encapsulation};
use crate::net::{self, Ethernet, Ipv4, Ipv6, PROTOCOL_UDP, ROCE_PORT, Udp, ether_type};
use crate::{GlobalRoute, Headers, IbPath, Lrh, Path, RocePath};

/// The global route header's name for the base transport header.
const NEXT_HEADER_BTH: u8 = 0x1b;
const ICRC_BYTES: usize = 4;

/// Why bytes from a link are not a packet for a queue pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PacketError {
    /// An Ethernet frame for the ordinary network stack.
    #[error("the frame is not RoCEv2")]
    NotRoce,
    /// A routing header is cut short, has a wrong version or checksum, or misstates the length.
    #[error("a routing header is damaged or disagrees with the packet's length")]
    Routing,
    /// The transport headers are cut short, or have an unknown opcode, version or syndrome.
    #[error("the transport headers are cut short or unknown")]
    Transport,
    /// The packet changed between its sender and here.
    #[error("the invariant CRC is wrong")]
    InvariantCrc,
    /// The packet changed on the last link.
    #[error("the variant CRC is wrong")]
    VariantCrc,
}

/// A packet whose lengths and CRCs are right.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Packet<'a> {
    /// Its addresses, as the sender wrote them.
    pub path: Path,
    /// Its IPv4 header (20 bytes), its IPv6 or global route header (40), or nothing.
    pub network_header: &'a [u8],
    /// Its transport headers.
    pub headers: Headers,
    /// Its payload, without padding.
    pub payload: &'a [u8],
}

impl<'a> Packet<'a> {
    /// Reads an Ethernet frame that has no frame check sequence.
    #[inline]
    pub fn parse_roce(frame: &'a [u8]) -> Result<Self, PacketError> {
        let (ethernet, network) = Ethernet::parse(frame).ok_or(PacketError::NotRoce)?;
        let (encapsulation, header_bytes, total_bytes, global) = match ethernet.ether_type {
            ether_type::IPV4 => {
                let (ip, _) = Ipv4::ref_from_prefix(network).map_err(|_| PacketError::NotRoce)?;
                if ip.version_length != Ipv4::PLAIN
                    || ip.protocol != PROTOCOL_UDP
                    || ip.is_fragment()
                {
                    return Err(PacketError::NotRoce);
                }
                let global = (net::checksum(&[ip.as_bytes()]) == 0).then(|| GlobalRoute {
                    source: IpAddr::from(ip.source).into(),
                    destination: IpAddr::from(ip.destination).into(),
                    traffic_class: ip.traffic_class,
                    flow_label: 0,
                    hop_limit: ip.time_to_live,
                });
                (Encapsulation::RoceIpv4, size_of::<Ipv4>(), ip.total_length.into(), global)
            }
            ether_type::IPV6 => {
                let (ip, _) = Ipv6::ref_from_prefix(network).map_err(|_| PacketError::NotRoce)?;
                if ip.next_header != PROTOCOL_UDP {
                    return Err(PacketError::NotRoce);
                }
                let total_bytes = size_of::<Ipv6>() + usize::from(ip.payload_length);
                (
                    Encapsulation::RoceIpv6,
                    size_of::<Ipv6>(),
                    total_bytes,
                    GlobalRoute::from_header(ip),
                )
            }
            _ => return Err(PacketError::NotRoce),
        };
        let (network_header, rest) = network.split_at(header_bytes);
        let (udp, _) = Udp::ref_from_prefix(rest).map_err(|_| PacketError::NotRoce)?;
        if udp.destination != ROCE_PORT {
            return Err(PacketError::NotRoce);
        }
        // Ethernet may have padded the frame beyond the IP packet.
        let packet = network
            .get(..total_bytes)
            .filter(|_| usize::from(udp.length) + header_bytes == total_bytes);
        let (packet, global) = packet.zip(global).ok_or(PacketError::Routing)?;
        let path = Path::Roce(RocePath {
            source_mac: ethernet.source,
            destination_mac: ethernet.destination,
            vlan: ethernet.vlan,
            global,
            source_port: udp.source.get(),
        });
        let (headers, payload) = open(encapsulation, packet, header_bytes + size_of::<Udp>())?;
        Ok(Self { path, network_header, headers, payload })
    }

    /// Reads an InfiniBand packet, from its local route header through its variant CRC.
    #[inline]
    pub fn parse_infiniband(frame: &'a [u8]) -> Result<Self, PacketError> {
        let (packet, vcrc) = frame.split_last_chunk().ok_or(PacketError::Routing)?;
        let (lrh, rest) = Lrh::ref_from_prefix(packet).map_err(|_| PacketError::Routing)?;
        if lrh.lane_version & 0xf != 0 || usize::from(lrh.words.get() & 0x7ff) * 4 != packet.len() {
            return Err(PacketError::Routing);
        }
        if crc::variant(packet) != *vcrc {
            return Err(PacketError::VariantCrc);
        }
        let mut path = lrh.path();
        let (encapsulation, network_header) =
            match (lrh.level_next & 3, Ipv6::ref_from_prefix(rest)) {
                (Lrh::NEXT_LOCAL, _) => (Encapsulation::Local, &[][..]),
                (Lrh::NEXT_GLOBAL, Ok((grh, rest)))
                    if grh.next_header == NEXT_HEADER_BTH
                        && usize::from(grh.payload_length) == rest.len() =>
                {
                    path.global = Some(GlobalRoute::from_header(grh).ok_or(PacketError::Routing)?);
                    (Encapsulation::Global, grh.as_bytes())
                }
                _ => return Err(PacketError::Routing),
            };
        let (headers, payload) =
            open(encapsulation, packet, size_of::<Lrh>() + network_header.len())?;
        Ok(Self { path: Path::InfiniBand(path), network_header, headers, payload })
    }
}

/// Checks the ICRC that ends `packet`, and reads what follows its routing headers.
#[inline]
fn open(
    encapsulation: Encapsulation,
    packet: &[u8],
    routing_bytes: usize,
) -> Result<(Headers, &[u8]), PacketError> {
    let (covered, icrc) = packet.split_last_chunk().ok_or(PacketError::Routing)?;
    let transport = covered.get(routing_bytes..).filter(|bytes| bytes.len().is_multiple_of(4));
    let transport = transport.ok_or(PacketError::Routing)?;
    if crc::invariant(encapsulation, covered) != *icrc {
        return Err(PacketError::InvariantCrc);
    }
    Headers::decode(transport).ok_or(PacketError::Transport)
}

/// A frame that has its headers, and waits for its payload and [`Self::finish`].
#[derive(Debug)]
#[must_use = "the frame has no CRC until it is finished"]
pub struct PacketBuilder<'a> {
    frame: &'a mut Vec<u8>,
    encapsulation: Encapsulation,
    covered_from: usize,
    icrc_at: usize,
}

impl<'a> PacketBuilder<'a> {
    /// Replaces what `frame` held with the headers of a packet whose payload will have
    /// `payload_bytes`. Receivers refuse more than 4,096.
    #[inline]
    pub fn new(frame: &'a mut Vec<u8>, path: &Path, headers: &Headers, payload_bytes: u16) -> Self {
        let padded = usize::from(payload_bytes).next_multiple_of(4);
        let transport = headers.encode(padded - usize::from(payload_bytes));
        let carried = transport.len() + padded + ICRC_BYTES;
        frame.clear();
        let (encapsulation, covered_from) = match path {
            Path::Roce(path) => emit_roce(frame, path, carried),
            Path::InfiniBand(path) => (emit_infiniband(frame, path, carried), 0),
        };
        transport.emit(frame);
        Self { icrc_at: frame.len() + padded, frame, encapsulation, covered_from }
    }

    /// The frame, for appending the payload to.
    #[inline]
    pub fn frame(&mut self) -> &mut Vec<u8> {
        self.frame
    }

    /// Appends the padding and the CRCs.
    #[inline]
    pub fn finish(self) {
        self.frame.resize(self.icrc_at, 0);
        let icrc = crc::invariant(self.encapsulation, &self.frame[self.covered_from..]);
        self.frame.extend_from_slice(&icrc);
        if matches!(self.encapsulation, Encapsulation::Local | Encapsulation::Global) {
            let vcrc = crc::variant(self.frame);
            self.frame.extend_from_slice(&vcrc);
        }
    }

    /// Replaces what `frame` held with a whole packet.
    #[inline]
    pub fn build(frame: &'a mut Vec<u8>, path: &Path, headers: &Headers, payload: &[u8]) {
        let mut builder = Self::new(frame, path, headers, payload.len() as u16);
        builder.frame().extend_from_slice(payload);
        builder.finish();
    }
}

/// Also returns where the IP header starts.
#[inline]
fn emit_roce(frame: &mut Vec<u8>, path: &RocePath, carried: usize) -> (Encapsulation, usize) {
    let global = &path.global;
    let udp_bytes = size_of::<Udp>() + carried;
    let mut emit_ethernet = |ether_type| {
        Ethernet {
            destination: path.destination_mac,
            source: path.source_mac,
            vlan: path.vlan,
            ether_type,
        }
        .emit(frame);
        frame.len()
    };
    let layout = if let (IpAddr::V4(source), IpAddr::V4(destination)) =
        (global.source.to_ip(), global.destination.to_ip())
    {
        let ip_at = emit_ethernet(ether_type::IPV4);
        let mut ip = Ipv4 {
            version_length: Ipv4::PLAIN,
            traffic_class: global.traffic_class,
            total_length: ((size_of::<Ipv4>() + udp_bytes) as u16).into(),
            fragment: Ipv4::DONT_FRAGMENT.into(),
            time_to_live: global.hop_limit,
            protocol: PROTOCOL_UDP,
            source: source.octets(),
            destination: destination.octets(),
            ..Ipv4::default()
        };
        ip.checksum = net::checksum(&[ip.as_bytes()]).into();
        frame.extend_from_slice(ip.as_bytes());
        (Encapsulation::RoceIpv4, ip_at)
    } else {
        let ip_at = emit_ethernet(ether_type::IPV6);
        frame.extend_from_slice(global.header(PROTOCOL_UDP, udp_bytes as u16).as_bytes());
        (Encapsulation::RoceIpv6, ip_at)
    };
    let udp = Udp {
        source: path.source_port.into(),
        destination: ROCE_PORT.into(),
        length: (udp_bytes as u16).into(),
        checksum: 0.into(),
    };
    frame.extend_from_slice(udp.as_bytes());
    layout
}

#[inline]
fn emit_infiniband(frame: &mut Vec<u8>, path: &IbPath, carried: usize) -> Encapsulation {
    let (encapsulation, next, global_bytes) = match path.global {
        Some(_) => (Encapsulation::Global, Lrh::NEXT_GLOBAL, size_of::<Ipv6>()),
        None => (Encapsulation::Local, Lrh::NEXT_LOCAL, 0),
    };
    let lrh = Lrh {
        lane_version: path.virtual_lane << 4,
        level_next: path.service_level << 4 | next,
        destination: path.destination.0.into(),
        words: (((size_of::<Lrh>() + global_bytes + carried) / 4) as u16).into(),
        source: path.source.0.into(),
    };
    frame.extend_from_slice(lrh.as_bytes());
    if let Some(global) = &path.global {
        frame.extend_from_slice(global.header(NEXT_HEADER_BTH, carried as u16).as_bytes());
    }
    encapsulation
}
