//! The reliable multi-packet protocol (RMPP), which carries the administrator's tables.

use super::administration::RECORDS;
use super::{Field, Mad, Method};

/// The bytes of a table in one segment.
pub const SEGMENT: usize = 256 - RECORDS;
/// The administrator's header, which each segment repeats and its length counts.
const CLASS_HEADER: usize = 20;

const VERSION: Field = Field::new(192, 8);
const KIND: Field = Field::new(200, 8);
const RESPONSE_TIME: Field = Field::new(208, 5);
const FLAGS: Field = Field::new(213, 3);
const STATUS: Field = Field::new(216, 8);
const NUMBER: Field = Field::new(224, 32);
const LENGTH_OR_WINDOW: Field = Field::new(256, 32);

const ACTIVE: u64 = 1;
const FIRST: u64 = 2;
const LAST: u64 = 4;
const NO_RESOURCES: u8 = 1;

/// The part that a datagram plays in a transfer. Segments count from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rmpp {
    /// A segment. The last says how many of its bytes are the table's.
    Data {
        /// Its number.
        number: u32,
        /// At most [`SEGMENT`].
        last: Option<usize>,
    },
    /// The receiver has every segment up to `number`, and takes those up to `window`.
    Ack {
        /// The last that it has.
        number: u32,
        /// The last that may be sent.
        window: u32,
    },
    /// The transfer is given up, or its header is malformed.
    Stop,
}

impl Rmpp {
    /// `None` if the datagram stands alone.
    pub fn of(mad: &Mad) -> Option<Self> {
        let (flags, number) = (mad.get(FLAGS), mad.get(NUMBER) as u32);
        let word = mad.get(LENGTH_OR_WINDOW) as u32;
        let len = (word as usize).checked_sub(CLASS_HEADER).filter(|len| *len <= SEGMENT);
        (flags & ACTIVE != 0).then(|| match (mad.get(VERSION), mad.get(KIND)) {
            (1, 1) if (flags & FIRST != 0) != (number == 1) => Self::Stop,
            (1, 1) if flags & LAST == 0 => Self::Data { number, last: None },
            (1, 1) if len.is_some() => Self::Data { number, last: len },
            (1, 2) => Self::Ack { number, window: word },
            _ => Self::Stop,
        })
    }

    /// The receiver's acknowledgement of a segment.
    pub fn ack(segment: &Mad, number: u32, window: u32) -> Mad {
        header(segment, 2, 0, number, window)
    }

    /// The receiver's refusal of a transfer that it has no room for.
    pub fn stop(segment: &Mad) -> Mad {
        let mut mad = header(segment, 3, 0, 0, 0);
        STATUS.set(&mut mad.0, NO_RESOURCES);
        mad
    }

    /// A segment of `table`, in answer to a request or an acknowledgement, if it has that many.
    pub fn segment(asked: &Mad, table: &[u8], number: u32) -> Option<Mad> {
        let count = table.len().div_ceil(SEGMENT).max(1);
        let index = (number as usize).checked_sub(1).filter(|index| *index < count)?;
        let data = table.chunks(SEGMENT).nth(index).unwrap_or_default();
        let (first, last) = (index == 0, index + 1 == count);
        let len = match (first, last) {
            (_, true) => CLASS_HEADER + data.len(),
            (true, false) => count * CLASS_HEADER + table.len(),
            (false, false) => 0,
        };
        let flags = if first { FIRST } else { 0 } | if last { LAST } else { 0 };
        let mut mad = header(asked, 1, flags, number, len as u32);
        mad.0[RECORDS..][..data.len()].copy_from_slice(data);
        Some(mad)
    }
}

/// The headers of `other`, for a datagram that goes the other way.
fn header(other: &Mad, kind: u8, flags: u64, number: u32, word: u32) -> Mad {
    let mut mad = other.with_method(Method(other.method().0 ^ Method::RESPONSE));
    mad.0[RECORDS..].fill(0);
    for (field, value) in [
        (VERSION, 1),
        (KIND, kind.into()),
        (RESPONSE_TIME, RESPONSE_TIME.max()),
        (FLAGS, ACTIVE | flags),
        (STATUS, 0),
        (NUMBER, number.into()),
        (LENGTH_OR_WINDOW, word.into()),
    ] {
        field.set(&mut mad.0, value);
    }
    mad
}
