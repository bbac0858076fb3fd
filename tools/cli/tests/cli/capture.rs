//! `hcakit capture`, on a switch that the test sends frames into.

use std::fs::{self, File};
use std::path::Path;
use std::time::{Duration, Instant, UNIX_EPOCH};

use hcakit::{Inline, Offload, PostFrame, QpOptions, Request, Wake};
use pcap_file::pcap::PcapReader;
use rustix::process::Signal;

use crate::program::{Running, emulator, run};

/// A frame to nobody's address, with an experimental EtherType from 0x88b5 on.
fn frame(kind: u8, number: u8) -> Vec<u8> {
    [&[2, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 2, 0x88, 0xb5 + kind][..], &[number; 50]].concat()
}

fn on_wire(folder: &Path) -> String {
    format!("emu:mlx5,wire={}", folder.join("wire.sock").display())
}

/// Sends `frames`, and stays on the wire until `then` has returned.
fn send<T>(folder: &Path, frames: &[Vec<u8>], then: impl FnOnce() -> T) -> T {
    let adapter = hcakit::open(&on_wire(folder)).unwrap();
    adapter.wait_for_port(Duration::from_secs(20)).unwrap();
    let (domain, mut cq) = (adapter.domain().unwrap(), adapter.completion_queue(512).unwrap());
    let mut pair = domain.ethernet_pair(cq.handle(), cq.handle(), &QpOptions::default()).unwrap();
    for frame in frames {
        pair.send.send_frame(Inline(frame), Offload::None, Request::signalled(0)).unwrap();
        while cq.poll_each(1, |_| {}) == 0 {
            cq.wait(Wake::Any, None).unwrap();
        }
    }
    then()
}

fn read(file: &Path) -> (Vec<Duration>, Vec<Vec<u8>>) {
    let (mut reader, mut all) = (PcapReader::new(File::open(file).unwrap()).unwrap(), Vec::new());
    while let Some(packet) = reader.next_packet().transpose().unwrap() {
        all.push((packet.timestamp(), packet.data().to_vec()));
    }
    all.into_iter().unzip()
}

#[test]
fn it_writes_the_frames_that_match_with_their_times() {
    let (_switch, folder) = emulator("mlx5");
    let (folder, file) = (folder.path(), folder.path().join("out.pcap"));
    fs::write(&file, "old").unwrap();
    let (device, name) = (on_wire(folder), file.display());
    let call = format!("capture -d {device} -w {name} --force -c 3 --ether-type 0X88B6");
    let mut running = Running::start(&call);
    running.awaits("capturing [EtherType 0x88b6]");

    let frames: Vec<_> = (0..10).map(|number| frame(number % 2, number)).collect();
    let start = UNIX_EPOCH.elapsed().unwrap();
    let report = send(folder, &frames, || running.wait().json(0));
    assert_eq!([&report["frames"], &report["bytes"], &report["dropped"]], [3, 3 * 64, 0]);
    let (times, written) = read(&file);
    assert_eq!(written, [1, 3, 5].map(|number| frame(1, number)));
    assert!(times.iter().all(|time| time.abs_diff(start).as_secs() < 60), "{times:?}");
}

#[test]
fn a_signal_leaves_a_whole_file() {
    let (_switch, folder) = emulator("mlx5");
    let (folder, file) = (folder.path(), folder.path().join("out.pcap"));
    let mut running =
        Running::start(&format!("capture -d {} -w {}", on_wire(folder), file.display()));
    running.awaits("capturing [any frame]");
    let (frames, start): (Vec<_>, _) = ((0..50).map(|it| frame(0, it)).collect(), Instant::now());
    send(folder, &frames, || {
        while file.metadata().unwrap().len() < 24 + 50 * (16 + 64) {
            assert!(start.elapsed().as_secs() < 60, "the file lacks frames");
            std::thread::sleep(Duration::from_millis(20));
        }
    });
    running.signal(Signal::INT);
    assert_eq!(running.wait().json(0)["frames"], 50);
    assert_eq!(read(&file).1, frames);
}

#[test]
fn a_call_that_cannot_capture_leaves_the_file_alone() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("precious.pcap");
    fs::write(&file, "precious").unwrap();
    for (rest, code, words) in [
        ("-d emu:mlx5", 2, "--force"),
        ("-d emu:mlx5 --force --dst-port 53", 2, "choose TCP or UDP"),
        ("-d emu:mlx5 --force --src ::1 --dst 192.0.2.1", 2, "all IPv4 or all IPv6"),
        ("-d emu:mlx5 --force --ether-type 800", 2, "after 0x"),
        ("-d emu:mlx5 --force -c 0", 2, "--count"),
        ("-d emu:mlx5,link=ib --force", 1, "raw Ethernet on an InfiniBand port"),
    ] {
        run(&format!("capture -w {} {rest}", file.display())).exits(code).complains(words);
        assert_eq!(fs::read(&file).unwrap(), b"precious");
    }
    let nowhere = folder.path().join("missing/out.pcap");
    run(&format!("capture -d emu:mlx5 -w {}", nowhere.display()))
        .exits(1)
        .complains("cannot create");
}
