//! GUIDs, GIDs and MAC addresses, in every form that the usual tools print.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};

use super::{digits, parse_with};

/// Hexadecimal text of `width` digits: bare, after `0x`, or in equal groups. Only after `0x` or
/// inside a group may leading zeros be left out, since a bare short number could be decimal.
fn hex_groups(text: &str, width: usize) -> Option<u128> {
    let groups: Vec<&str> = text.split([':', '-', '.', ' ']).take(width + 1).collect();
    let group_width = width / groups.len();
    let bare_and_short = groups.len() == 1 && text.len() < width && !text.starts_with("0x");
    if bare_and_short || !width.is_multiple_of(2 * groups.len()) {
        return None;
    }
    groups.iter().try_fold(0, |value: u128, group| {
        let group = group.strip_prefix("0x").unwrap_or(group);
        let bits = digits(group, 16).filter(|_| group.len() <= group_width)?;
        Some(value.unbounded_shl(4 * group_width as u32) | bits)
    })
}

/// The globally unique identifier of a node or port.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Guid(pub u64);

parse_with!(
    Guid,
    "a GUID: give 16 hex digits, as 0002:c903:00a1:b2c3 or 0x0002c90300a1b2c3",
    |text| { hex_groups(text, 16).map(|value| Guid(value as u64)) }
);

impl Guid {
    /// Whether nobody has assigned it yet, as on a new virtual function.
    pub const fn is_zero(self) -> bool {
        self.0 == 0
    }
}

impl fmt::Display for Guid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&[48, 32, 16, 0].map(|shift| format!("{:04x}", (self.0 >> shift) as u16)).join(":"))
    }
}

/// An Ethernet address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct MacAddr(pub [u8; 6]);

parse_with!(MacAddr, "a MAC address: give six hex bytes, as 02:00:5e:10:00:01", |text| {
    hex_groups(text, 12)?.to_be_bytes().last_chunk().copied().map(MacAddr)
});

impl MacAddr {
    /// Every station.
    pub const BROADCAST: Self = Self([0xff; 6]);

    /// The address of an IP multicast group, or `None` if `ip` is no group.
    pub fn of_group(ip: IpAddr) -> Option<Self> {
        let [.., a, b, c, d] = Gid::from(ip).0;
        let ip = ip.to_canonical();
        let mac = if ip.is_ipv4() {
            [0x01, 0x00, 0x5e, b & 0x7f, c, d]
        } else {
            [0x33, 0x33, a, b, c, d]
        };
        ip.is_multicast().then_some(Self(mac))
    }

    /// Whether it names a group of stations. The broadcast address does.
    pub const fn is_multicast(self) -> bool {
        self.0[0] & 1 != 0
    }
}

impl fmt::Display for MacAddr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0.map(|byte| format!("{byte:02x}")).join(":"))
    }
}

/// A port's global address. On RoCEv2 it is an IPv6 address, or an IPv4 address mapped into one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Gid(pub [u8; 16]);

parse_with!(
    Gid,
    "a GID: give an IP address or 32 hex digits (16 separate bytes must be clearly hex or decimal)",
    |text| {
        let text = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
        if let Ok(address) = text.parse::<IpAddr>() {
            return Some(address.into());
        }
        // Otherwise a mistyped or shortened IP address would pass for a few long hex groups.
        let whole = text.len() >= 32 && !text.contains('.');
        let hex = hex_groups(text, 32).filter(|_| whole).map(u128::to_be_bytes);
        // perftest prints sixteen decimal bytes.
        let bytes: Option<Vec<u8>> =
            text.split(':').take(17).map(|byte| byte.parse().ok()).collect();
        match (hex, bytes.and_then(|bytes| bytes.try_into().ok())) {
            (Some(hex), Some(decimal)) if hex != decimal => None,
            (hex, decimal) => hex.or(decimal).map(Gid),
        }
    }
);

impl Gid {
    /// The subnet prefix that a port has until a manager sets another.
    pub const DEFAULT_PREFIX: u64 = 0xfe80 << 48;

    /// Joins a subnet prefix and a port's GUID.
    pub const fn new(prefix: u64, guid: Guid) -> Self {
        Self(((prefix as u128) << 64 | guid.0 as u128).to_be_bytes())
    }

    /// The IPv6 link-local address that belongs to a MAC address.
    pub const fn link_local(mac: MacAddr) -> Self {
        let [a, b, c, d, e, f] = mac.0;
        Self::new(
            Self::DEFAULT_PREFIX,
            Guid(u64::from_be_bytes([a ^ 2, b, c, 0xff, 0xfe, d, e, f])),
        )
    }

    /// The upper half.
    pub const fn prefix(self) -> u64 {
        (u128::from_be_bytes(self.0) >> 64) as u64
    }

    /// The lower half.
    pub const fn guid(self) -> Guid {
        Guid(u128::from_be_bytes(self.0) as u64)
    }

    /// The IP address that RoCEv2 uses for it.
    #[inline]
    pub fn to_ip(self) -> IpAddr {
        Ipv6Addr::from(self.0).to_canonical()
    }

    /// Whether it names a multicast group.
    pub fn is_multicast(self) -> bool {
        self.to_ip().is_multicast()
    }
}

impl From<IpAddr> for Gid {
    #[inline]
    fn from(address: IpAddr) -> Self {
        Self(match address {
            IpAddr::V4(address) => address.to_ipv6_mapped().octets(),
            IpAddr::V6(address) => address.octets(),
        })
    }
}

impl fmt::Display for Gid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Ipv6Addr::from(self.0).fmt(f)
    }
}
