//! Runs the examples, each of which checks its own results.
//!
//! `cargo test` builds them. To run this test alone, first run `cargo build --examples`.
#![cfg(feature = "emu")]

use std::path::Path;
use std::process::Command;

/// The lab runs these against Linux.
const NEED_A_PEER: [&str; 2] = ["pingpong", "verify_peer"];
/// These take nothing but an adapter's name, and print a figure.
const TIMED: [&str; 3] = ["kv_store", "rpc_echo", "tokio_wait"];

/// Gives what an example printed, once it has ended with `status`.
fn run(name: &str, arguments: &[&str], status: i32) -> String {
    let this_test = std::env::current_exe().unwrap();
    let program = this_test.ancestors().nth(2).unwrap().join("examples").join(name);
    assert!(program.exists(), "{name} is not built; run `cargo build --examples`");
    let output = Command::new("timeout").arg("120").arg(program).args(arguments).output().unwrap();
    let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert_eq!(output.status.code(), Some(status), "{name} {arguments:?} printed:\n{printed}");
    printed
}

#[test]
fn each_runs_with_no_arguments() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples");
    let mut ran = Vec::new();
    for entry in folder.read_dir().unwrap() {
        let name = entry.unwrap().path().file_stem().unwrap().to_str().unwrap().to_owned();
        if !NEED_A_PEER.contains(&name.as_str()) {
            assert_ne!(run(&name, &[], 0), "", "{name} printed nothing");
            ran.push(name);
        }
    }
    assert!(ran.len() > TIMED.len(), "only {ran:?} ran");
}

#[test]
fn they_run_on_infiniband_and_call_their_figures_emulated() {
    for name in TIMED {
        let printed = run(name, &["emu:mlx5,link=ib"], 0);
        assert!(printed.contains("emulated"), "{name} printed:\n{printed}");
    }
}

#[test]
fn the_feed_handler_answers_every_tick_and_calls_its_figures_emulated() {
    let printed = run("feed_handler", &["-n", "300"], 0);
    assert!(printed.contains("300 orders") && printed.contains("emulated"), "{printed}");
    assert!(run("feed_handler", &["-d", "emu:mlx5"], 1).contains("give --to-mac"));
}

#[test]
fn a_wrong_adapter_is_explained() {
    for name in TIMED {
        let printed = run(name, &["emu:mlx9"], 1);
        assert!(printed.contains("no emulated \"mlx9\"; try emu:mlx5"), "{name}:\n{printed}");
    }
}

#[test]
fn the_readme_shows_the_first_example_as_it_is() {
    assert!(include_str!("../README.md").contains(include_str!("../examples/hello.rs")));
}
