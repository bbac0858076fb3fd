//! `hcakit selftest`: bring-up, then verified loopback traffic, step by step.

mod loopback;

use std::time::Instant;

use anyhow::{Context, Result};
use hcakit::{DeviceSpec, Push};
use serde_json::json;

use self::loopback::Loopback;
use crate::device::{Choice, Selection};
use crate::info;
use crate::output::Output;

type Check = fn(&mut Loopback) -> Result<String>;

/// The last leaves the queue pairs in the error state.
const TRAFFIC: &[(&str, Check)] = &[
    ("send", Loopback::send),
    ("inline", Loopback::inline),
    ("empty", Loopback::empty),
    ("write", Loopback::write),
    ("read", Loopback::read),
    ("large", Loopback::large),
    ("batches", Loopback::batches),
    ("interrupt", Loopback::interrupt),
    ("protection", Loopback::protection),
];

pub fn run(selection: &Selection, output: &Output) -> Result<()> {
    let choice = selection.choose("selftest", output)?;
    let outcome = test(&choice, output).map(|push| report_blueflame(&choice, push, output));
    let verdict = if outcome.is_ok() { "PASS" } else { "FAIL" };
    let caveat = " on an emulated adapter, which says nothing about any card";
    output.line(format_args!("\n{verdict}{}", if output.is_emulated() { caveat } else { "" }));
    outcome
}

/// Runs the steps up to the first that fails, and gives the way in which requests were posted.
fn test(choice: &Choice, output: &Output) -> Result<Push> {
    let device = step(output, "bring-up", || {
        let device = choice.open(output)?;
        let detail = format!("{}, firmware {}", device.title(), device.adapter.info().firmware);
        Ok((device, detail))
    })?;
    let push = device.adapter.info().push;
    output.set("adapter", device.adapter.info());
    step(output, "port", || {
        let (port, layer) = (device.wait_for_loopback()?, device.adapter.info().link_layer);
        Ok(((), format!("{layer:?}, {}, path MTU {}", info::state(&port), port.mtu)))
    })?;
    let mut loopback = step(output, "connect", || {
        Ok((Loopback::new(&device)?, "two reliable queue pairs, to each other".into()))
    })?;
    for (name, check) in TRAFFIC {
        step(output, name, || Ok(((), check(&mut loopback)?)))?;
    }
    step(output, "close", || {
        drop(loopback);
        device.close()?;
        let detail = match choice.spec {
            DeviceSpec::Emulated(_) => "the model saw no violation and no leaked firmware page",
            DeviceSpec::Host(_) => "queues, keys and the adapter released",
        };
        Ok((push, detail.into()))
    })
}

/// Runs and reports a step, which gives its product and a few words on what it did.
fn step<T>(output: &Output, name: &str, work: impl FnOnce() -> Result<(T, String)>) -> Result<T> {
    let start = Instant::now();
    let outcome = work();
    let milliseconds = start.elapsed().as_secs_f64() * 1e3;
    let ok = outcome.is_ok();
    let detail = match &outcome {
        Ok((_, detail)) => {
            output.line(format_args!("ok    {name:<11}{milliseconds:>7.1} ms  {detail}"));
            detail.clone()
        }
        Err(error) => {
            output.line(format_args!("FAIL  {name}"));
            format!("{error:#}")
        }
    };
    output.push("steps", json!({ "name": name, "ok": ok, "ms": milliseconds, "detail": detail }));
    outcome.map(|(product, _)| product).with_context(|| format!("{name} failed"))
}

/// The probe runs only at open. Its answer, or its failure, has no part in the verdict.
fn report_blueflame(choice: &Choice, tested: Push, output: &Output) {
    let probe = || -> Result<Push> {
        let mut choice = choice.clone();
        choice.options.blueflame = true;
        if let DeviceSpec::Emulated(spec) = &mut choice.spec {
            // It would overwrite the test's capture.
            spec.link.pcap = None;
        }
        Ok(choice.open(output)?.adapter.info().push)
    };
    let answer = if choice.options.blueflame { Ok(tested) } else { probe() };
    let words = match &answer {
        Ok(push) if choice.options.blueflame => format!("as tested: {push}"),
        Ok(push) => format!("with --blueflame: {push}"),
        Err(error) => format!("the probe failed: {error:#}"),
    };
    output.line(format_args!("note  {:<23}{words}", "BlueFlame"));
    output.set("blueflame", json!({ "push": answer.ok(), "detail": words }));
}
