//! The Ethernet agent, against a station whose frames `etherparse` writes and reads.

mod addresses;
mod groups;
mod neighbours;

use std::net::IpAddr;
use std::time::Duration;

use etherparse::{
    ArpEthIpv4Packet, ArpOperation, Icmpv4Header, IpNumber, NetSlice, PacketBuilder, SlicedPacket,
    TransportSlice, checksum::Sum16BitWords,
};
use hcakit::{
    AnyFamily, Completion, CompletionQueue, EthernetPair, Filter, Flow, MacAddr, Offload,
    OpenOptions, Pool, PostFrame, QpOptions, Request, ServiceMode,
};

use crate::rig::{Host, Lan};
use crate::verbs_rig::{Judged, Node};

const SECOND: Duration = Duration::from_secs(1);
const MOMENT: Duration = Duration::from_millis(20);
/// What the station's frames come from.
const STATION: [u8; 6] = [2, 0, 0, 0, 0, 0x99];

fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

fn octets<const N: usize>(text: &str) -> [u8; N] {
    *hcakit::Gid::from(ip(text)).0.last_chunk().unwrap()
}

/// An adapter with no agents that hears every frame, and the host that it talks to.
struct Bench {
    _flow: Flow,
    pair: EthernetPair,
    pool: Pool,
    cq: CompletionQueue,
    _station: Node<AnyFamily>,
    host: Host,
    lan: Lan,
}

impl Bench {
    /// With the host's first words still to be heard.
    fn fresh(options: OpenOptions) -> Self {
        let lan = Lan::new();
        let card = Judged::plug(&lan.fabric, "mlx5");
        let manual = OpenOptions { service: ServiceMode::Manual, ..Default::default() };
        let station = Node::new(manual.open_card(&card), card);
        let cq = station.cq();
        let sizes = QpOptions { receive_depth: 256, ..Default::default() };
        let mut pair = station.domain.ethernet_pair(cq.handle(), cq.handle(), &sizes).unwrap();
        let mut pool = station.domain.pool(512, 4400).unwrap();
        pair.receive.lend(&mut pool).unwrap();
        let flow = station.adapter.steer(&Filter::everything(), &[&pair.control]).unwrap();
        let host = lan.host("mlx5", options);
        Self { _flow: flow, pair, pool, cq, _station: station, host, lan }
    }

    fn new(options: OpenOptions) -> Self {
        let mut bench = Self::fresh(options);
        bench.frames(2 * SECOND);
        bench
    }

    fn mac(&self) -> [u8; 6] {
        self.host.card.mac()
    }

    fn send(&mut self, frame: &[u8]) {
        let mut buf = self.pool.take().unwrap();
        buf.copy_from(frame).unwrap();
        self.pair.send.send_frame(buf, Offload::None, Request::signalled(0)).unwrap();
    }

    fn frames(&mut self, time: Duration) -> Vec<Vec<u8>> {
        self.lan.run(time);
        let mut frames = Vec::new();
        self.cq.poll_each(u32::MAX, |completion| match completion {
            Completion::Lent(_, frame) => frames.push(frame.to_vec()),
            Completion::Sent(..) => {}
            other => panic!("{other:?}"),
        });
        frames
    }

    /// What the host sends within `time`, in words, with its own MAC address as `HOST`.
    fn hear(&mut self, time: Duration) -> Vec<String> {
        let own = MacAddr(self.mac()).to_string();
        self.frames(time).iter().map(|frame| describe(frame).replace(&own, "HOST")).collect()
    }

    fn ask(&mut self, frame: &[u8]) -> Vec<String> {
        self.send(frame);
        self.hear(MOMENT)
    }
}

fn tagged(vlan: u16, frame: &[u8]) -> Vec<u8> {
    [&frame[..12], &[0x81, 0], &vlan.to_be_bytes(), &frame[12..]].concat()
}

fn arp(operation: ArpOperation, sender_mac: [u8; 6], from: &str, to: &str) -> Vec<u8> {
    let (sender_ipv4, target_ipv4) = (octets(from), octets(to));
    let packet =
        ArpEthIpv4Packet { operation, sender_mac, sender_ipv4, target_mac: [0; 6], target_ipv4 };
    let mut frame = Vec::new();
    PacketBuilder::ethernet2(STATION, [0xff; 6]).arp(packet.into()).write(&mut frame).unwrap();
    frame
}

/// An ICMPv6 message, whose `body` starts after its checksum. `mac` is for a unicast one.
fn icmpv6(mac: [u8; 6], [from, to]: [&str; 2], hops: u8, kind: u8, body: &[u8]) -> Vec<u8> {
    let mac = MacAddr::of_group(ip(to)).map_or(mac, |group| group.0);
    let (head, rest) = body.split_first_chunk().unwrap();
    let packet = PacketBuilder::ethernet2(STATION, mac).ipv6(octets(from), octets(to), hops);
    let mut frame = Vec::new();
    packet.icmpv6_raw(kind, 0, *head).write(&mut frame, rest).unwrap();
    frame
}

fn ping(mac: [u8; 6], from: &str, to: &str, data: &[u8]) -> Vec<u8> {
    if ip(to).is_ipv6() {
        return icmpv6(mac, [from, to], 64, 128, &[&[0, 7, 0, 9], data].concat());
    }
    let packet = PacketBuilder::ethernet2(STATION, mac).ipv4(octets(from), octets(to), 64);
    let mut frame = Vec::new();
    packet.icmpv4_echo_request(7, 9).write(&mut frame, data).unwrap();
    frame
}

/// A frame in words. Its lengths and checksums must be right.
fn describe(frame: &[u8]) -> String {
    let packet = SlicedPacket::from_ethernet(frame).unwrap();
    let mac = |bytes: &[u8]| MacAddr(*bytes.first_chunk().unwrap());
    let vlan: String = packet.vlan_ids().iter().map(|id| format!("vlan {id} ")).collect();
    let (net, payload) = match packet.net.unwrap() {
        NetSlice::Arp(arp) => {
            let arp = arp.to_packet().try_eth_ipv4().unwrap();
            let (from, to) = (arp.sender_ipv4_addr(), arp.target_ipv4_addr());
            let verb = if arp.operation == ArpOperation::REQUEST { "asks for" } else { "answers" };
            let words = format!("{from} at {} {verb} {to}", mac(&arp.sender_mac));
            return format!("{vlan}to {}: {words}", mac(frame));
        }
        NetSlice::Ipv4(v4) => {
            let header = v4.header().to_header();
            assert_eq!(header.header_checksum, header.calc_header_checksum());
            let alert = header.options.as_slice() == [0x94, 4, 0, 0];
            let ends = [header.source, header.destination].map(IpAddr::from);
            ((ends, header.time_to_live, alert), v4.payload().clone())
        }
        NetSlice::Ipv6(v6) => {
            let header = v6.header();
            let alert = v6.extensions().slice().get(2..6) == Some(&[5, 2, 0, 0]);
            let ends = [header.source(), header.destination()].map(IpAddr::from);
            ((ends, header.hop_limit(), alert), v6.payload().clone())
        }
    };
    let (([from, to], hops, alert), message) = (net, payload.payload);
    let last = |len: usize| &message[message.len() - len..];
    let v6_at = |at: usize| IpAddr::from(*message[at..].first_chunk::<16>().unwrap());
    let words = match packet.transport.unwrap() {
        TransportSlice::Icmpv4(icmp) => {
            let right = Icmpv4Header::with_checksum(icmp.icmp_type(), icmp.payload());
            assert_eq!((icmp.checksum(), icmp.type_u8()), (right.checksum, 0));
            format!("echo reply {:?}", &message[4..])
        }
        TransportSlice::Igmp(_) => {
            assert_eq!(payload.ip_number, IpNumber::IGMP);
            assert_eq!(Sum16BitWords::new().add_slice(message).ones_complement(), 0);
            assert_eq!((hops, alert), (1, true));
            let group = IpAddr::from(*last(4).first_chunk::<4>().unwrap());
            match message[0] {
                0x22 => format!("record {} for {group}", one_record(message, 4)),
                kind => format!("type {kind:#x} for {group}"),
            }
        }
        TransportSlice::Icmpv6(icmp) => {
            let [source, destination] = [from, to].map(|ip| hcakit::Gid::from(ip).0);
            assert!(icmp.is_checksum_valid(source, destination));
            let kind = icmp.type_u8();
            match kind {
                135 | 136 => assert_eq!((hops, &last(8)[..2]), (255, &[kind - 134, 1][..])),
                129 => {}
                _ => assert_eq!((hops, alert), (1, true)),
            }
            match kind {
                129 => format!("echo reply {:?}", &message[4..]),
                135 => format!("at {} asks for {}", mac(last(6)), v6_at(8)),
                136 => format!("{} is at {} flags {:#x}", v6_at(8), mac(last(6)), message[4]),
                143 => format!("record {} for {}", one_record(message, 16), v6_at(12)),
                _ => format!("type {kind} for {}", v6_at(8)),
            }
        }
        other => panic!("{other:?}"),
    };
    if let Some(group) = MacAddr::of_group(to) {
        assert_eq!(mac(frame), group);
    }
    format!("{vlan}{from} to {to}: {words}")
}

/// The type of a report's only record, which has no sources.
fn one_record(report: &[u8], address_len: usize) -> u8 {
    assert_eq!((&report[4..8], &report[9..12]), (&[0, 0, 0, 1][..], &[0; 3][..]));
    assert_eq!(report.len(), 12 + address_len);
    report[8]
}
