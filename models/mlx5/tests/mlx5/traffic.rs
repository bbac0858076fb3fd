//! The data path, on queue pairs in forced loopback.

use hcakit_layouts::Layout;
use hcakit_layouts::mlx5::*;

use crate::driver::{MILLISECOND, input};
use crate::queues::{Host, USER_INDEX, inline, pointer, remote, signalled, syndrome};

#[test]
fn a_send_is_gathered_and_scattered_across_packets() {
    let mut host = Host::new();
    let (mut qp, (source, data), target) =
        (host.loopback(), host.patterned(3000), host.allocate(8192));
    host.post_receive(&mut qp, &[host.at(target, 1500), host.at(target + 4096, 4096)]);
    let list = [inline(b"head"), host.at(source, 1), host.at(source + 1, 2999)];
    host.post(&mut qp, signalled(WqeOpcode::SendImm).with_imm(0xfeed), &list);

    let [arrival, sent] = host.poll()[..] else { panic!("two completions were expected") };
    assert_eq!(arrival.opcode(), CqeOpcode::RespSendImm as u8);
    assert_eq!((arrival.byte_cnt(), arrival.immediate()), (3004, 0xfeed));
    assert_eq!(
        (sent.opcode(), sent.wqe_opcode()),
        (CqeOpcode::Req as u8, WqeOpcode::SendImm as u8)
    );
    assert_eq!((sent.qpn(), sent.user_index()), (qp.number, USER_INDEX));
    assert_eq!(
        [host.read(target, 1500), host.read(target + 4096, 1504)].concat(),
        [b"head", &data[..]].concat()
    );
}

#[test]
fn wqes_straddle_the_ring_and_its_counter_wraps() {
    let mut host = Host::new();
    let (mut qp, target) = (host.loopback(), host.allocate(256));
    for round in 0..22_000_u32 {
        let (index, data) = (qp.sent, round.to_le_bytes().repeat(30));
        host.post(
            &mut qp,
            signalled(WqeOpcode::RdmaWrite),
            &[remote(target, host.key), inline(&data)],
        );
        let [done] = host.poll()[..] else { panic!("one completion was expected") };
        assert_eq!((syndrome(&done), done.wqe_counter()), (None, index));
        assert_eq!(host.read(target, 120), data);
    }
    assert_eq!(host.counted().rx_write_requests(), 22_000);
}

#[test]
fn a_fence_holds_a_write_until_a_read_has_brought_its_data() {
    for (fence, ordered) in [(0, false), (2, true)] {
        let mut host = Host::new();
        let (mut qp, (source, data)) = (host.loopback(), host.patterned(5000));
        let (middle, target) = (host.allocate(5000), host.allocate(5000));
        let read = CtrlSeg::ZERO.with_opcode(WqeOpcode::RdmaRead as u8);
        host.write_wqe(&mut qp, read, &[remote(source, host.key), host.at(middle, 5000)]);
        let write = signalled(WqeOpcode::RdmaWrite).with_fence(fence);
        host.post(&mut qp, write, &[remote(target, host.key), host.at(middle, 5000)]);
        assert_eq!(host.outcomes(), [None], "only the write is signalled");
        assert_eq!(host.read(target, 5000) == data, ordered);
    }
}

#[test]
fn a_send_fails_without_a_receive_or_with_one_too_short() {
    let mut host = Host::new();
    let (mut qp, buffer) = (host.loopback(), host.allocate(8));
    host.post(&mut qp, signalled(WqeOpcode::Send), &[]);
    host.wait(MILLISECOND);
    assert_eq!(host.outcomes(), [Some(CqeSyndrome::RnrRetryExcErr)]);
    assert_eq!((host.counted().out_of_buffer(), host.counted().rnr_nak_retry_err()), (3, 3));

    let mut qp = host.loopback();
    host.post_receive(&mut qp, &[host.at(buffer, 3)]);
    host.post(&mut qp, signalled(WqeOpcode::Send), &[inline(b"four")]);
    assert_eq!(host.outcomes()[0], Some(CqeSyndrome::LocalLengthErr));
}

#[test]
fn short_messages_can_go_into_their_completions() {
    let mut host = Host::new();
    let mut qp = host.loopback_with(|context| context.with_cs_res(1).with_cs_req(0x11));
    let ((source, data), target) = (host.patterned(33), host.allocate(64));
    for (len, format) in [(32, 1), (33, 0)] {
        host.post_receive(&mut qp, &[host.at(target, 64)]);
        host.post(
            &mut qp,
            CtrlSeg::ZERO.with_opcode(WqeOpcode::Send as u8),
            &[host.at(source, len)],
        );
        host.post(
            &mut qp,
            signalled(WqeOpcode::RdmaRead),
            &[remote(source, host.key), host.at(target, len)],
        );
        let completions = host.poll();
        assert_eq!(completions.len(), 2);
        for cqe in completions {
            assert_eq!((cqe.format(), cqe.0[..32] == data[..32]), (format, format == 1));
        }
        assert_eq!(host.read(target, 33) == data, format == 0);
    }
}

#[test]
fn a_shared_queue_follows_its_links_and_reports_its_limit_and_last_wqe() {
    let mut host = Host::new();
    let (ring, record, target) = (host.allocate(4096), host.allocate(8), host.allocate(8));
    for (index, next) in [(0_u16, 3), (3, 1), (1, 2)] {
        let link = SrqNextSeg::ZERO.with_next_wqe_index(next);
        let entry = pointer(target + u64::from(index), 1, host.key);
        host.write(ring + u64::from(index) * 32, &[link.bytes(), &entry].concat());
    }
    host.write(record, &3_u32.to_be_bytes());
    let queue =
        Wq::ZERO.with_pd(host.pd).with_dbr_addr(record).with_log_wq_stride(5).with_log_wq_sz(2);
    let ready = Rmpc::ZERO.with_state(1);
    let create =
        input(Opcode::CreateRmp, CreateRmpIn::ZERO.with_ctx(ready.with_wq(queue)), &[ring]);
    let srqn = CreateRmpOut::read(&host.call(&create).unwrap()).rmpn();
    let arm = ModifyRmpIn::ZERO
        .with_rmpn(srqn)
        .with_rmp_state(1)
        .with_bitmask(RmpBitmask::ZERO.with_lwm(true));
    host.run(Opcode::ModifyRmp, arm.with_ctx(ready.with_wq(Wq::ZERO.with_lwm(2))));

    let mut qps = [(); 2]
        .map(|()| host.loopback_with(|context| context.with_rq_type(1).with_srqn_rmpn_xrqn(srqn)));
    for (byte, sender, index, limits) in [(b"a", 0, 0, 0), (b"b", 1, 3, 1), (b"c", 0, 1, 0)] {
        host.post(&mut qps[sender], signalled(WqeOpcode::Send), &[inline(byte)]);
        assert_eq!(host.poll()[0].wqe_counter(), index);
        assert_eq!(host.take_events(EventType::SrqRqLimit).len(), limits);
    }
    assert_eq!(host.read(target, 4), b"ac\0b");
    host.run(Opcode::ToErrQp, Qp2errIn::ZERO.with_qpn(qps[1].number));
    let last = QueueEvent::read(&host.take_events(EventType::SrqLastWqe)[0].data());
    assert_eq!(last.qp_srq_n(), qps[1].number);
    host.refused(
        Opcode::DestroyRmp,
        DestroyRmpIn::ZERO.with_rmpn(srqn),
        Status::BadResStateErr,
        "2 users",
    );
}

#[test]
fn delayed_dma_happens_late_or_never_once_its_queue_pair_is_destroyed() {
    let mut host = Host::new();
    let (mut qps, target) = ([host.loopback(), host.loopback()], host.allocate(2));
    host.model(|model, context| model.delay_dma(context, 10 * MILLISECOND));
    for (qp, address) in qps.iter_mut().zip(target..) {
        host.post(qp, signalled(WqeOpcode::RdmaWrite), &[remote(address, host.key), inline(b"x")]);
    }
    host.run(Opcode::DestroyQp, DestroyQpIn::ZERO.with_qpn(qps[1].number));
    host.wait(9 * MILLISECOND);
    assert_eq!(host.read(target, 2), [0; 2]);
    host.wait(2 * MILLISECOND);
    assert_eq!(host.read(target, 2), b"x\0");
}
