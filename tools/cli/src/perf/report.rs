//! The results of a test: a table, a progress bar and a plot.

use std::time::Duration;

use hcakit::Mtu;
use hdrhistogram::Histogram;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::end::{Offer, Tally};
use super::plan::Plan;
use super::plot;
use crate::output::Output;

/// The progress bar's steps for each size.
const STEPS: u64 = 1000;

/// In microseconds.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Latency {
    min: f64,
    p50: f64,
    p99: f64,
    p99_9: f64,
    max: f64,
    mean: f64,
}

/// What the client found.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Measurement {
    /// Over all queue pairs.
    pub messages: u64,
    time: Duration,
    retransmissions: u64,
    /// The exchanges that were timed.
    samples: u64,
    latency: Option<Latency>,
}

impl Measurement {
    pub fn new(
        messages: u64,
        time: Duration,
        retransmissions: u64,
        nanos: &Histogram<u64>,
    ) -> Self {
        let at = |quantile| nanos.value_at_quantile(quantile) as f64 / 1e3;
        let latency = (!nanos.is_empty()).then(|| Latency {
            min: at(0.0),
            p50: at(0.5),
            p99: at(0.99),
            p99_9: at(0.999),
            max: at(1.0),
            mean: nanos.mean() / 1e3,
        });
        Self { messages, time, retransmissions, samples: nanos.len(), latency }
    }
}

#[derive(Debug)]
pub struct Reporter<'a> {
    output: &'a Output,
    /// Where the two ends are, until the heading has said so.
    ends: Option<String>,
    bar: ProgressBar,
    sizes_done: u64,
    plots: bool,
}

impl<'a> Reporter<'a> {
    /// A reporter for a server, which knows nothing of the test's progress.
    pub fn new(output: &'a Output, ends: String) -> Self {
        output.set("results", json!([]));
        Self { output, ends: Some(ends), bar: ProgressBar::hidden(), sizes_done: 0, plots: false }
    }

    /// Adds what only a client can show. The bar appears only on a terminal.
    pub fn for_client(self, sizes: usize, plots: bool) -> anyhow::Result<Self> {
        let style = ProgressStyle::with_template("{msg} {bar:40} {percent:>3}% {elapsed}")?;
        let bar = ProgressBar::new(sizes as u64 * STEPS).with_style(style);
        Ok(Self { bar: bar.with_finish(ProgressFinish::AndClear), plots, ..self })
    }

    fn line(&self, text: impl std::fmt::Display) {
        self.bar.suspend(|| self.output.line(text));
    }

    /// Prints the heading, before the first size.
    pub fn begin(&mut self, plan: &Plan, mtu: Mtu, peer: &Offer) {
        if peer.emulated {
            self.output.mark_emulated();
        }
        if let Some(ends) = self.ends.take() {
            self.heading(&ends, plan, mtu);
        }
        self.bar.set_message(format!("{:>10}", plan.bytes));
    }

    fn heading(&self, ends: &str, plan: &Plan, mtu: Mtu) {
        let Plan { test, connection, queue_pairs, tx_depth, .. } = *plan;
        let output = self.output;
        output.set("test", test.to_string());
        output.set("connection", connection);
        output.set("mtu", mtu);
        output.set("queue_pairs", queue_pairs);
        output.set("verify", plan.verify);

        let plural = if queue_pairs == 1 { "" } else { "s" };
        let settings = [
            Some(format!("{queue_pairs} {connection} queue pair{plural}")),
            Some(format!("MTU {mtu}")),
            (!test.latency).then(|| format!("depth {tx_depth}")),
            plan.shared_receives.then(|| "shared receive queue".into()),
            plan.events.then(|| "sleeping on events".into()),
            plan.verify.then(|| "every byte verified".into()),
        ];
        output.line(format_args!("{test} {ends}"));
        output.line(settings.into_iter().flatten().collect::<Vec<_>>().join(", "));
        if output.is_emulated() {
            output.line(
                "Emulated: these figures time a software model, and are no hardware figures.",
            );
        }
        let figures = if test.latency {
            let what = if plan.is_answered() { "Half a round trip" } else { "A round trip" };
            output.line(format_args!("\n{what}, in microseconds:"));
            ["min", "p50", "p99", "p99.9", "max"].map(|name| format!("{name:>10}")).concat()
        } else {
            output.line("");
            ["GB/s", "Gb/s", "Mmsg/s"].map(|name| format!("{name:>12}")).concat()
        };
        let mishaps = if plan.is_reliable() { "retrans" } else { "lost" };
        output.line(format_args!("{:>10}{:>11}{figures}{mishaps:>9}", "bytes", "iterations"));
    }

    /// Shows the fraction of the current size that is done.
    pub fn progress(&self, fraction: f64) {
        self.bar.set_position(self.sizes_done * STEPS + (fraction.min(1.0) * STEPS as f64) as u64);
    }

    pub fn result(&mut self, plan: &Plan, client: &Measurement, server: Tally) {
        let Measurement { messages, latency, .. } = *client;
        let delivered = match plan.is_reliable() {
            true => messages,
            false if plan.test.latency => client.samples,
            false => server.arrived,
        };
        let lost = messages.saturating_sub(delivered);
        let retransmissions = client.retransmissions.saturating_add(server.retransmissions);
        let (bytes, iterations) = (plan.bytes, messages.div_ceil(plan.queue_pairs.into()));
        let seconds = client.time.as_secs_f64();
        let mut row = json!({
            "bytes": bytes,
            "iterations": iterations,
            "messages": messages,
            "seconds": seconds,
            "retransmissions": retransmissions,
            "lost": lost,
        });
        let figures = if plan.test.latency {
            row["latency_us"] = json!(latency);
            match latency {
                Some(Latency { min, p50, p99, p99_9, max, .. }) => {
                    [min, p50, p99, p99_9, max].map(|time| format!(" {time:>9.2}")).concat()
                }
                None => format!("{:>10}", "-").repeat(5),
            }
        } else {
            let rate = delivered as f64 / seconds;
            let bandwidth = rate * f64::from(bytes);
            row["messages_per_second"] = json!(rate);
            row["bytes_per_second"] = json!(bandwidth);
            let figures = [bandwidth / 1e9, bandwidth * 8.0 / 1e9, rate / 1e6];
            figures.map(|figure| format!("{figure:>12.*}", decimals(figure))).concat()
        };
        let mishaps = if plan.is_reliable() { retransmissions } else { lost };
        self.line(format_args!("{bytes:>10} {iterations:>10}{figures} {mishaps:>8}"));
        self.output.push("results", row);
        self.sizes_done += 1;
    }

    pub fn plot(&self, nanoseconds: &Histogram<u64>) {
        if self.plots && !nanoseconds.is_empty() {
            self.line(format_args!("\n{}", plot::draw(nanoseconds)));
        }
    }
}

/// Enough decimals for three significant digits, and at least three.
fn decimals(figure: f64) -> usize {
    if figure > 0.0 { (2.0 - figure.log10().floor()).clamp(3.0, 9.0) as usize } else { 3 }
}
