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
        let text = text.trim();
        if text.is_empty() {
            return Err(Error::Invalid(
                "the adapter's name is empty; give a PCI address, an interface name or emu:mlx5"
                    .into(),
            ));
        }
        Error::check("the length of an adapter's name", text.len() as u64, 1, LONGEST as u64)?;
        let scheme = text.split([':', ',']).next().unwrap_or_default();
        if !scheme.trim_end().eq_ignore_ascii_case("emu") {
            return Ok(Self::Host(text.into()));
        }
        #[cfg(feature = "emu")]
        return text[scheme.len()..].trim_start_matches(':').parse().map(Self::Emulated);
        #[cfg(not(feature = "emu"))]
        Err(Error::Invalid("emulated adapters need hcakit's `emu` feature".into()))
    }
}
