use etherparse::{IpHeaders, Ipv4Header};

use super::*;

const FAMILIES: [(&str, &str, usize); 2] =
    [("10.0.0.1", "10.0.0.2", 20), ("fd00::1", "fd00::2", 40)];

fn with_checksums() -> EthSeg {
    EthSeg::ZERO.with_l3_checksum(true).with_l4_checksum(true)
}

#[test]
fn checksums_are_filled_in_only_on_request() {
    let mut nic = Nic::new();
    for (from, to, ip_len) in FAMILIES {
        let (mut tcp, mut udp) = (Vec::new(), Vec::new());
        packet(PEER, None, from, to).tcp(1, 2, 3, 4).write(&mut tcp, &[7; 101]).unwrap();
        packet(PEER, None, from, to).udp(1, 2).write(&mut udp, &[7; 101]).unwrap();
        for (right, field) in [(tcp, 16), (udp, 6)] {
            let mut wrong = right.clone();
            wrong[14 + ip_len + field] ^= 0x55;
            wrong[14 + 10] ^= u8::from(ip_len == 20);
            assert_eq!(nic.send(WqeOpcode::Send, with_checksums(), &wrong, 0), [right]);
            assert_eq!(nic.send(WqeOpcode::Send, EthSeg::ZERO, &wrong, 18), [wrong]);
        }
    }
    assert_eq!(nic.outcomes(), [None; 8]);
}

#[test]
fn a_large_send_leaves_as_segments_that_a_stack_would_have_made() {
    let mut nic = Nic::new();
    let (_, data) = nic.patterned(60_001);
    for (from, to, ip_len) in FAMILIES {
        let segment = |index: usize, payload: &[u8], first: bool, last: bool| {
            let identification = 0xfff0_u16.wrapping_add(index as u16);
            let headers = match ip_len {
                20 => {
                    IpHeaders::Ipv4(Ipv4Header { identification, ..<_>::default() }, <_>::default())
                }
                _ => IpHeaders::Ipv6(<_>::default(), <_>::default()),
            };
            let sequence = (u32::MAX - 700).wrapping_add(index as u32 * 500);
            let mut tcp = etherparse::TcpHeader::new(1, 2, sequence, 4);
            (tcp.cwr, tcp.psh, tcp.fin) = (first, last, last);
            let mut frame = Vec::new();
            let builder = PacketBuilder::ethernet2(PEER, PEER).ip(headers).tcp_header(tcp);
            builder.write(&mut frame, payload).unwrap();
            frame.resize(frame.len().max(60), 0);
            frame
        };
        let request = with_checksums().with_mss(500);
        let sent = nic.send(WqeOpcode::Lso, request, &segment(0, &data, true, true), 34 + ip_len);
        let parts = data.chunks(500).enumerate();
        assert!(sent.into_iter().eq(parts.map(|(n, part)| segment(n, part, n == 0, n == 120))));

        let datagram = |payload: &[u8]| {
            let mut frame = Vec::new();
            packet(PEER, None, from, to).udp(1, 2).write(&mut frame, payload).unwrap();
            frame
        };
        let sent = nic.send(WqeOpcode::Lso, request, &datagram(&data[..900]), 22 + ip_len);
        assert_eq!(sent[0], datagram(&data[..500]));
        assert_eq!(sent[1][14 + ip_len..], datagram(&data[500..900])[14 + ip_len..]);
    }
    assert_eq!(nic.outcomes(), [None; 4]);
}

#[test]
fn tags_are_inserted_and_short_frames_padded() {
    let mut nic = Nic::new();
    let request = EthSeg::ZERO.with_insert_vlan(true).with_start([0, 7]);
    assert_eq!(nic.send(WqeOpcode::Send, request, &udp(PEER, None, 9), 0), [udp(PEER, Some(7), 9)]);
    let sent = nic.send(WqeOpcode::Send, EthSeg::ZERO, &[2; 14], 0);
    assert_eq!(sent, [[&[2; 14][..], &[0; 46]].concat()]);
}

#[test]
fn a_completion_describes_its_frame() {
    let mut nic = Nic::new();
    let [(strips, stripped), (keeps, kept)] = [false, true].map(|keeps| nic.rq(0, keeps, 4));
    let tirs = [strips, keeps].map(|rq| to_tir(nic.tir(Tirc::ZERO.with_inline_rqn(rq.number))));
    nic.catch_all(&tirs);
    let [plain, mut tagged] = [None, Some(7)].map(|vlan| udp(nic.adapter.mac(), vlan, 9));

    let [first, second] = nic.inject(&tagged).try_into().unwrap();
    assert_eq!(nic.read(stripped, first.byte_cnt() as usize), plain);
    assert_eq!(nic.read(kept, second.byte_cnt() as usize), tagged);
    let seen = |cqe: Cqe| (cqe.l4_l3_hdr_type(), cqe.vlan_info(), cqe.hds_ip_ext());
    assert_eq!([first, second].map(seen), [(0x29, 7, 0b111), (0x28, 0, 0b111)]);
    let sum = etherparse::checksum::Sum16BitWords::new().add_slice(&plain[14..]).ones_complement();
    assert_eq!(first.check_sum(), !sum.to_be());

    *tagged.last_mut().unwrap() ^= 1;
    assert_eq!(nic.inject(&tagged)[0].hds_ip_ext(), 0b011);
    tagged[18 + 8] ^= 1;
    assert_eq!(nic.inject(&tagged)[0].hds_ip_ext(), 0b001);
}

#[test]
fn no_frame_or_request_upsets_the_port() {
    let (mut nic, mut random) = (Nic::new(), fastrand::Rng::with_seed(3));
    let (mut rq, buffer) = nic.rq(0, false, 0);
    let tir = steering::spreading(&mut nic, &[rq.number; 2], false);
    nic.catch_all(&[tir]);
    let mac = nic.adapter.mac();
    for round in 0..3000 {
        let ((from, to, _), mut frame) = (FAMILIES[round % 2], Vec::new());
        let tcp = packet(mac, random.bool().then_some(5), from, to).tcp(1, 2, 3, 4);
        tcp.write(&mut frame, &[0; 30]).unwrap();
        for _ in 0..random.usize(..4) {
            let at = random.usize(12..frame.len() - 30);
            frame[at] = [0, 6, 17, 44, 60, 0x4f, 0x81, 0xff][random.usize(..8)];
        }
        frame.truncate(random.usize(15..200));
        nic.post_receive(&mut rq, &[nic.at(buffer, 200)]);
        assert_eq!(nic.takers(&frame), [0]);
        if round % 10 == 0 {
            frame[0] ^= 4;
            assert_eq!(nic.send(WqeOpcode::Send, with_checksums(), &frame, 0).len(), 1);
            assert_eq!(nic.outcomes(), [None]);
        }
    }
}
