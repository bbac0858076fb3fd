//! The invariant CRC, which covers a packet end to end, and InfiniBand's variant CRC.

use std::sync::LazyLock;

use crc_fast::CrcParams;

/// The headers in front of the base transport header.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Encapsulation {
    RoceIpv4,
    RoceIpv6,
    Local,
    Global,
}

/// A small packet is hashed in one call, which is what its cost mostly consists of.
const STAGED: usize = 192;

/// The ICRC of a packet from its IP header or LRH on, with every field that may change on the way
/// taken as ones.
#[inline]
pub(crate) fn invariant(encapsulation: Encapsulation, covered: &[u8]) -> [u8; 4] {
    let mut staged = [0xff; STAGED];
    // RoCE has eight bytes of ones in place of the LRH.
    let start = match encapsulation {
        Encapsulation::RoceIpv4 | Encapsulation::RoceIpv6 => 8,
        Encapsulation::Local | Encapsulation::Global => 0,
    };
    let copied = if covered.len() <= STAGED - start { covered.len() } else { 64 - start };
    let (head, tail) = covered.split_at(copied);
    staged[start..start + copied].copy_from_slice(head);

    let bth = match encapsulation {
        Encapsulation::Local => {
            staged[0] |= 0xf0; // virtual lane
            8
        }
        Encapsulation::RoceIpv4 => {
            // Traffic class, time to live, and the IP and UDP checksums.
            for offset in [1, 8, 10, 11, 26, 27] {
                staged[8 + offset] = 0xff;
            }
            36
        }
        Encapsulation::RoceIpv6 => {
            mask_global(&mut staged);
            staged[54..56].fill(0xff); // UDP checksum
            56
        }
        Encapsulation::Global => {
            staged[..8].fill(0xff); // a router replaces the whole LRH
            mask_global(&mut staged);
            48
        }
    };
    staged[bth + 4] = 0xff; // congestion bits

    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&staged[..start + copied]);
    if !tail.is_empty() {
        hasher.update(tail);
    }
    hasher.finalize().to_le_bytes()
}

/// Masks the traffic class, flow label and hop limit of the 40-byte header that follows the LRH.
fn mask_global(staged: &mut [u8; STAGED]) {
    staged[8] |= 0x0f;
    staged[9..12].fill(0xff);
    staged[15] = 0xff;
}

/// The VCRC of a packet from its LRH through its ICRC.
#[inline]
pub(crate) fn variant(covered: &[u8]) -> [u8; 2] {
    static VCRC: LazyLock<CrcParams> =
        LazyLock::new(|| CrcParams::new("VCRC", 16, 0x100b, 0xffff, true, 0xffff, 0x0a3d));
    (crc_fast::checksum_with_params(*VCRC, covered) as u16).to_le_bytes()
}
