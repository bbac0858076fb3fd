//! Adapters' names as people type them, and the options of opening.

use std::net::IpAddr;
use std::time::Duration;

use hcakit::emu::{Fabric, LinkType, Spec};
use hcakit::{
    DeviceSpec, Endpoint, LocalAddress, Mtu, OpenOptions, QpOptions, Remote, RemoteKey, ServiceMode,
};

use crate::conformance::MLX5_ETHERNET;
use crate::rig::{Judged, assert_says, refusal};

fn parsed(text: &str) -> DeviceSpec {
    text.parse().unwrap()
}

#[test]
fn a_specification_may_be_spelt_in_many_ways() {
    let mut spec = Spec::default();
    (spec.model.link, spec.model.seed, spec.model.virtual_function) =
        (LinkType::InfiniBand, 255, true);
    (spec.link.loss, spec.link.seed, spec.link.pcap) =
        (0.25, Some(255), Some("My File.pcap".into()));
    for text in [
        "emu:mlx5,link=ib,loss=0.25,seed=255,vf=1,pcap=My File.pcap",
        " EMU : MLX5 , Link = InfiniBand , LOSS = 25 % , seed = 0xFF , vf = Yes , pcap = My File.pcap\n",
        "emu:mlx5,,pcap=My File.pcap,vf=on,seed=+255,loss=.25,link=IB,",
    ] {
        assert_eq!(parsed(text), DeviceSpec::Emulated(spec.clone()), "{text}");
    }
    assert_eq!(parsed(" 0000:3B:00.0\n"), DeviceSpec::Host("0000:3B:00.0".into()));
    assert_eq!(parsed("emu0"), DeviceSpec::Host("emu0".into()));
}

#[test]
fn a_wrong_specification_is_explained() {
    for (text, phrases) in [
        ("emu:mlx6", &["\"mlx6\"", "emu:mlx5"][..]),
        ("emu:", &["emu:mlx5"]),
        ("emu", &["emu:mlx5"]),
        ("emu,loss=0.1", &["emu:mlx5"]),
        ("emu:mlx5,los=0.1", &["\"los\"", "loss"]),
        ("emu:mlx5,loss", &["key=value"]),
        ("emu:mlx5,loss=0,01", &["\"01\"", "key=value"]),
        ("emu:mlx5,loss=5", &["loss", "0 to 1", "1%"]),
        ("emu:mlx5,loss=NaN", &["loss", "0 to 1"]),
        ("emu:mlx5,loss=0.1,LOSS=0.2", &["twice"]),
        ("emu:mlx5,seed=18446744073709551616", &["seed", "2^64"]),
        ("emu:mlx5,link=\x1b[2J", &["\\u{1b}", "eth or ib"]),
        ("emu:mlx5,wire=", &["wire", "path"]),
        ("  ", &["empty", "emu:mlx5"]),
        (&"x".repeat(1 << 20), &["length"]),
    ] {
        assert_says(refusal(text.parse::<DeviceSpec>()), phrases);
    }
}

#[test]
fn an_emulator_never_stands_in_for_a_card() {
    assert_says(refusal(hcakit::open("ffff:ff:1f.7")), &["ffff:ff:1f.7"]);
    assert_says(refusal(hcakit::open("no-such-name")), &["no-such-name"]);
    let folder = tempfile::tempdir().unwrap();
    let wire = folder.path().join("absent.sock");
    assert_says(
        refusal(hcakit::open(&format!("emu:mlx5,wire={}", wire.display()))),
        &["absent.sock"],
    );
    assert!(hcakit::is_emulated(&hcakit::open("emu:mlx5").unwrap()));
}

#[test]
fn a_wrong_option_leaves_the_adapter_closed_in_good_order() {
    let card = Judged::plug(&Fabric::threaded().unwrap(), "mlx5");
    let default = OpenOptions::default;
    let multicast = IpAddr::from([224, 0, 0, 1]).into();
    for (options, phrase) in [
        (OpenOptions { ethernet_mtu: Some(u16::MAX), ..default() }, "MTU is 65535"),
        (OpenOptions { ethernet_mtu: Some(0), ..default() }, "MTU is 0"),
        (OpenOptions { addresses: vec![multicast], ..default() }, "224.0.0.1"),
        (OpenOptions { service: ServiceMode::PinnedThread(usize::MAX), ..default() }, "CPU"),
    ] {
        assert_says(refusal(options.open_card(&card)), &[phrase]);
        card.expect_reset();
    }
    let adapter = OpenOptions { ethernet_mtu: Some(1500), ..default() }.open_card(&card).unwrap();
    assert_eq!(adapter.wait_for_port(Duration::from_secs(9)).unwrap().mtu, Mtu::B1024);
    assert!(default().open_card(&card).is_err(), "it was opened twice");
}

#[test]
fn what_peers_exchange_survives_as_bytes() {
    let rig = MLX5_ETHERNET.rig();
    rig.a.adapter.add_address(LocalAddress { ip: [10, 0, 0, 1].into(), vlan: Some(7) }).unwrap();
    let endpoint = rig.a.end(&QpOptions::default()).control.endpoint().unwrap();
    assert_eq!(Endpoint::from_bytes(&endpoint.to_bytes()).unwrap(), endpoint);
    assert!(Endpoint::from_bytes(b"GET / HTTP/1.1\r\nHost: example.c\n").is_err());
    let remote = Remote { address: u64::MAX - 1, key: RemoteKey(0x8000_0001) };
    assert_eq!(Remote::from_bytes(remote.to_bytes()), remote);
}
