//! The messages of the InfiniBand communication manager (volume 1, chapter 12), and the RDMA CM's
//! IP addressing (annex A11).

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use crate::management::{Class, Field, Mad, Method};
use crate::{AckTimeout, Gid, Guid, Lid, Mtu, Pkey, Psn, Qkey, Qpn};

/// The management class of these messages.
pub const CLASS: Class = Class(0x07);
const VERSION: u8 = 2;
const SEND: Method = Method(0x03);
const HEADER_BYTES: usize = 24;

/// A value that starts at a bit of a message.
trait Value: Sized {
    fn read(bytes: &[u8], offset: usize, width: usize) -> Self;
    fn write(&self, bytes: &mut [u8], offset: usize, width: usize);
}

macro_rules! numbers {
    ($($type:ty: $from:expr, $to:expr;)*) => {$(
        impl Value for $type {
            fn read(bytes: &[u8], offset: usize, width: usize) -> Self {
                let from: fn(u64) -> Self = $from;
                from(Field::new(offset, width).get(bytes))
            }

            fn write(&self, bytes: &mut [u8], offset: usize, width: usize) {
                let to: fn(Self) -> u64 = $to;
                Field::new(offset, width).set(bytes, to(*self));
            }
        }
    )*};
}

numbers! {
    bool: |bits| bits != 0, u64::from;
    u8: |bits| bits as u8, u64::from;
    u64: |bits| bits, |value| value;
    CommId: |bits| CommId(bits as u32), |id| id.0.into();
    Reason: |bits| Reason(bits as u16), |reason| reason.0.into();
    Guid: Guid, |guid| guid.0;
    Lid: |bits| Lid(bits as u16), |lid| lid.0.into();
    Pkey: |bits| Pkey(bits as u16), |key| key.0.into();
    Qkey: |bits| Qkey(bits as u32), |key| key.0.into();
    Qpn: |bits| Qpn::wrapping(bits as u32), |qp| qp.get().into();
    Psn: |bits| Psn::wrapping(bits as u32), |psn| psn.get().into();
    AckTimeout: |bits| AckTimeout::wrapping(bits as u8), |timeout| timeout.code().into();
    Option<Mtu>: |bits| Mtu::from_code(bits as u8), |mtu| mtu.map_or(0, Mtu::code).into();
}

impl Value for Vec<u8> {
    fn read(bytes: &[u8], offset: usize, width: usize) -> Self {
        bytes[offset / 8..][..width / 8].to_vec()
    }

    fn write(&self, bytes: &mut [u8], offset: usize, width: usize) {
        let len = self.len().min(width / 8);
        bytes[offset / 8..][..len].copy_from_slice(&self[..len]);
    }
}

impl Value for Gid {
    fn read(bytes: &[u8], offset: usize, _: usize) -> Self {
        Self(std::array::from_fn(|index| bytes[offset / 8 + index]))
    }

    fn write(&self, bytes: &mut [u8], offset: usize, _: usize) {
        bytes[offset / 8..][..16].copy_from_slice(&self.0);
    }
}

/// Each field has its byte, its bit in that byte and its width. Private data fills the rest.
macro_rules! messages {
    ($($(#[$doc:meta])* $name:ident = $id:literal, private at $private:literal {
        $($(#[$field_doc:meta])* $field:ident: $type:ty = $byte:literal, $bit:literal, $width:literal;)*
    })*) => {
        $(
            $(#[$doc])*
            #[derive(Clone, Debug, Default, PartialEq, Eq)]
            pub struct $name {
                $($(#[$field_doc])* pub $field: $type,)*
                /// The application's own bytes, which the wire pads with zeros.
                pub private_data: Vec<u8>,
            }

            impl $name {
                /// Its attribute number.
                pub const ID: u16 = $id;
                /// How much private data fits.
                pub const PRIVATE_BYTES: usize = 256 - HEADER_BYTES - $private;

                /// The datagram that carries it.
                pub fn to_mad(&self, transaction: u64) -> Mad {
                    let mut mad = Mad::new(CLASS, SEND, $id, 0);
                    mad.0[2] = VERSION;
                    Mad::TRANSACTION.set(&mut mad.0, transaction);
                    let body = &mut mad.0[HEADER_BYTES..];
                    $(self.$field.write(body, 8 * $byte + $bit, $width);)*
                    Value::write(&self.private_data, body, 8 * $private, 8 * Self::PRIVATE_BYTES);
                    mad
                }
            }
        )*

        /// Any of the messages.
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub enum Message {
            $($(#[$doc])* $name($name),)*
        }

        impl Message {
            /// `None` for another class, version, method or attribute.
            pub fn parse(mad: &Mad) -> Option<Self> {
                if mad.0[..4] != [1, CLASS.0, VERSION, SEND.0] {
                    return None;
                }
                let body = &mad.0[HEADER_BYTES..];
                match mad.get(Mad::ATTRIBUTE) {
                    $($id => Some(Self::$name($name {
                        $($field: Value::read(body, 8 * $byte + $bit, $width),)*
                        private_data: body[$private..].to_vec(),
                    })),)*
                    _ => None,
                }
            }
        }
    };
}

messages! {
    /// Asks for a connection (table 106). It offers no alternate path.
    Req = 0x10, private at 140 {
        /// The sender's id for the connection.
        sender: CommId = 0, 0, 32;
        /// The service that is wanted.
        service: u64 = 8, 0, 64;
        /// The sender's adapter.
        guid: Guid = 16, 0, 64;
        /// The sender's queue pair.
        qp: Qpn = 32, 0, 24;
        /// How many reads the sender serves at once.
        responder_resources: u8 = 35, 0, 8;
        /// How many reads the sender wants in flight.
        initiator_depth: u8 = 39, 0, 8;
        /// How long the receiver has to answer.
        receiver_timeout: AckTimeout = 43, 0, 5;
        /// 0 for RC and 1 for UC.
        transport: u8 = 43, 5, 2;
        /// The first PSN that the sender's queue pair expects to receive.
        psn: Psn = 44, 0, 24;
        /// How long the sender takes to answer.
        sender_timeout: AckTimeout = 47, 0, 5;
        /// How often the receiver's queue pair resends.
        retries: u8 = 47, 5, 3;
        /// The partition.
        pkey: Pkey = 48, 0, 16;
        /// The path MTU, unless its code is invalid.
        mtu: Option<Mtu> = 50, 0, 4;
        /// How often the receiver's queue pair resends after an RNR NAK; 7 is for ever.
        rnr_retries: u8 = 50, 5, 3;
        /// How often either side resends a message.
        cm_retries: u8 = 51, 0, 4;
        /// The sender's LID.
        sender_lid: Lid = 52, 0, 16;
        /// The receiver's LID.
        receiver_lid: Lid = 54, 0, 16;
        /// The sender's GID.
        sender_gid: Gid = 56, 0, 128;
        /// The receiver's GID.
        receiver_gid: Gid = 72, 0, 128;
        /// The traffic class.
        traffic_class: u8 = 92, 0, 8;
        /// How many routers a packet may cross.
        hop_limit: u8 = 93, 0, 8;
        /// The service level.
        service_level: u8 = 94, 0, 4;
        /// Whether packets need no global route header.
        subnet_local: bool = 94, 4, 1;
        /// How long the receiver's queue pair waits for an acknowledgement.
        ack_timeout: AckTimeout = 95, 0, 5;
    }

    /// Asks for more time to answer (table 107).
    Mra = 0x11, private at 10 {
        /// The sender's id for the connection.
        sender: CommId = 0, 0, 32;
        /// The receiver's.
        receiver: CommId = 4, 0, 32;
        /// [`ABOUT_REQ`] or [`ABOUT_REP`].
        about: u8 = 8, 0, 2;
        /// How much more.
        timeout: AckTimeout = 9, 0, 5;
    }

    /// Refuses or abandons a connection (table 108).
    Rej = 0x12, private at 84 {
        /// The sender's id for the connection, if it has one.
        sender: CommId = 0, 0, 32;
        /// The receiver's, if the sender knows it.
        receiver: CommId = 4, 0, 32;
        /// [`ABOUT_REQ`], [`ABOUT_REP`] or [`ABOUT_NOTHING`].
        about: u8 = 8, 0, 2;
        /// How many bytes of detail there are.
        detail_bytes: u8 = 9, 0, 7;
        /// Why.
        reason: Reason = 10, 0, 16;
        /// The first eight of them: the sender's GUID after a timeout, or an MTU in the top bits.
        detail: u64 = 12, 0, 64;
    }

    /// Accepts a connection (table 110).
    Rep = 0x13, private at 36 {
        /// The sender's id for the connection.
        sender: CommId = 0, 0, 32;
        /// The receiver's.
        receiver: CommId = 4, 0, 32;
        /// The sender's queue pair.
        qp: Qpn = 12, 0, 24;
        /// The first PSN that it expects to receive.
        psn: Psn = 20, 0, 24;
        /// How many reads the sender serves at once.
        responder_resources: u8 = 24, 0, 8;
        /// How many reads the sender will have in flight.
        initiator_depth: u8 = 25, 0, 8;
        /// How long the sender's adapter may take to acknowledge.
        ack_delay: AckTimeout = 26, 0, 5;
        /// How often the receiver's queue pair resends after an RNR NAK; 7 is for ever.
        rnr_retries: u8 = 27, 0, 3;
        /// The sender's adapter.
        guid: Guid = 28, 0, 64;
    }

    /// Says that the connection is ready to use (table 111).
    Rtu = 0x14, private at 8 {
        /// The sender's id for the connection.
        sender: CommId = 0, 0, 32;
        /// The receiver's.
        receiver: CommId = 4, 0, 32;
    }

    /// Asks to disconnect (table 112).
    Dreq = 0x15, private at 12 {
        /// The sender's id for the connection.
        sender: CommId = 0, 0, 32;
        /// The receiver's.
        receiver: CommId = 4, 0, 32;
        /// The receiver's queue pair.
        qp: Qpn = 8, 0, 24;
    }

    /// Confirms a disconnection (table 113).
    Drep = 0x16, private at 8 {
        /// The sender's id for the connection.
        sender: CommId = 0, 0, 32;
        /// The receiver's.
        receiver: CommId = 4, 0, 32;
    }

    /// Asks which datagram queue pair gives a service (table 119).
    SidrReq = 0x17, private at 16 {
        /// The sender's id for the question.
        request: CommId = 0, 0, 32;
        /// The partition.
        pkey: Pkey = 4, 0, 16;
        /// The service that is wanted.
        service: u64 = 8, 0, 64;
    }

    /// Names a service's datagram queue pair (table 120).
    SidrRep = 0x18, private at 96 {
        /// The question's id.
        request: CommId = 0, 0, 32;
        /// 0, or why there is none.
        status: u8 = 4, 0, 8;
        /// The queue pair.
        qp: Qpn = 8, 0, 24;
        /// The service.
        service: u64 = 12, 0, 64;
        /// The key that datagrams must carry.
        qkey: Qkey = 20, 0, 32;
    }
}

/// An MRA or a REJ answers a REQ.
pub const ABOUT_REQ: u8 = 0;
/// It answers a REP.
pub const ABOUT_REP: u8 = 1;
/// A REJ answers no message.
pub const ABOUT_NOTHING: u8 = 2;

impl SidrRep {
    /// The status when nobody gives the service.
    pub const UNSUPPORTED: u8 = 1;
    /// The status when the application refuses.
    pub const REJECTED: u8 = 2;
}

/// One end's number for a connection. Zero is none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct CommId(pub u32);

/// Why a connection is rejected (section 12.6.7.2).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reason(pub u16);

impl Reason {
    /// The peer has no room for it.
    pub const NO_RESOURCES: Self = Self(3);
    /// The peer gave up waiting.
    pub const TIMEOUT: Self = Self(4);
    /// The peer does not know the connection.
    pub const INVALID_COMM_ID: Self = Self(6);
    /// Nobody listens.
    pub const INVALID_SERVICE_ID: Self = Self(8);
    /// The peer lacks the transport.
    pub const INVALID_TRANSPORT: Self = Self(9);
    /// The peer still had a connection to this queue pair.
    pub const STALE_CONNECTION: Self = Self(10);
    /// The path's GIDs are wrong.
    pub const INVALID_GID: Self = Self(12);
    /// The path MTU is too large.
    pub const INVALID_MTU: Self = Self(26);
    /// The peer's application refused.
    pub const CONSUMER: Self = Self(28);
}

/// A range of service ids that stand for IP ports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PortSpace {
    /// For connections.
    Tcp = 0x0106,
    /// For datagram services.
    Udp = 0x0111,
}

impl PortSpace {
    /// The service id of a port.
    pub const fn service(self, port: u16) -> u64 {
        (self as u64) << 16 | port as u64
    }

    /// The port that a service id stands for, if it is in this space.
    pub fn port(self, service: u64) -> Option<u16> {
        (service >> 16 == self as u64).then_some(service as u16)
    }
}

/// What starts the private data of a request to an IP port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IpHeader {
    /// The sender.
    pub source: SocketAddr,
    /// The receiver, of the same IP version.
    pub destination: IpAddr,
}

impl IpHeader {
    /// Its length.
    pub const BYTES: usize = 36;

    /// Splits private data into the header and the application's part.
    pub fn parse(private_data: &[u8]) -> Option<(Self, &[u8])> {
        let (&[0, version, high, low], rest) = private_data.split_first_chunk()? else {
            return None;
        };
        let (source, rest) = rest.split_first_chunk()?;
        let (destination, rest) = rest.split_first_chunk()?;
        let address = |bytes: &[u8; 16]| match version >> 4 {
            4 => Some(IpAddr::from(Ipv4Addr::from(*bytes.last_chunk::<4>()?))),
            6 => Some(Ipv6Addr::from(*bytes).into()),
            _ => None,
        };
        let source = SocketAddr::new(address(source)?, u16::from_be_bytes([high, low]));
        Some((Self { source, destination: address(destination)? }, rest))
    }

    /// The header, and then the application's part.
    pub fn before(&self, private_data: &[u8]) -> Vec<u8> {
        let bytes = |address| match address {
            IpAddr::V4(address) => address.to_ipv6_compatible().octets(),
            IpAddr::V6(address) => address.octets(),
        };
        let version = if self.destination.is_ipv4() { 4 } else { 6 };
        let (source, destination) = (bytes(self.source.ip()), bytes(self.destination));
        let port = self.source.port().to_be_bytes();
        [&[0, version << 4], &port[..], &source, &destination, private_data].concat()
    }
}
