//! `list`, `info` and `selftest`, and which adapter they take.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::json;
use tempfile::TempDir;

use crate::program::{report, run};

const OPENERS: [&str; 3] = ["info", "selftest", "perf write-bw"];
const OTHER_NIC: (&str, u16, u16, &str) = ("0000:00:03.0", 0x8086, 0x100e, "e1000");
const ON_MLX5_CORE: (&str, u16, u16, &str) = ("0000:3b:00.0", 0x15b3, 0x1017, "mlx5_core");
const ON_VFIO: (&str, u16, u16, &str) = ("10000:af:00.1", 0x15b3, 0x101d, "vfio-pci");

/// A made-up sysfs tree, and the option that names it.
fn host(functions: &[(&str, u16, u16, &str)]) -> (TempDir, String) {
    let root = tempfile::tempdir().unwrap();
    for (group, (address, vendor, device, driver)) in functions.iter().enumerate() {
        let folder = root.path().join("bus/pci/devices").join(address);
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join("vendor"), format!("{vendor:#06x}\n")).unwrap();
        fs::write(folder.join("device"), format!("{device:#06x}\n")).unwrap();
        symlink(format!("drivers/{driver}"), folder.join("driver")).unwrap();
        symlink(format!("iommu_groups/{group}"), folder.join("iommu_group")).unwrap();
    }
    let option = format!("--sysfs {}", root.path().display());
    (root, option)
}

#[test]
fn a_host_with_no_adapter_uses_an_emulated_one_and_says_so_first() {
    let (_tree, sysfs) = host(&[OTHER_NIC]);
    for command in OPENERS {
        let ended = run(&format!("{command} {sysfs}"));
        assert!(ended.exits(0).stdout.lines().next().unwrap().contains("emulated emu:mlx5"));
        assert_eq!(report(&format!("{command} {sysfs}"))["emulated"], true);
    }
    run(&format!("list {sysfs}")).exits(0).prints("no supported adapter");
    assert_eq!(report(&format!("list {sysfs}"))["adapters"], json!([]));
}

#[test]
fn a_host_with_an_adapter_must_name_one() {
    for (functions, suggestion) in
        [(&[ON_MLX5_CORE][..], ON_MLX5_CORE.0), (&[ON_MLX5_CORE, ON_VFIO], ON_VFIO.0)]
    {
        let (_tree, sysfs) = host(functions);
        for command in OPENERS {
            let ended = run(&format!("{command} {sysfs}"));
            ended.exits(2).complains("0000:3b:00.0").complains("ConnectX-5");
            ended.complains(&format!("hcakit {command} -d {suggestion}"));
            assert_eq!(ended.stdout, "");
            assert_eq!(run(&format!("{command} {sysfs} --json")).json(2)["emulated"], false);
        }
        run(&format!("info -d emu:mlx5 {sysfs}")).exits(0).prints("emulated");
    }
}

#[test]
fn an_adapter_that_is_not_there_gets_no_stand_in() {
    let report = run("selftest -d no-such-name0 --json").json(1);
    assert_eq!(report["emulated"], false);
    assert_eq!(report["steps"][0]["ok"], false);
}

#[test]
fn list_shows_supported_adapters_and_what_keeps_each_from_vfio() {
    let (_tree, sysfs) = host(&[OTHER_NIC, ON_MLX5_CORE, ON_VFIO]);
    let ended = run(&format!("list {sysfs}"));
    ended.exits(0).prints("not bound").prints("hcakit selftest -d 10000:af:00.1");
    assert!(!ended.stdout.contains("e1000"));
    let adapters = &report(&format!("list {sysfs}"))["adapters"];
    assert_eq!(adapters.as_array().unwrap().len(), 2);
    assert!(adapters[0]["obstacle"].as_str().unwrap().contains("mlx5_core"));
    assert_eq!([&adapters[0]["ready"], &adapters[1]["ready"]], [false, true]);
}

#[test]
fn info_shows_the_port_as_the_options_set_it() {
    let report = report("info -d emu:mlx5 --addr 192.0.2.7/24 --ethernet-mtu 1500");
    assert_eq!(report["adapter"]["product"], "ConnectX-5");
    assert_eq!(report["adapter"]["push"], "not_requested");
    assert_eq!(report["port"]["mtu"], 1024);
    assert_eq!(report["port"]["gids"][1], "::ffff:192.0.2.7");
}

#[test]
fn selftest_passes_on_each_kind_of_function() {
    for options in
        ["", ",vf=on --ethernet-mtu 1500 --pages 4k", " --blueflame", " --addr 192.0.2.1"]
    {
        let report = report(&format!("selftest -d emu:mlx5{options}"));
        let steps = report["steps"].as_array().unwrap();
        assert!(steps.iter().all(|step| step["ok"] == true));
        assert_eq!(steps.last().unwrap()["name"], "close");
    }
    run("selftest -d emu:mlx5").exits(0).prints("PASS on an emulated adapter");
}

#[test]
fn selftest_fails_on_a_corrupt_byte() {
    run("selftest -d emu:mlx5,corrupt=1").exits(1).prints("FAIL  send").complains("offset 0");
    run("selftest -d emu:mlx5,corrupt=0.01 --json").json(1);
}

#[test]
fn the_blueflame_probe_is_reported_and_decides_nothing() {
    let push = |spec| report(&format!("selftest -d {spec}"))["blueflame"]["push"].clone();
    let outcomes = json!([push("emu:mlx5"), push("emu:mlx5,blueflame=off")]);
    let possible = [
        json!(["movdir64b", "arrived_in_pieces"]),
        json!(["avx512", "arrived_in_pieces"]),
        json!(["no_instruction", "no_instruction"]),
    ];
    assert!(possible.contains(&outcomes), "{outcomes}");
    assert_eq!(report("info -d emu:mlx5 --blueflame")["adapter"]["push"], outcomes[0]);
}
