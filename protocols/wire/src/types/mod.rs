//! Small values that say what a number is, and their text forms.

mod address;
mod number;
mod timer;

pub use address::{Gid, Guid, MacAddr};
pub use number::{Lid, Mtu, Pkey, Psn, Qkey, Qpn};
pub use timer::{AckTimeout, RnrTimer};

/// Text that does not spell a value of the wanted type.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not {expected}")]
pub struct ParseError {
    text: String,
    expected: &'static str,
}

impl ParseError {
    fn new(text: &str, expected: &'static str) -> Self {
        Self { text: text.chars().take(80).collect(), expected }
    }
}

/// Implements `FromStr` with a function that is given trimmed, lower-case text.
macro_rules! parse_with {
    ($type:ty, $expected:literal, $parse:expr) => {
        impl std::str::FromStr for $type {
            type Err = $crate::ParseError;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                let parse: fn(&str) -> Option<Self> = $parse;
                parse(&text.trim().to_ascii_lowercase())
                    .ok_or_else(|| Self::Err::new(text, $expected))
            }
        }
    };
}
use parse_with;

/// Digits and nothing else: the standard parser would also take a sign.
fn digits(text: &str, radix: u32) -> Option<u128> {
    u128::from_str_radix(text, radix).ok().filter(|_| !text.starts_with('+'))
}

/// A decimal number, or a hexadecimal one after `0x`.
fn integer<T: TryFrom<u128>>(text: &str) -> Option<T> {
    text.strip_prefix("0x").map_or_else(|| digits(text, 10), |hex| digits(hex, 16))?.try_into().ok()
}

/// Addresses are serialised as their text, and numbers as numbers that are checked on the way in.
#[cfg(feature = "serde")]
mod serialise {
    use serde::de::Error as _;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::{AckTimeout, Gid, Guid, Lid, MacAddr, Mtu, Pkey, Psn, Qkey, Qpn, RnrTimer};

    macro_rules! serialise {
        ($($type:ty as $plain:ty: $to_plain:expr;)*) => {$(
            impl Serialize for $type {
                fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                    let to_plain: fn(Self) -> $plain = $to_plain;
                    to_plain(*self).serialize(serializer)
                }
            }

            impl<'de> Deserialize<'de> for $type {
                fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                    <$plain>::deserialize(deserializer)?.to_string().parse().map_err(D::Error::custom)
                }
            }
        )*};
    }

    serialise! {
        Psn as u32: Psn::get;
        Qpn as u32: Qpn::get;
        Lid as u16: |lid| lid.0;
        Pkey as u16: |key| key.0;
        Qkey as u32: |key| key.0;
        Mtu as u32: Mtu::bytes;
        AckTimeout as u8: AckTimeout::code;
        RnrTimer as u8: RnrTimer::code;
        Guid as String: |guid| guid.to_string();
        Gid as String: |gid| gid.to_string();
        MacAddr as String: |mac| mac.to_string();
    }
}
