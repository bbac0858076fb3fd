//! `hcakit capture`: received frames into a pcap file, with the adapter's timestamps.

use std::fs::File;
use std::io::BufWriter;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant, UNIX_EPOCH};

use anyhow::{Context, Result};
use clap::{Args, value_parser};
use hcakit::{
    Clock, Completion, CompletionQueue, Filter, MacAddr, Protocol, QpOptions, Received, Wake,
};
use pcap_file::DataLink;
use pcap_file::pcap::{PcapHeader, PcapPacket, PcapTsResolution, PcapWriter};

use crate::device::{Device, Selection, TIME_TO_LINK, ip};
use crate::output::{Output, WrongCall, wrong_call};

const RING: u32 = 2048;
/// What a frame can have beyond its IP packet: the header and two tags.
const FRAMING: usize = 22;
/// How often the adapter's clock is set against the system's, and a signal is looked for.
const TURN: Duration = Duration::from_millis(100);

#[derive(Debug, Args)]
pub struct Arguments {
    /// The pcap file to write
    #[arg(short, long, value_name = "FILE")]
    write: PathBuf,
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
    /// Stop after this many frames [default: at Ctrl-C]
    #[arg(short, long, value_parser = value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Take only frames to the port itself, or to the address that the filter names
    #[arg(short = 'p', long)]
    no_promiscuous: bool,
    #[command(flatten)]
    wanted: Wanted,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Filter")]
struct Wanted {
    /// The destination MAC address
    #[arg(long, value_name = "MAC")]
    dst_mac: Option<MacAddr>,
    /// ipv4, ipv6, arp, or a number such as 0x88f7
    #[arg(long, value_name = "TYPE", value_parser = ether_type, alias = "ethertype")]
    ether_type: Option<u16>,
    /// The IP source
    #[arg(long, value_name = "IP", value_parser = ip)]
    src: Option<IpAddr>,
    /// The IP destination
    #[arg(long, value_name = "IP", value_parser = ip)]
    dst: Option<IpAddr>,
    /// Only UDP
    #[arg(long, conflicts_with = "tcp")]
    udp: bool,
    /// Only TCP
    #[arg(long)]
    tcp: bool,
    /// The source port; needs --udp or --tcp
    #[arg(long, value_name = "PORT")]
    src_port: Option<u16>,
    /// The destination port; needs --udp or --tcp
    #[arg(long, value_name = "PORT")]
    dst_port: Option<u16>,
}

fn ether_type(text: &str) -> Result<u16, &'static str> {
    match text.trim().to_ascii_lowercase().as_str() {
        "ip" | "ip4" | "ipv4" => Some(0x0800),
        "ip6" | "ipv6" => Some(0x86dd),
        "arp" => Some(0x0806),
        // Bare digits could be decimal or hexadecimal.
        number => number.strip_prefix("0x").and_then(|hex| u16::from_str_radix(hex, 16).ok()),
    }
    .ok_or("give ipv4, ipv6, arp, or up to four hex digits after 0x")
}

impl Arguments {
    fn filter(&self, vlan: Option<u16>) -> hcakit::Result<Filter> {
        let wanted = &self.wanted;
        let filter = Filter {
            destination_mac: wanted.dst_mac,
            vlan,
            ether_type: wanted.ether_type,
            source_ip: wanted.src,
            destination_ip: wanted.dst,
            protocol: wanted.udp.then_some(Protocol::Udp).or(wanted.tcp.then_some(Protocol::Tcp)),
            source_port: wanted.src_port,
            destination_port: wanted.dst_port,
            promiscuous: !self.no_promiscuous,
        };
        filter.completed()
    }
}

/// A pcap file that is being written.
struct Recording {
    writer: PcapWriter<BufWriter<File>>,
    frames: u64,
    bytes: u64,
}

impl Recording {
    fn create(path: &Path, replace: bool) -> Result<Self> {
        // A pipe or a device has no contents to lose.
        let replace = replace || path.metadata().is_ok_and(|found| !found.is_file());
        let file = if replace { File::create(path) } else { File::create_new(path) }?;
        let header = PcapHeader {
            datalink: DataLink::ETHERNET,
            ts_resolution: PcapTsResolution::NanoSecond,
            ..PcapHeader::default()
        };
        let writer = PcapWriter::with_header(BufWriter::with_capacity(1 << 20, file), header)?;
        Ok(Self { writer, frames: 0, bytes: 0 })
    }

    fn add(&mut self, clock: &Clock, message: Received, frame: &[u8]) -> Result<()> {
        let time = clock.time(message.time).duration_since(UNIX_EPOCH)?;
        self.writer.write_packet(&PcapPacket::new(time, message.len, frame)?)?;
        self.frames += 1;
        self.bytes += frame.len() as u64;
        Ok(())
    }

    /// Writes up to a ring of the frames that wait, within `count` in all, and says if there were any.
    fn drain(&mut self, cq: &mut CompletionQueue, clock: &Clock, count: u64) -> Result<bool> {
        let (most, mut outcome) = ((count - self.frames).min(RING.into()) as u32, Ok(()));
        let polled = cq.poll_each(most, |completion| match completion {
            _ if outcome.is_err() => {}
            Completion::Lent(message, frame) => outcome = self.add(clock, message, frame),
            Completion::Failed(failure, _) => outcome = Err(failure.into()),
            _ => {}
        });
        outcome.map(|()| polled > 0)
    }
}

pub fn run(arguments: &Arguments, selection: &Selection, output: &Output) -> Result<()> {
    let filter = arguments.filter(selection.vlan).map_err(|error| WrongCall(error.to_string()))?;
    if arguments.write == Path::new("-") {
        wrong_call!("standard output carries the report; give -w a file or a named pipe");
    }
    if arguments.write.is_file() && !arguments.force {
        wrong_call!("{:?} exists; choose another name, or add --force", arguments.write);
    }
    let device = selection.choose("capture -w FILE", output)?.open(output)?;
    capture(&device, &filter, arguments, output)?;
    device.close()
}

fn capture(device: &Device, filter: &Filter, arguments: &Arguments, output: &Output) -> Result<()> {
    let (adapter, path) = (&device.adapter, &arguments.write);
    let options = QpOptions { send_depth: 1, receive_depth: RING, ..QpOptions::default() };
    let (sends, receives) = adapter.completions_for_ethernet(&options)?;
    let (domain, mut cq) = (adapter.domain()?, adapter.completion_queue(sends + receives)?);
    let mut pair = domain.ethernet_pair(cq.handle(), cq.handle(), &options)?;
    let mtu = adapter.wait_for_port(TIME_TO_LINK)?.ethernet_mtu.unwrap_or(0);
    let mut pool = domain.pool_in(RING as usize, usize::from(mtu) + FRAMING, device.placement)?;
    pair.receive.lend(&mut pool)?;

    let (mut clock, mut clock_read) = (adapter.clock()?, Instant::now());
    let mut recording = Recording::create(path, arguments.force)
        .with_context(|| format!("cannot create {path:?}"))?;
    let stop = crate::stop_on_signals()?;
    let flow = adapter.steer(filter, &[&pair.control])?;
    output.announce(format_args!("capturing {filter} on {}; Ctrl-C stops", device.title()));

    let count = arguments.count.unwrap_or(u64::MAX);
    let record = || -> Result<()> {
        while recording.frames < count && !stop.load(Ordering::Relaxed) {
            if !recording.drain(&mut cq, &clock, count)? {
                recording.writer.flush()?;
                cq.wait(Wake::Any, Some(TURN))?;
            }
            if clock_read.elapsed() > TURN {
                (clock, clock_read) = (adapter.clock()?, Instant::now());
            }
        }
        drop(flow);
        recording.drain(&mut cq, &clock, count)?;
        Ok(recording.writer.flush()?)
    };
    record().with_context(|| format!("the capture to {path:?} is cut short"))?;

    let counters = adapter.counters()?;
    let dropped = counters.iter().find(|it| it.name == "out_of_buffer").map(|it| it.value);
    let Recording { frames, bytes, .. } = recording;
    output.set("file", path.to_string_lossy());
    output.set("frames", frames);
    output.set("bytes", bytes);
    output.set("dropped", dropped);
    let dropped = dropped.map_or("an unknown number".into(), |count| count.to_string());
    output.line(format_args!(
        "wrote {frames} frames of {bytes} bytes to {path:?}; {dropped} dropped for want of room"
    ));
    Ok(())
}
