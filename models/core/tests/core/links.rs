use std::fs::File;
use std::path::Path;

use hcakit_model_core::{
    Direction, Egress, Error, Fabric, Frame, LinkOptions, LinkType, PortId, Switch, Verdict,
};
use pcap_file::DataLink;
use pcap_file::pcap::PcapReader;

use crate::probe::{BROADCAST, Probe, context, plug, plug_with, probe, received, send, settle};

fn fabric() -> Fabric {
    Fabric::virtual_clock(1).unwrap()
}

#[test]
fn the_switch_floods_until_it_has_learnt() {
    let fabric = fabric();
    let adapters = [(); 3].map(|()| plug(&fabric));
    let [a, b, c] = &adapters;
    let exchange = |from, to, number| {
        send(from, to, number..number + 1, 64);
        settle(&fabric);
        adapters.each_ref().map(|adapter| received(adapter) == [number])
    };
    assert_eq!(exchange(a, b.mac(), 1), [false, true, true]);
    assert_eq!(exchange(b, a.mac(), 2), [true, false, false]);
    assert_eq!(exchange(a, b.mac(), 3), [false, true, false]);
    assert_eq!(exchange(a, a.mac(), 4), [false; 3]);
    assert_eq!(exchange(c, BROADCAST, 5), [true, true, false]);
    b.set_cable(false);
    assert_eq!(exchange(a, b.mac(), 6), [false, false, true]);
    assert_eq!(exchange(b, BROADCAST, 7), [false; 3]);
    b.set_cable(true);
    context(c, |context| context.enable_port(false));
    assert_eq!(exchange(a, BROADCAST, 8), [false, true, false]);
    assert_eq!(probe(b, |probe| probe.link_changes.clone()), [true, false, true]);
}

#[test]
fn a_looped_frame_needs_no_link() {
    let adapter = plug(&fabric());
    adapter.set_cable(false);
    context(&adapter, |context| context.loop_back(vec![1, 2, 3]));
    settle(adapter.fabric());
    assert_eq!(probe(&adapter, |probe| probe.received.clone()), [[1, 2, 3]]);
}

#[test]
fn impairments_follow_their_fractions_and_seed() {
    let run = |seed| {
        let (fabric, seed) = (fabric(), Some(seed));
        let options =
            LinkOptions { loss: 0.1, reorder: 0.1, duplicate: 0.1, seed, ..<_>::default() };
        let (sender, receiver) = (plug_with(&fabric, options), plug(&fabric));
        send(&sender, BROADCAST, 0..10_000, 64);
        settle(&fabric);
        (received(&receiver), sender.counters().transmit)
    };
    let (numbers, traffic) = run(1);
    assert_eq!((traffic.frames, traffic.bytes), (10_000, 640_000));
    for count in [traffic.lost, traffic.reordered, traffic.duplicated] {
        assert!((700..1200).contains(&count), "{traffic:?}");
    }
    assert_eq!(numbers.len() as u64, traffic.frames - traffic.lost + traffic.duplicated);
    assert!(!numbers.is_sorted());
    assert!(run(1).0 == numbers && run(2).0 != numbers);
}

#[test]
fn only_fractions_are_taken() {
    for loss in [-0.1, 1.5, f64::NAN] {
        let refusal = fabric().plug(Probe::default(), LinkOptions { loss, ..<_>::default() });
        assert!(matches!(refusal, Err(Error::NotAFraction { option: "loss", .. })));
    }
}

#[test]
fn a_filter_decides_each_frame() {
    let fabric = fabric();
    let (sender, receiver) = (plug(&fabric), plug(&fabric));
    receiver.set_filter(|direction, frame| {
        assert_eq!(direction, Direction::Receive);
        frame[17] += 10;
        [Verdict::Pass, Verdict::Drop, Verdict::Duplicate, Verdict::Delay][frame[17] as usize - 10]
    });
    send(&sender, BROADCAST, 0..4, 64);
    settle(&fabric);
    assert_eq!(received(&receiver), [10, 12, 12, 13]);
}

fn captured(path: &Path) -> (DataLink, Vec<Vec<u8>>) {
    let mut reader = PcapReader::new(File::open(path).unwrap()).unwrap();
    let frames = std::iter::from_fn(|| Some(reader.next_packet()?.unwrap().data().to_vec()));
    let frames = frames.collect();
    (reader.header().datalink, frames)
}

#[test]
fn a_shared_capture_has_each_frame_once_and_is_whole_when_idle() {
    let (fabric, folder) = (fabric(), tempfile::tempdir().unwrap());
    let path = folder.path().join("wire.pcap");
    let options = LinkOptions { pcap: Some(path.clone()), ..<_>::default() };
    let adapters =
        [plug_with(&fabric, options.clone()), plug_with(&fabric, options), plug(&fabric)];
    send(&adapters[0], BROADCAST, 0..3, 64);
    send(&adapters[2], adapters[0].mac(), 3..4, 64);
    settle(&fabric);
    let (link, frames) = captured(&path);
    assert_eq!(link, DataLink::ETHERNET);
    assert_eq!(frames.iter().map(|frame| frame[17]).collect::<Vec<_>>(), [0, 1, 2, 3]);
}

/// Sends every packet back.
#[derive(Default)]
struct Mirror(Vec<(PortId, bool)>);

impl Switch for Mirror {
    fn link_type(&self) -> LinkType {
        LinkType::InfiniBand
    }

    fn link_changed(&mut self, port: PortId, up: bool, _: &mut Egress) {
        self.0.push((port, up));
    }

    fn receive(&mut self, from: PortId, frame: Frame, egress: &mut Egress) {
        egress.send(from, frame);
    }
}

#[test]
fn each_link_type_has_its_own_switch() {
    let (fabric, folder) = (fabric(), tempfile::tempdir().unwrap());
    let path = folder.path().join("ib.pcap");
    let options = LinkOptions { pcap: Some(path.clone()), ..<_>::default() };
    let plug_infiniband =
        || fabric.plug(Probe { infiniband: true, ..<_>::default() }, options.clone());
    assert!(matches!(plug_infiniband(), Err(Error::NoSwitch(LinkType::InfiniBand))));
    assert!(fabric.add_switch(Mirror::default()) && !fabric.add_switch(Mirror::default()));
    let (infiniband, ethernet) = (plug_infiniband().unwrap(), plug(&fabric));
    assert!(matches!(fabric.plug(Probe::default(), options.clone()), Err(Error::MixedCapture(_))));
    send(&infiniband, BROADCAST, 5..6, 64);
    settle(&fabric);
    assert_eq!((received(&infiniband), received(&ethernet)), (vec![5], vec![]));

    drop(infiniband);
    let changes = fabric.with_switch(|mirror: &mut Mirror| mirror.0.clone()).unwrap();
    assert_eq!(changes, [(PortId(0), true), (PortId(0), false)]);
    let (link, records) = captured(&path);
    assert_eq!((link, records.len()), (DataLink::ERF, 2));
    assert_eq!(records[0][8..16], [21, 4, 0, 80, 0, 0, 0, 64]);
}
