//! Keys: translation, protection, and changes through a queue pair.

use hcakit_layouts::Layout;
use hcakit_layouts::mlx5::*;

use crate::queues::{Host, Qp, inline, pointer, remote, signalled, syndrome};

const FREE: u64 = 1 << 29;
/// Length, page size, start, remote invalidation and the key's low byte.
const REGISTRATION: u64 = FREE | 1 | 1 << 1 | 1 << 6 | 1 << 8 | 1 << 13;

fn translated(host: &Host, start: u64, len: u64, log_page_size: u8) -> Mkc {
    let key = host.open_key().with_access_mode_1_0(1).with_log_page_size(log_page_size);
    key.with_start_addr(start).with_len(len)
}

/// Writes through a key over a new connection, and returns how that ended.
fn write(host: &mut Host, address: u64, rkey: u32, data: &[u8]) -> Option<CqeSyndrome> {
    let [mut qp, peer] = [(); 2].map(|()| host.new_qp(ServiceType::Rc));
    for (own, other) in [(qp, peer), (peer, qp)] {
        host.activate(&own, host.looped(&other)).unwrap();
    }
    host.post(&mut qp, signalled(WqeOpcode::RdmaWrite), &[remote(address, rkey), inline(data)]);
    host.outcomes()[0]
}

#[test]
fn a_key_translates_each_page_of_any_size() {
    let mut host = Host::new();
    let area = host.allocate(3 * 4096);
    let start = 0xffff_fff0;
    let key = host.create_key(translated(&host, start, 32, 12), &[area + 8192, area]).unwrap();
    assert_eq!(write(&mut host, start + 14, key, b"abcd"), None);
    assert_eq!([host.read(area + 3 * 4096 - 2, 2), host.read(area, 2)], [b"ab", b"cd"]);

    for log_page_size in [16, 21, 31] {
        let mask = (1 << log_page_size) - 1;
        let start = 5 << 40 | area & mask;
        let context = translated(&host, start, 100, log_page_size);
        let key = host.create_key(context, &[area & !mask]).unwrap();
        assert_eq!(write(&mut host, start + 99, key, &[log_page_size]), None);
        assert_eq!(host.read(area + 99, 1), [log_page_size]);
    }
}

#[test]
fn a_malformed_key_is_refused() {
    let mut host = Host::new();
    let page = host.allocate(4096);
    let good = translated(&host, 0x1000, 4096, 12);
    for (context, entry, why) in [
        (good.with_qpn(0), page, "0xffffff"),
        (good.with_log_page_size(0), page, "2^0 bytes"),
        (good.with_log_page_size(32), page, "2^32 bytes"),
        (good.with_len(8193), page, "2 pages of 3"),
        (good.with_pd(0), page, "no PD"),
        (good.with_bsf_en(true), page, "bsf_en"),
        (good, page + 64, "not a page"),
    ] {
        assert!(host.create_key(context, &[entry]).is_err());
        host.violated(why);
    }
}

#[test]
fn a_key_checks_its_byte_its_domain_its_bounds_and_its_rights() {
    let mut host = Host::new();
    let page = host.allocate(4096);
    let other_pd = AllocPdOut::read(&host.run(Opcode::AllocPd, AllocPdIn::ZERO)).pd();
    let good = translated(&host, 0x1010, 16, 12);
    for (context, flip, address) in [
        (good, 1, 0x1010),
        (good, 0, 0x100f),
        (good, 0, 0x101f),
        (good.with_pd(other_pd), 0, 0x1010),
        (good.with_rw(false), 0, 0x1010),
        (good.with_free(true), 0, 0x1010),
    ] {
        let key = host.create_key(context, &[page]).unwrap() ^ flip;
        assert_eq!(write(&mut host, address, key, b"no"), Some(CqeSyndrome::RemoteAccessErr));
        assert_eq!(host.take_events(EventType::WqAccessError).len(), 1);
    }
    assert_eq!(host.read(page, 64), [0; 64]);

    let mut qp = host.loopback();
    let unreadable = host.create_key(good.with_lr(false), &[page]).unwrap();
    host.post(&mut qp, signalled(WqeOpcode::Send), &[pointer(0x1010, 4, unreadable)]);
    assert_eq!(host.outcomes(), [Some(CqeSyndrome::LocalProtErr)]);
}

#[test]
fn memory_that_is_not_mapped_faults() {
    let mut host = Host::new();
    let key = host.key;
    assert!(write(&mut host, 0xfee0_0000, key, b"no").is_some());
    host.violated("DMA write");
}

fn change_key(
    host: &mut Host,
    qp: &mut Qp,
    key: u32,
    control: UmrCtrlSeg,
    context: Mkc,
    list: Vec<u8>,
) -> Option<CqeSyndrome> {
    let segments = [control.bytes().to_vec(), context.bytes().to_vec(), list];
    host.post(qp, signalled(WqeOpcode::Umr).with_imm(key), &segments);
    host.outcomes()[0]
}

#[test]
fn a_key_is_registered_and_invalidated_through_a_queue_pair() {
    let mut host = Host::new();
    let (mut qp, page, far_list) = (host.loopback(), host.allocate(4096), host.allocate(64));
    let blank = translated(&host, 0, 0, 12).with_free(true).with_umr_en(true);
    let index = host.create_key(blank.with_translations_octword_size(4), &[]).unwrap() & !0xff;
    let list = (page | 3).to_be_bytes().repeat(8);
    host.write(far_list, &list);
    let register = UmrCtrlSeg::ZERO
        .with_fail_if_in_use(true)
        .with_xlt_octowords(4)
        .with_mkey_mask(REGISTRATION);
    let context = translated(&host, 0x7000, 64, 12).with_en_rinval(true);

    let (key, wanted) = (index | 1, context.with_mkey_7_0(1));
    assert_eq!(change_key(&mut host, &mut qp, key, register.with_inline(true), wanted, list), None);
    assert_eq!(write(&mut host, 0x7000, key, b"one"), None);
    let invalidate = UmrCtrlSeg::ZERO.with_inline(true).with_mkey_mask(FREE);
    assert_eq!(change_key(&mut host, &mut qp, key, invalidate, blank, Vec::new()), None);
    assert!(write(&mut host, 0x7000, key, b"no").is_some());

    let (key, wanted, far) = (index | 2, context.with_mkey_7_0(2), host.at(far_list, 64));
    assert_eq!(change_key(&mut host, &mut qp, key, register, wanted, far.clone()), None);
    assert_eq!(write(&mut host, 0x7003, key, b"two"), None);
    assert_eq!(host.read(page, 6), b"onetwo");
    host.post_receive(&mut qp, &[]);
    host.post(&mut qp, signalled(WqeOpcode::SendInval).with_imm(key), &[]);
    let arrival = host.poll()[0];
    assert_eq!((arrival.opcode(), arrival.immediate()), (CqeOpcode::RespSendInv as u8, key));
    assert!(write(&mut host, 0x7000, key, b"no").is_some());

    assert_eq!(change_key(&mut host, &mut qp, key, register, wanted, far.clone()), None);
    let twice = change_key(&mut host, &mut qp, key, register, wanted, far);
    assert_eq!(twice, Some(CqeSyndrome::MwBindErr));
    host.violated("not free");
}

#[test]
fn a_peer_cannot_invalidate_an_ordinary_key() {
    let mut host = Host::new();
    let mut qp = host.loopback();
    host.post_receive(&mut qp, &[]);
    host.post(&mut qp, signalled(WqeOpcode::SendInval).with_imm(host.key), &[]);
    assert!(host.poll().iter().all(|cqe| syndrome(cqe).is_some()));
    let (page, key) = (host.allocate(8), host.key);
    assert_eq!(write(&mut host, page, key, b"yes"), None);
}
