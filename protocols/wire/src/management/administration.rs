//! Subnet administration (SA): its datagrams, and its records of paths and multicast members.

use super::{Class, Field, Mad, Method};
use crate::{Gid, Guid, Lid, Mtu, Pkey, Qkey};

/// Where records start in a datagram.
pub const RECORDS: usize = 56;
/// With any subnet's prefix, it makes the GID of that subnet's administrator.
pub const ADMINISTRATOR: Guid = Guid(0x0200_0000_0000_0002);
/// How far apart a table's records are, in units of 8 bytes.
pub const STRIDE: Field = Field::new(352, 16);
/// One bit for each field of a request's record that counts.
pub const COMPONENTS: Field = Field::new(384, 64);

/// The statuses that are the administrator's own.
pub mod status {
    /// It has no room.
    pub const NO_RESOURCES: u16 = 1 << 8;
    /// The request contradicts itself or what exists.
    pub const INVALID: u16 = 2 << 8;
    /// Nothing matches.
    pub const NO_RECORDS: u16 = 3 << 8;
    /// A GID is malformed or unknown.
    pub const INVALID_GID: u16 = 5 << 8;
    /// The request lacks a field, such as one that a new group needs.
    pub const INCOMPLETE: u16 = 6 << 8;
}

/// A selector that makes its value exact.
const EXACTLY: u8 = 2;
/// 100 Gb/s.
const RATE: u8 = 16;
/// About a second.
const LIFETIME: u8 = 18;

/// An attribute of the administrator.
pub trait Record: Sized {
    /// Its number.
    const ID: u16;
    /// The bytes that it takes in a table.
    const SIZE: usize;

    /// Missing bytes read as zeros.
    fn read(bytes: &[u8]) -> Self;

    /// Fills zeroed bytes, as far as they go.
    fn write(&self, bytes: &mut [u8]);

    /// A request about the fields that `components` selects.
    fn request(&self, method: Method, components: u64) -> Mad {
        let mut mad = Mad::new(Class::ADMINISTRATION, method, Self::ID, 0);
        mad.0[2] = 2;
        COMPONENTS.set(&mut mad.0, components);
        self.write(&mut mad.0[RECORDS..]);
        mad
    }
}

/// How a field's value is kept in bits.
trait Value {
    fn get(bytes: &[u8], offset: usize, width: usize) -> Self;
    fn set(self, bytes: &mut [u8], offset: usize, width: usize);
}

macro_rules! values {
    ($($kind:ty: $from:expr, $into:expr;)*) => {$(
        impl Value for $kind {
            fn get(bytes: &[u8], offset: usize, width: usize) -> Self {
                let from: fn(u64) -> Self = $from;
                from(Field::new(offset, width).get(bytes))
            }

            fn set(self, bytes: &mut [u8], offset: usize, width: usize) {
                let into: fn(Self) -> u64 = $into;
                Field::new(offset, width).set(bytes, into(self));
            }
        }
    )*};
}

values! {
    u8: |bits| bits as u8, u64::from;
    Lid: |bits| Lid(bits as u16), |lid| lid.0.into();
    Pkey: |bits| Pkey(bits as u16), |pkey| pkey.0.into();
    Qkey: |bits| Qkey(bits as u32), |qkey| qkey.0.into();
    Option<Mtu>: |bits| Mtu::from_code(bits as u8), |mtu| mtu.map_or(0, Mtu::code).into();
}

impl Value for Gid {
    fn get(bytes: &[u8], offset: usize, _: usize) -> Self {
        let [prefix, guid] = [offset, offset + 64].map(|at| Field::new(at, 64).get(bytes));
        Self::new(prefix, Guid(guid))
    }

    fn set(self, bytes: &mut [u8], offset: usize, _: usize) {
        Field::new(offset, 64).set(bytes, self.prefix());
        Field::new(offset + 64, 64).set(bytes, self.guid().0);
    }
}

macro_rules! records {
    ($($(#[$doc:meta])* $name:ident = $id:literal, $size:literal {
        $($(#[$about:meta])* $field:ident: $kind:ty = $offset:literal + $width:literal,)*
    } always { $($at:literal + $bits:literal = $value:expr,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct $name {
            $($(#[$about])* pub $field: $kind,)*
        }

        impl Record for $name {
            const ID: u16 = $id;
            const SIZE: usize = $size;

            fn read(bytes: &[u8]) -> Self {
                Self { $($field: Value::get(bytes, $offset, $width),)* }
            }

            fn write(&self, bytes: &mut [u8]) {
                $(self.$field.set(bytes, $offset, $width);)*
                $(Field::new($at, $bits).set(bytes, $value);)*
            }
        }
    )*};
}

records! {
    /// One way between two ports. It is written as reversible, and as the only one wanted.
    PathRecord = 0x35, 64 {
        /// The port to reach.
        destination: Gid = 64 + 128,
        /// The port to start from.
        source: Gid = 192 + 128,
        /// The LID of the destination, or of the router to it.
        destination_lid: Lid = 320 + 16,
        /// The source's LID.
        source_lid: Lid = 336 + 16,
        /// Above 1 if packets need a global route header.
        hop_limit: u8 = 376 + 8,
        /// For that header.
        traffic_class: u8 = 384 + 8,
        /// The partition.
        pkey: Pkey = 400 + 16,
        /// The service level.
        service_level: u8 = 428 + 4,
        /// The largest payload that fits.
        mtu: Option<Mtu> = 434 + 6,
    } always {
        392 + 1 = true,
        393 + 7 = 1_u8,
        432 + 2 = EXACTLY,
        440 + 2 = EXACTLY,
        442 + 6 = RATE,
        448 + 2 = EXACTLY,
        450 + 6 = LIFETIME,
    }

    /// A multicast group, and one port's membership of it.
    MemberRecord = 0x38, 56 {
        /// The group.
        group: Gid = 0 + 128,
        /// The member.
        port: Gid = 128 + 128,
        /// The key that the group's datagrams carry.
        qkey: Qkey = 256 + 32,
        /// The group's LID.
        lid: Lid = 288 + 16,
        /// The largest payload of its datagrams.
        mtu: Option<Mtu> = 306 + 6,
        /// For their global route header.
        traffic_class: u8 = 312 + 8,
        /// Its partition.
        pkey: Pkey = 320 + 16,
        /// Its service level.
        service_level: u8 = 352 + 4,
        /// How many routers its datagrams may cross.
        hop_limit: u8 = 376 + 8,
        /// One bit for each kind of membership.
        join_state: u8 = 388 + 4,
    } always {
        304 + 2 = EXACTLY,
        336 + 2 = EXACTLY,
        338 + 6 = RATE,
        344 + 2 = EXACTLY,
        346 + 6 = LIFETIME,
    }
}

impl PathRecord {
    /// The components that are its two GIDs.
    pub const ENDS: u64 = 1 << 2 | 1 << 3;
    /// Those that ask for one reversible path.
    pub const ONE_REVERSIBLE: u64 = 1 << 11 | 1 << 12;
    /// That of its partition.
    pub const PKEY: u64 = 1 << 13;
}

impl MemberRecord {
    /// The components that a join and a leave need: both GIDs and the join state.
    pub const MEMBERSHIP: u64 = 1 << 0 | 1 << 1 | 1 << 16;
    /// Those that a new group needs too: both keys, traffic class, service level and flow label.
    pub const CREATION: u64 = 1 << 2 | 1 << 6 | 1 << 7 | 1 << 12 | 1 << 13;
    /// The join state of a port that sends and receives.
    pub const FULL_MEMBER: u8 = 1;
}
