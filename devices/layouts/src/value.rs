//! How each type of field is read from and written to big-endian bits.

use crate::Description;

/// A type that a field may have. Declarations are checked when they compile, so `offset` and
/// `width` always lie within `bytes`.
pub(crate) trait Value: Sized {
    /// The widest field that it can hold.
    const BITS: usize;
    const NESTED: Option<&'static Description> = None;

    fn get(bytes: &[u8], offset: usize, width: usize) -> Self;
    fn set(self, bytes: &mut [u8], offset: usize, width: usize);
}

/// The bytes that hold a field, and how many bits follow it in the last.
#[inline(always)]
fn span(offset: usize, width: usize) -> (std::ops::Range<usize>, usize) {
    // One load of the whole word beats two of its three bytes.
    if offset % 32 == 8 && width == 24 {
        return (offset / 8 - 1..offset / 8 + 3, 0);
    }
    let end = (offset + width).div_ceil(8);
    (offset / 8..end, end * 8 - offset - width)
}

#[inline(always)]
fn load(bytes: &[u8]) -> u64 {
    if let Ok(word) = bytes.try_into() {
        return u32::from_be_bytes(word).into();
    }
    let mut word = [0; 8];
    word[8 - bytes.len()..].copy_from_slice(bytes);
    u64::from_be_bytes(word)
}

impl Value for u64 {
    const BITS: usize = 64;

    #[inline(always)]
    fn get(bytes: &[u8], offset: usize, width: usize) -> Self {
        let (range, shift) = span(offset, width);
        load(&bytes[range]) >> shift & u64::MAX >> (64 - width)
    }

    #[inline(always)]
    fn set(self, bytes: &mut [u8], offset: usize, width: usize) {
        let (range, shift) = span(offset, width);
        let mask = u64::MAX >> (64 - width);
        // Callers check their ranges. One that forgets fails its tests, and never spoils a neighbour.
        debug_assert!(self <= mask, "{self:#x} does not fit in {width} bits");
        let bytes = &mut bytes[range];
        let word = load(bytes) & !(mask << shift) | (self & mask) << shift;
        bytes.copy_from_slice(&word.to_be_bytes()[8 - bytes.len()..]);
    }
}

macro_rules! narrower {
    ($($type:ty: $bits:literal, $narrow:expr;)*) => {$(
        impl Value for $type {
            const BITS: usize = $bits;

            #[inline(always)]
            fn get(bytes: &[u8], offset: usize, width: usize) -> Self {
                $narrow(u64::get(bytes, offset, width))
            }

            #[inline(always)]
            fn set(self, bytes: &mut [u8], offset: usize, width: usize) {
                u64::from(self).set(bytes, offset, width);
            }
        }
    )*};
}

narrower! {
    bool: 1, |bits| bits != 0;
    u8: 8, |bits| bits as u8;
    u16: 16, |bits| bits as u16;
    u32: 32, |bits| bits as u32;
}

impl<const N: usize> Value for [u8; N] {
    const BITS: usize = N * 8;

    #[inline(always)]
    fn get(bytes: &[u8], offset: usize, _width: usize) -> Self {
        let mut value = [0; N];
        value.copy_from_slice(&bytes[offset / 8..][..N]);
        value
    }

    #[inline(always)]
    fn set(self, bytes: &mut [u8], offset: usize, _width: usize) {
        bytes[offset / 8..][..N].copy_from_slice(&self);
    }
}
