//! `cargo xtask compare`: hcakit's CPU cost an operation, beside libmlx5's and UCX's.
//!
//! Each contender is a process that takes one sample of a case when it is asked. They take turns on
//! one CPU, so that noise hits them alike.

mod contender;
mod programs;
mod report;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use rustix::thread::{CpuSet, sched_getcpu, sched_setaffinity};

use self::contender::{Contender, Sample};

/// Each case, with the ratios that are hcakit's goal over libmlx5 at its best, and over UCX.
const CASES: &[(&str, f64, Option<f64>)] = &[
    ("write8_inline_x1", 3.0, Some(2.0)),
    ("send64_inline_x1", 3.0, Some(2.0)),
    ("write_sge_x1", 3.0, Some(2.0)),
    ("read_sge_x1", 3.0, None),
    ("write8_inline_x16", 2.5, None),
    ("write8_inline_x32", 2.5, None),
    ("send64_inline_x16", 2.5, None),
    ("send64_inline_x32", 2.5, None),
    ("write_sge_x16", 2.5, None),
    ("write_sge_x32", 2.5, None),
    ("cycle_write8_x32", 2.5, None),
    ("recv_x1", 2.2, None),
    ("recv_x32", 2.2, None),
    ("poll_recv_x1", 4.0, None),
    ("poll_recv_x16", 4.0, None),
    ("poll_send_x1", 3.0, None),
    ("poll_send_x16", 3.0, None),
    ("poll_empty", 1.5, None),
    ("poll_recv_x16_cold", 2.0, None),
    ("poll_send_x16_cold", 2.0, None),
    ("echo64", 4.0, Some(2.0)),
    ("ud_send64_inline_x1", 2.5, None),
    ("raw_send_sge_x32", 2.5, None),
    ("srq_recv_x1", 2.0, None),
    ("srq_recv_x32", 2.0, None),
];

/// The options of `cargo xtask compare`.
#[derive(Debug, clap::Args)]
pub struct Options {
    /// Run only the cases whose names start with this.
    case: Option<String>,
    /// Print `case config ns_per_op` lines in place of the table.
    #[arg(long)]
    plain: bool,
    /// Also draw the results in this SVG file.
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// The samples whose median is reported.
    #[arg(long, default_value_t = 301, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    samples: u32,
}

/// One case's median for each configuration.
#[derive(Debug)]
struct Row {
    case: &'static str,
    goals: (f64, Option<f64>),
    medians: Vec<(String, f64)>,
}

/// Builds the contenders, runs them and prints the results. `PREFIX` in the environment names a
/// folder with another rdma-core, and UCX.
pub fn run(options: &Options) -> Result<()> {
    let prefix = options.case.as_deref().unwrap_or_default().trim().to_ascii_lowercase();
    let cases: Vec<_> = CASES.iter().filter(|(name, ..)| name.starts_with(&prefix)).collect();
    let names = || CASES.iter().map(|case| case.0).collect::<Vec<_>>().join(", ");
    ensure!(!cases.is_empty(), "no case starts with {prefix:?}; they are {}", names());
    let programs = programs::build()?;

    let mut here = CpuSet::new();
    here.set(sched_getcpu());
    sched_setaffinity(None, &here)?;
    let mut contenders: Vec<_> =
        programs.into_iter().map(Contender::start).collect::<Result<_>>()?;
    let mut rows = Vec::new();
    for &(case, over_libmlx5, over_ucx) in cases {
        let medians = measure(&mut contenders, case, options.samples)?;
        rows.push(Row { case, goals: (over_libmlx5, over_ucx), medians });
    }
    print!("{}", if options.plain { report::plain(&rows) } else { report::table(&rows) });
    options.chart.as_ref().map_or(Ok(()), |file| Ok(std::fs::write(file, report::chart(&rows))?))
}

fn measure(contenders: &mut [Contender], case: &str, samples: u32) -> Result<Vec<(String, f64)>> {
    let mut all: Vec<Sample> = Vec::new();
    for _ in 0..samples {
        for contender in &mut *contenders {
            all.extend(contender.sample(case)?);
        }
    }
    let configs = &all[..all.len() / samples as usize];
    let digests: Vec<_> = configs.iter().filter_map(|sample| sample.digest.as_ref()).collect();
    ensure!(
        digests.iter().all(|digest| *digest == digests[0]),
        "in {case}, the contenders do not write the same WQEs: {configs:?}",
    );
    let medians = configs.iter().enumerate().map(|(index, first)| {
        let mut times: Vec<_> =
            all[index..].iter().step_by(configs.len()).map(|it| it.ns).collect();
        times.sort_by(f64::total_cmp);
        (first.config.clone(), times[times.len() / 2])
    });
    Ok(medians.collect())
}
