//! What hcakit costs a processor: `cargo bench --bench speed [FILTER]`.
//!
//! The driver is the real one. The adapter is emulated for commands, and played outside the timed
//! region for requests, so no figure here is a card's.

mod compare;
mod control;
#[path = "../rig/mod.rs"]
mod rig;
mod width;

use std::time::Duration;

use criterion::{Criterion, SamplingMode};
use hcakit::Result;
use rig::cases::{CASES, Run, Scenario};
use rig::clock::Clock;

fn main() -> Result<()> {
    if std::env::args().any(|argument| argument == "--compare") {
        return compare::serve();
    }
    let mut criterion = Criterion::default()
        .warm_up_time(Duration::from_millis(200))
        .measurement_time(Duration::from_secs(1))
        .sample_size(20)
        .nresamples(1001)
        .configure_from_args();
    let (clock, (adapter, _spare)) = (Clock::calibrate(), rig::open(false)?);
    for &case in CASES {
        let mut run = Run::new(&adapter, case)?;
        let owned = if case.scenario == Scenario::EchoOwned { "_owned" } else { "" };
        report(&mut criterion, "case", &format!("{}{owned}", case.name), || run.sample(&clock));
    }
    width::run(&mut criterion, &clock, &adapter)?;
    control::run(&mut criterion);
    Ok(())
}

/// Reports the median of the nanoseconds that `sample` returns, whatever else it spends time on.
fn report(criterion: &mut Criterion, group: &str, name: &str, mut sample: impl FnMut() -> f64) {
    /// Durations are whole nanoseconds, so each sample stands for many iterations.
    const ITERATIONS: u64 = 1000;
    let mut group = criterion.benchmark_group(group);
    group.sampling_mode(SamplingMode::Flat).bench_function(name, |bencher| {
        bencher.iter_custom(|iterations| {
            let mut samples: Vec<_> =
                (0..iterations.div_ceil(ITERATIONS)).map(|_| sample()).collect();
            samples.sort_by(f64::total_cmp);
            Duration::from_secs_f64(samples[samples.len() / 2].max(0.01) * iterations as f64 / 1e9)
        });
    });
}
