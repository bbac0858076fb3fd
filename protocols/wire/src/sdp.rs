//! The Sockets Direct Protocol's messages for buffered copy, from annex A4 of the InfiniBand
//! specification.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use zerocopy::big_endian::{U16, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// Version 2.2. Only the major version, in the high four bits, has to match.
const VERSION: u8 = 0x22;
/// No zero-copy transfer is ever advertised, but the field may not be 0.
const MAX_ADVERTS: u8 = 1;

/// The service ID that stands for a port.
pub const fn service_id(port: u16) -> u64 {
    0x1_0000 | port as u64
}

/// What a message is: its MID.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(transparent)]
pub struct Kind(pub u8);

impl Kind {
    /// Asks for a stream, in a connection request.
    pub const HELLO: Self = Self(0x00);
    /// Grants it, in the reply.
    pub const HELLO_ACK: Self = Self(0x01);
    /// Ends the sender's data.
    pub const DISCONNECT: Self = Self(0x02);
    /// Ends the stream at once.
    pub const ABORT: Self = Self(0x03);
    /// Carries bytes of the stream, or only credits.
    pub const DATA: Self = Self(0xff);
}

/// The base header (BSDH), with which every message starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Header {
    /// What the message is.
    pub kind: Kind,
    /// Hints about urgent data and zero-copy modes.
    pub flags: u8,
    /// How many receives the sender has posted.
    pub buffers: U16,
    /// The message's length, with this header.
    pub len: U32,
    /// The message's number. The hello and its answer have 0.
    pub sequence: U32,
    /// The number of the last message that the sender has received.
    pub acknowledged: U32,
}

impl Header {
    /// Its length.
    pub const BYTES: usize = size_of::<Self>();

    /// A header for `payload` further bytes.
    pub fn new(kind: Kind, payload: usize, buffers: u16, sequence: u32, acknowledged: u32) -> Self {
        Self {
            kind,
            flags: 0,
            buffers: buffers.into(),
            len: ((Self::BYTES + payload) as u32).into(),
            sequence: sequence.into(),
            acknowledged: acknowledged.into(),
        }
    }

    /// The header of a message whose length is what the header says.
    pub fn parse(message: &[u8]) -> Option<Self> {
        let (header, _) = Self::read_from_prefix(message).ok()?;
        (header.len.get() as usize == message.len()).then_some(header)
    }

    /// As it is on the wire.
    pub fn to_bytes(self) -> [u8; Self::BYTES] {
        zerocopy::transmute!(self)
    }
}

/// The receives that an end starts with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Receives {
    /// How many there are.
    pub count: u16,
    /// The longest message that each takes, with its header.
    pub bytes: u32,
}

/// What a hello and its answer start with.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Greeting {
    header: Header,
    version: u8,
    ip_version_and_capabilities: u8,
    reserved: u8,
    max_adverts: u8,
}

impl Greeting {
    fn new(kind: Kind, len: usize, buffers: u16, ip_version: u8) -> Self {
        Self {
            header: Header::new(kind, len - Header::BYTES, buffers, 0, 0),
            version: VERSION,
            ip_version_and_capabilities: ip_version << 4,
            reserved: 0,
            max_adverts: MAX_ADVERTS,
        }
    }

    fn receives(&self, kind: Kind, bytes: U32) -> Option<Receives> {
        (self.header.kind == kind && self.version >> 4 == VERSION >> 4)
            .then_some(Receives { count: self.header.buffers.get(), bytes: bytes.get() })
    }
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct RawHello {
    greeting: Greeting,
    desired_remote_bytes: U32,
    local_bytes: U32,
    source_port: U16,
    reserved: U16,
    source: [u8; 16],
    destination: [u8; 16],
    rest: [u8; 28],
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct RawHelloAck {
    greeting: Greeting,
    actual_bytes: U32,
    rest: [u8; 172],
}

/// The private data of a connection request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hello {
    /// The sender's receives.
    pub receives: Receives,
    /// The sender's address.
    pub source: SocketAddr,
    /// The address that it calls, of the same IP version. The port is in the service ID.
    pub destination: IpAddr,
}

impl Hello {
    /// As it is on the wire.
    pub fn to_bytes(self) -> [u8; 92] {
        let octets = |ip| match ip {
            IpAddr::V4(ip) => ip.to_ipv6_compatible().octets(),
            IpAddr::V6(ip) => ip.octets(),
        };
        let (ip_version, len) =
            (if self.destination.is_ipv4() { 4 } else { 6 }, size_of::<RawHello>());
        zerocopy::transmute!(RawHello {
            greeting: Greeting::new(Kind::HELLO, len, self.receives.count, ip_version),
            desired_remote_bytes: self.receives.bytes.into(),
            local_bytes: self.receives.bytes.into(),
            source_port: self.source.port().into(),
            reserved: U16::ZERO,
            source: octets(self.source.ip()),
            destination: octets(self.destination),
            rest: [0; _],
        })
    }

    /// The hello in a request's private data, if it is one of this major version.
    pub fn parse(private_data: &[u8]) -> Option<Self> {
        let (raw, _) = RawHello::read_from_prefix(private_data).ok()?;
        let ip = |octets| match raw.greeting.ip_version_and_capabilities >> 4 {
            4 => Some(IpAddr::V4(Ipv4Addr::from(u128::from_be_bytes(octets) as u32))),
            6 => Some(IpAddr::V6(Ipv6Addr::from(octets))),
            _ => None,
        };
        Some(Self {
            receives: raw.greeting.receives(Kind::HELLO, raw.local_bytes)?,
            source: SocketAddr::new(ip(raw.source)?, raw.source_port.get()),
            destination: ip(raw.destination)?,
        })
    }
}

/// The private data of the reply, with the replier's receives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HelloAck(pub Receives);

impl HelloAck {
    /// As it is on the wire.
    pub fn to_bytes(self) -> [u8; 196] {
        zerocopy::transmute!(RawHelloAck {
            greeting: Greeting::new(Kind::HELLO_ACK, size_of::<RawHelloAck>(), self.0.count, 0),
            actual_bytes: self.0.bytes.into(),
            rest: [0; _],
        })
    }

    /// The answer in a reply's private data, if it is one of this major version.
    pub fn parse(private_data: &[u8]) -> Option<Self> {
        let (raw, _) = RawHelloAck::read_from_prefix(private_data).ok()?;
        raw.greeting.receives(Kind::HELLO_ACK, raw.actual_bytes).map(Self)
    }
}
