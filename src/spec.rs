//! The names by which users choose an adapter.

use std::str::FromStr;

use crate::{Error, Result};

/// Far longer than any name, with two paths in it.
const LONGEST: usize = 16 * 1024;

/// An adapter as a user names it.
#[derive(Clone, Debug, PartialEq)]
pub enum DeviceSpec {
    /// A PCI address, an interface name or an RDMA device name.
    Host(String),
    /// `emu:FAMILY[,key=value...]`.
    #[cfg(feature = "emu")]
    Emulated(crate::emu::Spec),
}

impl FromStr for DeviceSpec {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Error::check(
            "the length of an adapter's name",
            text.trim().len() as u64,
            1,
            LONGEST as u64,
        )?;
        match text.split_once(':') {
            #[cfg(feature = "emu")]
            Some((scheme, rest)) if scheme.trim().eq_ignore_ascii_case("emu") => {
                rest.parse().map(Self::Emulated)
            }
            #[cfg(not(feature = "emu"))]
            Some((scheme, _)) if scheme.trim().eq_ignore_ascii_case("emu") => {
                Err(Error::Invalid("emulated adapters need hcakit's `emu` feature".into()))
            }
            _ => Ok(Self::Host(text.trim().into())),
        }
    }
}
