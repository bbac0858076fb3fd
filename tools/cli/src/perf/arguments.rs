//! The options of `hcakit perf`, under perftest's names.

use std::time::Duration;

use anyhow::Result;
use clap::{Args, value_parser};
use hcakit::{Adapter, Gid, Mtu};

use super::plan::{Atomic, Connection, Length, Operation, Plan, Test};
use crate::output::wrong_call;

const LARGEST_OF_ALL: u32 = 8 << 20;

#[derive(Debug, Args)]
pub struct Arguments {
    /// send-lat, send-bw, write-lat, write-bw, read-lat, read-bw, atomic-lat or atomic-bw
    pub test: Test,
    /// The HOST[:PORT] where the other end listens; with --listen, the address to listen at.
    /// With neither, this process runs both ends
    pub server: Option<String>,
    /// Be the other end for one client, whose options decide the test
    #[arg(long)]
    pub listen: bool,
    /// Connect by address through the connection manager, and meet with no TCP
    #[arg(short = 'R', long, alias = "rdma_cm")]
    pub rdma_cm: bool,
    /// With -R, the server's GID, which InfiniBand needs beside its IP address
    #[arg(long, requires_all = ["rdma_cm", "server"], conflicts_with = "listen")]
    pub gid: Option<Gid>,
    /// The port on which the two ends meet
    #[arg(short, long, default_value_t = 18515)]
    pub port: u16,
    /// The message size, such as 0, 64, 4K or 1MiB [default: 2 for latency, 64K for bandwidth]
    #[arg(short, long, value_name = "BYTES", value_parser = size)]
    size: Option<u32>,
    /// Run every power of two from 2 bytes to 8 MiB
    #[arg(short, long, conflicts_with = "size")]
    all: bool,
    /// The messages of each size, on each queue pair
    #[arg(short = 'n', long, value_name = "COUNT", default_value_t = 1000)]
    iters: u64,
    /// Run each size for this long instead, such as 10 (seconds) or 500ms
    #[arg(short = 'D', long, value_name = "TIME", value_parser = duration, conflicts_with = "iters")]
    duration: Option<Duration>,
    /// The messages in flight on each queue pair, in a bandwidth test
    #[arg(short, long, value_name = "COUNT", default_value_t = 128)]
    tx_depth: u32,
    /// The number of queue pairs
    #[arg(short, long, value_name = "COUNT", default_value_t = 1)]
    qp: u32,
    /// The path MTU, from 256 to 4096 [default: the largest that both ports allow]
    #[arg(short, long, value_name = "BYTES")]
    mtu: Option<Mtu>,
    /// Send and write inline up to this size [default: 220 for latency, 0 for bandwidth]
    #[arg(short = 'I', long, alias = "inline_size", value_name = "BYTES", value_parser = size)]
    inline_size: Option<u32>,
    /// The transport
    #[arg(short, long, value_enum, ignore_case = true, default_value_t = Connection::Rc)]
    connection: Connection,
    /// The operation of an atomic test
    #[arg(short = 'A', long, alias = "atomic_type", value_name = "TYPE", value_enum)]
    #[arg(ignore_case = true, default_value_t = Atomic::FetchAndAdd)]
    atomic_type: Atomic,
    /// Wait 4.096 µs times 2^N for an acknowledgement
    #[arg(short = 'u', long, value_name = "N", default_value_t = 14)]
    #[arg(value_parser = value_parser!(u8).range(1..=20))]
    qp_timeout: u8,
    /// Receive through one shared receive queue
    #[arg(long)]
    use_srq: bool,
    /// Sleep until a completion comes, instead of polling
    #[arg(short, long)]
    events: bool,
    /// Check every byte of every message
    #[arg(long)]
    verify: bool,
    /// Plot the latencies [default: on a terminal, for one size]
    #[arg(short = 'H', long, alias = "report-histogram")]
    pub plot: bool,
}

/// K, M and G are powers of two however they are spelt, as they are to perftest.
fn size(text: &str) -> Result<u32, String> {
    let text = text.trim().to_ascii_lowercase();
    let bytes = match text.strip_prefix("0x") {
        Some(hex) => u64::from_str_radix(hex, 16).ok(),
        None => parse_size::Config::new().with_binary().parse_size(&text).ok(),
    };
    let bytes = bytes.and_then(|bytes| bytes.try_into().ok());
    bytes.ok_or("give a size below 4 GiB, such as 512, 4K or 1.5MiB".into())
}

fn duration(text: &str) -> Result<Duration, String> {
    let text = text.trim().to_ascii_lowercase();
    let time = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(&text).ok(),
    };
    time.filter(|time| !time.is_zero())
        .ok_or("give a time above 0, such as 10, 500ms or 2min".into())
}

impl Arguments {
    /// A plan for each size, all of which `adapter` can run.
    pub fn plans(&self, adapter: &Adapter) -> Result<Vec<Plan>> {
        let Self { test, connection, .. } = *self;
        let (limits, port_mtu) = (adapter.info().limits, adapter.port()?.mtu);
        let (longest, most_inline) = match connection {
            Connection::Ud => (self.mtu.unwrap_or(port_mtu).bytes(), limits.datagram_inline_bytes),
            _ => (limits.message_bytes, limits.inline_bytes),
        };
        let inline =
            self.inline_size.unwrap_or(if test.latency { most_inline.min(220) } else { 0 });
        if inline > most_inline {
            wrong_call!("--inline-size is {inline}, but this adapter takes at most {most_inline}");
        }
        let sizes = match self.size {
            Some(size) => vec![size],
            None if test.operation == Operation::Atomic => vec![8],
            None if self.all => (1..=longest.min(LARGEST_OF_ALL).ilog2()).map(|n| 1 << n).collect(),
            None => vec![if test.latency { 2 } else { longest.min(64 << 10) }],
        };
        let plan = |bytes| {
            let plan = Plan {
                test,
                connection,
                atomic: self.atomic_type,
                bytes,
                length: self.duration.map_or(Length::Messages(self.iters), Length::Time),
                tx_depth: self.tx_depth,
                queue_pairs: self.qp,
                mtu: self.mtu,
                inline: test.operation.carries_data() && bytes <= inline,
                ack_timeout: Duration::from_nanos(4096 << self.qp_timeout),
                shared_receives: self.use_srq,
                events: self.events,
                verify: self.verify,
                rdma_cm: self.rdma_cm,
            };
            plan.check(adapter).map(|()| plan)
        };
        sizes.into_iter().map(plan).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_taken_as_people_type_them() {
        for text in
            ["4096", "4k", "4K", "4kb", "4KB", "4 KiB", " 4kib ", "4_096", "0x1000", "4096B"]
        {
            assert_eq!(size(text), Ok(4096), "{text}");
        }
        assert_eq!(size("0"), Ok(0));
        assert_eq!(size("1.5M"), Ok(3 << 19));
        for text in ["", "K", "-1", "4kx", "4K4", "4,096", "4G", "99999999999999999999999", "0x"] {
            assert!(size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_bare_time_is_in_seconds() {
        for text in ["1.5", "1500ms", " 1S 500MS "] {
            assert_eq!(duration(text), Ok(Duration::from_millis(1500)), "{text}");
        }
        for text in ["0", "-1", "nan", "inf", "1e99", "soon"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }
}
