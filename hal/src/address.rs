//! PCI addresses, as tools print them.

use std::fmt;
use std::str::FromStr;

use crate::{Error, Result};

/// Where a function is on the host's PCI buses. It prints as `0000:3b:00.0`.
///
/// It parses from what lspci, lshw (`pci@…`), devlink (`pci/…`) and sysfs print, in any letter case.
/// A missing domain is 0: [`Sysfs::resolve`](crate::Sysfs::resolve) searches every domain instead.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PciAddress {
    domain: u32,
    bus: u8,
    device: u8,
    function: u8,
}

/// An address whose domain may have been left out.
#[derive(Clone, Copy, Debug)]
pub(crate) struct AddressPattern {
    address: PciAddress,
    has_domain: bool,
}

impl AddressPattern {
    pub fn parse(text: &str) -> Result<Self> {
        let bad = |problem| Error::BadAddress { text: text.to_owned(), problem };
        let number = |digits: &str, most: u32, too_large| {
            if digits.is_empty() || !digits.bytes().all(|digit| digit.is_ascii_hexdigit()) {
                return Err(bad("its fields must be hexadecimal numbers"));
            }
            u32::from_str_radix(digits, 16)
                .ok()
                .filter(|&value| value <= most)
                .ok_or(bad(too_large))
        };
        let shape = || bad("it must be [DOMAIN:]BUS:DEVICE.FUNCTION");

        // In a path the function comes after its bridges, and before a devlink port.
        let lower = text.trim().trim_end_matches(':').to_ascii_lowercase();
        let last = lower.rsplit('/').find(|part| part.contains(':')).ok_or_else(shape)?;
        let (slot, function) = last.trim_start_matches("pci@").split_once('.').ok_or_else(shape)?;
        let (domain, bus, device) = match slot.splitn(4, ':').collect::<Vec<_>>()[..] {
            [bus, device] => (None, bus, device),
            [domain, bus, device] => (Some(domain), bus, device),
            _ => return Err(shape()),
        };
        let address = PciAddress {
            domain: number(domain.unwrap_or("0"), u32::MAX, "its domain is above ffffffff")?,
            bus: number(bus, 0xff, "its bus is above ff")? as u8,
            device: number(device, 0x1f, "its device is above 1f")? as u8,
            function: number(function, 7, "its function is above 7")? as u8,
        };
        Ok(Self { address, has_domain: domain.is_some() })
    }

    pub fn matches(self, other: PciAddress) -> bool {
        self.address == if self.has_domain { other } else { PciAddress { domain: 0, ..other } }
    }
}

impl fmt::Display for AddressPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let whole = self.address.to_string();
        f.pad(if self.has_domain { &whole } else { whole.trim_start_matches("0000:") })
    }
}

impl FromStr for PciAddress {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        AddressPattern::parse(text).map(|pattern| pattern.address)
    }
}

impl fmt::Display for PciAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { domain, bus, device, function } = self;
        f.pad(&format!("{domain:04x}:{bus:02x}:{device:02x}.{function}"))
    }
}

impl fmt::Debug for PciAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
