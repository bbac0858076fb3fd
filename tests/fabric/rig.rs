//! Hosts on one switch and a virtual clock, all served by the test's own thread.

use std::ops::Deref;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use hcakit::emu::Fabric;
use hcakit::hal::PciFunction;
use hcakit::{AnyFamily, Network, Networked, OpenOptions, Service, ServiceMode};
use hcakit_verbs::driver::Family;

use crate::verbs_rig::{Judged, Node};

/// Longer than any of the agents' own time limits.
const PATIENCE: Duration = Duration::from_secs(300);

/// An open adapter with its agents. It has a [`Node`]'s `adapter`, `domain` and `card`.
pub struct Host {
    pub network: Network,
    pub node: Node<AnyFamily>,
}

impl Deref for Host {
    type Target = Node<AnyFamily>;

    fn deref(&self) -> &Self::Target {
        &self.node
    }
}

impl Host {
    /// One of the agents' counters.
    #[track_caller]
    pub fn count(&self, name: &str) -> u64 {
        let counters = self.network.counters();
        let found = counters.iter().find(|each| each.name == name);
        found.unwrap_or_else(|| panic!("no {name} in {counters:?}")).value
    }
}

/// Options with these addresses, each `IP[/PREFIX][@VLAN]`.
pub fn addressed(addresses: &[&str]) -> OpenOptions {
    let addresses = addresses.iter().map(|text| text.parse().unwrap()).collect();
    OpenOptions { addresses, ..Default::default() }
}

/// A switch. A blocking call on any of its hosts serves them all.
pub struct Lan {
    pub fabric: Fabric,
    members: Arc<Members>,
}

type Members = Mutex<Vec<(Weak<dyn Service>, Weak<dyn PciFunction>)>>;

fn serve(members: &Members) -> Duration {
    let members = members.lock().unwrap();
    let services = members.iter().filter_map(|(service, _)| service.upgrade());
    services.map(|service| service.run()).min().unwrap_or(Duration::MAX)
}

impl Lan {
    pub fn new() -> Self {
        Self { fabric: Fabric::virtual_clock(1).unwrap(), members: Arc::default() }
    }

    /// Hosts at 10.0.0.1 and fd00::1, and at 10.0.0.2 and fd00::2.
    pub fn ethernet_pair() -> (Self, Host, Host) {
        let lan = Self::new();
        let [a, b] = [["10.0.0.1", "fd00::1"], ["10.0.0.2", "fd00::2"]]
            .map(|addresses| lan.host("mlx5", addressed(&addresses)));
        (lan, a, b)
    }

    /// Two InfiniBand hosts, whose ports are active.
    pub fn infiniband_pair() -> (Self, Host, Host) {
        let lan = Self::new();
        let [a, b] = [(); 2].map(|()| lan.host("mlx5,link=ib", OpenOptions::default()));
        (lan, a, b)
    }

    /// Plugs in and opens an adapter, and waits for its port.
    pub fn host(&self, spec: &str, options: OpenOptions) -> Host {
        let card = Judged::plug(&self.fabric, spec);
        let adapter = OpenOptions { service: ServiceMode::Manual, ..options }.open_card(&card);
        let node = Node::new(adapter, card);
        let network = node.adapter.network().unwrap();
        let function = Arc::downgrade(node.adapter.family().device().space().function());
        self.members.lock().unwrap().push((Arc::downgrade(node.adapter.service()), function));
        let members = self.members.clone();
        network.while_waiting(move || _ = serve(&members));
        Host { network, node }
    }

    /// Lets time pass until `look` finds something.
    #[track_caller]
    pub fn until<T>(&self, mut look: impl FnMut() -> Option<T>) -> T {
        let start = self.fabric.now();
        loop {
            if let Some(found) = look() {
                return found;
            }
            assert!(self.fabric.now() - start < PATIENCE, "nothing happened");
            self.step(Duration::from_millis(100));
        }
    }

    /// Lets `time` pass.
    pub fn run(&self, time: Duration) {
        let end = self.fabric.now() + time;
        while self.fabric.now() < end {
            self.step(end - self.fabric.now());
        }
        serve(&self.members);
    }

    /// Serves every host, and moves the clock to whatever is due next.
    fn step(&self, at_most: Duration) {
        let due = serve(&self.members).min(at_most);
        let function = self.members.lock().unwrap().iter().find_map(|(_, each)| each.upgrade());
        function.expect("a host is open").pause(due);
    }
}
