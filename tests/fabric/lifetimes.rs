//! When the agents start and stop.

use std::time::Duration;

use hcakit::emu::Fabric;
use hcakit::{Networked, OpenOptions};

use crate::rig::{Lan, addressed};
use crate::verbs_rig::{Judged, assert_says, refusal};

#[test]
fn agents_end_with_their_hosts() {
    for (lan, a, b) in [Lan::ethernet_pair(), Lan::infiniband_pair()] {
        lan.run(Duration::from_secs(1));
        let service = a.adapter.service().clone();
        drop(a.network);
        drop((a.node.domain, a.node.adapter));
        lan.until(|| service.check_closed().ok());
        drop(service);
        assert!(b.adapter.service().check_closed().is_err());
    }
}

#[test]
fn a_network_handle_keeps_the_adapter_open_and_nothing_else_of_the_agents_does() {
    let fabric = Fabric::threaded().unwrap();
    for (spec, options) in [("mlx5", addressed(&["10.0.0.1"])), ("mlx5,link=ib", addressed(&[]))] {
        let card = Judged::plug(&fabric, spec);
        let adapter = options.open_card(&card).unwrap();
        let network = adapter.network().unwrap();
        assert_says(refusal(adapter.close()), &["still in use"]);
        let adapter = network.adapter().clone();
        drop(network);
        adapter.close().unwrap();
    }
}

#[test]
fn a_plain_ethernet_adapter_starts_them_on_first_use() {
    let card = Judged::plug(&Fabric::threaded().unwrap(), "mlx5");
    let adapter = OpenOptions::default().open_card(&card).unwrap();
    let before = card.mappings();
    let network = adapter.network().unwrap();
    let started = card.mappings();
    assert!(started > before);
    drop((network, adapter.network().unwrap()));
    assert_eq!(card.mappings(), started);
    adapter.close().unwrap();
}
