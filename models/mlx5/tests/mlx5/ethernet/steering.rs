use super::*;

const ANY: FteMatchSetLyr24 = FteMatchSetLyr24::ZERO;

/// The key of Microsoft's verification suite for receive-side scaling.
const KEY: [u8; 40] =
    *b"\x6d\x5a\x56\xda\x25\x5b\x0e\xc2\x41\x67\x25\x3d\x43\xa3\x8f\xb0\xd0\xca\x2b\xcb\
    \xae\x7b\x30\xb4\x77\xcb\x2d\xa3\x80\x30\xf2\x0c\x6a\x42\xb7\x3b\xbe\xac\x01\xfa";

fn hashing(is_v6: bool, fields: u32) -> Tirc {
    let select = RxHashFieldSelect::ZERO.with_l3_prot_type(is_v6).with_selected_fields(fields);
    Tirc::ZERO
        .with_rx_hash_fn(2)
        .with_rx_hash_toeplitz_key(KEY)
        .with_rx_hash_field_selector_outer(select)
}

/// A destination that hashes addresses and TCP ports over an even number of queues.
pub fn spreading(nic: &mut Nic, queues: &[u32], is_v6: bool) -> u64 {
    let size = queues.len() as u16;
    let table = Rqtc::ZERO.with_rqt_max_size(size).with_rqt_actual_size(size);
    let list: Vec<_> =
        queues.chunks(2).map(|two| u64::from(two[0]) << 32 | u64::from(two[1])).collect();
    let rqtn = nic.create(Opcode::CreateRqt, CreateRqtIn::ZERO.with_rqt_context(table), &list);
    to_tir(nic.tir(hashing(is_v6, 0b1111).with_disp_type(1).with_indirect_table(rqtn)))
}

#[test]
fn toeplitz_gives_the_published_hashes() {
    for (from, to, with_ports, without) in [
        ("66.9.149.187", "161.142.100.80", 0x51cc_c178, 0x323e_8fc2),
        ("3ffe:2501:200:1fff::7", "3ffe:2501:200:3::1", 0x4020_7d3d, 0x2cc1_8cd5),
    ] {
        let (mut nic, is_v6) = (Nic::new(), from.contains(':'));
        let queues = [0, 1, 2, 3].map(|label| nic.rq(label, false, 4).0.number);
        let tir = spreading(&mut nic, &queues, is_v6);
        nic.catch_all(&[tir]);
        let hash = |nic: &mut Nic, [from, to]: [&str; 2], [source, destination]: [u16; 2]| {
            let mut frame = Vec::new();
            let tcp = packet(nic.adapter.mac(), None, from, to).tcp(source, destination, 0, 0);
            tcp.write(&mut frame, &[]).unwrap();
            let cqe = nic.inject(&frame)[0];
            assert_eq!(cqe.user_index(), cqe.rss_hash_result() % 4);
            cqe.rss_hash_result()
        };
        let rehash = |nic: &mut Nic, context| {
            let change = ModifyTirIn::ZERO.with_bitmask(ModifyTirBitmask::ZERO.with_hash(true));
            nic.run(
                Opcode::ModifyTir,
                change.with_tirn((tir >> 32) as u32 & 0xff_ffff).with_ctx(context),
            );
        };
        assert_eq!(hash(&mut nic, [from, to], [2794, 1766]), with_ports);
        rehash(&mut nic, hashing(is_v6, 0b0011));
        assert_eq!(hash(&mut nic, [from, to], [2794, 1766]), without);
        rehash(&mut nic, hashing(is_v6, 0b1111).with_rx_hash_symmetric(true));
        assert_eq!(
            hash(&mut nic, [from, to], [2794, 1766]),
            hash(&mut nic, [to, from], [1766, 2794])
        );
    }
}

#[test]
fn frames_follow_entries_tables_and_misses() {
    let mut nic = Nic::new();
    let mac = nic.adapter.mac();
    let [one, two, three] = [1, 2, 3].map(|label| nic.sink(label));
    let last = nic.table(9, None);
    let ports = nic.table(5, Some(last));
    let port = |port| [ANY.with_udp_dport(!0), ANY.with_udp_dport(port)];
    let vlan = [
        ANY.with_cvlan_tag(true).with_first_vid(0xfff),
        ANY.with_cvlan_tag(true).with_first_vid(7),
    ];
    let mut subnet = [ANY.with_ip_version(0xf), ANY.with_ip_version(4)];
    (subnet[0].0[60], subnet[1].0[60]) = (0xff, 10);
    let rules = [
        (nic.root, 2, port(13), 0, vec![]),
        (nic.root, 4, vlan, 0x77, vec![one, to_table(ports)]),
        (
            nic.root,
            8,
            [ANY.with_ethertype(!0), ANY.with_ethertype(0x0800)],
            0,
            vec![to_table(ports)],
        ),
        (ports, 0, port(53), 0x53, vec![two, three]),
        (last, 0, subnet, 0, vec![three]),
    ];
    let entries = rules.map(|(table, index, criteria, tag, to)| {
        let entry = nic.entry(table, index, criteria);
        nic.set(entry, tag, &to).unwrap();
        entry
    });
    let seen = |nic: &mut Nic, vlan, port| -> Vec<_> {
        let cqes = nic.inject(&udp(mac, vlan, port));
        cqes.iter().map(|cqe| (cqe.user_index(), cqe.qpn())).collect()
    };
    assert_eq!(seen(&mut nic, Some(7), 13), []);
    assert_eq!(seen(&mut nic, Some(7), 53), [(1, 0x77), (2, 0x53), (3, 0x53)]);
    assert_eq!(seen(&mut nic, Some(7), 54), [(1, 0x77), (3, 0x77)]);
    assert_eq!(seen(&mut nic, Some(8), 54), [(3, 0)]);
    let mut other_subnet = udp(mac, None, 54);
    other_subnet[30] = 11;
    assert!(nic.takers(&other_subnet).is_empty());

    nic.set(entries[3].with_op_mod(1).with_modify_enable_mask(0b100), 0x99, &[one]).unwrap();
    let delete = DeleteFteIn::ZERO.with_table_id(nic.root).with_flow_index(4);
    nic.run(Opcode::DeleteFlowTableEntry, delete);
    assert_eq!(seen(&mut nic, Some(7), 53), [(1, 0x53)]);
    nic.run(Opcode::SetFlowTableRoot, SetFlowTableRootIn::ZERO.with_op_mod(1));
    assert_eq!(seen(&mut nic, None, 53), []);
}

#[test]
fn the_vport_filters_ahead_of_the_tables() {
    const GROUP: [u8; 6] = [1, 0, 0x5e, 0, 0, 1];
    let mut nic = Nic::new();
    let sink = nic.sink(1);
    nic.catch_all(&[sink]);
    let admitted = |nic: &mut Nic| {
        [nic.adapter.mac(), [0xff; 6], GROUP, PEER].map(|mac| nic.takers(&udp(mac, None, 9)).len())
    };
    assert_eq!(admitted(&mut nic), [1, 1, 0, 0]);
    let list = ModifyNicVportContextIn::ZERO
        .with_field_select(ModifyNicVportFieldSelect::ZERO.with_addresses_list(true))
        .with_nic_vport_context(
            NicVportContext::ZERO.with_allowed_list_type(1).with_allowed_list_size(1),
        );
    nic.call(&input(Opcode::ModifyNicVportContext, list, &[0x0100_5e00_0001])).unwrap();
    assert_eq!(admitted(&mut nic), [1, 1, 1, 0]);
    let promiscuous = NicVportContext::ZERO.with_promisc_all(true);
    nic.modify_vport(ModifyNicVportFieldSelect::ZERO.with_promisc(true), promiscuous);
    assert_eq!(admitted(&mut nic), [1; 4]);
}

#[test]
fn the_port_hears_its_own_frames_only_where_a_tir_allows_them() {
    let mut nic = Nic::new();
    let tirs = [0b00, 0b01, 0b10].map(|block| {
        let (rq, _) = nic.rq(u32::from(block) + 1, false, 4);
        to_tir(nic.tir(Tirc::ZERO.with_inline_rqn(rq.number).with_self_lb_block(block)))
    });
    nic.catch_all(&tirs);
    for (mac, on_link, labels) in [(nic.adapter.mac(), 0, [0, 2]), ([0xff; 6], 1, [0, 3])] {
        assert_eq!(nic.send(WqeOpcode::Send, EthSeg::ZERO, &udp(mac, None, 9), 0).len(), on_link);
        assert!(nic.poll().iter().map(Cqe::user_index).eq(labels));
    }
}

#[test]
fn counters_tell_what_became_of_frames() {
    let mut nic = Nic::new();
    let (rq, _) = nic.rq(1, false, 1);
    let tir = nic.tir(Tirc::ZERO.with_inline_rqn(rq.number));
    nic.catch_all(&[to_tir(tir)]);
    let frame = udp(nic.adapter.mac(), None, 9);
    let takers =
        [&frame, &frame, &udp(PEER, None, 9), &vec![0xff; 2000]].map(|f| nic.takers(f).len());
    assert_eq!((takers, nic.counted().out_of_buffer()), ([1, 0, 0, 0], 1));
    nic.send(WqeOpcode::Send, EthSeg::ZERO, &udp(PEER, None, 9), 0);

    let vport =
        QueryVportCounterOut::read(&nic.run(Opcode::QueryVportCounter, QueryVportCounterIn::ZERO));
    let tally = |counter: TrafficCounter| (counter.packets(), counter.octets());
    assert_eq!(
        [vport.received_eth_unicast(), vport.transmitted_eth_unicast()].map(tally),
        [(2, 150), (1, 75)]
    );
    let group = nic.access(Register::Ppcnt, false, PpcntReg::ZERO.with_local_port(1)).unwrap();
    let port = Eth8023CntrsGrpDataLayout(group.counter_set());
    assert_eq!((port.a_frames_received_ok_low(), port.a_octets_received_ok_low()), (3, 3 * 79));
    assert_eq!((port.a_frames_transmitted_ok_low(), port.a_frame_too_long_errors_low()), (1, 1));
}
