//! What follows `emu:` in an adapter's name.

use std::path::PathBuf;
use std::str::FromStr;

use hcakit_model_core::{LinkOptions, LinkType};
use hcakit_model_mlx5::Config;

use crate::{Error, Result};

const KEYS: &str = "link, wire, pcap, loss, reorder, duplicate, corrupt, seed, vf, blueflame, ib_virt, sma, \
     inline_header, l2_table, trusted";

/// An emulated adapter, written `FAMILY[,key=value...]`. The default is `mlx5`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Spec {
    /// The adapter.
    pub model: Config,
    /// Its cable.
    pub link: LinkOptions,
}

impl FromStr for Spec {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut items = text.split(',').map(str::trim);
        let family = items.next().unwrap_or_default();
        if !family.eq_ignore_ascii_case("mlx5") {
            return Err(Error::Invalid(format!("there is no emulated {family:?}; try emu:mlx5")));
        }
        let (mut spec, mut seen) = (Self::default(), Vec::new());
        for item in items.filter(|item| !item.is_empty()) {
            let (key, value) = item.split_once('=').ok_or_else(|| {
                Error::Invalid(format!("{item:?} needs the form key=value; the keys are {KEYS}"))
            })?;
            let key = key.trim().to_ascii_lowercase();
            if seen.contains(&key) {
                return Err(Error::Invalid(format!("{key:?} is given twice; keep one")));
            }
            spec.set(&key, value.trim())?;
            seen.push(key);
        }
        Ok(spec)
    }
}

impl Spec {
    fn set(&mut self, key: &str, value: &str) -> Result<()> {
        let wrong = |what: &str| Error::Invalid(format!("{key} is {value:?}, but must be {what}"));
        let word = value.to_ascii_lowercase();
        let fraction = || fraction(value).ok_or_else(|| wrong("from 0 to 1, as in 0.01 or 1%"));
        let path =
            || (!value.is_empty()).then(|| PathBuf::from(value)).ok_or_else(|| wrong("a path"));
        let switch = || match word.as_str() {
            "1" | "on" | "yes" | "true" => Ok(true),
            "0" | "off" | "no" | "false" => Ok(false),
            _ => Err(wrong("on or off")),
        };
        match key {
            "link" => {
                self.model.link = match word.as_str() {
                    "eth" | "ethernet" | "roce" => LinkType::Ethernet,
                    "ib" | "infiniband" => LinkType::InfiniBand,
                    _ => return Err(wrong("eth or ib")),
                }
            }
            "wire" => self.link.wire = Some(path()?),
            "pcap" => self.link.pcap = Some(path()?),
            "loss" => self.link.loss = fraction()?,
            "reorder" => self.link.reorder = fraction()?,
            "duplicate" => self.link.duplicate = fraction()?,
            "corrupt" => self.model.corrupt = fraction()?,
            "seed" => {
                let seed = word
                    .strip_prefix("0x")
                    .map_or(word.parse(), |hex| u64::from_str_radix(hex, 16));
                self.model.seed = seed.map_err(|_| wrong("a whole number below 2^64"))?;
                self.link.seed = Some(self.model.seed);
            }
            "vf" => self.model.virtual_function = switch()?,
            "inline_header" => self.model.inline_header = switch()?,
            "l2_table" => self.model.l2_table = switch()?,
            "trusted" => self.model.trusted = switch()?,
            "ib_virt" => self.model.ib_virt = switch()?,
            "sma" => {
                self.model.relays_management = match word.as_str() {
                    "firmware" | "fw" => false,
                    "host" | "driver" => true,
                    _ => return Err(wrong("firmware or host")),
                }
            }
            "blueflame" => self.model.blueflame = switch()?,
            _ => {
                return Err(Error::Invalid(format!(
                    "there is no key {key:?}; the keys are {KEYS}"
                )));
            }
        }
        Ok(())
    }
}

fn fraction(text: &str) -> Option<f64> {
    let value = match text.strip_suffix('%') {
        Some(percent) => percent.trim().parse::<f64>().ok()? / 100.0,
        None => text.parse().ok()?,
    };
    (0.0..=1.0).contains(&value).then_some(value)
}
