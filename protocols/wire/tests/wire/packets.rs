use hcakit_wire::net::checksum;
use hcakit_wire::*;

fn hex(text: &str) -> Vec<u8> {
    let digits: Vec<u8> =
        text.chars().filter_map(|c| c.to_digit(16)).map(|digit| digit as u8).collect();
    digits.chunks(2).map(|pair| pair[0] << 4 | pair[1]).collect()
}

fn headers(service: Service, destination: u32, psn: u32, body: Body) -> Headers {
    let (destination, psn) = (Qpn::wrapping(destination), Psn::wrapping(psn));
    Headers {
        service,
        solicited: false,
        ack_request: true,
        pkey: Pkey::DEFAULT,
        destination,
        psn,
        body,
    }
}

fn global(source: &str, destination: &str, flow_label: u32) -> GlobalRoute {
    let (source, destination) = (source.parse().unwrap(), destination.parse().unwrap());
    GlobalRoute { source, destination, traffic_class: 0x6a, flow_label, hop_limit: 64 }
}

fn roce(global: GlobalRoute, vlan: Option<u16>) -> Path {
    let (source_mac, destination_mac) = (MacAddr([2, 0, 0, 0, 0, 1]), MacAddr([2, 0, 0, 0, 0, 2]));
    Path::Roce(RocePath { source_mac, destination_mac, vlan, global, source_port: 49152 })
}

fn native(global: Option<GlobalRoute>) -> Path {
    Path::InfiniBand(IbPath { source: Lid(5), destination: Lid(11), global, ..IbPath::default() })
}

fn paths() -> [Path; 5] {
    let (v4, v6) = (global("10.0.0.1", "10.0.0.2", 0), global("fe80::1", "fe80::2", 0x12345));
    [roce(v4, Some(0x6005)), roce(v6, Some(0x6005)), roce(v4, None), native(None), native(Some(v6))]
}

fn build(path: &Path, headers: &Headers, payload: &[u8]) -> Vec<u8> {
    let mut frame = vec![0xee; 3];
    PacketBuilder::build(&mut frame, path, headers, payload);
    frame
}

fn parse<'a>(like: &Path, frame: &'a [u8]) -> Result<Packet<'a>, PacketError> {
    match like {
        Path::Roce(_) => Packet::parse_roce(frame),
        Path::InfiniBand(_) => Packet::parse_infiniband(frame),
    }
}

/// Scapy 2.8 built these two frames, and their ICRCs, from the same fields.
#[test]
fn roce_frames_equal_scapys() {
    let frames = [
        "020000000002 020000000001 81006005 0800 456a0034000040004011264d0a0000010a000002
         c00012b700200000 04f0ffff0000123480fffffe 68656c6c6f000000 ef2dca2d",
        "020000000002 020000000001 81006005 86dd 66a1234500201140
         fe800000000000000000000000000001 fe800000000000000000000000000002
         c00012b700200000 04f0ffff0000123480fffffe 68656c6c6f000000 7bbe0ef4",
    ];
    let send = headers(Service::Rc, 0x1234, 0xff_fffe, Body::Send(Position::ONLY, Extra::None));
    for (path, frame) in paths().iter().zip(frames) {
        assert_eq!(build(path, &Headers { solicited: true, ..send }, b"hello"), hex(frame));
    }
}

/// A capture posted to a Linux NFS discussion gives both CRCs of this packet, and its fields except
/// the PSN and flags. Those follow from the ICRC, which leaves 22 bits as a check.
#[test]
fn a_native_packet_has_the_crcs_that_an_adapter_gave_it() {
    let remote = Remote { address: 11_104_011_393_315_758_080, rkey: 1_879_114_618 };
    let read = headers(Service::Rc, 0x240, 0x9e_782d, Body::Read(Reth { remote, length: 4015 }));
    let frame = build(&native(None), &read, &[]);
    assert_eq!((frame.len(), &frame[36..]), (42, &hex("d492a3e1 8736")[..]));
}

/// Every body, with the opcode and extended headers that the specification gives it.
fn bodies() -> Vec<(Service, Body, u8, &'static str)> {
    let [first, middle, last, only] = [(true, false), (false, false), (false, true), (true, true)]
        .map(|(first, last)| Position { first, last });
    let remote = Remote { address: 0x0102_0304_0506_0708, rkey: 0x0a0b_0c0d };
    let (reth, no_reth) = (Reth { remote, length: 9 }, Reth::default());
    let deth = Deth { qkey: Qkey::GSI, source: Qpn::wrapping(7) };
    let aeth = |syndrome| Aeth { syndrome, messages: 3 };
    let ack = aeth(Syndrome::Ack);
    let (rc, swap) = (Service::Rc, Atomic::CompareSwap { compare: 1, swap: 2 });
    vec![
        (rc, Body::Send(first, Extra::None), 0x00, ""),
        (rc, Body::Send(middle, Extra::None), 0x01, ""),
        (rc, Body::Send(last, Extra::None), 0x02, ""),
        (rc, Body::Send(last, Extra::Immediate(1)), 0x03, "00000001"),
        (rc, Body::Send(only, Extra::None), 0x04, ""),
        (Service::Uc, Body::Send(only, Extra::Immediate(1)), 0x25, "00000001"),
        (rc, Body::Write(first, reth, None), 0x06, "0102030405060708 0a0b0c0d 00000009"),
        (rc, Body::Write(middle, no_reth, None), 0x07, ""),
        (rc, Body::Write(last, no_reth, None), 0x08, ""),
        (rc, Body::Write(last, no_reth, Some(1)), 0x09, "00000001"),
        (rc, Body::Write(only, reth, None), 0x0a, "0102030405060708 0a0b0c0d 00000009"),
        (
            Service::Uc,
            Body::Write(only, reth, Some(1)),
            0x2b,
            "0102030405060708 0a0b0c0d 00000009 00000001",
        ),
        (rc, Body::Read(reth), 0x0c, "0102030405060708 0a0b0c0d 00000009"),
        (rc, Body::ReadResponse(first, ack), 0x0d, "1f000003"),
        (rc, Body::ReadResponse(middle, Aeth::default()), 0x0e, ""),
        (rc, Body::ReadResponse(last, ack), 0x0f, "1f000003"),
        (rc, Body::ReadResponse(only, ack), 0x10, "1f000003"),
        (rc, Body::Acknowledge(aeth(Syndrome::NotReady(RnrTimer::wrapping(12)))), 0x11, "2c000003"),
        (rc, Body::Acknowledge(aeth(Syndrome::SequenceError)), 0x11, "60000003"),
        (rc, Body::Acknowledge(aeth(Syndrome::InvalidRequest)), 0x11, "61000003"),
        (rc, Body::Acknowledge(aeth(Syndrome::RemoteAccess)), 0x11, "62000003"),
        (rc, Body::Acknowledge(aeth(Syndrome::RemoteOperation)), 0x11, "63000003"),
        (rc, Body::AtomicAcknowledge(ack, 5), 0x12, "1f000003 0000000000000005"),
        (
            rc,
            Body::Atomic(remote, swap),
            0x13,
            "0102030405060708 0a0b0c0d 0000000000000002 0000000000000001",
        ),
        (
            rc,
            Body::Atomic(remote, Atomic::FetchAdd(4)),
            0x14,
            "0102030405060708 0a0b0c0d 0000000000000004 0000000000000000",
        ),
        (rc, Body::Send(last, Extra::Invalidate(6)), 0x16, "00000006"),
        (rc, Body::Send(only, Extra::Invalidate(6)), 0x17, "00000006"),
        (Service::Ud, Body::Datagram(deth, None), 0x64, "80010000 00000007"),
        (Service::Ud, Body::Datagram(deth, Some(1)), 0x65, "80010000 00000007 00000001"),
        (rc, Body::Congestion, 0x81, ""),
    ]
}

#[test]
fn every_body_has_its_opcode_and_survives_every_path() {
    let mut random = fastrand::Rng::with_seed(1);
    for (service, body, opcode, extended) in bodies() {
        let headers = headers(service, random.u32(..), random.u32(..), body);
        let frame = build(&native(None), &headers, &[]);
        assert_eq!(
            (frame[8], headers.opcode(), &frame[20..frame.len() - 6]),
            (opcode, opcode, &hex(extended)[..])
        );
        for (path, length) in
            paths().into_iter().flat_map(|path| [0, 1, 2, 3, 150, 4096].map(|n| (path, n)))
        {
            let payload: Vec<u8> = (0..length).map(|_| random.u8(..)).collect();
            let frame = build(&path, &headers, &payload);
            let packet = parse(&path, &frame).unwrap();
            assert_eq!(
                (packet.path, packet.headers, packet.payload),
                (path, headers, &payload[..])
            );
        }
    }
}

#[test]
fn the_icrc_of_any_length_is_that_of_the_masked_packet() {
    let send = headers(Service::Rc, 2, 3, Body::Send(Position::ONLY, Extra::None));
    for length in 0..300 {
        let mut frame =
            build(&native(paths()[1].global().copied()), &send, &vec![length as u8; length]);
        for offset in (0..8).chain([9, 10, 11, 15, 52]) {
            frame[offset] = 0xff;
        }
        frame[8] |= 0x0f;
        let (covered, crcs) = frame.split_at(frame.len() - 6);
        assert_eq!(crc32fast::hash(covered).to_le_bytes(), crcs[..4]);
    }
}

#[test]
fn damage_is_noticed_and_never_panics() {
    let write = headers(Service::Rc, 2, 3, Body::Write(Position::ONLY, Reth::default(), Some(1)));
    for path in paths() {
        let frame = build(&path, &write, b"payload");
        for length in 0..frame.len() {
            assert!(parse(&path, &frame[..length]).is_err(), "cut to {length}");
        }
        for (offset, value) in
            (0..frame.len()).flat_map(|offset| (1..=255).map(move |value| (offset, value)))
        {
            let mut damaged = frame.clone();
            damaged[offset] ^= value;
            // On Ethernet, the addresses and the fields that routers change are left to the link.
            if let Ok(packet) = parse(&path, &damaged) {
                assert!(matches!(path, Path::Roce(_)), "byte {offset}");
                assert_eq!((packet.headers, packet.payload), (write, &b"payload"[..]));
            }
        }
    }
}

#[test]
fn any_transport_headers_under_a_right_crc_parse_or_fail_cleanly() {
    let empty = headers(Service::Rc, 2, 3, Body::Send(Position::ONLY, Extra::None));
    let mut random = fastrand::Rng::with_seed(2);
    let mut known = std::collections::BTreeSet::new();
    for round in 0..50_000 {
        let mut frame = Vec::new();
        let length = 4 * random.u16(..9);
        let mut builder = PacketBuilder::new(&mut frame, &native(None), &empty, length);
        builder.frame().extend((0..length).map(|_| random.u8(..)));
        builder.frame()[8..10].copy_from_slice(&[round as u8, random.u8(..) & 0xf0]);
        builder.finish();
        match Packet::parse_infiniband(&frame) {
            Ok(packet) => {
                assert_eq!(packet.headers.opcode(), round as u8);
                known.insert(round as u8);
            }
            Err(error) => assert_eq!(error, PacketError::Transport),
        }
    }
    assert_eq!(
        known.len(),
        23 + 12 + 2 + 1,
        "RC, UC and UD opcodes, and the congestion notification"
    );
}

#[test]
fn other_traffic_is_not_roce_and_padding_is_ignored() {
    let mut frame =
        build(&paths()[2], &headers(Service::Rc, 2, 3, Body::Acknowledge(Aeth::default())), &[]);
    frame.extend([0; 6]);
    assert_eq!(Packet::parse_roce(&frame).unwrap().network_header, &frame[14..34]);
    frame[37] ^= 1;
    assert_eq!(Packet::parse_roce(&frame), Err(PacketError::NotRoce));
}

#[test]
fn the_checksum_is_that_of_rfc_1071() {
    assert_eq!(checksum(&[&hex("0001 f203"), &hex("f4f5 f6f7")]), !0xddf2);
    assert_eq!(checksum(&[&hex("0001 f2")]), !0xf201);
}
