//! The base transport header and the extended headers that follow it.

use crate::{Pkey, Psn, Qkey, Qpn, RnrTimer};

/// A transport service.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Service {
    /// Reliable connection.
    Rc = 0x00,
    /// Unreliable connection.
    Uc = 0x20,
    /// Unreliable datagram.
    Ud = 0x60,
}

/// All the transport headers of one packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Headers {
    /// The service, which must be one that has this kind of body.
    pub service: Service,
    /// Asks the receiver for a completion event.
    pub solicited: bool,
    /// Asks the receiver for an acknowledgement.
    pub ack_request: bool,
    /// The partition.
    pub pkey: Pkey,
    /// The receiving queue pair.
    pub destination: Qpn,
    /// The sequence number.
    pub psn: Psn,
    /// The operation, with its extended headers.
    pub body: Body,
}

/// What a packet does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Body {
    /// Part of a send on a connection. Only the last part carries the [`Extra`].
    Send(Position, Extra),
    /// A whole send on the datagram service, with its immediate data if any.
    Datagram(Deth, Option<u32>),
    /// Part of an RDMA write. Only the first part carries the [`Reth`], and only the last the
    /// immediate data.
    Write(Position, Reth, Option<u32>),
    /// An RDMA read request.
    Read(Reth),
    /// An atomic request on eight bytes.
    Atomic(Remote, Atomic),
    /// Part of the answer to a read. Middle parts carry no [`Aeth`].
    ReadResponse(Position, Aeth),
    /// An ACK or a NAK.
    Acknowledge(Aeth),
    /// The answer to an atomic request, with the value that it found.
    AtomicAcknowledge(Aeth, u64),
    /// RoCEv2's congestion notification.
    Congestion,
}

/// A packet's place in its message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    /// It begins the message.
    pub first: bool,
    /// It ends the message.
    pub last: bool,
}

impl Position {
    /// The place of a message's only packet.
    pub const ONLY: Self = Self { first: true, last: true };
}

/// What a send hands to the receiver besides its payload.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Extra {
    /// Nothing.
    #[default]
    None,
    /// Immediate data, read as a big-endian number.
    Immediate(u32),
    /// A remote key to invalidate.
    Invalidate(u32),
}

/// A place in the responder's memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Remote {
    /// The virtual address.
    pub address: u64,
    /// The key that grants access.
    pub rkey: u32,
}

impl Remote {
    /// The place so many bytes further on.
    #[inline]
    pub fn advanced(self, bytes: u32) -> Self {
        Self { address: self.address.wrapping_add(bytes.into()), ..self }
    }
}

/// The RDMA extended transport header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reth {
    /// Where the message starts.
    pub remote: Remote,
    /// The bytes in the whole message.
    pub length: u32,
}

/// The datagram extended transport header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Deth {
    /// Must equal the receiver's.
    pub qkey: Qkey,
    /// The sending queue pair.
    pub source: Qpn,
}

/// An atomic operation on a 64-bit number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Atomic {
    /// Stores `swap` if the number equals `compare`.
    CompareSwap {
        /// The expected value.
        compare: u64,
        /// The new value.
        swap: u64,
    },
    /// Adds, wrapping.
    FetchAdd(u64),
}

impl Atomic {
    /// What the operation leaves where it finds `original`.
    pub fn apply(self, original: u64) -> u64 {
        match self {
            Self::CompareSwap { compare, swap } if compare == original => swap,
            Self::CompareSwap { .. } => original,
            Self::FetchAdd(addend) => original.wrapping_add(addend),
        }
    }
}

/// The ACK extended transport header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Aeth {
    /// The verdict.
    pub syndrome: Syndrome,
    /// How many messages the responder has completed, modulo 2^24.
    pub messages: u32,
}

/// A responder's verdict on a request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Syndrome {
    /// All is well. End-to-end credits are neither offered nor read.
    #[default]
    Ack,
    /// No receive is posted: try again after this long.
    NotReady(RnrTimer),
    /// A packet is missing: go back to this sequence number.
    SequenceError,
    /// The request is malformed, too long or not enabled.
    InvalidRequest,
    /// The key does not grant this access.
    RemoteAccess,
    /// The responder failed on its own account.
    RemoteOperation,
}

/// Walks over big-endian fields.
struct Fields<'a>(&'a [u8]);

impl Fields<'_> {
    #[inline]
    fn u32(&mut self) -> Option<u32> {
        let (field, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(u32::from_be_bytes(*field))
    }

    #[inline]
    fn u64(&mut self) -> Option<u64> {
        Some(u64::from(self.u32()?) << 32 | u64::from(self.u32()?))
    }

    #[inline]
    fn remote(&mut self) -> Option<Remote> {
        Some(Remote { address: self.u64()?, rkey: self.u32()? })
    }

    #[inline]
    fn reth(&mut self) -> Option<Reth> {
        Some(Reth { remote: self.remote()?, length: self.u32()? })
    }

    #[inline]
    fn aeth(&mut self) -> Option<Aeth> {
        let word = self.u32()?;
        let syndrome = match (word >> 24) as u8 & 0x7f {
            0x00..0x20 => Syndrome::Ack,
            code @ 0x20..0x40 => Syndrome::NotReady(RnrTimer::wrapping(code)),
            0x60 => Syndrome::SequenceError,
            0x61 => Syndrome::InvalidRequest,
            0x62 => Syndrome::RemoteAccess,
            0x63 => Syndrome::RemoteOperation,
            _ => return None,
        };
        Some(Aeth { syndrome, messages: word & 0xff_ffff })
    }
}

/// The extended headers under construction: at most seven words, those of an atomic request.
#[derive(Default)]
struct Words {
    words: [[u8; 4]; 7],
    count: usize,
}

impl Words {
    #[inline]
    fn put(&mut self, words: impl IntoIterator<Item = u32>) {
        for word in words {
            self.words[self.count] = word.to_be_bytes();
            self.count += 1;
        }
    }

    #[inline]
    fn u64(&mut self, value: u64) {
        self.put([(value >> 32) as u32, value as u32]);
    }

    #[inline]
    fn remote(&mut self, remote: Remote, then: Option<u32>) {
        self.u64(remote.address);
        self.put([remote.rkey]);
        self.put(then);
    }

    #[inline]
    fn aeth(&mut self, aeth: Aeth) {
        let code = match aeth.syndrome {
            Syndrome::Ack => 0x1f, // no credit count
            Syndrome::NotReady(timer) => 0x20 | timer.code(),
            Syndrome::SequenceError => 0x60,
            Syndrome::InvalidRequest => 0x61,
            Syndrome::RemoteAccess => 0x62,
            Syndrome::RemoteOperation => 0x63,
        };
        self.put([u32::from(code) << 24 | aeth.messages & 0xff_ffff]);
    }
}

// Sends and writes each take six opcodes: first, middle, last, last with immediate data, only, and
// only with immediate data. Read responses take four: first, middle, last and only.
const SEND: u8 = 0x00;
const SEND_ONLY: u8 = 0x04;
const SEND_ONLY_IMMEDIATE: u8 = 0x05;
const WRITE: u8 = 0x06;
const READ: u8 = 0x0c;
const READ_RESPONSE: u8 = 0x0d;
const ACKNOWLEDGE: u8 = 0x11;
const ATOMIC_ACKNOWLEDGE: u8 = 0x12;
const COMPARE_SWAP: u8 = 0x13;
const FETCH_ADD: u8 = 0x14;
const SEND_LAST_INVALIDATE: u8 = 0x16;
const SEND_ONLY_INVALIDATE: u8 = 0x17;
const CONGESTION: u8 = 0x81;

#[inline]
fn step_of(position: Position, immediate: bool) -> u8 {
    match (position.first, position.last) {
        (true, false) => 0,
        (false, false) => 1,
        (false, true) => 2 + u8::from(immediate),
        (true, true) => 4 + u8::from(immediate),
    }
}

#[inline]
fn position_of(step: u8) -> Position {
    Position { first: step == 0 || step >= 4, last: step >= 2 }
}

impl Body {
    /// Fills in the extended headers and returns the opcode, without its service bits.
    #[inline]
    fn encode(&self, out: &mut Words) -> u8 {
        match *self {
            Self::Send(position, Extra::Invalidate(rkey)) if position.last => {
                out.put([rkey]);
                SEND_LAST_INVALIDATE + u8::from(position.first)
            }
            Self::Send(position, Extra::Immediate(data)) if position.last => {
                out.put([data]);
                SEND + step_of(position, true)
            }
            Self::Send(position, _) => SEND + step_of(position, false),
            Self::Datagram(deth, immediate) => {
                out.put([deth.qkey.0, deth.source.get()]);
                out.put(immediate);
                SEND + step_of(Position::ONLY, immediate.is_some())
            }
            Self::Write(position, reth, immediate) => {
                if position.first {
                    out.remote(reth.remote, Some(reth.length));
                }
                out.put(immediate.filter(|_| position.last));
                WRITE + step_of(position, immediate.is_some())
            }
            Self::Read(reth) => {
                out.remote(reth.remote, Some(reth.length));
                READ
            }
            Self::Atomic(remote, atomic) => {
                let (opcode, operand, compare) = match atomic {
                    Atomic::CompareSwap { compare, swap } => (COMPARE_SWAP, swap, compare),
                    Atomic::FetchAdd(addend) => (FETCH_ADD, addend, 0),
                };
                out.remote(remote, None);
                out.u64(operand);
                out.u64(compare);
                opcode
            }
            Self::ReadResponse(position, aeth) => {
                if position.first || position.last {
                    out.aeth(aeth);
                }
                READ_RESPONSE + step_of(position, false).min(3)
            }
            Self::Acknowledge(aeth) => {
                out.aeth(aeth);
                ACKNOWLEDGE
            }
            Self::AtomicAcknowledge(aeth, original) => {
                out.aeth(aeth);
                out.u64(original);
                ATOMIC_ACKNOWLEDGE
            }
            Self::Congestion => CONGESTION,
        }
    }

    #[inline]
    fn decode(opcode: u8, fields: &mut Fields<'_>) -> Option<(Service, Self)> {
        let (service, operation) = match (opcode & 0xe0, opcode & 0x1f) {
            (0x00, operation) => (Service::Rc, operation),
            (0x20, operation @ ..READ) => (Service::Uc, operation),
            (0x60, operation @ (SEND_ONLY | SEND_ONLY_IMMEDIATE)) => {
                let deth = Deth { qkey: Qkey(fields.u32()?), source: Qpn::wrapping(fields.u32()?) };
                let immediate = if operation == SEND_ONLY { None } else { Some(fields.u32()?) };
                return Some((Service::Ud, Self::Datagram(deth, immediate)));
            }
            _ => return (opcode == CONGESTION).then_some((Service::Rc, Self::Congestion)),
        };
        let body = match operation {
            SEND..READ => {
                let step = operation % 6;
                let (position, is_write) = (position_of(step), operation >= WRITE);
                let reth =
                    if is_write && position.first { fields.reth()? } else { Reth::default() };
                let immediate = if matches!(step, 3 | 5) { Some(fields.u32()?) } else { None };
                if is_write {
                    Self::Write(position, reth, immediate)
                } else {
                    Self::Send(position, immediate.map_or(Extra::None, Extra::Immediate))
                }
            }
            READ => Self::Read(fields.reth()?),
            READ_RESPONSE..ACKNOWLEDGE => {
                let step = operation - READ_RESPONSE;
                let position = Position { first: step == 0 || step == 3, last: step >= 2 };
                Self::ReadResponse(
                    position,
                    if step == 1 { Aeth::default() } else { fields.aeth()? },
                )
            }
            ACKNOWLEDGE => Self::Acknowledge(fields.aeth()?),
            ATOMIC_ACKNOWLEDGE => Self::AtomicAcknowledge(fields.aeth()?, fields.u64()?),
            COMPARE_SWAP | FETCH_ADD => {
                let (remote, swap, compare) = (fields.remote()?, fields.u64()?, fields.u64()?);
                let swaps = operation == COMPARE_SWAP;
                Self::Atomic(
                    remote,
                    if swaps {
                        Atomic::CompareSwap { compare, swap }
                    } else {
                        Atomic::FetchAdd(swap)
                    },
                )
            }
            SEND_LAST_INVALIDATE | SEND_ONLY_INVALIDATE => Self::Send(
                Position { first: operation == SEND_ONLY_INVALIDATE, last: true },
                Extra::Invalidate(fields.u32()?),
            ),
            _ => return None,
        };
        Some((service, body))
    }
}

/// Transport headers in their wire form.
pub(crate) struct Encoded {
    base: [[u8; 4]; 3],
    extended: Words,
}

impl Encoded {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        12 + 4 * self.extended.count
    }

    #[inline]
    pub(crate) fn emit(&self, frame: &mut Vec<u8>) {
        // Copying all seven words and cutting back is cheaper than a copy of variable length.
        let end = frame.len() + self.len();
        frame.extend_from_slice(self.base.as_flattened());
        frame.extend_from_slice(self.extended.words.as_flattened());
        frame.truncate(end);
    }
}

impl Headers {
    /// The first byte of the base transport header.
    pub fn opcode(&self) -> u8 {
        self.encode(0).base[0][0]
    }

    #[inline]
    pub(crate) fn encode(&self, padding: usize) -> Encoded {
        /// The path is in the migrated state, as on every queue pair without an alternate path.
        const MIGRATED: u32 = 1 << 22;
        let mut extended = Words::default();
        let opcode = self.service as u8 | self.body.encode(&mut extended);
        let flags = u32::from(self.solicited) << 23 | MIGRATED | (padding as u32) << 20;
        let base = [
            u32::from(opcode) << 24 | flags | u32::from(self.pkey.0),
            self.destination.get(),
            u32::from(self.ack_request) << 31 | self.psn.get(),
        ];
        Encoded { base: base.map(u32::to_be_bytes), extended }
    }

    /// Splits what lies between the routing headers and the ICRC into headers and payload.
    #[inline]
    pub(crate) fn decode(bytes: &[u8]) -> Option<(Self, &[u8])> {
        let mut fields = Fields(bytes);
        let (first, second, third) = (fields.u32()?, fields.u32()?, fields.u32()?);
        let (service, body) = Body::decode((first >> 24) as u8, &mut fields)?;
        let (padding, version) = (first >> 20 & 3, first >> 16 & 0xf);
        let payload = fields.0.get(..fields.0.len().checked_sub(padding as usize)?)?;
        let headers = Self {
            service,
            solicited: first >> 23 & 1 != 0,
            ack_request: third >> 31 != 0,
            pkey: Pkey(first as u16),
            destination: Qpn::wrapping(second),
            psn: Psn::wrapping(third),
            body,
        };
        (version == 0).then_some((headers, payload))
    }
}
