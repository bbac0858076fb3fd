//! `hcakit ping` in two processes on an emulator's switch.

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
