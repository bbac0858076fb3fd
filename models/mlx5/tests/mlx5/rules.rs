//! What a queue pair's commands and doorbells refuse.

use hcakit_layouts::Layout;
use hcakit_layouts::mlx5::*;

use crate::driver::MILLISECOND;
use crate::queues::{Host, RING, inline, pointer, remote, signalled};

const FLUSHED: Option<CqeSyndrome> = Some(CqeSyndrome::WrFlushErr);

#[test]
fn an_object_in_use_cannot_be_destroyed() {
    let mut host = Host::new();
    let qp = host.new_qp(ServiceType::Rc);
    let (pd, cq) = (DeallocPdIn::ZERO.with_pd(host.pd), DestroyCqIn::ZERO.with_cqn(host.cq.number));
    let (uar, eq) =
        (DeallocUarIn::ZERO.with_uar(host.uar), DestroyEqIn::ZERO.with_eq_number(host.eq));
    let busy = Status::BadResStateErr;
    host.refused(Opcode::DestroyCq, cq, busy, "users");
    host.refused(Opcode::DestroyEq, eq, busy, "users");
    host.refused(Opcode::DeallocUar, uar, busy, "users");

    let destroy = DestroyQpIn::ZERO.with_qpn(qp.number);
    host.run(Opcode::DestroyQp, destroy);
    host.refused(Opcode::DestroyQp, destroy, Status::BadResErr, "no QP");
    assert_eq!(host.new_qp(ServiceType::Rc).number, qp.number, "numbers are reused at once");
    host.run(Opcode::DestroyQp, destroy);
    host.refused(Opcode::DeallocPd, pd, busy, "1 users");
    let key = DestroyMkeyIn::ZERO.with_mkey_index(host.key >> 8);
    host.run(Opcode::DestroyMkey, key);
    host.run(Opcode::DeallocPd, pd);
    host.run(Opcode::DestroyCq, cq);
    host.run(Opcode::DestroyEq, eq);
    host.run(Opcode::DeallocUar, uar);
}

#[test]
fn a_malformed_queue_pair_is_refused() {
    let mut host = Host::new();
    let good = host.qp_context(ServiceType::Rc);
    for (context, why) in [
        (good.with_pm_state(0), "pm_state"),
        (good.with_st(3), "service type"),
        (good.with_st(ServiceType::Qp0 as u8), "no QP0"),
        (good.with_cqn_rcv(0), "no CQ"),
        (good.with_uar_page(0), "no UAR"),
        (good.with_rq_type(1), "no SRQ"),
        (good.with_log_rq_stride(6), "1024 bytes"),
        (good.with_log_sq_size(6), "the input has"),
        (good.with_cs_res(2), "scatter mode"),
        (good.with_wq_signature(true), "wq_signature"),
    ] {
        assert!(host.create_qp(context).is_err());
        host.violated(why);
    }
}

#[test]
fn each_change_of_state_has_its_rules() {
    let mut host = Host::new();
    let qp = host.new_qp(ServiceType::Rc);
    let good = host.looped(&qp);
    assert_eq!(host.modify(&qp, Opcode::Init2RtrQp, 0, good), Err(Status::BadQpStateErr));
    host.violated("is in RST");
    assert!(
        host.modify(&qp, Opcode::Rst2InitQp, 0, good.with_primary_address_path(Ads::ZERO)).is_err()
    );
    host.violated("vhca_port_num");
    host.modify(&qp, Opcode::Rst2InitQp, 0, good.with_rwe(false).with_rre(false)).unwrap();
    for (mask, settings, why) in [
        (0, good.with_mtu(0), "mtu"),
        (0, good.with_log_msg_max(0), "log_msg_max"),
        (0, good.with_log_rra_max(5), "too many"),
        (1 << 6, good, "optional parameters"),
    ] {
        assert_eq!(host.modify(&qp, Opcode::Init2RtrQp, mask, settings), Err(Status::BadParamErr));
        host.violated(why);
    }
    host.modify(&qp, Opcode::Init2RtrQp, 1 << 1, good).unwrap();
    let now = host.query(&qp);
    assert_eq!((now.state(), now.next_rcv_psn()), (QpState::Rtr as u8, 0xff_fffe));
    assert_eq!((now.rre(), now.rwe()), (true, false), "only the mask lets a right through");
}

#[test]
fn a_doorbell_needs_its_record_its_uar_and_a_queue_that_can_send() {
    let mut host = Host::new();
    let mut idle = host.new_qp(ServiceType::Rc);
    host.post(&mut idle, signalled(WqeOpcode::Nop), &[]);
    host.violated("cannot send, in RST");

    let mut qp = host.loopback();
    let wqe = host.write_wqe(&mut qp, signalled(WqeOpcode::Nop), &[]);
    host.doorbell(&wqe);
    host.write_record(&qp);
    host.violated("before its record");
    let other = AllocUarOut::read(&host.run(Opcode::AllocUar, AllocUarIn::ZERO)).uar() as usize;
    host.bar.write64(other * 4096 + 0x800, *wqe.first_chunk().unwrap());
    host.violated("another UAR");
    host.bar.write64((other + 1) * 4096 + 0x800, *wqe.first_chunk().unwrap());
    host.violated("no allocated UAR");
    host.bar.write32(host.send_register(), *wqe.first_chunk().unwrap());
    host.violated("no store of 4 bytes");
    assert_eq!(host.outcomes(), []);

    host.doorbell(&wqe);
    assert_eq!(host.outcomes(), [None]);
    qp.sent += RING;
    host.post(&mut qp, signalled(WqeOpcode::Nop), &[]);
    host.violated("past the room");
}

#[test]
fn a_malformed_wqe_fails_and_those_behind_it_are_flushed() {
    let mut host = Host::new();
    let target = remote(host.allocate(8), host.key);
    let overlong = inline(&[0; 100])[..16].to_vec();
    for (control, segments, why) in [
        (CtrlSeg::ZERO.with_opcode(0x77), vec![], "opcode"),
        (signalled(WqeOpcode::RdmaWrite), vec![], "segment is missing"),
        (signalled(WqeOpcode::Send), vec![overlong], "past the end"),
        (signalled(WqeOpcode::RdmaRead), vec![target, inline(b"x")], "inline"),
    ] {
        let mut qp = host.loopback();
        host.post(&mut qp, control, &segments);
        host.post(&mut qp, CtrlSeg::ZERO, &[]);
        assert_eq!(host.outcomes(), [Some(CqeSyndrome::LocalQpOpErr), FLUSHED]);
        host.violated(why);
    }
}

#[test]
fn a_count_of_zero_means_two_gibibytes() {
    let mut host = Host::new();
    let (mut qp, buffer) = (host.loopback(), host.allocate(8));
    host.post(&mut qp, signalled(WqeOpcode::Send), &[pointer(buffer, 0, host.key)]);
    assert_eq!(host.outcomes(), [Some(CqeSyndrome::LocalLengthErr)]);
}

#[test]
fn the_error_state_flushes_what_is_posted_before_and_after() {
    let mut host = Host::new();
    let mut qp = host.loopback();
    host.post_receive(&mut qp, &[]);
    let stop = Qp2errIn::ZERO.with_qpn(qp.number);
    host.run(Opcode::ToErrQp, stop);
    assert_eq!(host.outcomes(), [FLUSHED]);
    host.wait(5000 * MILLISECOND);
    host.post_receive(&mut qp, &[]);
    host.wait(300 * MILLISECOND);
    assert_eq!(host.outcomes(), [FLUSHED]);
    host.post(&mut qp, CtrlSeg::ZERO, &[]);
    assert_eq!(host.outcomes(), [FLUSHED]);
    assert_eq!(
        (host.counted().resp_cqe_flush_error(), host.counted().req_cqe_flush_error()),
        (2, 1)
    );

    host.run(Opcode::ToRstQp, stop);
    host.write(qp.record, &[0; 8]);
    qp.sent = 0;
    let settings = host.looped(&qp);
    host.activate(&qp, settings).unwrap();
    host.post(&mut qp, signalled(WqeOpcode::Nop), &[]);
    assert_eq!(host.outcomes(), [None]);
}

#[test]
fn any_wqe_or_command_is_survived() {
    let (mut host, mut random) = (Host::new(), fastrand::Rng::with_seed(3));
    let mut sparse = |len| -> Vec<u8> {
        (0..len).map(|_| if random.u8(..) < 24 { random.u8(..) } else { 0 }).collect()
    };
    let opcodes = [0x00, 0x01, 0x08, 0x09, 0x0a, 0x0b, 0x10, 0x11, 0x12, 0x25];
    for (round, opcode) in opcodes.into_iter().cycle().take(300).enumerate() {
        let mut qp = host.loopback();
        let control = CtrlSeg::ZERO.with_opcode(opcode).with_completion(2).with_imm(host.key);
        host.post(&mut qp, control, &[sparse(round % 13 * 16)]);
        host.wait(50 * MILLISECOND);
        assert_eq!(host.poll().len(), 1, "every WQE completes");
        host.serve_pages();
    }
    // The opcodes below these bring the function up and down.
    let known = (0x200..0xa00).filter(|code| Opcode::from_code(*code).is_some());
    for code in known.cycle().take(3000) {
        let mut command = sparse(16 + usize::from(code) % 7 * 100);
        command[..8].copy_from_slice(&(u64::from(code) << 48).to_be_bytes());
        drop(host.call(&command));
    }
    host.adapter.take_report();
    host.run(Opcode::Nop, NopIn::ZERO);
}
