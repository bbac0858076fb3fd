//! `hcakit ping`: the protocol of rdma-core's `rping`, as its client or its server.
//!
//! For each ping the client names a text, which the server reads, and then a place, to which the
//! server writes it back. The server answers each step with a message.

mod end;

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::{Args, value_parser};
use hcakit::cm::{self, CmOptions, Service};
use hcakit::{Access, Error, Gid, Networked, Post, Region, Remote, Request};
use serde_json::json;

use self::end::{End, MESSAGE, TURN};
use crate::device::{Device, Selection, TIME_TO_LINK};
use crate::meeting;
use crate::output::{Output, wrong_call};

/// `rping`'s bounds. The shortest has room for any ping's number.
const SHORTEST: i64 = 26;
const LONGEST: usize = u16::MAX as usize;
const BACKLOG: usize = 3;

#[derive(Debug, Args)]
pub struct Arguments {
    /// The server's IP[:PORT]; with --listen, the address to listen at
    #[arg(required_unless_present = "listen")]
    server: Option<String>,
    /// Be the server, for one client, whose options decide the count and the size
    #[arg(short = 's', long)]
    listen: bool,
    /// Serve one client after another, until Ctrl-C
    #[arg(short = 'P', long, requires = "listen")]
    persistent: bool,
    /// The server's GID, which InfiniBand needs beside its IP address
    #[arg(long, conflicts_with = "listen")]
    gid: Option<Gid>,
    /// The server's port
    #[arg(short, long, default_value_t = 7174)]
    port: u16,
    /// How many pings to send; 0 is until Ctrl-C
    #[arg(short = 'C', long, default_value_t = 0)]
    count: u64,
    /// The bytes in a ping, from 26 to 65535
    #[arg(short = 'S', long, value_name = "BYTES", default_value_t = 64)]
    #[arg(value_parser = value_parser!(u16).range(SHORTEST..))]
    size: u16,
    /// Taken for rping's sake, as every ping is verified
    #[arg(short = 'V', hide = true)]
    _verify: bool,
}

/// A ping's number, then letters that start one further on each time, then a zero.
fn text(ping: u64, len: usize) -> Vec<u8> {
    let letters = (b'A'..=b'z').cycle().skip((ping % u64::from(b'z' - b'A' + 1)) as usize);
    let label = format!("rdma-ping-{}: ", ping as i32);
    label.bytes().chain(letters).take(len - 1).chain([0]).collect()
}

fn verify(region: &Region, ping: u64, expected: &[u8]) -> Result<()> {
    let mut found = vec![0; expected.len()];
    region.read(0, &mut found)?;
    let Some(at) = found.iter().zip(expected).position(|(a, b)| a != b) else { return Ok(()) };
    let (found, expected) = (found[at], expected[at]);
    anyhow::bail!(
        "ping {ping} is corrupt: the byte at offset {at} is {found:#04x} instead of {expected:#04x}"
    )
}

fn one_read_at_a_time() -> CmOptions {
    CmOptions { read_depth: Some(1), ..CmOptions::default() }
}

pub fn run(arguments: &Arguments, selection: &Selection, output: &Output) -> Result<()> {
    let address = arguments.server.as_deref().unwrap_or("0.0.0.0");
    let command = if arguments.listen { "ping --listen" } else { "ping SERVER" };
    let choice = selection.choose(command, output)?;
    let address = meeting::address_for(&choice, address, arguments.port)?;
    if !arguments.listen && address.port() == 0 {
        wrong_call!("give the port that the server listens at");
    }
    meeting::need_a_switch(&choice)?;
    let device = choice.open(output)?;
    output.set("pings", 0);
    match arguments.listen {
        true => listen(&device, address, arguments.persistent, output)?,
        false => call(&device, address, arguments, output)?,
    }
    device.close()
}

fn call(device: &Device, server: SocketAddr, arguments: &Arguments, output: &Output) -> Result<()> {
    let target = meeting::target(device, server, arguments.gid)?;
    device.adapter.wait_for_port(TIME_TO_LINK)?;
    let (network, len) = (device.adapter.network()?, arguments.size.into());
    let (domain, placement) = (device.adapter.domain()?, device.placement);
    let source = domain.region_in(len, Access::READ, placement)?;
    let sink = domain.region_in(len, Access::WRITE, placement)?;
    let mut end = End::connect(device, &domain, |pair| {
        let connection = network.connect(target, pair, &one_read_at_a_time());
        connection.with_context(|| format!("cannot connect to {server}"))
    })?;
    let stop = crate::stop_on_signals()?;
    output.set("peer", server);
    output.set("bytes", len);
    output.announce(format_args!("pinging {server} from {} with {len} bytes", device.title()));

    let (mut pings, mut total) = (0, Duration::ZERO);
    let (mut least, mut most) = (Duration::MAX, Duration::ZERO);
    while (arguments.count == 0 || pings < arguments.count) && !stop.load(Ordering::Relaxed) {
        let (text, start) = (text(pings, len), Instant::now());
        source.write(0, &text)?;
        for region in [&source, &sink] {
            let mut message = [0; MESSAGE];
            message[..12].copy_from_slice(&region.remote().to_bytes());
            message[12..].copy_from_slice(&(len as u32).to_be_bytes());
            let answer = end.exchange(&message)?;
            ensure!(answer.is_some(), "the server hung up after {pings} pings");
        }
        let time = start.elapsed();
        verify(&sink, pings, &text)?;
        (pings, total, least, most) = (pings + 1, total + time, least.min(time), most.max(time));
        output.set("pings", pings);
    }
    end.close();
    if pings > 0 {
        let [min, mean, max] =
            [least, total.div_f64(pings as f64), most].map(|time| time.as_nanos() as f64 / 1e3);
        output.set("round_trip_us", json!({ "min": min, "mean": mean, "max": max }));
        output.line(format_args!(
            "{pings} pings verified; min {min:.1} µs, mean {mean:.1} µs, max {max:.1} µs"
        ));
    }
    Ok(())
}

fn listen(device: &Device, address: SocketAddr, persistent: bool, output: &Output) -> Result<()> {
    device.adapter.wait_for_port(TIME_TO_LINK)?;
    let listener = device.adapter.network()?.listen(address, BACKLOG)?;
    let (stop, mut pings) = (crate::stop_on_signals()?, 0);
    let Service::Ip(address) = listener.service() else {
        anyhow::bail!("the listener has no IP address");
    };
    output.announce(format_args!("ready: listening at {}", meeting::describe(device, address)?));
    while !stop.load(Ordering::Relaxed) {
        let request = match listener.next(TURN) {
            Err(Error::Timeout { .. }) => continue,
            request => request?,
        };
        let peer = request.info().peer.map_or("a client".into(), |peer| peer.to_string());
        output.set("peer", &peer);
        let before = pings;
        let served = serve(device, request, &stop, &mut pings);
        output.set("pings", pings);
        match served.with_context(|| format!("cannot serve {peer}")) {
            Ok(()) => {
                output.announce(format_args!("{} pings verified from {peer}", pings - before))
            }
            Err(error) if persistent => output.announce(format_args!("{error:#}")),
            Err(error) => return Err(error),
        }
        if !persistent {
            break;
        }
    }
    Ok(())
}

/// Answers a client until it hangs up, which it may do at any point.
fn serve(
    device: &Device,
    request: cm::Request,
    stop: &AtomicBool,
    verified: &mut u64,
) -> Result<()> {
    let domain = device.adapter.domain()?;
    let copy = domain.region_in(LONGEST, Access::LOCAL, device.placement)?;
    let mut end =
        End::connect(device, &domain, |pair| Ok(request.accept(pair, &one_read_at_a_time())?))?;
    let place = |message: [u8; MESSAGE]| {
        let [remote @ .., a, b, c, d] = message;
        (Remote::from_bytes(remote), u32::from_be_bytes([a, b, c, d]) as usize)
    };
    let (mut ping, mut next) = (0, end.receive()?);
    while let Some((source, len)) = next.filter(|_| !stop.load(Ordering::Relaxed)).map(place) {
        ensure!((1..=LONGEST).contains(&len), "its ping has {len} bytes, not 1 to {LONGEST}");
        let text_here = copy.span(..len)?;
        if !end.run(|queue| Ok(queue.read(text_here, source, Request::signalled(0))?))? {
            break;
        }
        verify(&copy, ping, &text(ping, len))?;
        let Some((sink, room)) = end.exchange(&[0; MESSAGE])?.map(place) else { break };
        ensure!(room >= len, "it has room for {room} of its ping's {len} bytes");
        let text_here = copy.span(..len)?;
        if !end.run(|queue| Ok(queue.write(text_here, sink, Request::signalled(0))?))? {
            break;
        }
        (ping, *verified) = (ping + 1, *verified + 1);
        next = end.exchange(&[0; MESSAGE])?;
    }
    end.close();
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_text_is_rpings() {
        assert_eq!(text(0, 26), b"rdma-ping-0: ABCDEFGHIJKL\0");
        assert_eq!(text(55, 26), b"rdma-ping-55: xyzABCDEFGH\0");
        assert_eq!(text(58, 26), b"rdma-ping-58: ABCDEFGHIJK\0");
    }
}
