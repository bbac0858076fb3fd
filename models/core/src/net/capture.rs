//! Captures in the pcap format.

use std::fs::File;
use std::io::{self, BufWriter};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use pcap_file::DataLink;
use pcap_file::pcap::{PcapHeader, PcapPacket, PcapTsResolution, PcapWriter};

use crate::{Error, LinkType, Result};

const SNAP_LENGTH: u32 = 1 << 18;
/// The type of an extensible record that holds an InfiniBand packet.
const ERF_INFINIBAND: u8 = 21;
const ERF_VARYING_LENGTH: u8 = 1 << 2;
const ERF_HEADER: u16 = 16;

pub(super) struct Capture {
    pub(super) path: PathBuf,
    pub(super) link_type: LinkType,
    /// The time of day at which the fabric's clock started, or zero for a virtual one.
    epoch: Duration,
    /// Gone after a failure, so that a full disk stops the capture and not the traffic.
    writer: Option<PcapWriter<BufWriter<File>>>,
    record: Vec<u8>,
}

impl Capture {
    /// `now` is the fabric's time, if that is real.
    pub(super) fn create(path: &Path, link_type: LinkType, now: Option<Duration>) -> Result<Self> {
        let failed = |cause| Error::os(format!("create the capture {path:?}"), cause);
        let header = PcapHeader {
            datalink: match link_type {
                LinkType::Ethernet => DataLink::ETHERNET,
                LinkType::InfiniBand => DataLink::ERF,
            },
            snaplen: SNAP_LENGTH,
            ts_resolution: PcapTsResolution::NanoSecond,
            ..PcapHeader::default()
        };
        let file = BufWriter::with_capacity(1 << 16, File::create(path).map_err(failed)?);
        let writer =
            PcapWriter::with_header(file, header).map_err(|e| failed(io::Error::other(e)))?;
        let time_of_day = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Ok(Self {
            path: path.canonicalize().unwrap_or_else(|_| path.to_owned()),
            link_type,
            epoch: now.map_or(Duration::ZERO, |now| time_of_day.saturating_sub(now)),
            writer: Some(writer),
            record: Vec::new(),
        })
    }

    pub(super) fn record(&mut self, now: Duration, frame: &[u8]) {
        let Some(writer) = &mut self.writer else { return };
        let time = self.epoch + now;
        self.record.clear();
        if self.link_type == LinkType::InfiniBand {
            let len = u16::try_from(frame.len()).unwrap_or(u16::MAX);
            let fixed_point = ((time.as_nanos() << 32) / 1_000_000_000) as u64;
            self.record.extend(fixed_point.to_le_bytes());
            self.record.extend([ERF_INFINIBAND, ERF_VARYING_LENGTH]);
            self.record.extend(
                [len.saturating_add(ERF_HEADER), 0, len].map(u16::to_be_bytes).as_flattened(),
            );
        }
        self.record.extend_from_slice(frame);
        let written = PcapPacket::new(time, self.record.len() as u32, self.record.as_slice())
            .map_err(Into::into)
            .and_then(|packet| writer.write_packet(&packet));
        self.stop_on(written.err());
    }

    pub(super) fn flush(&mut self) {
        let failure = self.writer.as_mut().and_then(|writer| writer.flush().err());
        self.stop_on(failure);
    }

    fn stop_on(&mut self, failure: Option<pcap_file::pcap::PcapWriteError>) {
        if let Some(failure) = failure {
            tracing::error!("the capture {:?} ends here: {failure:?}", self.path);
            self.writer = None;
        }
    }
}

impl Drop for Capture {
    fn drop(&mut self) {
        self.flush();
    }
}
