//! The lab's scenarios. Each is a module here, and usually a script in `scenarios/`.

use std::time::Instant;

use anyhow::{Context, Result, ensure};

use crate::lab::{Image, Lab};

/// One judgement of hcakit by software that is not ours.
#[derive(Clone, Copy, Debug)]
pub struct Scenario {
    module: &'static str,
    about: &'static str,
    run: fn(&Lab) -> Result<()>,
}

macro_rules! scenarios {
    ($($module:ident: $about:literal,)*) => {
        /// Every scenario, in the order that they run.
        pub const ALL: &[Scenario] =
            &[$(Scenario { module: stringify!($module), about: $about, run: $module::run }),*];
    };
}

mod cm;
mod cm_ib;
mod harness;
mod layouts;
mod linux_mlx5_ib;
mod linux_mlx5_roce;
mod rdma_core_vfio;
mod rxe;
mod sdp;
mod tshark;
mod verbs;
mod verbs_udp;
mod vfio;
mod vfio_errors;
mod vfio_kernel;

scenarios! {
    harness: "The lab itself: two guests talk, and failures, warnings and hangs are caught",
    layouts: "Every declared field, size and code against Linux's headers",
    vfio_kernel: "DMA, protection, interrupts, reset and fork through vfio-pci, on QEMU's own devices",
    vfio_errors: "Each way that a host refuses VFIO is named, and the printed cure works",
    rdma_core_vfio: "rdma-core's own VFIO driver opens the ConnectX-5 model and registers memory",
    linux_mlx5_roce: "Linux's mlx5 drivers on Ethernet models: offloads, steering, and RoCE against rxe",
    linux_mlx5_ib: "Linux's mlx5 drivers, OpenSM and IPoIB on two InfiniBand models and the switch",
    vfio: "Our driver on the mlx5 model, through vfio-pci: as root, as a user, and after a kill",
    tshark: "tshark decodes captures of each link type into the expected opcodes and counts",
    rxe: "Our driver, through vfio-pci, exchanges verified sends, writes and reads with Soft-RoCE",
    verbs: "The same for UC, UD, atomics, shared queues and multicast, and UDP with the kernel's sockets",
    cm: "Connections by address with Linux, both ways: IPv4, IPv6, a VLAN, and InfiniBand under OpenSM",
}

impl Scenario {
    fn name(&self) -> String {
        self.module.replace('_', "-")
    }
}

/// Looks a scenario up by name.
pub fn find(name: &str) -> Result<Scenario> {
    let module = name.trim().to_lowercase().replace('-', "_");
    ALL.iter().copied().find(|scenario| scenario.module == module).with_context(|| {
        let names: Vec<_> = ALL.iter().map(Scenario::name).collect();
        format!("there is no scenario {name:?}; choose from {}", names.join(", "))
    })
}

/// Prints every scenario.
pub fn list() {
    for scenario in ALL {
        println!("{:18}{}", scenario.name(), scenario.about);
    }
}

/// Runs scenarios one after another, and fails if any did.
pub fn run(scenarios: &[Scenario], full: bool) -> Result<()> {
    let image = Image::obtain()?;
    let mut failed = Vec::new();
    for scenario in scenarios {
        let (name, start) = (scenario.name(), Instant::now());
        let lab = Lab::new(image.clone(), &name, full)?;
        println!("lab {name}: logs are in {}", lab.folder().display());
        match (scenario.run)(&lab) {
            Ok(()) => println!("lab {name}: passed in {:.0?}", start.elapsed()),
            Err(error) => {
                println!("lab {name}: FAILED: {error:#}");
                failed.push(name);
            }
        }
    }
    println!("lab: {} passed, {} failed", scenarios.len() - failed.len(), failed.len());
    ensure!(failed.is_empty(), "these scenarios failed: {}", failed.join(", "));
    Ok(())
}
