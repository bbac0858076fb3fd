//! Opening an adapter.

use std::sync::Arc;

use hcakit_hal::{PciFunction, Sysfs, VfioFunction};
use hcakit_mlx5::Mlx5;
use hcakit_verbs::driver::Family;

use crate::service::ServiceThread;
use crate::{Adapter, AnyFamily, DeviceSpec, Error, LocalAddress, Result, host};

const STANDARD_MTU: u16 = 1500;

/// Opens an adapter with the default [`OpenOptions`].
///
/// `name` is a PCI address, an interface name or `emu:FAMILY[,key=value...]`. A card must be bound
/// to vfio-pci, and is reset. An emulated adapter never stands in for one that cannot be opened.
pub fn open(name: &str) -> Result<Adapter> {
    OpenOptions::default().open(name)
}

/// Who does an adapter's background work: its events, firmware's requests and its health.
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
    /// The IP addresses of an Ethernet port, beside its link-local one.
    pub addresses: Vec<LocalAddress>,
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
        let family = AnyFamily::Mlx5(Mlx5::open(function, &options)?);
        let device = family.device();
        for address in &self.addresses {
            device.add_address(*address)?;
        }
        let cpu = match self.service {
            ServiceMode::Manual => return Ok(Adapter::new(family)),
            ServiceMode::Thread => None,
            ServiceMode::PinnedThread(cpu) => Some(cpu),
        };
        device.keep(Box::new(ServiceThread::start(device.service(), cpu)?));
        Ok(Adapter::new(family))
    }
}
