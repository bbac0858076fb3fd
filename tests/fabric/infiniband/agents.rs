//! What a manager elsewhere in the subnet gets from a port.

use std::sync::Arc;
use std::time::Duration;

use hcakit::{Address, Lid, PostDatagram, Qkey, Qpn, Request};
use hcakit_fabric::{MadAddress, MadPort};
use hcakit_mlx5::{Mlx5, Options};
use hcakit_verbs::{Adapter, CompletionQueue, Management, QpOptions};
use hcakit_wire::management::attribute::*;
use hcakit_wire::management::{Class, Mad, Method, Status};

use super::{host, lid};
use crate::rig::{Host, Lan};
use crate::verbs_rig::{Judged, Node, assert_says, refusal};

const PROFILES: [&str; 4] = ["sma=firmware", "sma=host", "ib_virt=off,sma=host", "vf=on,sma=host"];

/// An adapter with no agents on the switch's first port, which sends whatever it is given.
struct Manager {
    ports: [MadPort<Mlx5>; 2],
    cq: CompletionQueue<Mlx5>,
    node: Node<Mlx5>,
}

impl Manager {
    fn new(lan: &Lan) -> Self {
        let card = Judged::plug(&lan.fabric, "mlx5,link=ib");
        let options = Options { ethernet_mtu: None, default_ethernet_mtu: 1500, blueflame: false };
        let driver = Mlx5::open(Arc::new(card.open("manager").unwrap()), &options);
        let node = Node::new(driver.map(Adapter::new), card);
        let cq = node.adapter.completion_queue(4095).unwrap();
        let ports =
            [MadPort::for_subnet, MadPort::new].map(|new| new(&node.domain, cq.handle()).unwrap());
        Self { ports, cq, node }
    }

    fn send(&mut self, lan: &Lan, lid: Lid, qp: Qpn, mad: &Mad) -> Option<Mad> {
        let to = MadAddress { route: Address { lid, ..Address::default() }.into(), qp };
        self.ports[qp.get() as usize].send(&to, &mad.0).unwrap();
        lan.run(Duration::from_millis(1));
        self.node.run(Duration::ZERO);
        let mut answers = Vec::new();
        self.cq.poll_each(64, |completion| {
            let port = self.ports.iter_mut().find(|port| port.owns(&completion)).unwrap();
            answers.extend(port.complete(completion));
        });
        assert!(answers.len() <= 1, "both firmware and the host have answered");
        answers.pop().map(|(_, mad)| Mad(mad))
    }

    fn ask(&mut self, lan: &Lan, host: &Host, mut mad: Mad) -> Option<Mad> {
        match mad.class() {
            Class::DIRECTED => {
                mad.advance(0);
                self.send(lan, Lid::PERMISSIVE, Qpn::SMI, &mad)
            }
            Class::SUBNET => self.send(lan, lid(host), Qpn::SMI, &mad),
            _ => self.send(lan, lid(host), Qpn::GSI, &mad),
        }
    }
}

fn subnet(keys: &str) -> (Lan, Manager, Host) {
    let lan = Lan::new();
    let manager = Manager::new(&lan);
    let host = host(&lan, keys);
    (lan, manager, host)
}

fn get(class: Class, attribute: u16) -> Mad {
    Mad::new(class, Method::GET, attribute, 0)
}

#[test]
fn each_request_gets_one_answer_whoever_gives_it() {
    for keys in PROFILES {
        let (lan, mut manager, host) = subnet(keys);
        let relayed = host.count("mads_relayed");
        let mut ask = |mad| manager.ask(&lan, &host, mad).expect(keys);

        let node = ask(Mad::directed(&[1, 2], Method::GET, node_info::ID, 0));
        assert!(node.is_returning());
        assert_eq!(node_info::NODE_GUID.get(node.data()), host.adapter.info().node_guid.0);
        let port = ask(get(Class::SUBNET, port_info::ID));
        assert_eq!(port_info::LID.get(port.data()), u64::from(lid(&host).0));
        let mask = port_info::CAPABILITY_MASK.get(port.data()) as u32;
        assert_eq!(mask & capability::HOST_SERVICES, capability::CONNECTION_MANAGER, "{keys}");
        let counters = [(); 2].map(|()| ask(get(Class::PERFORMANCE, port_counters_extended::ID)));
        let [before, after] =
            counters.map(|mad| port_counters_extended::PORT_RCV_PKTS.get(mad.data()));
        assert_eq!(after, before + 1);

        let by_host = keys.contains("sma=host") && !keys.contains("vf");
        assert_eq!(host.count("mads_relayed") - relayed, if by_host { 4 } else { 0 }, "{keys}");
        assert_eq!(ask(get(Class(0x30), 1)).get(Mad::STATUS), Status::Unsupported as u64);
    }
}

#[test]
fn a_virtual_function_has_no_qp0() {
    let (_lan, _manager, host) = subnet("vf=on");
    let cq = host.cq();
    let qp0 = host.domain.management_pair(Management::Subnet, cq.handle(), &QpOptions::default());
    assert_says(refusal(qp0), &["does not support", "QP0"]);
    let request = get(Class::SUBNET, node_info::ID);
    assert_says(refusal(host.adapter.process_mad(&request.0)), &["QP0"]);
}

#[test]
fn the_relay_forwards_nothing_has_no_manager_and_keeps_to_the_management_key() {
    let (lan, mut manager, host) = subnet("sma=host");
    let mut ask = |mad| manager.ask(&lan, &host, mad);
    assert_eq!(ask(Mad::directed(&[1, 2, 1], Method::GET, node_info::ID, 0)), None);
    let refusal = ask(Mad::directed(&[1, 2], Method::GET, sm_info::ID, 0)).unwrap();
    assert_eq!(refusal.get(Mad::STATUS), Status::Unsupported as u64);

    let mut set = Mad::new(Class::SUBNET, Method::SET, port_info::ID, 0);
    for (field, value) in
        [(port_info::M_KEY, 77), (port_info::M_KEY_PROTECT_BITS, 2), (port_info::LID, lid(&host).0)]
    {
        field.set(set.data_mut(), value);
    }
    ask(set).unwrap();
    let mut request = get(Class::SUBNET, node_info::ID);
    assert_eq!(ask(request.clone()), None);
    Mad::MANAGEMENT_KEY.set(&mut request.0, 77_u8);
    assert_eq!(ask(request).unwrap().get(Mad::STATUS), 0);
    assert_eq!(host.count("mads_unexpected"), 2);
}

#[test]
fn garbage_is_counted_and_the_port_goes_on_answering() {
    let (lan, mut manager, host) = subnet("sma=host");
    let (mut rng, own) = (fastrand::Rng::with_seed(9), lid(&host));
    let handled = || host.count("mads_unexpected") + host.count("mads_relayed");
    let (before, mappings) = (handled(), host.card.mappings());
    for _ in 0..2000 {
        let mut mad = Mad([0; 256]);
        rng.fill(&mut mad.0);
        mad.0[1] = [0x01, 0x81, 0x03, 0x04, 0x09, 0x55][rng.usize(..6)];
        // A valid Set could rightly take the port down.
        mad.0[3] = [0x01, 0x05, 0x07, 0x81, 0x92, rng.u8(3..)][rng.usize(..6)];
        if rng.bool() {
            (mad.0[0], mad.0[2], mad.0[6], mad.0[7]) = (1, 1, rng.u8(..4), rng.u8(..3));
            mad.0[32..36].fill(0xff);
            Mad::ATTRIBUTE.set(&mut mad.0, rng.u8(..0x22));
        }
        manager.send(&lan, own, if rng.bool() { Qpn::SMI } else { Qpn::GSI }, &mad);
    }
    assert_eq!((handled() - before, host.card.mappings()), (2000, mappings));
    assert!(manager.ask(&lan, &host, get(Class::SUBNET, node_info::ID)).is_some());
}

#[test]
fn datagrams_of_the_wrong_size_do_not_stop_qp1() {
    let (lan, mut manager, host) = subnet("sma=host");
    let to = Address { lid: lid(&host), ..Address::default() };
    let to = manager.node.domain.destination(to, Qpn::GSI, Qkey::GSI).unwrap();
    for len in [0, 255, 257, 4000] {
        let mut end =
            manager.node.datagram_end(&QpOptions { qkey: Qkey::GSI, ..Default::default() });
        let mut buf = end.pool.take().unwrap();
        buf.set_len(len).unwrap();
        end.send.send_to(buf, &to, Request::signalled(1)).unwrap();
        lan.run(Duration::from_millis(10));
        drop(end);
        let answer = manager.ask(&lan, &host, get(Class::PERFORMANCE, class_port_info::ID));
        assert!(answer.is_some(), "after {len} bytes");
    }
    assert_eq!(host.count("mads_malformed"), 2, "the adapter drops what exceeds QP1's MTU");
}
