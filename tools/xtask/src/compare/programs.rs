//! Builds the contenders.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

/// What libibverbs reads to find the peers' stand-in for an adapter.
const SYSFS: &[(&str, &str)] = &[
    ("infiniband_verbs/abi_version", "6"),
    ("infiniband_verbs/uverbs0/abi_version", "1"),
    ("infiniband_verbs/uverbs0/dev", "1:5"),
    ("infiniband_verbs/uverbs0/ibdev", "mlx5_0"),
    ("infiniband/mlx5_0/node_type", "1: CA"),
    ("infiniband/mlx5_0/node_guid", "0000:0000:0000:0001"),
    ("infiniband/mlx5_0/device/modalias", "pci:v000015B3d00001017sv000015B3sd00000007bc02sc07i00"),
    ("infiniband/mlx5_0/ports/1/gids/0", "fe80:0000:0000:0000:0000:0000:0000:0001"),
    ("infiniband/mlx5_0/ports/1/pkeys/0", "0xffff"),
];

/// libmlx5's harness, UCX's where UCX is installed, and hcakit's.
pub fn build() -> Result<Vec<Command>> {
    let sh = crate::shell()?;
    let prefix = std::env::var_os("PREFIX").map(std::path::absolute).transpose()?;
    let headers = prefix.as_deref().unwrap_or(Path::new("/usr")).join("include");
    ensure!(
        headers.join("infiniband/mlx5dv.h").exists(),
        "{} has no rdma-core; install libibverbs-dev and ibverbs-providers, or set PREFIX",
        headers.display(),
    );
    let out = crate::workspace().join("target/peers");
    for (file, text) in SYSFS {
        sh.write_file(out.join("sysfs/class").join(file), format!("{text}\n"))?;
    }

    let mut flags = vec!["-O2".to_owned(), "-march=x86-64-v3".into(), "-Wall".into()];
    if let Some(prefix) = prefix.as_deref().map(Path::display) {
        flags.extend([format!("-I{prefix}/include"), format!("-L{prefix}/lib")]);
        flags.push(format!("-Wl,-rpath,{prefix}/lib"));
    }
    let (flags, fake) = (&flags, out.join("libfake_hca.so"));
    let peers = sh.push_dir("benches/peers");
    cmd!(sh, "cc {flags...} -shared -fPIC -o {fake} fake_hca.c").quiet().run()?;
    let link = |name: &str, sources: &[&str], libraries: &[&str]| {
        let program = out.join(name);
        cmd!(sh, "cc {flags...} -o {program} {sources...} {fake} {libraries...}").quiet().run()?;
        let mut command = Command::new(program);
        command.env("SYSFS_PATH", out.join("sysfs"));
        anyhow::Ok(command)
    };
    let sources = ["bench.c", "path_verbs_classic.c", "path_verbs_extended.c"];
    let mut programs = vec![link("libmlx5", &sources, &["-lmlx5", "-libverbs"])?];
    if headers.join("uct/api/uct.h").exists() {
        programs.push(link("ucx", &["bench_ucx.c"], &["-luct", "-lucs"])?);
    } else {
        eprintln!("UCX is left out: {} does not have it", headers.display());
    }
    drop(peers);
    let mut hcakit = Command::new(own(&sh)?);
    hcakit.arg("--compare");
    programs.push(hcakit);
    Ok(programs)
}

/// It is built as a user's release is: no link-time optimisation, and no flags for this processor.
fn own(sh: &Shell) -> Result<PathBuf> {
    let format = "--message-format=json-render-diagnostics";
    let messages =
        cmd!(sh, "cargo build --release --package hcakit --bench speed {format}").read()?;
    let executable = |line| {
        let message: serde_json::Value = serde_json::from_str(line).ok()?;
        message["executable"].as_str().map(PathBuf::from)
    };
    messages.lines().rev().find_map(executable).context("cargo built no benchmark")
}
