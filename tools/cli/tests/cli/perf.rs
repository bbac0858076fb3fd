//! `hcakit perf`, running both ends.

use std::fs;

use crate::program::{DATA_TESTS, column, report, run};

/// The tests of unreliable transports.
const UNRELIABLE: [&str; 6] = [
    "send-lat -c UC",
    "send-bw -c UC",
    "write-lat -c UC",
    "write-bw -c UC",
    "send-lat -c UD",
    "send-bw -c UD",
];

#[test]
fn every_size_survives_loss_with_retransmissions_counted() {
    let sizes: Vec<u64> = (1..=23).map(|power| 1 << power).collect();
    for test in DATA_TESTS {
        let report = report(&format!("perf {test} -d emu:mlx5,loss=0.01 -a -n 20 --verify"));
        assert_eq!(column(&report, "bytes"), sizes);
        assert_eq!(column(&report, "iterations"), [20; 23]);
        assert!(column(&report, "retransmissions").iter().sum::<u64>() > 0, "{test}");
    }
}

#[test]
fn verify_names_a_corrupt_byte_that_nothing_else_notices() {
    for test in DATA_TESTS.iter().chain(&UNRELIABLE) {
        let call = format!("perf {test} -d emu:mlx5,corrupt=0.05 -s 3000 -n 200");
        run(&format!("{call} --verify")).exits(1).complains("message ").complains("at offset ");
        assert_eq!(run(&format!("{call} --verify --json")).json(1)["emulated"], true);
        report(&call);
    }
    run("perf write-bw -d emu:mlx5,corrupt=1 -s 1 -n 1 --verify")
        .exits(1)
        .complains("1-byte message 0 of queue pair 0 is corrupt: the byte at offset 0");
}

#[test]
fn every_test_runs_with_every_option() {
    for test in DATA_TESTS.iter().chain(&UNRELIABLE) {
        for options in [
            "-s 0",
            "-s 0 --verify",
            "-s 7 -q 3 -t 1",
            "-s 257 -m 512 -I 512 -t 5 --verify",
            "-s 4095 -q 4 --events --verify",
        ] {
            let report = report(&format!("perf {test} -d emu:mlx5 -n 77 {options}"));
            let messages = 77 * report["queue_pairs"].as_u64().unwrap();
            assert_eq!(column(&report, "messages"), [messages], "{test} {options}");
            assert_eq!(column(&report, "lost"), [0], "{test} {options}");
        }
    }
}

#[test]
fn queue_pairs_share_a_receive_queue() {
    for test in ["send-lat", "send-bw", "write-bw", "send-bw -c UD"] {
        let report = report(&format!("perf {test} -d emu:mlx5 -s 900 -q 5 --use-srq --verify"));
        assert_eq!(column(&report, "messages"), [5000]);
        assert_eq!(column(&report, "lost"), [0]);
    }
}

#[test]
fn each_atomic_happens_once_on_a_bad_link() {
    let device = "emu:mlx5,loss=0.02,reorder=0.02,duplicate=0.02,seed=1";
    for test in ["atomic-lat", "atomic-bw", "atomic-bw -A CMP_AND_SWAP"] {
        let report = report(&format!("perf {test} -d {device} -n 200 -q 2 -u 11 --verify"));
        assert_eq!(column(&report, "bytes"), [8]);
        assert!(column(&report, "retransmissions")[0] > 0);
    }
}

#[test]
fn unreliable_transports_count_what_is_lost() {
    let device = "emu:mlx5,loss=0.1,reorder=0.02,duplicate=0.02,seed=1";
    for test in UNRELIABLE {
        let report = report(&format!("perf {test} -d {device} -s 1000 -n 100 -t 8 --verify"));
        assert!((1..60).contains(&column(&report, "lost")[0]), "{report}");
    }
}

#[test]
fn all_datagram_sizes_end_at_the_mtu() {
    let report = report("perf send-bw -d emu:mlx5 -c UD -a -m 512 -n 9 --verify");
    assert_eq!(column(&report, "bytes").last(), Some(&512));
}

#[test]
fn a_duration_ends_the_test_and_the_figures_agree() {
    let row = &report("perf write-bw -d emu:mlx5 -s 100 -D 200ms")["results"][0];
    let figure = |key: &str| row[key].as_f64().unwrap();
    let bytes = figure("bytes_per_second") * figure("seconds");
    assert!(bytes > 0.0 && (bytes / figure("iterations") - 100.0).abs() < 1e-6, "{row}");

    let latency = &report("perf read-lat -d emu:mlx5 -D 0.1")["results"][0]["latency_us"];
    let times = ["min", "p50", "p99", "p99_9", "max"].map(|key| latency[key].as_f64().unwrap());
    assert!(times[0] > 0.0 && times.is_sorted(), "{latency}");
}

#[test]
fn the_text_disowns_emulated_figures_and_plots_every_sample() {
    let ended = run("perf send-lat -d emu:mlx5 -n 321 --plot");
    ended.exits(0).prints("no hardware figures").prints("p99.9");
    let rows = ended.stdout.split_once("count\n").unwrap().1.lines();
    let counts = rows.filter_map(|row| row.split_whitespace().nth(1)?.parse::<u64>().ok());
    assert_eq!(counts.sum::<u64>(), 321);
    assert_eq!(ended.stderr, "", "a progress bar is for terminals");
}

#[test]
fn a_capture_has_each_frame_once() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("link.pcap");
    let device = format!("emu:mlx5,pcap={} --addr 192.0.2.1/24", file.display());
    report(&format!("perf write-bw -d {device} -s 4K -n 50 -u 20"));
    assert_eq!(fs::metadata(file).unwrap().len() / (50 * 4096), 1);
}

#[test]
fn a_dead_link_ends_the_test() {
    run("perf write-bw -d emu:mlx5,loss=1 -u 8").exits(1).complains("the peer did not answer");
    run("perf send-bw -d emu:mlx5,loss=1 -c UD -e")
        .exits(1)
        .complains("no message has got through");
}

#[test]
fn the_connection_manager_connects_the_ends_on_each_kind_of_network() {
    for (call, mtu) in [
        ("write-bw -d emu:mlx5 -q 3", 4096),
        ("read-bw -d emu:mlx5 --addr 192.0.2.1/24 -m 512", 512),
        ("send-lat -d emu:mlx5,link=ib --use-srq", 4096),
        ("atomic-bw -d emu:mlx5 --addr fd00::1 --vlan 7 --ethernet-mtu 1500", 1024),
    ] {
        let report = report(&format!("perf {call} -R -n 20 --verify"));
        assert_eq!((column(&report, "iterations"), &report["mtu"]), (vec![20], &mtu.into()));
    }
    run("perf send-bw -d emu:mlx5 -R -c UD").exits(2).complains("-R makes RC connections");
}
