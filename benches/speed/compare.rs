//! hcakit's side of `cargo xtask compare`.
//!
//! For each case that is named on its input, it takes one sample of each configuration, prints
//! `config ns_per_op digest` for each, and then an empty line.

use std::io;

use hcakit::{Push, Result};

use crate::rig;
use crate::rig::cases::{CASES, Run, Scenario};
use crate::rig::clock::Clock;

pub fn serve() -> Result<()> {
    let (clock, plain, pushing) = (Clock::calibrate(), rig::open(false)?, rig::open(true)?);
    let can_push = matches!(pushing.0.info().push, Push::Movdir64b | Push::Avx512);
    let mut runs: Vec<(&str, Run)> = Vec::new();
    for name in io::stdin().lines().map_while(io::Result::ok) {
        if runs.first().is_none_or(|(_, run)| run.case.name != name) {
            runs.clear();
            for &case in CASES.iter().filter(|case| case.name == name) {
                let owned = case.scenario == Scenario::EchoOwned;
                runs.push((
                    if owned { "hcakit-owned" } else { "hcakit" },
                    Run::new(&plain.0, case)?,
                ));
                let one_block = case.scenario == Scenario::Send && case.len <= 8;
                if can_push && one_block && name.ends_with("_x1") {
                    runs.push(("hcakit-blueflame", Run::new(&pushing.0, case)?));
                }
            }
        }
        for (config, run) in &mut runs {
            println!("{config} {:.4} {:x}", run.sample(&clock), run.digest.0);
        }
        println!();
    }
    Ok(())
}
