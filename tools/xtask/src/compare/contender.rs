//! A benchmark process that takes one sample at a time.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use anyhow::{Context, Result, bail};

#[derive(Debug)]
pub struct Sample {
    pub config: String,
    pub ns: f64,
    /// Sums up the WQEs that it wrote.
    pub digest: Option<String>,
}

pub struct Contender {
    name: String,
    process: Child,
    answers: BufReader<ChildStdout>,
}

impl Contender {
    pub fn start(mut command: Command) -> Result<Self> {
        let name = command.get_program().display().to_string();
        let started = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut process = started.with_context(|| format!("cannot start {name}"))?;
        let answers = BufReader::new(process.stdout.take().context("no pipe")?);
        Ok(Self { name, process, answers })
    }

    /// One sample of each configuration that has the case.
    pub fn sample(&mut self, case: &str) -> Result<Vec<Sample>> {
        let orders = self.process.stdin.as_mut().context("no pipe")?;
        orders.write_all(format!("{case}\n").as_bytes())?;
        let mut samples = Vec::new();
        for line in (&mut self.answers).lines() {
            let line = line?;
            let mut words = line.split_whitespace().map(String::from);
            let Some(config) = words.next() else { return Ok(samples) };
            let ns = words.next().and_then(|ns| ns.parse().ok());
            let ns = ns.with_context(|| format!("{} printed {line:?}", self.name))?;
            samples.push(Sample { config, ns, digest: words.next() });
        }
        bail!("{} stopped in {case}", self.name)
    }
}

impl Drop for Contender {
    fn drop(&mut self) {
        // Waiting closes its input, at which it ends.
        let _ = self.process.wait();
    }
}
