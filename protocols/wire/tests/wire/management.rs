use std::time::Duration;

use hcakit_wire::management::attribute::*;
use hcakit_wire::management::*;
use hcakit_wire::{Guid, Lid, Packet, Pkey};

fn agent(kind: NodeKind) -> Agent {
    let mut agent =
        Agent::new(Node { kind, guid: Guid(0x100), vendor_id: 2, device_id: 3, ports: 2 }, b"node");
    agent.set_carrier(1, true);
    agent
}

fn set(attribute: u16, modifier: u32, fields: &[(Field, u64)]) -> Mad {
    let mut mad = Mad::new(Class::SUBNET, Method::SET, attribute, modifier);
    fields.iter().for_each(|&(field, value)| field.set(mad.data_mut(), value));
    mad
}

fn status(agent: &mut Agent, request: &Mad) -> u64 {
    agent.process(request, 1, true).unwrap().get(Mad::STATUS)
}

fn changes(agent: &mut Agent) -> Vec<Change> {
    std::iter::from_fn(|| agent.port_mut(1).unwrap().take_change()).collect()
}

fn carried(frame: &[u8]) -> Mad {
    Mad::carried_by(&Packet::parse_infiniband(frame).unwrap()).unwrap()
}

/// Passes a datagram to a node over the wire, and returns what the node sends on.
fn deliver(agent: &mut Agent, port: u8, mad: &Mad) -> (Disposition, Option<Mad>) {
    let (mut frame, mut out) = (Vec::new(), Vec::new());
    mad.emit(&mut frame, Lid::PERMISSIVE, Lid::PERMISSIVE);
    let disposition = agent.receive(&Packet::parse_infiniband(&frame).unwrap(), port, &mut out);
    (disposition, (!out.is_empty()).then(|| carried(&out)))
}

#[test]
fn a_port_goes_through_armed_and_a_refused_set_changes_nothing() {
    let mut agent = agent(NodeKind::Adapter);
    let to = |state, lid| {
        set(port_info::ID, 1, &[(port_info::PORT_STATE, state), (port_info::LID, lid)])
    };
    for refused in [to(4, 7), to(2, 7), to(3, 0xc000), set(port_info::ID, 3, &[])] {
        assert_eq!(status(&mut agent, &refused), Status::InvalidValue as u64);
    }
    assert_eq!(changes(&mut agent), [Change::State(PortState::Initialize)]);
    assert_eq!([3, 4].map(|state| status(&mut agent, &to(state, 7))), [0, 0]);
    assert_eq!(
        changes(&mut agent),
        [
            Change::Lid,
            Change::Gids,
            Change::State(PortState::Armed),
            Change::State(PortState::Active)
        ]
    );
    assert_eq!(status(&mut agent, &to(1, 7)), 0);
    assert_eq!(changes(&mut agent), [PortState::Down, PortState::Initialize].map(Change::State));
}

#[test]
fn a_disabled_port_stays_down_until_it_is_told_to_poll() {
    let mut agent = agent(NodeKind::Adapter);
    for (physical, state) in
        [(3, PortState::Down), (0, PortState::Down), (2, PortState::Initialize)]
    {
        assert_eq!(
            status(
                &mut agent,
                &set(port_info::ID, 1, &[(port_info::PORT_PHYSICAL_STATE, physical)])
            ),
            0
        );
        agent.set_carrier(1, false);
        agent.set_carrier(1, true);
        assert_eq!(agent.port(1).unwrap().state(), state);
    }
}

#[test]
fn tables_take_what_a_manager_sets_except_the_factory_guid() {
    let mut agent = agent(NodeKind::Adapter);
    changes(&mut agent);
    for (attribute, block) in [(pkey_table::ID, 1), (guid_info::ID, 0), (sl_to_vl_table::ID, 0)] {
        let mut request = set(attribute, block, &[]);
        request.data_mut()[..16]
            .copy_from_slice(&0x8123_0000_0000_0005_0000_0000_0000_0999_u128.to_be_bytes());
        assert_eq!(status(&mut agent, &request), 0);
    }
    assert_eq!(changes(&mut agent), [Change::Pkeys, Change::Gids]);
    let port = agent.port(1).unwrap();
    assert_eq!([0x0123, 0x0124].map(|key| port.pkey_index(Pkey(key))), [Some(32), None]);
    assert_eq!([0, 1].map(|index| port.gid(index).unwrap().guid()), [Guid(0x100), Guid(0x999)]);
    assert_eq!([0, 1, 15].map(|level| agent.lane(0, 1, level)), [8, 1, 5]);
    assert_eq!(status(&mut agent, &set(pkey_table::ID, 4, &[])), Status::InvalidValue as u64);
    assert_eq!(status(&mut agent, &set(switch_info::ID, 0, &[])), Status::Unsupported as u64);
}

#[test]
fn a_management_key_guards_sets_and_then_gets() {
    for protection in 0..3 {
        let mut agent = agent(NodeKind::Adapter);
        let mut lock = set(
            port_info::ID,
            0,
            &[(port_info::M_KEY, 9), (port_info::M_KEY_PROTECT_BITS, protection)],
        );
        assert_eq!(status(&mut agent, &lock), 0);
        assert_eq!(agent.process(&lock, 1, true), None);
        assert_eq!(agent.port(1).unwrap().get(port_info::M_KEY_VIOLATIONS), 1);
        let shown = agent
            .process(&lock.with_method(Method::GET), 1, true)
            .map(|mad| port_info::M_KEY.get(mad.data()));
        assert_eq!(shown, [Some(9), Some(0), None][protection as usize]);
        Mad::MANAGEMENT_KEY.set(&mut lock.0, 9_u8);
        assert_eq!(status(&mut agent, &lock), 0);
    }
}

#[test]
fn a_directed_route_crosses_a_switch_and_returns() {
    let (mut switch, mut adapter) = (agent(NodeKind::Switch), agent(NodeKind::Adapter));
    let mut mad = Mad::directed(&[1, 2], Method::GET, node_info::ID, 0);
    assert_eq!(mad.advance(0), Some(Hop::Port(1)));
    assert_eq!(
        deliver(&mut adapter, 1, &mad),
        (Disposition::Done, None),
        "an adapter does not forward"
    );
    for (is_switch, input, output) in [(true, 1, 2), (false, 2, 2), (true, 2, 1)] {
        let (disposition, next) =
            deliver(if is_switch { &mut switch } else { &mut adapter }, input, &mad);
        assert_eq!(disposition, Disposition::Send(output));
        mad = next.unwrap();
    }
    assert_eq!(deliver(&mut adapter, 1, &mad), (Disposition::Host, None));
    assert_eq!(
        [node_info::PORT_GUID, node_info::LOCAL_PORT_NUM].map(|field| field.get(mad.data())),
        [0x101, 2]
    );
}

#[test]
fn a_switch_repeats_its_trap_until_it_is_repressed() {
    let (mut switch, mut frame) = (agent(NodeKind::Switch), Vec::new());
    assert_eq!(switch.deadline(), None);
    status(
        &mut switch,
        &set(port_info::ID, 0, &[(port_info::LID, 4), (port_info::MASTER_SM_LID, 5)]),
    );
    switch.set_carrier(2, true);
    let sent = [0, 500, 1000].map(|at| switch.trap(Duration::from_millis(at), &mut frame));
    assert_eq!(sent, [Some((0, Lid(5))), None, Some((0, Lid(5)))]);
    let trap = carried(&frame);
    assert_eq!(
        [notice::TRAP_NUMBER, notice::SWITCH_LID].map(|field| field.get(trap.data())),
        [128, 4]
    );
    assert_eq!(switch.process(&trap.with_method(Method::TRAP_REPRESS), 1, true), None);
    assert_eq!(switch.deadline(), None);
}

#[test]
fn counters_stop_at_their_width_and_clear_by_choice() {
    let mut agent = agent(NodeKind::Adapter);
    let counters = &mut agent.port_mut(1).unwrap().counters;
    counters.sent(Lid(2), &[0; 42]);
    counters.add(PortCounter::ReceiveWords, 1 << 40);
    let mut request = Mad::new(Class::PERFORMANCE, Method::SET, port_counters::ID, 0);
    port_counters::COUNTER_SELECT.set(request.data_mut(), 1_u16 << 14);
    let answer = agent.process(&request, 1, true).unwrap();
    let fields = [
        port_counters::PORT_XMIT_DATA,
        port_counters::PORT_RCV_DATA,
        port_counters::PORT_XMIT_PKTS,
    ];
    assert_eq!(fields.map(|field| field.get(answer.data())), [10, u32::MAX.into(), 0]);
}

#[test]
fn no_datagram_makes_an_agent_panic() {
    let (mut random, mut answered) = (fastrand::Rng::with_seed(4), 0);
    for round in 0..400 {
        let mut agent = agent([NodeKind::Adapter, NodeKind::Switch][round % 2]);
        for _ in 0..100 {
            let class = random
                .choice([Class::SUBNET, Class::DIRECTED, Class::PERFORMANCE, Class(9)])
                .unwrap();
            let modifier = random.u32(..) & random.choice([3, 0x3_0003, 0x303, u32::MAX]).unwrap();
            let mut mad =
                Mad::new(class, Method(random.u8(1..3)), random.u16(0x10..0x1e), modifier);
            let most = random.choice([1, 3, 255]).unwrap();
            (4..8).chain(32..256).for_each(|at| mad.0[at] = random.u8(..=most));
            answered += usize::from(deliver(&mut agent, random.u8(..4), &mad).1.is_some());
            agent.trap(Duration::MAX, &mut Vec::new());
        }
    }
    assert!(answered > 10_000, "{answered}");
}
