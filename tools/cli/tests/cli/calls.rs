//! What all commands share: wrong calls, tracing and output that cannot be written.

use std::fs::File;

use crate::program::{command, report, run};

#[test]
fn a_wrong_call_exits_2_and_names_the_cause() {
    let perf = |options| format!("perf -d emu:mlx5 {options}");
    for (call, cause) in [
        ("frobnicate".into(), "frobnicate"),
        ("info -d emu:mlx9".into(), "try emu:mlx5"),
        ("info -d emu:mlx5,los=1".into(), "the keys are"),
        ("info -d emu:mlx5,loss=2".into(), "from 0 to 1"),
        ("info -d 3b:99.9".into(), "not a PCI address"),
        ("info -d emu:mlx5 --addr 192.0.2.1/33".into(), "from 0 to 32"),
        ("info -d emu:mlx5 --ethernet-mtu 60000".into(), "Ethernet MTU"),
        ("list -d emu:mlx5".into(), "leave -d out"),
        ("emulate --dir unused".into(), "SPEC"),
        ("emulate --dir unused mlx5 mlx5,link=ib".into(), "same link"),
        (perf("write"), "-lat or -bw"),
        (perf("write-bw -s 4kx"), "give a size"),
        (perf("write-bw -s 2G"), "--size"),
        (perf("write-bw -s 1G -q 64 --verify"), "2 GiB"),
        (perf("write-bw -s 1 -a"), "cannot be used with"),
        (perf("write-bw -n 0"), "--iters"),
        (perf("write-bw -n 5 -D 1"), "cannot be used with"),
        (perf("write-bw -q 0"), "--qp"),
        (perf("write-bw -t 100000"), "--tx-depth"),
        (perf("write-bw -m 1500"), "256, 512"),
        (perf("write-bw -m 4096 --ethernet-mtu 1500"), "allows 1024"),
        (perf("write-bw -I 4K"), "at most"),
        (perf("write-bw -t 8192 -s 900 -I 900"), "--tx-depth and --inline-size"),
        (perf("write-bw -c UD"), "use -c RC"),
        (perf("read-bw -c UC"), "use -c RC"),
        (perf("send-bw -c UD -s 8K"), "one packet"),
        (perf("atomic-bw -s 16"), "8 bytes"),
        (perf("read-bw --use-srq"), "no receives"),
        (perf("send-bw --listen 127.0.0.1 -p 0"), "wire="),
    ] {
        run(&call).exits(2).complains(cause);
        let report = run(&format!("{call} --json")).json(2);
        assert!(report["error"].as_str().unwrap().contains(cause), "{report}");
    }
}

#[test]
fn other_spellings_mean_the_same() {
    let call = "-d EMU:MLX5,Loss=0% perf ib_write_bw --size=1kb --iters 3 --inline_size 0 -c rc";
    let report = report(&format!("{call} --tx-depth 4 --qp 2 --mtu 1K"));
    assert_eq!(report["test"], "write-bw");
    assert_eq!([&report["results"][0]["bytes"], &report["mtu"]], [1024, 1024]);
}

#[test]
fn firmware_commands_are_traced_by_field_beside_the_report() {
    let ended = run("info -d emu:mlx5 -vv --json");
    ended.complains("ENABLE_HCA").complains("log_max_qp").json(0);
    assert_eq!(run("info -d emu:mlx5").exits(0).stderr, "");
}

#[test]
fn a_closed_pipe_changes_no_outcome() {
    for (call, code) in [
        ("--help", 0),
        ("selftest -d emu:mlx5 -vv", 0),
        ("perf send-lat -d emu:mlx5 -n 5 --json", 0),
        ("selftest -d emu:mlx5,corrupt=1", 1),
        ("nonsense", 2),
    ] {
        let (_, writer) = std::io::pipe().unwrap();
        let status = command(call).stdout(writer.try_clone().unwrap()).stderr(writer).status();
        assert_eq!(status.unwrap().code(), Some(code), "{call}");
    }
}

#[test]
fn a_report_that_is_lost_is_a_failure() {
    let full = File::options().write(true).open("/dev/full").unwrap();
    let output = command("info -d emu:mlx5 --json").stdout(full).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
}
