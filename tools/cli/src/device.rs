//! Choosing an adapter, opening it and closing it.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum, value_parser};
use hcakit::emu::{self, Card, LinkOptions};
use hcakit::hal::Sysfs;
use hcakit::{
    Adapter, DeviceSpec, HostAddress, OpenOptions, PageSize, Placement, PortInfo, Traffic,
};

use crate::list;
use crate::output::{Output, wrong_call};

/// A card's link trains anew after each reset.
pub const TIME_TO_LINK: Duration = Duration::from_secs(20);

/// The options that say which adapter to open, and how.
#[derive(Debug, Args)]
#[command(next_help_heading = "Adapter")]
pub struct Selection {
    /// A PCI address, an interface name, or emu:mlx5[,key=value...] for an emulated adapter
    #[arg(short, long, global = true, alias = "ib-dev")]
    device: Option<DeviceSpec>,
    /// Give the port this address [default prefix: 24 or 64]; may be repeated
    #[arg(long, global = true, value_name = "IP[/PREFIX]", value_parser = address)]
    addr: Vec<HostAddress>,
    /// The router for peers outside those prefixes; one for each IP version
    #[arg(long, global = true, value_name = "IP", value_parser = ip)]
    gateway: Vec<IpAddr>,
    /// The VLAN that those addresses are on, and the only one that is captured
    #[arg(long, global = true, value_name = "ID")]
    pub vlan: Option<u16>,
    /// The DSCP of connections, from 0 to 63
    #[arg(long, global = true, value_name = "N", default_value_t = 0)]
    #[arg(value_parser = value_parser!(u8).range(..=63))]
    dscp: u8,
    /// Their priority in the VLAN tag, from 0 to 7
    #[arg(long, global = true, value_name = "N", default_value_t = 0)]
    #[arg(value_parser = value_parser!(u8).range(..=7))]
    priority: u8,
    /// Have congested switches drop their packets instead of marking them
    #[arg(long, global = true)]
    no_ecn: bool,
    /// An Ethernet port's largest IP packet [default: 1500; 4200 for emu:]
    #[arg(long, global = true, value_name = "BYTES")]
    ethernet_mtu: Option<u16>,
    /// Push small requests with one 64-byte store, if a probe shows that it arrives whole
    #[arg(long, global = true)]
    blueflame: bool,
    /// The pages behind the messages
    #[arg(long, global = true, value_enum, ignore_case = true, default_value_t = Pages::Auto)]
    pages: Pages,
    /// Where to look for the host's adapters
    #[arg(long, global = true, hide = true, default_value = "/sys")]
    sysfs: PathBuf,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Pages {
    Auto,
    #[value(name = "4K", aliases = ["4KB", "4KiB"])]
    Small,
    #[value(name = "2M", aliases = ["2MB", "2MiB"])]
    Huge2M,
    #[value(name = "1G", aliases = ["1GB", "1GiB"])]
    Huge1G,
}

fn address(text: &str) -> Result<HostAddress, String> {
    match text.parse::<HostAddress>().map_err(|error| error.to_string())? {
        HostAddress { ip, .. } if ip.is_unspecified() || ip.is_multicast() => {
            Err("give a unicast address".into())
        }
        address => Ok(address),
    }
}

/// One address, which may be in brackets.
pub fn ip(text: &str) -> Result<IpAddr, &'static str> {
    text.trim().trim_matches(['[', ']']).parse().or(Err("give one address, with no prefix"))
}

impl Selection {
    pub fn names_a_device(&self) -> bool {
        self.device.is_some()
    }

    pub fn has_a_vlan_without_addresses(&self) -> bool {
        self.vlan.is_some() && self.addr.is_empty()
    }

    pub fn sysfs(&self) -> Sysfs {
        Sysfs::at(&self.sysfs)
    }

    /// What `-d` names. Without it, an emulated adapter stands in only if the host has no real one,
    /// as opening a card resets it and an emulator's pass must not be taken for the card's.
    pub fn choose(&self, command: &str, output: &Output) -> Result<Choice> {
        let spec = match &self.device {
            Some(spec) => spec.clone(),
            None => {
                let adapters = hcakit::host_adapters(&self.sysfs())?;
                if let Some(first) = list::first_choice(&adapters) {
                    list::set_json(&self.sysfs(), &adapters, output);
                    wrong_call!(
                        "opening an adapter resets it, so choose one with -d\n\n{}\n\n\
                         Next:    hcakit {command} -d {}\n\
                         Emulate: hcakit {command} -d emu:mlx5",
                        list::table(&self.sysfs(), &adapters),
                        first.function.address,
                    );
                }
                output.announce("This host has no supported adapter; using the emulated emu:mlx5.");
                DeviceSpec::Emulated(emu::Spec::default())
            }
        };
        if matches!(spec, DeviceSpec::Emulated(_)) {
            output.mark_emulated();
        }
        let on_vlan = |own: &HostAddress| HostAddress { vlan: own.vlan.or(self.vlan), ..*own };
        let options = OpenOptions {
            ethernet_mtu: self.ethernet_mtu,
            addresses: self.addr.iter().map(on_vlan).collect(),
            gateways: self.gateway.clone(),
            traffic: Traffic { dscp: self.dscp, priority: self.priority, ecn: !self.no_ecn },
            blueflame: self.blueflame,
            ..OpenOptions::default()
        };
        let pages = match self.pages {
            Pages::Auto => PageSize::Auto,
            Pages::Small => PageSize::Small,
            Pages::Huge2M => PageSize::Huge2M,
            Pages::Huge1G => PageSize::Huge1G,
        };
        Ok(Choice { spec, options, placement: Placement { pages, ..Placement::default() } })
    }
}

/// An adapter that has not been opened yet.
#[derive(Clone, Debug)]
pub struct Choice {
    pub spec: DeviceSpec,
    pub options: OpenOptions,
    placement: Placement,
}

impl Choice {
    pub fn open(&self, output: &Output) -> Result<Device> {
        let (adapter, model) = match &self.spec {
            DeviceSpec::Emulated(spec) => {
                let card = spec.plug(&emu::shared_fabric()?)?;
                (self.options.open_card(&card)?, Some(card))
            }
            host => (self.options.open_spec(host)?, None),
        };
        if hcakit::is_emulated(&adapter) {
            output.mark_emulated();
        }
        Ok(Device { adapter, placement: self.placement, traffic: self.options.traffic, model })
    }

    /// For an adapter in this process, a second one on its switch, with the next IP addresses. Its
    /// link is sound and uncaptured, so that each frame takes its chances, and is recorded, once.
    pub fn twin(&self) -> Option<Self> {
        let DeviceSpec::Emulated(spec) = &self.spec else { return None };
        let link = LinkOptions { wire: spec.link.wire.clone(), ..LinkOptions::default() };
        let mut options = self.options.clone();
        for address in &mut options.addresses {
            address.ip = match address.ip {
                IpAddr::V4(ip) => Ipv4Addr::from(ip.to_bits().wrapping_add(1)).into(),
                IpAddr::V6(ip) => Ipv6Addr::from(ip.to_bits().wrapping_add(1)).into(),
            };
        }
        let spec = DeviceSpec::Emulated(emu::Spec { link, ..spec.clone() });
        Some(Self { spec, options, ..*self })
    }
}

/// An open adapter.
#[derive(Debug)]
pub struct Device {
    pub adapter: Adapter,
    pub placement: Placement,
    pub traffic: Traffic,
    model: Option<Card>,
}

impl Device {
    /// Its name and product, and whether it is emulated.
    pub fn title(&self) -> String {
        let info = self.adapter.info();
        let kind = if hcakit::is_emulated(&self.adapter) { "emulated " } else { "" };
        format!("{} ({kind}{})", info.name, info.product)
    }

    /// Waits until two of its own queue pairs can reach each other.
    pub fn wait_for_loopback(&self) -> Result<PortInfo> {
        Ok(match self.adapter.info().features.loopback_without_link {
            true => self.adapter.port()?,
            false => self.adapter.wait_for_port(TIME_TO_LINK)?,
        })
    }

    /// Closes it, once all that was made from it has gone. A model in this process judges its driver.
    pub fn close(self) -> Result<()> {
        drop(self.adapter);
        let report = self.model.map(|card| card.report()).unwrap_or_default();
        ensure!(report.is_clean(), "the emulated adapter faults its driver: {report}");
        Ok(())
    }
}
