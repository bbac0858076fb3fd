//! Opening an adapter.

use std::net::IpAddr;
use std::sync::Arc;

use hcakit_hal::{PciFunction, Sysfs, VfioFunction};
use hcakit_mlx5::Mlx5;
use hcakit_verbs::driver::Family;

use crate::any::Any;
use crate::network::{AgentsGuard, Background};
use crate::service::ServiceThread;
use crate::{
    Adapter, AnyFamily, DeviceSpec, Error, HostAddress, LinkLayer, NetworkOptions, Networked, Pkey,
    Result, Traffic, host,
};

const STANDARD_MTU: u16 = 1500;

/// Opens an adapter with the default [`OpenOptions`].
///
/// `name` is a PCI address, an interface name or `emu:FAMILY[,key=value...]`. A card must be bound
/// to vfio-pci, and is reset. An emulated adapter never stands in for one that cannot be opened.
pub fn open(name: &str) -> Result<Adapter> {
    OpenOptions::default().open(name)
}

/// Who does an adapter's background work: its events, firmware's requests, its health and its
/// network's agents.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ServiceMode {
    /// A thread of its own, which sleeps unless there is work.
    #[default]
    Thread,
    /// The same, pinned to this CPU.
    PinnedThread(usize),
    /// The application, through [`Adapter::service`]. Waiting for a completion depends on it.
    Manual,
}

/// How to open an adapter.
#[derive(Clone, Debug, Default)]
pub struct OpenOptions {
    /// The largest IP packet of an Ethernet port. The default is 1500 for a card, which allows a
    /// path MTU of 1024; 4200 allows 4096, if the switches do too.
    pub ethernet_mtu: Option<u16>,
    /// The IP addresses of an Ethernet port, beside its link-local one. With any, the port answers
    /// ARP, neighbour discovery and pings from the start.
    pub addresses: Vec<HostAddress>,
    /// The routers for peers outside those addresses' prefixes: at most one for each IP version.
    pub gateways: Vec<IpAddr>,
    /// The DSCP, priority and ECN of what is sent to peers that are found by address.
    pub traffic: Traffic,
    /// The InfiniBand partition in which peers are found and groups are made. With none, the subnet
    /// manager picks one that both ports are in.
    pub partition: Option<Pkey>,
    /// Pushes each lone request of up to 64 bytes to the adapter with one store, if a probe shows
    /// that such a store arrives whole. [`AdapterInfo::push`](crate::AdapterInfo::push) has the
    /// outcome. No card has run this.
    pub blueflame: bool,
    /// Who does the background work.
    pub service: ServiceMode,
}

impl OpenOptions {
    /// As [`open`].
    pub fn open(&self, name: &str) -> Result<Adapter> {
        self.open_spec(&name.parse()?)
    }

    /// As [`open`], for a name that has been parsed.
    pub fn open_spec(&self, spec: &DeviceSpec) -> Result<Adapter> {
        match spec {
            #[cfg(feature = "emu")]
            DeviceSpec::Emulated(spec) => {
                self.open_card(&spec.plug(&crate::emu::shared_fabric()?)?)
            }
            DeviceSpec::Host(name) => {
                let sysfs = Sysfs::host();
                let function = sysfs.function(sysfs.resolve(name)?)?;
                let (address, id) = (function.address, function.id);
                // Opening resets, so a mistyped address must not get that far.
                host::supported(function).ok_or_else(|| {
                    Error::Invalid(format!(
                        "{address} ({:04x}:{:04x}) is no adapter that hcakit drives; \
                         `hcakit list` shows those",
                        id.vendor, id.device,
                    ))
                })?;
                self.open_function(Arc::new(VfioFunction::open(address)?))
            }
        }
    }

    /// Opens the adapter behind a function that has just been reset.
    pub fn open_function(&self, function: Arc<dyn PciFunction>) -> Result<Adapter> {
        self.start(function, STANDARD_MTU)
    }

    pub(crate) fn start(
        &self,
        function: Arc<dyn PciFunction>,
        default_ethernet_mtu: u16,
    ) -> Result<Adapter> {
        let &Self { ethernet_mtu, blueflame, .. } = self;
        let options = hcakit_mlx5::Options { ethernet_mtu, default_ethernet_mtu, blueflame };
        let driver = Any::Mlx5(Mlx5::open(function, &options)?);
        let bare = AnyFamily { agents: None, driver };
        let background = Arc::new(Background::new(
            bare.device().service(),
            self.service != ServiceMode::Manual,
        )?);
        let thread = match self.service {
            ServiceMode::Manual => None,
            ServiceMode::Thread => Some(ServiceThread::start(background.clone(), None)?),
            ServiceMode::PinnedThread(cpu) => {
                Some(ServiceThread::start(background.clone(), Some(cpu))?)
            }
        };
        let network = NetworkOptions {
            addresses: self.addresses.clone(),
            gateways: self.gateways.clone(),
            traffic: self.traffic,
            partition: self.partition,
        };
        // A subnet manager must be answered. On Ethernet, a plain open makes no queue.
        let needs_agents = bare.device().info().link_layer == LinkLayer::InfiniBand
            || network != NetworkOptions::default();
        let guard = AgentsGuard::new(background.clone(), network);
        bare.device().keep(Box::new(thread));
        let family = AnyFamily { agents: Some(Arc::new(guard)), ..bare };
        let adapter = Adapter::with_service(family, background);
        if needs_agents {
            adapter.network()?;
        }
        Ok(adapter)
    }
}
