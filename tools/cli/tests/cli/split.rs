//! `hcakit perf` in two processes, which meet on loopback and on an emulator's switch.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};

use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::program::{DATA_TESTS, Ended, Running, column, emulator, run};

pub struct Switch {
    _emulator: Running,
    folder: TempDir,
}

impl Switch {
    pub fn new() -> Self {
        Self::of("mlx5")
    }

    pub fn of(spec: &str) -> Self {
        let (_emulator, folder) = emulator(spec);
        Self { _emulator, folder }
    }

    /// The option for an adapter on the switch.
    pub fn device(&self) -> String {
        format!("-d emu:mlx5,wire={}/wire.sock", self.folder.path().display())
    }

    /// The start of a call for an adapter on the switch.
    fn perf(&self, test: &str) -> String {
        format!("perf {test} {}", self.device())
    }

    /// A server with more keys or options, and its address.
    fn server(&self, test: &str, more: &str) -> (Running, String) {
        let mut server =
            Running::start(&format!("{}{more} --listen 127.0.0.1 -p 0", self.perf(test)));
        let address = server.awaits("waiting for a client at");
        (server, address)
    }

    /// How the server and the client end.
    fn meet(&self, test: &str, server: &str, client: &str) -> [Ended; 2] {
        let (server, address) = self.server(test, server);
        let client = run(&format!("{}{client} {address} --json", self.perf(test)));
        [server.wait(), client]
    }

    /// The first message of a real client.
    fn first_message(&self) -> Value {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let client = Running::start(&format!("{} 127.0.0.1 -p {port}", self.perf("write-bw")));
        let mut line = String::new();
        BufReader::new(listener.accept().unwrap().0).read_line(&mut line).unwrap();
        client.wait().exits(1).complains("has gone");
        serde_json::from_str(&line).unwrap()
    }
}

#[test]
fn both_ends_report_the_test_that_the_client_chose() {
    let switch = Switch::new();
    for test in DATA_TESTS {
        for options in [" -s 5000 -n 30 -q 2", ",loss=0.05,seed=1 -s 5000 -n 30 --verify"] {
            let [server, client] = switch.meet(test, "", options).map(|ended| ended.json(0));
            for key in ["bytes", "iterations", "retransmissions"] {
                assert_eq!(column(&server, key), column(&client, key));
            }
            assert_eq!(column(&client, "iterations"), [30]);
            assert!(client["verify"] == false || column(&client, "retransmissions")[0] > 0);
        }
    }
    let [server, _] = switch.meet("send-bw", "", " -c UD -a -n 30 --use-srq --events --verify");
    assert_eq!(column(&server.json(0), "lost"), [0; 12]);
}

#[test]
fn a_corrupt_byte_at_either_end_fails_both() {
    let switch = Switch::new();
    for test in DATA_TESTS {
        let [server, client] =
            if test.starts_with("read") { ["", ",corrupt=0.2"] } else { [",corrupt=0.2", ""] };
        for ended in switch.meet(test, server, &format!("{client} -s 2K -n 100 --verify")) {
            ended.complains("is corrupt: the byte at offset").json(1);
        }
    }
}

#[test]
fn the_server_refuses_what_it_cannot_run() {
    let switch = Switch::new();
    for ended in switch.meet("write-bw", " --ethernet-mtu 1500", " -m 4096") {
        ended.exits(1).complains("the port allows 1024");
    }
    let (server, address) = switch.server("send-bw", "");
    run(&format!("{} {address}", switch.perf("read-bw"))).exits(1).complains("with one test");
    server.wait().exits(1);
}

#[test]
fn the_server_checks_what_it_is_sent() {
    let switch = Switch::new();
    let genuine = switch.first_message();
    let with = |key: &str, value: u64| {
        let mut message = genuine.clone();
        message["Begin"][0][key] = value.into();
        format!("{message}\n")
    };
    for (sent, cause) in [
        (with("bytes", u32::MAX.into()), "--size"),
        (with("queue_pairs", 0), "--qp"),
        (with("queue_pairs", 2), "differ in their queue pairs"),
        (with("tx_depth", 1 << 30), "--tx-depth"),
        ("GET / HTTP/1.1\r\n".into(), "makes no sense"),
        ("x".repeat(2 << 20), "makes no sense"),
        (format!("{}\n", json!({ "Failed": "\u{1b}[2J" })), "failed: \u{fffd}[2J"),
    ] {
        let (server, address) = switch.server("write-bw", "");
        let mut stream = TcpStream::connect(address).unwrap();
        // The server may hang up before the end.
        let _ = stream.write_all(sent.as_bytes());
        server.wait().complains(cause).json(1);
    }
}

#[test]
fn a_dead_or_frozen_peer_ends_the_test() {
    let switch = Switch::new();
    let start = || {
        let (server, address) = switch.server("send-lat", "");
        let call = format!("{} {address} -D 600 --events -v", switch.perf("send-lat"));
        let mut client = Running::start(&call);
        client.awaits("measuring");
        [server, client]
    };
    let [server, client] = start();
    server.signal(Signal::KILL);
    client.wait().json(1);

    let [server, client] = start();
    client.signal(Signal::KILL);
    server.wait().json(1);

    let [server, client] = start();
    client.signal(Signal::STOP);
    server.wait().json(1);
}

#[test]
fn with_the_connection_manager_the_ends_meet_on_the_fabric_alone() {
    for (link, test) in [("eth", "write-bw"), ("ib", "read-lat")] {
        let switch = Switch::of(&format!("mlx5,link={link}"));
        let call = format!("{},link={link} -R", switch.perf(test));
        let mut server = Running::start(&format!("{call} --addr 192.0.2.1/24 --listen"));
        let place = server.awaits("waiting for a client at");
        let gid =
            place.split_once("GID").map(|(_, gid)| format!("--gid {gid}")).unwrap_or_default();
        let options = "--addr 192.0.2.2/24 192.0.2.1 -s 5000 -n 30 -q 3 --verify --json";
        let client = run(&format!("{call} {gid} {options}")).json(0);
        assert_eq!(column(&client, "messages"), [90]);
        assert_eq!(server.wait().json(0)["results"], client["results"]);
    }
}
