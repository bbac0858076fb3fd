//! Sequence numbers, queue pair numbers, LIDs, keys and MTUs.

use std::fmt;
use std::ops::{Add, AddAssign, Sub};

use super::{integer, parse_with};

const MASK_24: u32 = 0xff_ffff;

macro_rules! number_of_24_bits {
    ($type:ty) => {
        impl $type {
            /// The largest value.
            pub const MAX: Self = Self(MASK_24);

            /// `None` if the value needs more than 24 bits.
            #[inline]
            pub const fn new(value: u32) -> Option<Self> {
                if value <= MASK_24 { Some(Self(value)) } else { None }
            }

            /// Keeps the low 24 bits.
            #[inline]
            pub const fn wrapping(value: u32) -> Self {
                Self(value & MASK_24)
            }

            /// The value, which is below 2^24.
            #[inline]
            pub const fn get(self) -> u32 {
                self.0
            }
        }
    };
}

macro_rules! display_in_hex {
    ($($type:ty: $format:literal),*) => {$(
        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&format!($format, self.0))
            }
        }
    )*};
}

display_in_hex!(Psn: "{:#08x}", Qpn: "{:#08x}", Lid: "{:#06x}", Pkey: "{:#06x}", Qkey: "{:#010x}");

/// A packet sequence number: 24 bits that wrap, so it has no total order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Psn(u32);

number_of_24_bits!(Psn);
parse_with!(Psn, "a packet sequence number: give 0 to 0xffffff", |text| Psn::new(integer(text)?));

impl Psn {
    /// Half of the sequence space: the most packets that may be outstanding.
    pub const HALF: u32 = 1 << 23;

    /// How many steps forward lead from `earlier` to `self`.
    #[inline]
    pub const fn since(self, earlier: Self) -> u32 {
        self.0.wrapping_sub(earlier.0) & MASK_24
    }

    /// Whether `self` is among the 2^23 numbers that precede `other`.
    #[inline]
    pub const fn is_before(self, other: Self) -> bool {
        self.since(other) >= Self::HALF
    }
}

impl Add<u32> for Psn {
    type Output = Self;

    #[inline]
    fn add(self, packets: u32) -> Self {
        Self::wrapping(self.0.wrapping_add(packets))
    }
}

impl AddAssign<u32> for Psn {
    #[inline]
    fn add_assign(&mut self, packets: u32) {
        *self = *self + packets;
    }
}

impl Sub<u32> for Psn {
    type Output = Self;

    #[inline]
    fn sub(self, packets: u32) -> Self {
        Self::wrapping(self.0.wrapping_sub(packets))
    }
}

/// A queue pair number: 24 bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Qpn(u32);

number_of_24_bits!(Qpn);
parse_with!(Qpn, "a queue pair number: give 0 to 0xffffff", |text| Qpn::new(integer(text)?));

impl Qpn {
    /// QP0, for subnet management.
    pub const SMI: Self = Self(0);
    /// QP1, for the other management classes.
    pub const GSI: Self = Self(1);
    /// The destination of every multicast packet.
    pub const MULTICAST: Self = Self::MAX;
}

/// A port's address inside an InfiniBand subnet. Zero means that none is assigned.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Lid(pub u16);

parse_with!(Lid, "a LID: give 0 to 0xffff", |text| integer(text).map(Lid));

impl Lid {
    /// Accepted by any port, for directed-route management packets.
    pub const PERMISSIVE: Self = Self(0xffff);
    /// The lowest multicast LID.
    pub const FIRST_MULTICAST: Self = Self(0xc000);

    /// Whether it names a multicast group.
    pub const fn is_multicast(self) -> bool {
        self.0 >= Self::FIRST_MULTICAST.0 && self.0 != Self::PERMISSIVE.0
    }
}

/// A partition key. The top bit marks a full member.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Pkey(pub u16);

parse_with!(Pkey, "a partition key: give 0 to 0xffff", |text| integer(text).map(Pkey));

impl Pkey {
    /// Full membership of the default partition.
    pub const DEFAULT: Self = Self(0xffff);

    /// The partition's number, without the kind of membership. No partition has 0.
    pub const fn partition(self) -> u16 {
        self.0 & 0x7fff
    }

    /// Whether the holders may talk: the same valid partition, and at least one full member.
    #[inline]
    pub const fn admits(self, other: Self) -> bool {
        let partition = self.partition();
        partition != 0 && partition == other.partition() && (self.0 | other.0) & 0x8000 != 0
    }
}

impl Default for Pkey {
    fn default() -> Self {
        Self::DEFAULT
    }
}

/// The key that a datagram must present to its destination queue pair.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Qkey(pub u32);

parse_with!(Qkey, "a queue key: give 0 to 0xffffffff", |text| integer(text).map(Qkey));

impl Qkey {
    /// The well-known key of QP1.
    pub const GSI: Self = Self(0x8001_0000);

    /// In a work request, a controlled key stands for the sending queue pair's own.
    pub const fn is_controlled(self) -> bool {
        self.0 >> 31 != 0
    }
}

/// The largest payload of one packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Mtu {
    /// 256 bytes.
    B256 = 1,
    /// 512 bytes.
    B512,
    /// 1024 bytes, the largest that fits a standard Ethernet frame.
    B1024,
    /// 2048 bytes.
    B2048,
    /// 4096 bytes.
    B4096,
}

parse_with!(Mtu, "an MTU: give 256, 512, 1024, 2048 or 4096", |text| {
    let text = text.strip_prefix("ibv_mtu_").unwrap_or(text);
    let (number, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let scale = match unit.trim() {
        "" | "b" | "bytes" => 1,
        "k" | "kb" | "kib" => 1024,
        _ => return None,
    };
    Mtu::from_bytes(integer::<u32>(number)?.checked_mul(scale)?)
});

impl Mtu {
    /// Every MTU, smallest first.
    pub const ALL: [Self; 5] = [Self::B256, Self::B512, Self::B1024, Self::B2048, Self::B4096];

    /// The size in bytes.
    #[inline]
    pub const fn bytes(self) -> u32 {
        128 << self.code()
    }

    /// The code that contexts and management packets use, 1 to 5.
    #[inline]
    pub const fn code(self) -> u8 {
        self as u8
    }

    /// The MTU of exactly this size.
    pub fn from_bytes(bytes: u32) -> Option<Self> {
        Self::ALL.into_iter().find(|mtu| mtu.bytes() == bytes)
    }

    /// The MTU with this code.
    pub fn from_code(code: u8) -> Option<Self> {
        Self::ALL.into_iter().find(|mtu| mtu.code() == code)
    }

    /// How many packets carry a message. An empty one still takes a packet.
    #[inline]
    pub const fn packets(self, message_bytes: u32) -> u32 {
        (message_bytes.saturating_sub(1) >> (self.code() + 7)) + 1
    }
}

impl fmt::Display for Mtu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.bytes().fmt(f)
    }
}
