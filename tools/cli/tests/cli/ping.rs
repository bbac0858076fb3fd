//! `hcakit ping` in two processes on an emulator's switch.

use rustix::process::Signal;

use crate::program::{Ended, Running, run};
use crate::split::Switch;

const SERVER: &str = "--addr 192.0.2.1/24 --addr fd00::1/64";
const CLIENT: &str = "--addr 192.0.2.2/24 --addr fd00::2/64";

/// A server with more keys or options, and where it says that it listens.
fn server(switch: &Switch, more: &str) -> (Running, String) {
    let mut server = Running::start(&format!("ping --listen {}{more} {SERVER}", switch.device()));
    let place = server.awaits("ready: listening at");
    (server, place)
}

fn client(switch: &Switch, more: &str) -> Ended {
    run(&format!("ping {}{more} {CLIENT} --json", switch.device()))
}

#[test]
fn both_ends_verify_every_ping() {
    let switch = Switch::new();
    for (listening, calling) in [
        ("", " 192.0.2.1 -S 26"),
        (" -p 99", ",loss=0.03,seed=1 [FD00::1]:99 -S 65535 -V"),
        (" --vlan 7", " 192.0.2.1 --vlan 7 --dscp 26 --priority 3 --no-ecn"),
    ] {
        let (server, _) = server(&switch, listening);
        let report = client(&switch, &format!("{calling} -C 3")).json(0);
        assert_eq!(report["pings"], 3);
        assert!(report["round_trip_us"]["min"].as_f64() <= report["round_trip_us"]["max"].as_f64());
        assert_eq!(server.wait().json(0)["pings"], 3);
    }
}

#[test]
fn infiniband_needs_the_gid_that_the_server_shows() {
    let switch = Switch::of("mlx5,link=ib");
    let (server, place) = server(&switch, ",link=ib");
    let gid = place.split_once("GID ").unwrap().1;
    client(&switch, ",link=ib 192.0.2.1").exits(2).complains("add --gid");
    let report = client(&switch, &format!(",link=ib 192.0.2.1 --gid {gid} -C 2")).json(0);
    assert_eq!((&report["pings"], &server.wait().json(0)["pings"]), (&2.into(), &2.into()));
}

#[test]
fn a_persistent_server_outlasts_bad_clients_and_ends_at_a_signal() {
    let switch = Switch::new();
    let (server, _) = server(&switch, " -P");
    client(&switch, " 192.0.2.1:1").exits(1).complains("cannot connect to 192.0.2.1:1");
    client(&switch, ",corrupt=0.02,seed=1 192.0.2.1 -S 65535").exits(1).complains("is corrupt");
    let mut endless = Running::start(&format!("ping 192.0.2.1 {} {CLIENT}", switch.device()));
    endless.awaits("pinging");
    endless.signal(Signal::INT);
    let pings = endless.wait().json(0)["pings"].clone();
    server.signal(Signal::TERM);
    assert!(server.wait().json(0)["pings"].as_u64() > pings.as_u64());
}

#[test]
fn the_server_verifies_too() {
    let switch = Switch::new();
    let (server, _) = server(&switch, ",corrupt=0.02,seed=1");
    client(&switch, " 192.0.2.1 -S 65535").exits(1);
    server.wait().exits(1).complains("is corrupt: the byte at offset");
}

#[test]
fn wrong_calls_are_explained() {
    let switch = Switch::new();
    run("ping 192.0.2.1 -d emu:mlx5").exits(2).complains("need a switch");
    run("ping 192.0.2.1 -d emu:mlx5 --vlan 7").exits(2).complains("add --addr");
    for (call, words) in [
        ("", "<SERVER>"),
        (" 192.0.2.1 -S 25", "26..=65535"),
        (" 192.0.2.1 --dscp 64", "0..=63"),
        (" 192.0.2.1 --vlan 4095", "0 to 4094"),
        (" 192.0.2.1 --gid fe80::1", "leave --gid out"),
    ] {
        client(&switch, call).exits(2).complains(words);
    }
    client(&switch, " 198.51.100.1").exits(1).complains("gateway");
}
