use std::io::{Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::time::Duration;

use hcakit_model_core::{Adapter, Error, Fabric, LinkOptions, LinkType};
use tempfile::TempDir;

use crate::probe::{BROADCAST, Probe, eventually, frame, plug, plug_with, probe, received, send};

const CLIENT: [u8; 6] = [2, 0, 0, 0, 0, 1];

fn listening(fabric: &Fabric) -> (TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("wire.sock");
    fabric.listen(&path, LinkType::Ethernet).unwrap();
    (folder, path)
}

/// A client that has greeted `adapter`, a byte at a time.
fn client(path: &PathBuf, adapter: &Adapter) -> UnixStream {
    let mut stream = UnixStream::connect(path).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
    for byte in [&64_u32.to_be_bytes()[..], &frame(BROADCAST, CLIENT, 9, 64)].concat() {
        stream.write_all(&[byte]).unwrap();
        adapter.fabric().step();
    }
    eventually(|| received(adapter) == [9]);
    stream
}

#[test]
fn a_client_that_reads_loses_nothing() {
    let adapter = plug(&Fabric::virtual_clock(1).unwrap());
    let (_folder, path) = listening(adapter.fabric());
    let mut stream = client(&path, &adapter);
    send(&adapter, CLIENT, 0..2000, 9000);
    while adapter.fabric().step() {}
    assert!(probe(&adapter, |probe| probe.to_send.len()) > 1500, "the sender was not held back");
    for number in 0..2000 {
        adapter.fabric().step();
        let mut bytes = vec![0; 9004];
        stream.read_exact(&mut bytes).unwrap();
        assert_eq!(bytes[..4], 9000_u32.to_be_bytes());
        assert!(bytes[4..] == frame(CLIENT, adapter.mac(), number, 9000));
    }
}

#[test]
fn stuck_dead_and_malformed_clients_harm_nobody() {
    let fabric = Fabric::threaded().unwrap();
    let (_folder, path) = listening(&fabric);
    let sender = plug(&fabric);
    drop(client(&path, &sender));
    let mut malformed = client(&path, &sender);
    malformed.write_all(b"\0\0\0\0\0\0\0\x01xGET / HTTP/1.1\r\n").unwrap();
    assert_eq!(malformed.read(&mut [0]).unwrap(), 0);
    let _stuck = client(&path, &sender);

    let receiver = plug(&fabric);
    send(&sender, CLIENT, 0..2000, 9000);
    send(&sender, BROADCAST, 7..8, 64);
    eventually(|| received(&receiver) == [7]);
}

#[test]
fn two_fabrics_meet_on_one_wire() {
    let (here, there) = (Fabric::threaded().unwrap(), Fabric::threaded().unwrap());
    let (_folder, path) = listening(&there);
    let far = plug(&there);
    let near = plug_with(&here, LinkOptions { wire: Some(path.clone()), ..<_>::default() });
    for (from, to) in [(&near, &far), (&far, &near)] {
        send(from, to.mac(), 0..3000, 1000);
        eventually(|| probe(to, |probe| probe.received.len() == 3000));
        assert!(received(to).into_iter().eq(0..3000));
    }
    drop((far, there));
    eventually(|| probe(&near, |probe| probe.link_changes == [true, false]));
    let refusal = here.plug(Probe::default(), LinkOptions { wire: Some(path), ..<_>::default() });
    assert!(matches!(refusal, Err(Error::NoWire { .. })));
}

#[test]
fn only_a_stale_socket_is_replaced() {
    let fabric = Fabric::virtual_clock(1).unwrap();
    let (folder, live) = listening(&fabric);
    let [stale, file] = ["stale", "file"].map(|name| folder.path().join(name));
    drop(UnixListener::bind(&stale).unwrap());
    std::fs::write(&file, "kept").unwrap();
    let listen = |path| fabric.listen(path, LinkType::Ethernet);
    assert!(matches!(listen(&live), Err(Error::SocketInUse(_))));
    assert!(matches!(listen(&file), Err(Error::NotASocket(_))));
    listen(&stale).unwrap();
    drop(fabric);
    assert_eq!([&live, &stale, &file].map(|path| path.exists()), [false, false, true]);
}
