//! Byte streams: what a socket's user expects of them, and peers that break their protocol.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr};
use std::thread;
use std::time::Duration;

use hcakit::cm::{CmOptions, Target};
use hcakit::{Inline, Networked, Post, QpOptions, Request, Stream, StreamListener, StreamOptions};
use hcakit_wire::sdp::{self, Header, Hello, Kind, Receives};

use crate::rig::{Host, Lan, addressed};

const MOMENT: Duration = Duration::from_millis(20);

fn at(address: &str) -> SocketAddr {
    address.parse().unwrap()
}

fn sized(buffers: u16, buffer_bytes: u32) -> StreamOptions {
    StreamOptions { buffers, buffer_bytes, ..Default::default() }
}

fn listen(host: &Host, address: &str, options: &StreamOptions) -> StreamListener {
    StreamListener::bind(&host.network, at(address), options).unwrap()
}

fn call(
    from: &Host,
    to: impl Into<Target>,
    listener: &StreamListener,
    options: &StreamOptions,
) -> [Stream; 2] {
    let connecting = Stream::start_connect(&from.network, to, options).unwrap();
    let accepted = listener.accept_timeout(Duration::from_secs(30)).unwrap();
    [connecting.finish().unwrap(), accepted]
}

/// A stream from `a` to `b`, which is at 10.0.0.2.
fn pair(a: &Host, b: &Host, options: &StreamOptions) -> [Stream; 2] {
    let listener = listen(b, "10.0.0.2:0", options);
    call(a, listener.local_addr(), &listener, options)
}

fn read_all(mut stream: &Stream) -> (Vec<u8>, Option<ErrorKind>) {
    let mut bytes = Vec::new();
    let outcome = stream.read_to_end(&mut bytes);
    (bytes, outcome.err().map(|error| error.kind()))
}

#[track_caller]
fn kind<T: std::fmt::Debug>(outcome: io::Result<T>) -> ErrorKind {
    outcome.unwrap_err().kind()
}

#[test]
fn each_direction_ends_on_its_own_on_every_kind_of_network() {
    let networks = [(Lan::ethernet_pair(), "10.0.0.2:7"), (Lan::ethernet_pair(), "[fd00::2]:7")];
    let infiniband = (Lan::infiniband_pair(), "10.0.0.2:7");
    for (index, ((_lan, a, b), address)) in networks.into_iter().chain([infiniband]).enumerate() {
        let gid = (index == 2).then(|| b.adapter.port().unwrap().gids[0]);
        let listener = listen(&b, "0.0.0.0:7", &sized(16, 256));
        let target = Target { gid, ..at(address).into() };
        let [mut client, mut server] = call(&a, target, &listener, &Default::default());
        assert_eq!((client.peer_addr(), server.local_addr()), (at(address), at(address)));
        assert_eq!(server.peer_addr(), client.local_addr());

        client.write_all(&[7; 1000]).unwrap();
        client.shutdown(Shutdown::Write).unwrap();
        assert_eq!(kind(client.write(b"more")), ErrorKind::BrokenPipe);
        assert_eq!(read_all(&server), (vec![7; 1000], None));
        server.write_all(b"answer").unwrap();
        server.close().unwrap();
        assert_eq!(read_all(&client), (b"answer".into(), None));
        client.close().unwrap();
    }
}

#[test]
fn a_host_can_call_itself() {
    let (_lan, _a, b) = Lan::ethernet_pair();
    let [mut client, server] = pair(&b, &b, &Default::default());
    client.write_all(b"me").unwrap();
    client.close().unwrap();
    assert_eq!(read_all(&server), (b"me".into(), None));
}

#[test]
fn a_port_is_taken_once_and_refuses_calls_when_it_is_free() {
    let (_lan, a, b) = Lan::ethernet_pair();
    let (address, options) = (at("10.0.0.2:7"), StreamOptions::default());
    let listener = listen(&b, "10.0.0.2:7", &options);
    assert_eq!(kind(StreamListener::bind(&b.network, address, &options)), ErrorKind::AddrInUse);

    let other_address = Stream::start_connect(&a.network, at("[fd00::2]:7"), &options).unwrap();
    assert_eq!(kind(listener.accept_timeout(MOMENT)), ErrorKind::WouldBlock);
    assert_eq!(kind(other_address.finish()), ErrorKind::ConnectionRefused);
    drop(listener);
    assert_eq!(kind(Stream::connect(&a.network, address, &options)), ErrorKind::ConnectionRefused);
    assert_eq!(kind(Stream::connect(&a.network, at("10.0.0.9:7"), &options)), ErrorKind::TimedOut);
    assert_eq!(kind(Stream::connect(&a.network, address, &sized(3, 64))), ErrorKind::InvalidInput);
}

#[test]
fn a_timeout_loses_nothing() {
    let (_lan, a, b) = Lan::ethernet_pair();
    let [mut client, mut server] = pair(&a, &b, &sized(6, 116));
    client.set_write_timeout(Some(MOMENT));
    server.set_read_timeout(Some(MOMENT));
    assert_eq!(kind(server.read(&mut [0])), ErrorKind::WouldBlock);
    assert_eq!(client.write(&[1; 1000]).unwrap(), 400, "two buffers are kept from data");
    assert_eq!(kind(client.write(&[2])), ErrorKind::WouldBlock);
    assert_eq!(read_all(&server), (vec![1; 400], Some(ErrorKind::WouldBlock)));
    client.write_all(&[3]).unwrap();
    drop(client);
    assert_eq!(read_all(&server), (vec![3], None));
}

#[test]
fn small_writes_share_buffers() {
    let (lan, a, b) = Lan::ethernet_pair();
    let [mut client, mut server] = pair(&a, &b, &sized(8, 1024));
    client.set_write_timeout(Some(MOMENT));
    for byte in 0..200 {
        client.write_all(&[byte]).unwrap();
        lan.run(Duration::from_millis(1));
        assert_eq!(server.write(&[]).unwrap(), 0);
    }
    drop(client);
    assert_eq!(read_all(&server), ((0..200).collect(), None));
}

#[test]
fn an_abort_is_never_taken_for_the_end() {
    let (_lan, a, b) = Lan::ethernet_pair();
    let [mut client, mut server] = pair(&a, &b, &Default::default());
    client.write_all(b"half").unwrap();
    client.abort();
    assert_eq!(kind(client.read(&mut [0])), ErrorKind::ConnectionAborted);
    assert_eq!(read_all(&server), (b"half".into(), Some(ErrorKind::ConnectionReset)));
    assert_eq!(kind(server.write(b"late")), ErrorKind::ConnectionReset);
}

#[test]
fn a_peer_that_has_gone_fails_writes() {
    let (lan, a, b) = Lan::ethernet_pair();
    let [mut client, server] = pair(&a, &b, &Default::default());
    drop(server);
    lan.run(MOMENT);
    assert_eq!(kind(client.write(b"late")), ErrorKind::BrokenPipe);

    let [mut client, _server] = pair(&a, &b, &Default::default());
    b.card.set_cable(false);
    client.write_all(b"lost").unwrap();
    assert_eq!(kind(client.close()), ErrorKind::TimedOut);
}

#[test]
fn a_malformed_message_ends_only_its_own_stream() {
    let (_lan, a, b) = Lan::ethernet_pair();
    let listener = listen(&b, "10.0.0.2:7", &Default::default());
    let [mut sound, mut sound_server] =
        call(&a, listener.local_addr(), &listener, &Default::default());
    let message = |kind, claimed, sequence, acknowledged, payload: &[u8]| {
        [&Header::new(kind, claimed, 8, sequence, acknowledged).to_bytes(), payload].concat()
    };
    let hello = |count, bytes| {
        let (source, destination) = (at("10.0.0.1:9"), at("10.0.0.2:7").ip());
        Hello { receives: Receives { count, bytes }, source, destination }.to_bytes().to_vec()
    };
    let cq = a.adapter.completion_queue(8192).unwrap();
    let greet = |private_data| {
        let pair = a.domain.queue_pair(cq.handle(), cq.handle(), &QpOptions::default()).unwrap();
        let target = Target::by_id(at("10.0.0.2:7").ip(), sdp::service_id(7));
        let options = CmOptions { private_data, ..Default::default() };
        (a.network.start_connect(target, &pair.control, &options).unwrap(), pair)
    };

    for private_data in [vec![], vec![0xff; 92], hello(2, 64), hello(8, 16)] {
        let (connection, _pair) = greet(private_data);
        assert_eq!(kind(listener.accept_timeout(MOMENT)), ErrorKind::WouldBlock);
        connection.wait_established().unwrap_err();
    }
    for wrong in [
        vec![],
        vec![0xff; 15],
        message(Kind::DATA, 9, 2, 0, b"short"),
        message(Kind::DATA, 1, 3, 0, b"s"),
        message(Kind::DATA, 1, 2, 1, b"a"),
        message(Kind::HELLO, 0, 2, 0, b""),
        message(Kind(0x77), 0, 2, 0, b""),
    ] {
        let (connection, mut pair) = greet(hello(8, 64));
        let server = listener.accept().unwrap();
        connection.wait_established().unwrap();
        for bytes in [&message(Kind::DATA, 2, 1, 0, b"ok"), &wrong] {
            pair.send.send(Inline(bytes), Request::silent(0)).unwrap();
        }
        assert_eq!(read_all(&server), (b"ok".into(), Some(ErrorKind::InvalidData)), "{wrong:?}");
        drop(server);
        assert!(!connection.is_open());
        sound.write_all(b"!").unwrap();
        assert_eq!(sound_server.read(&mut [0; 9]).unwrap(), 1);
    }
}

/// One end of the random test.
struct Talker {
    stream: Stream,
    text: Vec<u8>,
    written: usize,
    has_shut_down: bool,
    heard: Vec<u8>,
    /// After how many bytes it stops reading.
    patience: usize,
    has_heard_all: bool,
}

impl Talker {
    fn act(&mut self, random: &mut fastrand::Rng) -> io::Result<()> {
        let len = 1 << random.usize(..11);
        let rest = &self.text[self.written..];
        match random.bool() {
            true if rest.is_empty() => {
                self.stream.shutdown(Shutdown::Write)?;
                self.has_shut_down = true;
            }
            true => self.written += self.stream.write(&rest[..len.min(rest.len())])?,
            false if self.heard.len() >= self.patience && !self.has_heard_all => {
                self.stream.shutdown(Shutdown::Read)?;
                self.has_heard_all = true;
            }
            false => {
                let mut bytes = vec![0; len];
                let count = self.stream.read(&mut bytes)?;
                assert!(count == 0 || !self.has_heard_all, "bytes come after the end");
                self.heard.extend(&bytes[..count]);
                self.has_heard_all = count == 0;
            }
        }
        Ok(())
    }
}

#[test]
fn random_writes_reads_and_shutdowns_arrive_whole_over_a_lossy_wire() {
    for seed in 0..24 {
        let (lan, mut random) = (Lan::new(), fastrand::Rng::with_seed(seed));
        let lossy = format!("mlx5,loss=0.03,reorder=0.03,duplicate=0.03,seed={seed}");
        let a = lan.host(&lossy, addressed(&["10.0.0.1"]));
        let b = lan.host("mlx5", addressed(&["10.0.0.2"]));
        let [near, far] = [(); 2].map(|()| sized(random.u16(4..10), 64 << random.u32(..8)));
        let listener = listen(&b, "10.0.0.2:7", &far);
        let mut ends = call(&a, listener.local_addr(), &listener, &near).map(|stream| {
            stream.set_nonblocking(true);
            Talker {
                stream,
                text: (0..random.usize(..20_000)).map(|_| random.u8(..)).collect(),
                written: 0,
                has_shut_down: false,
                heard: Vec::new(),
                patience: if random.u8(..4) == 0 { random.usize(..5000) } else { usize::MAX },
                has_heard_all: false,
            }
        });
        lan.until(|| {
            for _ in 0..random.usize(..24) {
                if let Err(error) = ends[random.usize(..2)].act(&mut random) {
                    assert_eq!(error.kind(), ErrorKind::WouldBlock, "seed {seed}: {error}");
                }
            }
            ends.iter().all(|end| end.has_shut_down && end.has_heard_all).then_some(())
        });
        for (reader, writer) in [(&ends[0], &ends[1]), (&ends[1], &ends[0])] {
            let is_enough = reader.heard.len() >= reader.patience.min(writer.text.len());
            assert!(is_enough && writer.text.starts_with(&reader.heard), "seed {seed}");
        }
        let [first, second] = ends;
        first.stream.close().unwrap();
        let was_heard_out = first.heard.len() == second.text.len();
        assert!(second.stream.close().is_ok() || !was_heard_out, "seed {seed}");
    }
}

#[test]
fn threads_write_and_read_at_both_ends_at_once() {
    let fabric = hcakit::emu::Fabric::threaded().unwrap();
    let [(_a_card, a), (_b_card, b)] = ["10.0.0.1", "10.0.0.2"].map(|address| {
        let card = crate::verbs_rig::Judged::plug(&fabric, "mlx5");
        let network = addressed(&[address]).open_card(&card).unwrap().network().unwrap();
        (card, network)
    });
    let options = sized(4, 512);
    let listener = StreamListener::bind(&b, at("10.0.0.2:7"), &options).unwrap();
    let connecting = Stream::start_connect(&a, listener.local_addr(), &options).unwrap();
    let ends = [listener.accept().unwrap(), connecting.finish().unwrap()];
    let text: Vec<u8> = (0..100_000_u32).map(|index| (index % 251) as u8).collect();
    thread::scope(|scope| {
        for stream in &ends {
            stream.set_read_timeout(Some(Duration::from_secs(30)));
            stream.set_write_timeout(Some(Duration::from_secs(30)));
            scope.spawn(|| {
                (&*stream).write_all(&text).unwrap();
                stream.shutdown(Shutdown::Write).unwrap();
            });
            scope.spawn(|| assert!(read_all(stream) == (text.clone(), None)));
        }
    });
}
