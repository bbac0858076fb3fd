use CqeSyndrome::{LocalLengthErr, LocalProtErr, LocalQpOpErr, WrFlushErr};

use super::*;
use crate::queues::pointer;

const ANY: FteMatchSetLyr24 = FteMatchSetLyr24::ZERO;

#[test]
fn a_bad_wqe_fails_its_queue_until_that_is_reset() {
    let frame = udp(PEER, None, 9);
    for (opcode, request, inline, why) in [
        (WqeOpcode::RdmaWrite, EthSeg::ZERO, 0, "no such operation"),
        (WqeOpcode::Send, EthSeg::read(&[1]), 0, "not offered"),
        (WqeOpcode::Lso, EthSeg::ZERO, 42, "segment size"),
        (WqeOpcode::Lso, EthSeg::ZERO.with_mss(8), 40, "headers inline"),
    ] {
        let mut nic = Nic::new();
        assert!(nic.send(opcode, request, &frame, inline).is_empty());
        nic.violated(why);
        assert!(nic.send(WqeOpcode::Send, EthSeg::ZERO, &frame, 0).is_empty());
        assert_eq!(nic.outcomes(), [Some(LocalQpOpErr), Some(WrFlushErr)]);

        assert_eq!(nic.move_sq(READY, READY), Err(Status::BadResStateErr));
        nic.violated("in state 3");
        nic.move_sq(3, 0).and_then(|_| nic.move_sq(0, READY)).unwrap();
        nic.sq.sent = 0;
        assert_eq!(nic.send(WqeOpcode::Send, EthSeg::ZERO, &frame, 0).len(), 1);
    }
}

#[test]
fn a_short_buffer_loses_its_frame_and_a_bad_key_fails_the_queue() {
    let mut nic = Nic::new();
    let (mut rq, buffer) = nic.rq(1, false, 0);
    let tir = nic.tir(Tirc::ZERO.with_inline_rqn(rq.number));
    nic.catch_all(&[to_tir(tir)]);
    for segment in [
        nic.at(buffer, 74),
        nic.at(buffer, 75),
        pointer(buffer, 99, nic.key ^ 1),
        nic.at(buffer, 99),
    ] {
        nic.post_receive(&mut rq, &[segment]);
    }
    let frame = udp(nic.adapter.mac(), None, 9);
    let cqes = [(); 4].map(|()| nic.inject(&frame)).concat();
    let outcomes = [Some(LocalLengthErr), None, Some(LocalProtErr), Some(WrFlushErr)];
    assert!(cqes.iter().map(crate::queues::syndrome).eq(outcomes));
}

#[test]
fn steering_that_hardware_would_refuse_is_refused() {
    let mut nic = Nic::new();
    let (sink, root) = (nic.sink(1), nic.root);
    let outside_mask = nic.entry(root, 0, [ANY, ANY.with_udp_dport(9)]);
    let entry = nic.entry(root, 1, [ANY; 2]);
    for (entry, to, why) in [
        (outside_mask, sink, "outside its group's mask"),
        (entry.with_flow_index(2), sink, "not in its group"),
        (entry.with_op_mod(1), sink, "one that exists is modified"),
        (entry, to_table(root), "cannot lead to level 0"),
        (entry, to_tir(1), "no TIR"),
    ] {
        assert!(nic.set(entry, 0, &[to]).is_err());
        nic.violated(why);
    }
    let group = CreateFlowGroupIn::ZERO.with_table_id(root).with_start_flow_index(1);
    let mut inner_mask = group.with_start_flow_index(5).with_end_flow_index(5);
    inner_mask.0[64 + 128] = 0xff;
    for (group, why) in [
        (group.with_end_flow_index(9), "overlap"),
        (group.with_end_flow_index(64), "not in the table"),
        (group.with_table_type(1), "type 1 is not offered"),
        (inner_mask, "reserved bit"),
    ] {
        nic.refused(Opcode::CreateFlowGroup, group, Status::BadParamErr, why);
    }
}

#[test]
fn objects_go_only_in_the_reverse_order() {
    let mut nic = Nic::new();
    let rqn = nic.rq(1, false, 0).0.number;
    let (tirn, root) = (nic.tir(Tirc::ZERO.with_inline_rqn(rqn)), nic.root);
    let entry = nic.entry(root, 0, [ANY; 2]);
    nic.set(entry, 0, &[to_tir(tirn)]).unwrap();
    let group =
        DestroyFlowGroupIn::ZERO.with_table_id(root).with_group_id(entry.flow_context().group_id());
    let in_order = [
        input(Opcode::DestroyFlowGroup, group, &[]),
        input(Opcode::DestroyFlowTable, DestroyFlowTableIn::ZERO.with_table_id(root), &[]),
        input(Opcode::DestroyTir, DestroyTirIn::ZERO.with_tirn(tirn), &[]),
        input(Opcode::DestroyRq, DestroyRqIn::ZERO.with_rqn(rqn), &[]),
    ];
    for command in &in_order {
        assert_eq!(nic.call(command), Err(Status::BadResStateErr));
        nic.violated("users");
    }
    nic.run(Opcode::DeleteFlowTableEntry, DeleteFteIn::ZERO.with_table_id(root));
    assert!(in_order.iter().all(|command| nic.call(command).is_ok()));
}
