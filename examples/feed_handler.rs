//! Answers each tick of a UDP market feed with an order, and prints how long that took.
//!
//! Ticks arrive in a lending ring, and each order is in the send queue before its tick comes. A tick
//! is 16 bytes, and its order is `BUY ` and the same 16. With no arguments, two emulated adapters
//! play the trader and the exchange: `cargo run --example feed_handler`.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use clap::Parser;
use etherparse::{PacketBuilder, SlicedPacket, TransportSlice};
use hcakit::{
    Adapter, Clock, Completion, CompletionQueue, EthernetPair, Filter, Flow, Inline, MacAddr,
    Offload, PostFrame, QpOptions, Request, Ticks, Wake,
};
use hdrhistogram::Histogram;

const TICK: usize = 16;
const DEPTH: u32 = 256;
/// How long an emulated exchange or trader waits for the other.
const PATIENCE: Duration = Duration::from_secs(30);

/// Answers each tick of a UDP feed with an order
#[derive(Parser)]
struct Call {
    /// The adapter [default: an emulated one, with an emulated exchange]
    #[arg(short, long)]
    device: Option<String>,
    /// Where ticks are sent: a multicast group, or this host
    #[arg(long, default_value = "239.1.1.1:5000")]
    feed: SocketAddr,
    /// Where orders come from
    #[arg(long, default_value = "192.0.2.2:6000")]
    from: SocketAddr,
    /// Where orders go
    #[arg(long, default_value = "192.0.2.1:6000")]
    to: SocketAddr,
    /// The MAC address of the next hop there, unless it is a group
    #[arg(long)]
    to_mac: Option<MacAddr>,
    /// How many ticks to answer
    #[arg(short = 'n', long, default_value_t = 1000)]
    ticks: u64,
}

/// One end: an Ethernet pair that receives the UDP to one address.
struct Station {
    adapter: Adapter,
    mac: MacAddr,
    pair: EthernetPair,
    sends: CompletionQueue,
    receives: CompletionQueue,
    _flow: Flow,
}

impl Station {
    fn open(device: &str, listen: SocketAddr) -> Result<Self> {
        let adapter = hcakit::open(device)?;
        let options = QpOptions { receive_depth: DEPTH, max_inline: 128, ..QpOptions::default() };
        let (sends, receives) = adapter.completions_for_ethernet(&options)?;
        let (sends, receives) =
            (adapter.completion_queue(sends)?, adapter.completion_queue(receives)?);
        let domain = adapter.domain()?;
        let mut pair = domain.ethernet_pair(sends.handle(), receives.handle(), &options)?;
        pair.receive.lend(&mut domain.pool(DEPTH as usize, 2048)?)?;
        let flow = adapter.steer(&Filter::udp(listen), &[&pair.control])?;
        let mac = adapter.wait_for_port(Duration::from_secs(20))?.mac.context("it has no MAC")?;
        Ok(Self { adapter, mac, pair, sends, receives, _flow: flow })
    }

    fn frame(
        &self,
        from: SocketAddr,
        to: SocketAddr,
        hop: Option<MacAddr>,
        payload: &[u8],
    ) -> Result<Vec<u8>> {
        let hop =
            MacAddr::of_group(to.ip()).or(hop).context("give --to-mac, the next hop's address")?;
        let link = PacketBuilder::ethernet2(self.mac.0, hop.0);
        let ip = match (from, to) {
            (SocketAddr::V4(a), SocketAddr::V4(b)) => {
                link.ipv4(a.ip().octets(), b.ip().octets(), 64)
            }
            (SocketAddr::V6(a), SocketAddr::V6(b)) => {
                link.ipv6(a.ip().octets(), b.ip().octets(), 64)
            }
            _ => bail!("{from} and {to} must be both IPv4 or both IPv6"),
        };
        let mut frame = Vec::new();
        ip.udp(from.port(), to.port()).write(&mut frame, payload)?;
        Ok(frame)
    }
}

/// Gives `each` the payload and the arrival of the next sound datagram, if one has come.
fn poll_udp(cq: &mut CompletionQueue, mut each: impl FnMut(&[u8], Ticks)) -> Result<bool> {
    let mut failed = None;
    let count = cq.poll_each(1, |completion| match completion {
        Completion::Lent(message, frame) if message.checksums_ok => {
            let transport = SlicedPacket::from_ethernet(frame).ok().and_then(|it| it.transport);
            if let Some(TransportSlice::Udp(udp)) = transport {
                each(udp.payload(), message.time);
            }
        }
        // A frame that is too long for its buffer is no tick.
        Completion::Failed(failure, _) if failure.cause != hcakit::Cause::LocalLength => {
            failed = Some(failure);
        }
        _ => {}
    });
    failed.map_or(Ok(count > 0), |failure| Err(failure.into()))
}

/// The time from each tick's arrival to its order's departure, both by the adapter's clock.
struct Latencies {
    clock: Clock,
    /// The arrivals of the ticks whose orders are on their way out.
    pending: VecDeque<Ticks>,
    nanoseconds: Histogram<u64>,
}

impl Latencies {
    /// Takes the orders that have left, and waits while more than `most` have not.
    fn reap(&mut self, cq: &mut CompletionQueue, most: usize) -> Result<()> {
        loop {
            let mut outcome = Ok(());
            cq.poll_each(DEPTH, |completion| match (completion, self.pending.pop_front()) {
                (Completion::Sent(sent, _), Some(arrival)) => {
                    let time = self.clock.between(arrival, sent.time);
                    self.nanoseconds.saturating_record(time.as_nanos() as u64);
                }
                (other, _) => outcome = Err(anyhow!("an order did not leave: {other:?}")),
            });
            if outcome.is_err() || self.pending.len() <= most {
                return outcome;
            }
            cq.wait(Wake::Any, None)?;
        }
    }
}

fn trade(station: &mut Station, call: &Call, hop: Option<MacAddr>) -> Result<Histogram<u64>> {
    let template = station.frame(call.from, call.to, hop, &[&b"BUY "[..], &[0; TICK]].concat())?;
    let Station { adapter, pair: EthernetPair { send, .. }, sends, receives, .. } = station;
    let nanoseconds = Histogram::new_with_max(10_000_000_000, 2)?;
    let mut latencies =
        Latencies { clock: adapter.clock()?, pending: VecDeque::new(), nanoseconds };
    // A trader on a card spins. An emulated adapter needs the processor itself.
    let (sleeps, room) = (hcakit::is_emulated(adapter), send.depth() as usize - 1);
    for number in 0..call.ticks {
        latencies.reap(sends, room)?;
        let request = Request::signalled(number);
        let mut ready = Some(send.prepare_frame(&template, Offload::Checksums, request)?);
        while ready.is_some() {
            let any = poll_udp(receives, |tick, arrival| {
                if let Some(mut order) = ready.take_if(|_| tick.len() == TICK) {
                    order.write(template.len() - TICK, tick).expect("the template ends in a tick");
                    order.fire();
                    latencies.pending.push_back(arrival);
                }
            })?;
            if !any && sleeps && !receives.wait(Wake::Any, Some(PATIENCE))? {
                bail!("tick {number} did not come");
            }
        }
    }
    latencies.reap(sends, 0).map(|()| latencies.nanoseconds)
}

/// Sends each tick once the last one's order has come.
fn exchange(mut station: Station, call: &Call, trader: MacAddr) -> Result<()> {
    for number in 0..call.ticks {
        let tick = [number, 10_000 + number % 7].map(u64::to_be_bytes).concat();
        let frame = station.frame(call.to, call.feed, Some(trader), &tick)?;
        station.sends.poll_each(DEPTH, |_| {});
        station
            .pair
            .send
            .send_frame(Inline(&frame), Offload::None, Request::signalled(number))
            .map_err(|refused| refused.0)?;
        let mut order = Vec::new();
        while !poll_udp(&mut station.receives, |payload, _| order = payload.to_vec())? {
            if !station.receives.wait(Wake::Any, Some(PATIENCE))? {
                break;
            }
        }
        if order.strip_prefix(b"BUY ") != Some(&tick) {
            bail!("tick {number} got the answer {order:?}");
        }
    }
    Ok(())
}

fn run(call: &Call) -> Result<Histogram<u64>> {
    let mut trader = Station::open(call.device.as_deref().unwrap_or("emu:mlx5"), call.feed)?;
    println!("listening to {} at {}", call.feed, trader.mac);
    if hcakit::is_emulated(&trader.adapter) {
        println!("The adapter is emulated: these figures time a software model, not a card.");
    }
    if call.device.is_some() {
        return trade(&mut trader, call, call.to_mac);
    }
    let market = Station::open("emu:mlx5", call.to)?;
    let (trader_mac, market_mac) = (trader.mac, market.mac);
    thread::scope(|scope| {
        let market = scope.spawn(|| exchange(market, call, trader_mac));
        let latencies = trade(&mut trader, call, Some(market_mac));
        market.join().expect("the exchange does not panic").and(latencies)
    })
}

fn main() -> Result<()> {
    let times = run(&Call::parse())?;
    let [median, tail] = [0.5, 0.99].map(|share| times.value_at_quantile(share) as f64 / 1e3);
    println!("{} orders; tick to order: median {median:.2} µs, 99% {tail:.2} µs", times.len());
    for step in times.iter_log(256, 2.0).skip_while(|step| step.quantile() == 0.0) {
        let (limit, count) = (step.value_iterated_to() + 1, step.count_since_last_iteration());
        let bar = "#".repeat((50 * count).div_ceil(times.len().max(1)) as usize);
        println!("under {:>10.2} µs {count:>8} {bar}", limit as f64 / 1e3);
    }
    Ok(())
}
