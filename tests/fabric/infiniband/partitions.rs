//! Queue pairs and MADs in a partition other than the default one.

use std::collections::BTreeSet;
use std::time::Duration;

use hcakit::cm::{CmOptions, Service, Target};
use hcakit::{Inline, OpenOptions, Pkey, Post, QpOptions, Request};
use hcakit_wire::management::attribute::pkey_table;
use hcakit_wire::management::{Class, Mad, Method};
use hcakit_wire::{Packet, Qpn};

use super::{gid, record};
use crate::rig::{Host, Lan};
use crate::verbs_rig::{assert_says, refusal};

const BLUE: Pkey = Pkey(0x8005);

/// Does what a subnet manager would.
fn set_table(host: &Host, block: u32, keys: &[u16]) {
    let mut set = Mad::new(Class::SUBNET, Method::SET, pkey_table::ID, block);
    let bytes: Vec<_> = keys.iter().flat_map(|key| key.to_be_bytes()).collect();
    set.data_mut()[..bytes.len()].copy_from_slice(&bytes);
    assert_eq!(Mad(host.adapter.process_mad(&set.0).unwrap()).get(Mad::STATUS), 0);
}

/// Connects and sends, and gives the keys of the CM's packets and of the connection's.
fn keys_on_the_wire(lan: &Lan, a: &Host, b: &Host) -> [BTreeSet<u16>; 2] {
    lan.run(Duration::from_millis(10));
    let frames = [a, b].map(record);
    let listener = b.network.listen(Service::Id(9), 1).unwrap();
    let [mut near, mut far] = [a, b].map(|host| host.end(&QpOptions::default()));
    let options = CmOptions::default();
    let active =
        a.network.start_connect(Target::by_id(gid(b), 9), &near.control, &options).unwrap();
    far.post_receives([1]);
    let request = listener.next(Duration::from_secs(10)).unwrap();
    let _passive = request.accept(&far.control, &options).unwrap();
    active.wait_established().unwrap();
    near.send.send(Inline(b"blue"), Request::signalled(2)).unwrap();
    assert_eq!(&far.cq.received(1).1[..], b"blue");

    let mut keys = [BTreeSet::new(), BTreeSet::new()];
    for frame in frames.iter().flat_map(|frames| frames.lock().unwrap().clone()) {
        let packet = Packet::parse_infiniband(&frame).unwrap();
        if Mad::carried_by(&packet).is_none_or(|mad| mad.class() != Class::ADMINISTRATION) {
            keys[usize::from(packet.headers.destination != Qpn::GSI)].insert(packet.headers.pkey.0);
        }
    }
    keys
}

fn blue_pair(keys: &str) -> (Lan, Host, Host) {
    let (lan, spec) = (Lan::new(), format!("mlx5,link=ib,{keys}"));
    let a = lan.host(&spec, OpenOptions { partition: Some(BLUE), ..Default::default() });
    let b = lan.host(&spec, OpenOptions::default());
    (lan, a, b)
}

#[test]
fn a_connection_and_its_mads_follow_their_partition_around_the_table() {
    let (lan, a, b) = blue_pair("");
    // Limited members of the default partition cannot reach each other in it.
    set_table(&a, 0, &[0x7fff, 0x0005, 0x8005]);
    set_table(&b, 0, &[0x7fff, 0x8004, 0x0005]);
    assert_eq!(keys_on_the_wire(&lan, &a, &b), [[0x0005, 0x8005].into(), [0x0005, 0x8005].into()]);
    lan.run(Duration::from_secs(1));
    set_table(&a, 0, &[0x7fff, 0x8004, 0x8003]);
    set_table(&a, 3, &[0, 0x8005]);
    set_table(&b, 0, &[0x7fff, 0x8005, 0x8004]);
    assert_eq!(keys_on_the_wire(&lan, &a, &b), [[0x8005].into(), [0x8005].into()]);
}

#[test]
fn older_firmware_sends_its_mads_in_the_default_partition() {
    let (lan, a, b) = blue_pair("ib_virt=off");
    set_table(&a, 1, &[0x8005]);
    set_table(&b, 2, &[0x8005]);
    assert_eq!(keys_on_the_wire(&lan, &a, &b), [[0xffff].into(), [0x8005].into()]);
}

#[test]
fn a_partition_that_the_port_lacks_is_refused_until_it_is_added() {
    let (lan, a, _b) = blue_pair("");
    let (cq, options) = (a.cq(), QpOptions { pkey: BLUE, ..Default::default() });
    let create = || a.domain.datagram_pair(cq.handle(), cq.handle(), &options);
    assert_says(refusal(create()), &["0x8005", "subnet manager"]);
    set_table(&a, 2, &[0x0005]);
    lan.run(Duration::from_millis(1));
    assert_eq!(a.adapter.partitions().unwrap(), [Pkey::DEFAULT, Pkey(5)]);
    create().unwrap();
}
