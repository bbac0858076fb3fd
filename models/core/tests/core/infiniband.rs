use std::time::Duration;

use hcakit_model_core::{Adapter, Fabric, InfinibandSwitch, LinkOptions, SubnetManager};
use hcakit_wire::management::attribute::*;
use hcakit_wire::management::*;
use hcakit_wire::{Guid, Lid, Lrh, Packet};

use crate::probe::{Probe, probe};

const GROUP: Lid = Lid(0xc001);

/// Three adapters, each with an agent that answers when the test lets it.
struct Subnet {
    fabric: Fabric,
    adapters: [(Adapter, Agent); 3],
}

impl Subnet {
    fn new(manager: SubnetManager, loss: f64) -> Self {
        let fabric = Fabric::virtual_clock(1).unwrap();
        assert!(fabric.add_switch(InfinibandSwitch::new(manager)));
        let adapters = [1, 2, 3].map(|guid| {
            let node = Node {
                kind: NodeKind::Adapter,
                guid: Guid(guid),
                vendor_id: 0,
                device_id: 0,
                ports: 1,
            };
            let mut agent = Agent::new(node, b"");
            agent.set_carrier(1, true);
            let model = Probe { infiniband: true, ..Probe::default() };
            (fabric.plug(model, LinkOptions { loss, ..LinkOptions::default() }).unwrap(), agent)
        });
        Self { fabric, adapters }
    }

    /// Lets time pass, and returns the packets that reached each adapter and were not for its agent.
    fn run(&mut self, steps: u32) -> [Vec<Vec<u8>>; 3] {
        let mut rest: [Vec<Vec<u8>>; 3] = Default::default();
        for _ in 0..steps {
            self.fabric.advance(Duration::from_millis(20));
            for ((adapter, agent), rest) in self.adapters.iter_mut().zip(&mut rest) {
                for frame in probe(adapter, |probe| std::mem::take(&mut probe.received)) {
                    let mut answer = Vec::new();
                    match agent.receive(&Packet::parse_infiniband(&frame).unwrap(), 1, &mut answer)
                    {
                        Disposition::Send(_) => {
                            probe(adapter, |probe| probe.to_send.push_back(answer))
                        }
                        _ => rest.push(frame),
                    }
                }
            }
        }
        rest
    }

    fn send_from_first(&mut self, mad: &Mad, to: Lid) -> [Vec<Vec<u8>>; 3] {
        let mut frame = Vec::new();
        mad.emit(&mut frame, Lid(2), to);
        probe(&self.adapters[0].0, |probe| probe.to_send.push_back(frame));
        self.run(2)
    }

    /// How many copies of a data packet reach each adapter.
    fn reach(&mut self, to: Lid) -> [usize; 3] {
        self.send_from_first(&Mad::new(Class(9), Method::GET, 0, 0), to).map(|frames| frames.len())
    }

    /// Sets one of the switch's attributes, as a manager on the first adapter.
    fn configure(&mut self, attribute: u16, modifier: u32, fill: impl FnOnce(&mut [u8])) {
        let mut mad = Mad::directed(&[1], Method::SET, attribute, modifier);
        fill(mad.data_mut());
        mad.advance(0);
        let answer = &self.send_from_first(&mad, Lid::PERMISSIVE)[0][0];
        assert_eq!(
            Mad::carried_by(&Packet::parse_infiniband(answer).unwrap()).unwrap().get(Mad::STATUS),
            0
        );
    }

    fn ports(&self) -> [(Lid, PortState); 3] {
        self.adapters
            .each_ref()
            .map(|(_, agent)| agent.port(1).map(|port| (port.lid(), port.state())).unwrap())
    }
}

#[test]
fn the_switch_activates_ports_even_over_a_bad_link() {
    let mut subnet = Subnet::new(SubnetManager::BuiltIn, 0.3);
    subnet.run(200);
    assert_eq!(subnet.ports(), [2, 3, 4].map(|lid| (Lid(lid), PortState::Active)));
}

#[test]
fn it_forwards_and_floods_until_another_manager_takes_over() {
    let mut subnet = Subnet::new(SubnetManager::BuiltIn, 0.0);
    subnet.run(5);
    assert_eq!(
        [Lid(4), Lid(5), GROUP].map(|to| subnet.reach(to)),
        [[0, 0, 1], [0, 0, 0], [0, 1, 1]]
    );
    subnet.configure(multicast_forwarding_table::ID, 0, |data| data[3] = 0b0110);
    assert_eq!([Lid(4), GROUP].map(|to| subnet.reach(to)), [[0, 0, 1], [0, 1, 0]]);
}

#[test]
fn an_external_manager_decides_everything_and_hears_of_changes() {
    let mut subnet = Subnet::new(SubnetManager::External, 0.0);
    subnet.run(5);
    assert_eq!(subnet.ports(), [(Lid(0), PortState::Initialize); 3]);
    subnet.configure(linear_forwarding_table::ID, 0, |data| {
        data[..5].copy_from_slice(&[0xff, 0xff, 1, 2, 3])
    });
    subnet.configure(switch_info::ID, 0, |data| switch_info::LINEAR_FDB_TOP.set(data, 3_u8));
    for state in [PortState::Armed, PortState::Active] {
        assert_eq!(subnet.reach(Lid(3)), [0; 3], "data waits for active ports");
        for port in 1..=3 {
            subnet.configure(port_info::ID, port, |data| {
                port_info::PORT_STATE.set(data, state as u8)
            });
        }
    }
    assert_eq!([Lid(3), Lid(4), GROUP].map(|to| subnet.reach(to)), [[0, 1, 0], [0; 3], [0; 3]]);

    subnet.configure(sl_to_vl_table::ID, 0x0102, |data| data[0] = 0x30);
    let arrived = subnet.send_from_first(&Mad::new(Class(9), Method::GET, 0, 0), Lid(3));
    assert_eq!(Lrh::peek(&arrived[1][0]).unwrap().virtual_lane, 3);

    subnet.configure(port_info::ID, 0, |data| port_info::MASTER_SM_LID.set(data, 2_u8));
    subnet.adapters[2].0.set_cable(false);
    let trap = Mad::carried_by(&Packet::parse_infiniband(&subnet.run(1)[0][0]).unwrap()).unwrap();
    assert_eq!((trap.method(), notice::TRAP_NUMBER.get(trap.data())), (Method::TRAP, 128));
}

#[test]
fn rubbish_is_counted_and_goes_nowhere() {
    let mut subnet = Subnet::new(SubnetManager::BuiltIn, 0.0);
    subnet.run(5);
    probe(&subnet.adapters[0].0, |probe| {
        probe.to_send.extend((0..50).map(|length| vec![0xff; length]))
    });
    assert!(subnet.run(2).iter().all(Vec::is_empty));
    let errors = |switch: &mut InfinibandSwitch| {
        switch.agent().port(1).unwrap().counters[PortCounter::ReceiveErrors]
    };
    assert_eq!(subnet.fabric.with_switch(errors), Some(50));
}
