//! Checksums, in both directions, and the segmentation of large sends.

use hcakit_layouts::mlx5::Cqe;
use hcakit_layouts::mlx5::ethernet::EthSeg;
use hcakit_wire::net::{Ipv6, checksum};

use super::headers::{Headers, Ip, Transport, UNTAGGED, word};

/// TCP's flags, and their offset in its header.
const FLAGS: usize = 13;
const FIN: u8 = 0x01;
const PSH: u8 = 0x08;
const ACK: u8 = 0x10;
const CWR: u8 = 0x80;

fn set_word(frame: &mut [u8], offset: usize, value: u16) {
    frame[offset..][..2].copy_from_slice(&value.to_be_bytes());
}

fn checksum_offset(ip: &Ip, transport: Transport) -> usize {
    ip.header.end + if transport == Transport::Tcp { 16 } else { 6 }
}

/// Fills in the checksums that a WQE asks for, in a frame that has them.
pub(super) fn fill_checksums(frame: &mut [u8], request: EthSeg) {
    if !request.l3_checksum() && !request.l4_checksum() {
        return;
    }
    let Some(ip) = Headers::parse(frame).ip else { return };
    if request.l3_checksum() && !ip.is_v6 {
        set_word(frame, ip.header.start + 10, 0);
        set_word(frame, ip.header.start + 10, checksum(&[&frame[ip.header.clone()]]));
    }
    if let Some((transport, _)) = ip.transport(frame).filter(|_| request.l4_checksum()) {
        let offset = checksum_offset(&ip, transport);
        set_word(frame, offset, 0);
        // In UDP, zero means that there is no checksum.
        let nonzero = |sum| if sum == 0 && transport == Transport::Udp { 0xffff } else { sum };
        let sum = ip.payload_checksum(frame).map_or(0, nonzero);
        set_word(frame, offset, sum);
    }
}

/// Tells a driver what a received frame holds, and whether its checksums are right.
pub(super) fn describe(frame: &[u8], headers: &Headers, cqe: Cqe) -> Cqe {
    const LINK_OK: u8 = 1 << 0;
    const NETWORK_OK: u8 = 1 << 1;
    const TRANSPORT_OK: u8 = 1 << 2;
    let Some(ip) = &headers.ip else { return cqe.with_hds_ip_ext(LINK_OK) };
    let network_ok =
        ip.end <= frame.len() && (ip.is_v6 || checksum(&[&frame[ip.header.clone()]]) == 0);
    let (transport_type, transport_ok) = match ip.transport(frame) {
        None => (0, false),
        Some((Transport::Udp, _)) if word(frame, checksum_offset(ip, Transport::Udp)) == 0 => {
            (2, !ip.is_v6)
        }
        Some((transport, payload)) => {
            let kind = match transport {
                Transport::Udp => 2,
                Transport::Tcp if frame[ip.header.end + FLAGS] & ACK == 0 => 1,
                Transport::Tcp if payload >= ip.end => 3,
                Transport::Tcp => 4,
            };
            (kind, ip.payload_checksum(frame) == Some(0))
        }
    };
    let network_type = if ip.is_v6 { 1 } else { 2 };
    let flag = |holds: bool, bit: u8| if holds { bit } else { 0 };
    cqe.with_hds_ip_ext(LINK_OK | flag(network_ok, NETWORK_OK) | flag(transport_ok, TRANSPORT_OK))
        .with_l4_l3_hdr_type(transport_type << 4 | network_type << 2 | flag(ip.is_fragment, 2))
}

/// The one's-complement sum of all that follows a plain Ethernet header.
pub(super) fn whole_sum(frame: &[u8]) -> u16 {
    !checksum(&[frame.get(UNTAGGED..).unwrap_or_default()])
}

/// Cuts one TCP segment or UDP datagram into many.
#[derive(Debug)]
pub(super) struct Segmenter {
    ip: Ip,
    transport: Transport,
    header_len: usize,
    size: usize,
    made: usize,
}

impl Segmenter {
    /// `None` unless `header` ends where a TCP or UDP header does, and segments have a size.
    pub(super) fn new(header: &[u8], size: u16) -> Option<Self> {
        let ip = Headers::parse(header).ip?;
        let (transport, header_len) = ip.transport(header)?;
        let sound = header_len == header.len() && size > 0;
        sound.then_some(Self { ip, transport, header_len, size: size.into(), made: 0 })
    }

    /// Puts the next part of `message` in an empty frame, and returns whether more follow.
    pub(super) fn next(&mut self, message: &[u8], frame: &mut Vec<u8>) -> bool {
        let (header, payload) = message.split_at(self.header_len);
        let sent = self.made * self.size;
        let more = sent + self.size < payload.len();
        frame.extend_from_slice(header);
        frame.extend_from_slice(&payload[sent..payload.len().min(sent + self.size)]);

        let (network, transport, len) = (self.ip.header.start, self.ip.header.end, frame.len());
        if self.ip.is_v6 {
            set_word(frame, network + 4, (len - network - size_of::<Ipv6>()) as u16);
        } else {
            set_word(frame, network + 2, (len - network) as u16);
            set_word(frame, network + 4, word(header, network + 4).wrapping_add(self.made as u16));
        }
        if self.transport == Transport::Udp {
            set_word(frame, transport + 4, (len - transport) as u16);
        } else {
            if let Some(sequence) = frame[transport + 4..].first_chunk_mut() {
                *sequence = u32::from_be_bytes(*sequence).wrapping_add(sent as u32).to_be_bytes();
            }
            frame[transport + FLAGS] &= if more { !(FIN | PSH) } else { !0 };
            frame[transport + FLAGS] &= if sent > 0 { !CWR } else { !0 };
        }
        self.made += 1;
        more
    }
}
