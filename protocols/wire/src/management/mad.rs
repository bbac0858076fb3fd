//! The management datagram, and how a directed route is followed.

use std::ops::Range;

use crate::{
    Body, Deth, GlobalRoute, Headers, IbPath, Lid, Packet, PacketBuilder, Path, Pkey, Psn, Qkey,
    Qpn, Service,
};

/// A big-endian number of up to 64 bits in a datagram or an attribute.
///
/// Bits beyond the end of the bytes read as zero and are not written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Field {
    offset: usize,
    width: usize,
}

impl Field {
    /// Counts in bits, as the specification's tables do.
    pub(crate) const fn new(offset: usize, width: usize) -> Self {
        Self { offset, width }
    }

    /// The largest value that fits.
    pub const fn max(self) -> u64 {
        u64::MAX >> (64 - self.width)
    }

    /// The bytes that hold the field, and how many bits follow it in the last.
    #[inline]
    fn span(self) -> (Range<usize>, usize) {
        let end = self.offset + self.width;
        (self.offset / 8..end.div_ceil(8), end.wrapping_neg() % 8)
    }

    /// Reads it.
    #[inline]
    pub fn get(self, bytes: &[u8]) -> u64 {
        let (span, shift) = self.span();
        let word =
            span.fold(0, |word, at| word << 8 | u128::from(bytes.get(at).copied().unwrap_or(0)));
        (word >> shift) as u64 & self.max()
    }

    /// Writes as many of a value's low bits as fit.
    pub fn set(self, bytes: &mut [u8], value: impl Into<u64>) {
        let (span, shift) = self.span();
        let (mask, value) =
            (u128::from(self.max()) << shift, u128::from(value.into() & self.max()) << shift);
        for (index, at) in span.rev().enumerate() {
            if let Some(byte) = bytes.get_mut(at) {
                *byte = *byte & !(mask >> (8 * index)) as u8 | (value >> (8 * index)) as u8;
            }
        }
    }
}

/// A management class.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Class(pub u8);

impl Class {
    /// Subnet management, routed by LID.
    pub const SUBNET: Self = Self(0x01);
    /// Subnet administration.
    pub const ADMINISTRATION: Self = Self(0x03);
    /// Performance management.
    pub const PERFORMANCE: Self = Self(0x04);
    /// Subnet management, routed by a list of ports.
    pub const DIRECTED: Self = Self(0x81);

    /// Whether it belongs to QP0.
    pub fn is_subnet(self) -> bool {
        self == Self::SUBNET || self == Self::DIRECTED
    }
}

/// What a datagram asks or answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Method(pub u8);

impl Method {
    /// Reads an attribute.
    pub const GET: Self = Self(0x01);
    /// Writes an attribute.
    pub const SET: Self = Self(0x02);
    /// Tells the manager of an event.
    pub const TRAP: Self = Self(0x05);
    /// Acknowledges a trap.
    pub const TRAP_REPRESS: Self = Self(0x07);
    /// Answers a get or a set.
    pub const GET_RESPONSE: Self = Self(0x81);
    /// Reads every record that matches.
    pub const GET_TABLE: Self = Self(0x12);
    /// Removes a record.
    pub const DELETE: Self = Self(0x15);
    pub(super) const RESPONSE: u8 = 0x80;

    /// The method that answers it.
    pub fn answer(self) -> Self {
        if self == Self::SET { Self::GET_RESPONSE } else { Self(self.0 | Self::RESPONSE) }
    }

    /// Whether it answers a request.
    pub fn is_answer(self) -> bool {
        self.0 & Self::RESPONSE != 0
    }
}

/// Why an agent refuses a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// It does not know the class or its version.
    BadVersion = 1 << 2,
    /// It does not know the attribute, or the attribute cannot be set.
    Unsupported = 3 << 2,
    /// The modifier or a field has a value that it does not take.
    InvalidValue = 7 << 2,
}

/// Where a directed-route datagram goes from here.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hop {
    /// To this node's agent or manager.
    Arrived,
    /// Out of this port.
    Port(u8),
    /// The rest of the way by LID.
    Lid(Lid),
}

/// A management datagram.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mad(pub [u8; 256]);

const HOP_POINTER: usize = 6;
const HOP_COUNT: usize = 7;
const INITIAL_PATH: usize = 128;
const RETURN_PATH: usize = 192;

impl Mad {
    /// Zero, or a [`Status`] and class-specific bits.
    pub const STATUS: Field = Field::new(33, 15);
    /// Pairs an answer with its request.
    pub const TRANSACTION: Field = Field::new(64, 64);
    /// Which attribute it carries.
    pub const ATTRIBUTE: Field = Field::new(128, 16);
    /// Which port or block of the attribute.
    pub const MODIFIER: Field = Field::new(160, 32);
    /// The key that a subnet manager presents.
    pub const MANAGEMENT_KEY: Field = Field::new(192, 64);
    const RETURNING: Field = Field::new(32, 1);
    const DIRECTED_SOURCE: Field = Field::new(256, 16);
    const DIRECTED_DESTINATION: Field = Field::new(272, 16);

    /// A request of version 1 with no data.
    pub fn new(class: Class, method: Method, attribute: u16, modifier: u32) -> Self {
        let mut bytes = [0; 256];
        bytes[..4].copy_from_slice(&[1, class.0, 1, method.0]);
        Self::ATTRIBUTE.set(&mut bytes, attribute);
        Self::MODIFIER.set(&mut bytes, modifier);
        Self(bytes)
    }

    /// A request that will leave each node by the next of `ports`, of which there may be 63.
    pub fn directed(ports: &[u8], method: Method, attribute: u16, modifier: u32) -> Self {
        let mut mad = Self::new(Class::DIRECTED, method, attribute, modifier);
        mad.0[HOP_COUNT] = ports.len().try_into().unwrap_or(u8::MAX);
        mad.0[INITIAL_PATH + 1..RETURN_PATH]
            .iter_mut()
            .zip(ports)
            .for_each(|(hop, port)| *hop = *port);
        Self::DIRECTED_SOURCE.set(&mut mad.0, Lid::PERMISSIVE.0);
        Self::DIRECTED_DESTINATION.set(&mut mad.0, Lid::PERMISSIVE.0);
        mad
    }

    /// The datagram in a packet, if it came to the right queue pair, key and lane for its class.
    pub fn carried_by(packet: &Packet<'_>) -> Option<Self> {
        let (Body::Datagram(deth, _), Path::InfiniBand(path)) = (packet.headers.body, &packet.path)
        else {
            return None;
        };
        let mad = Self(packet.payload.try_into().ok()?);
        let right = match (packet.headers.destination, path.virtual_lane == IbPath::MANAGEMENT_LANE)
        {
            (Qpn::SMI, true) => mad.class().is_subnet(),
            (Qpn::GSI, false) => !mad.class().is_subnet() && deth.qkey == Qkey::GSI,
            _ => false,
        };
        right.then_some(mad)
    }

    /// The class.
    pub fn class(&self) -> Class {
        Class(self.0[1])
    }

    /// The method.
    pub fn method(&self) -> Method {
        Method(self.0[3])
    }

    /// Reads a field of the header.
    pub fn get(&self, field: Field) -> u64 {
        field.get(&self.0)
    }

    /// The attribute of a subnet or performance datagram.
    pub fn data(&self) -> &[u8] {
        &self.0[self.data_range()]
    }

    /// The attribute, for writing.
    pub fn data_mut(&mut self) -> &mut [u8] {
        let range = self.data_range();
        &mut self.0[range]
    }

    fn data_range(&self) -> Range<usize> {
        64..if self.class().is_subnet() { INITIAL_PATH } else { self.0.len() }
    }

    pub(super) fn has_version_1(&self) -> bool {
        self.0[0] == 1 && self.0[2] == 1
    }

    /// The same datagram with another method, as its answer starts.
    pub fn with_method(&self, method: Method) -> Self {
        let mut mad = self.clone();
        mad.0[3] = method.0;
        mad
    }

    /// Whether the datagram reaches its target by its directed route, and not by LID after it.
    pub fn ends_directed(&self) -> bool {
        self.class() == Class::DIRECTED
            && self.get(Self::DIRECTED_DESTINATION) == Lid::PERMISSIVE.0.into()
    }

    /// Whether a directed-route datagram is on its way back.
    pub fn is_returning(&self) -> bool {
        self.get(Self::RETURNING) != 0
    }

    /// Makes a directed-route answer retrace the request's way.
    pub fn turn_around(&mut self) {
        Self::RETURNING.set(&mut self.0, true);
    }

    /// Takes one step along a directed route, at a node that has made the datagram or received it on
    /// `port`. `None` if the route is invalid.
    pub fn advance(&mut self, port: u8) -> Option<Hop> {
        let (pointer, count) = (usize::from(self.0[HOP_POINTER]), usize::from(self.0[HOP_COUNT]));
        if count > 63 || pointer > count + 1 {
            return None;
        }
        let (pointer, path, end) = if !self.is_returning() {
            if (1..=count).contains(&pointer) {
                self.0[RETURN_PATH + pointer] = port;
            }
            (
                Some(pointer + 1).filter(|_| pointer <= count),
                INITIAL_PATH,
                Self::DIRECTED_DESTINATION,
            )
        } else {
            (pointer.checked_sub(1), RETURN_PATH, Self::DIRECTED_SOURCE)
        };
        let Some(pointer) = pointer else { return Some(Hop::Arrived) };
        self.0[HOP_POINTER] = pointer as u8;
        Some(match Lid(self.get(end) as u16) {
            _ if (1..=count).contains(&pointer) => Hop::Port(self.0[path + pointer]),
            Lid::PERMISSIVE => Hop::Arrived,
            lid => Hop::Lid(lid),
        })
    }

    /// Builds the packet that carries it from one port's QP0 or QP1 to another's.
    pub fn emit(&self, frame: &mut Vec<u8>, source: Lid, destination: Lid) {
        let virtual_lane = if self.class().is_subnet() { IbPath::MANAGEMENT_LANE } else { 0 };
        let path = IbPath { source, destination, virtual_lane, ..IbPath::default() };
        self.emit_to(frame, path, self.own_end().source, Pkey::DEFAULT);
    }

    /// Builds the packet that carries it back to the sender of `request`.
    pub fn emit_reply(&self, frame: &mut Vec<u8>, request: &Packet<'_>) {
        if let (Body::Datagram(deth, _), Path::InfiniBand(path)) =
            (request.headers.body, request.path)
        {
            let global = path.global.map(|way| GlobalRoute {
                source: way.destination,
                destination: way.source,
                ..way
            });
            let back =
                IbPath { source: path.destination, destination: path.source, global, ..path };
            self.emit_to(frame, back, deth.source, Pkey(request.headers.pkey.0 | 0x8000));
        }
    }

    fn own_end(&self) -> Deth {
        match self.class().is_subnet() {
            true => Deth { qkey: Qkey(0), source: Qpn::SMI },
            false => Deth { qkey: Qkey::GSI, source: Qpn::GSI },
        }
    }

    fn emit_to(&self, frame: &mut Vec<u8>, path: IbPath, destination: Qpn, pkey: Pkey) {
        let (service, psn, body) =
            (Service::Ud, Psn::default(), Body::Datagram(self.own_end(), None));
        let headers =
            Headers { service, solicited: false, ack_request: false, pkey, destination, psn, body };
        PacketBuilder::build(frame, &Path::InfiniBand(path), &headers, &self.0);
    }
}
