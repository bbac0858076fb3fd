//! Where a datagram came from.

use std::net::{IpAddr, Ipv4Addr};

use crate::{Address, Error, Gid, LinkLayer, MacAddr, Received, Result, Route};

/// The bytes before a datagram's payload in its buffer, which hold its network header if it had one.
pub const DATAGRAM_HEADER: usize = 40;

/// An IPv4 header takes the second half, and the first is undefined.
const IPV4: usize = 20;

pub(crate) fn route_back(link: LinkLayer, message: &Received, datagram: &[u8]) -> Result<Route> {
    let header = datagram.first_chunk::<DATAGRAM_HEADER>().ok_or_else(|| {
        Error::Invalid(format!(
            "{} bytes are no datagram; pass its buffer from the start, with the header",
            datagram.len(),
        ))
    })?;
    let gid = |at: usize| Gid(std::array::from_fn(|index| header[at + index]));
    let ipv4 = |at: usize| {
        Gid::from(IpAddr::from(Ipv4Addr::from(std::array::from_fn(|index| header[at + index]))))
    };
    let (from, to, traffic_class) = match link {
        LinkLayer::InfiniBand if !message.global_header => (Gid::default(), None, 0),
        LinkLayer::Ethernet if is_ipv4(header) => {
            (ipv4(IPV4 + 12), Some(ipv4(IPV4 + 16)), header[IPV4 + 1])
        }
        _ => (gid(8), Some(gid(24)), header[0] << 4 | header[1] >> 4),
    };
    let source = to.filter(|to| !to.is_multicast() && !to.to_ip().is_multicast());
    let peer = Address { gid: from, ..Address::default() };
    Ok(match link {
        LinkLayer::InfiniBand => {
            let route = Route::from(Address { lid: message.source_lid, ..peer });
            Route { source, traffic_class, priority: message.service_level, ..route }
        }
        LinkLayer::Ethernet => {
            let route = Route::from(Address { mac: embedded_mac(from), ..peer });
            // The low bits are the network's congestion marks.
            Route { source, traffic_class: traffic_class & !0b11, ..route }
        }
    })
}

/// The first half may be left from an IPv6 datagram, and then only the checksum tells.
fn is_ipv4(header: &[u8; DATAGRAM_HEADER]) -> bool {
    const UDP: u8 = 17;
    let words = header[IPV4..].chunks(2).map(|word| u32::from(word[0]) << 8 | u32::from(word[1]));
    let whole = header[IPV4] == 0x45 && header[IPV4 + 9] == UDP && words.sum::<u32>() % 0xffff == 0;
    whole || header[0] >> 4 != 6
}

/// The MAC that a link-local address was made from, or zeros.
fn embedded_mac(gid: Gid) -> MacAddr {
    match gid.0 {
        [0xfe, 0x80, 0, 0, 0, 0, 0, 0, a, b, c, 0xff, 0xfe, d, e, f] => {
            MacAddr([a ^ 0x02, b, c, d, e, f])
        }
        _ => MacAddr::default(),
    }
}
