//! Receive-side scaling: the hash that spreads flows over queues.

use hcakit_layouts::mlx5::ethernet::Tirc;

use super::headers::{Headers, Transport};

pub(super) const XOR: u8 = 1;
pub(super) const TOEPLITZ: u8 = 2;

/// The two addresses and the two ports, in the order that they are hashed.
const ADDRESSES: u32 = 0b0011;
const PORTS: u32 = 0b1100;
/// The security parameter index of an IPsec header.
const SPI: u32 = 0b1_0000;
pub(super) const FIELDS: u32 = ADDRESSES | PORTS | SPI;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Hash {
    pub(super) value: u32,
    /// Which headers went into it, as a completion says it.
    pub(super) kind: u8,
}

/// The hash of whichever of a TIR's fields the frame has.
pub(super) fn hash(tir: &Tirc, frame: &[u8], headers: &Headers) -> Hash {
    const ESP: u8 = 50;
    const AH: u8 = 51;
    let select = tir.rx_hash_field_selector_outer();
    let fields = if tir.rx_hash_fn() == 0 { 0 } else { select.selected_fields() };
    let Some(ip) = headers.ip.as_ref().filter(|ip| ip.is_v6 == select.l3_prot_type()) else {
        return Hash::default();
    };
    let (mut input, mut len, mut kind) = ([0; 40], 0, 0);
    let mut add = |bytes: &mut dyn Iterator<Item = u8>| {
        len += input[len..].iter_mut().zip(bytes).map(|(slot, byte)| *slot = byte).count();
    };
    let mut add_pair = |chosen: u32, (source, destination): (&[u8], &[u8])| {
        let symmetric = tir.rx_hash_symmetric() && chosen == 0b11;
        let pairs = source.iter().zip(destination);
        if chosen & 1 != 0 {
            add(&mut pairs.clone().map(|(a, b)| if symmetric { a | b } else { *a }));
        }
        if chosen & 2 != 0 {
            add(&mut pairs.map(|(a, b)| if symmetric { a ^ b } else { *b }));
        }
    };

    if fields & ADDRESSES != 0 {
        add_pair(fields & ADDRESSES, ip.addresses(frame));
        kind |= if ip.is_v6 { 2 } else { 1 } << 2;
    }
    let payload = &frame[ip.header.end..];
    let (wanted, code) =
        if select.l4_prot_type() { (Transport::Udp, 2) } else { (Transport::Tcp, 1) };
    let spi = match ip.protocol {
        ESP => payload.get(..4),
        AH => payload.get(4..8),
        _ => None,
    };
    if fields & PORTS != 0 && ip.transport(frame).is_some_and(|(found, _)| found == wanted) {
        add_pair((fields & PORTS) >> 2, payload[..4].split_at(2));
        kind |= code << 6;
    } else if let Some(spi) = spi.filter(|_| fields & SPI != 0 && !ip.is_fragment) {
        add(&mut spi.iter().copied());
        kind |= 3 << 6;
    }

    let value = match tir.rx_hash_fn() {
        XOR => input.iter().fold(0, |sum, byte| sum ^ byte).reverse_bits().into(),
        _ => toeplitz(&tir.rx_hash_toeplitz_key(), &input[..len]),
    };
    Hash { value, kind }
}

/// Each set bit of the input adds the 32 bits of the key that start at its position.
fn toeplitz(key: &[u8], input: &[u8]) -> u32 {
    let mut sum = 0;
    for (byte, key) in input.iter().zip(key.windows(5)) {
        let window = key.iter().fold(0, |window, byte| window << 8 | u64::from(*byte));
        for bit in (0..8).filter(|bit| byte & 0x80 >> bit != 0) {
            sum ^= (window >> (8 - bit)) as u32;
        }
    }
    sum
}
