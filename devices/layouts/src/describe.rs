//! Layouts at run time: for traces, strict models and the check against Linux.

use std::fmt;

use crate::value::Value;

/// A fixed-size structure that an adapter reads or writes.
pub trait Layout: Copy + fmt::Debug {
    /// Its fields.
    const DESCRIPTION: &'static Description;
    /// Its size in bytes. A trailing list, where there is one, starts here.
    const SIZE: usize = Self::DESCRIPTION.bits / 8;
    /// All bits clear.
    const ZERO: Self;

    /// The bytes as the adapter sees them.
    fn bytes(&self) -> &[u8];

    /// The bytes, to fill.
    fn bytes_mut(&mut self) -> &mut [u8];

    /// Copies the start of `bytes`. Whatever they are too short to hold reads as zero.
    #[inline]
    fn read(bytes: &[u8]) -> Self {
        let mut layout = Self::ZERO;
        match bytes.get(..Self::SIZE) {
            Some(whole) => layout.bytes_mut().copy_from_slice(whole),
            None => layout.bytes_mut()[..bytes.len()].copy_from_slice(bytes),
        }
        layout
    }

    /// The offset of the first bit that is set outside every declared field.
    fn stray_bit(&self) -> Option<usize> {
        let mut rest = *self;
        Self::DESCRIPTION.clear_fields(rest.bytes_mut());
        let (index, byte) = rest.bytes().iter().enumerate().find(|(_, byte)| **byte != 0)?;
        Some(index * 8 + byte.leading_zeros() as usize)
    }
}

/// A layout's declaration.
#[derive(Debug)]
pub struct Description {
    /// The name of the same structure in Linux.
    pub counterpart: &'static str,
    /// The size in bits.
    pub bits: usize,
    /// The declared fields.
    pub fields: &'static [Field],
}

/// One field of a [`Description`].
#[derive(Debug)]
pub struct Field {
    /// The field's name, which is also Linux's unless `within` is given.
    pub name: &'static str,
    /// The member of Linux's structure that holds this field, perhaps with others.
    pub within: Option<&'static str>,
    /// The first bit.
    pub offset: usize,
    /// The number of bits.
    pub width: usize,
    /// The field's own fields, if it is a structure.
    pub nested: Option<&'static Description>,
}

/// One value of an enumeration that an adapter defines.
#[derive(Debug)]
pub struct Code {
    /// What Linux puts before `name`.
    pub prefix: &'static str,
    /// The vendor's name for the value.
    pub name: &'static str,
    /// The value.
    pub value: u32,
}

impl Field {
    fn byte_range(&self) -> std::ops::Range<usize> {
        self.offset / 8..(self.offset + self.width) / 8
    }

    fn is_number(&self) -> bool {
        self.nested.is_none() && self.width <= 64
    }

    fn is_zero(&self, bytes: &[u8]) -> bool {
        if self.is_number() {
            u64::get(bytes, self.offset, self.width) == 0
        } else {
            bytes[self.byte_range()].iter().all(|byte| *byte == 0)
        }
    }
}

impl Description {
    fn clear_fields(&self, bytes: &mut [u8]) {
        for field in self.fields {
            match field.nested {
                Some(nested) => nested.clear_fields(&mut bytes[field.byte_range()]),
                None if field.is_number() => 0u64.set(bytes, field.offset, field.width),
                None => bytes[field.byte_range()].fill(0),
            }
        }
    }

    /// Writes the fields that are not zero.
    pub(crate) fn format(&self, bytes: &[u8], f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("{")?;
        for (index, field) in self.fields.iter().filter(|field| !field.is_zero(bytes)).enumerate() {
            write!(f, "{}{}: ", if index == 0 { "" } else { ", " }, field.name)?;
            if let Some(nested) = field.nested {
                nested.format(&bytes[field.byte_range()], f)?;
            } else if field.is_number() {
                write!(f, "{:#x}", u64::get(bytes, field.offset, field.width))?;
            } else {
                bytes[field.byte_range()].iter().try_for_each(|byte| write!(f, "{byte:02x}"))?;
            }
        }
        f.write_str("}")
    }
}
