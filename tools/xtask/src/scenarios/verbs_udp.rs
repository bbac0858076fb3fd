//! Our raw Ethernet queues against the guest kernel's own sockets, and our capture against tshark.

use std::path::Path;
use std::time::UNIX_EPOCH;

use anyhow::{Result, ensure};

use crate::lab::Lab;

/// Judges what `verbs-udp.sh` left behind. `wire` is a capture of the adapter's cable.
pub(super) fn check(lab: &Lab, wire: &Path) -> Result<()> {
    // The kernel would also accept an IPv4 datagram with no checksum at all.
    let orders = sound_udp(lab, wire, 6000)?.len();
    ensure!(orders == 100, "{orders} of 100 orders have good checksums in {wire:?}");

    let capture = lab.share().join("capture.pcap");
    let (times, payloads): (Vec<_>, Vec<_>) = sound_udp(lab, &capture, 7000)?.into_iter().unzip();
    let sent = (0..20).map(|number| format!("{number:02x}").repeat(1 + 70 * number));
    ensure!(sent.eq(payloads), "{capture:?} does not hold what the kernel sent");
    let now = UNIX_EPOCH.elapsed()?.as_secs_f64();
    let plausible = times.is_sorted() && times.iter().all(|time| (now - time).abs() < 300.0);
    ensure!(plausible, "the times in {capture:?} are wrong: {times:?}");
    Ok(())
}

/// The time and the hexadecimal payload of each datagram to `port` whose checksums are good.
fn sound_udp(lab: &Lab, file: &Path, port: u16) -> Result<Vec<(f64, String)>> {
    let options = "-oip.check_checksum:TRUE -oudp.check_checksum:TRUE -Tfields \
        -eframe.time_epoch -eudp.payload";
    let filter =
        format!("udp.dstport=={port} && udp.checksum.status==1 && (ipv6 || ip.checksum.status==1)");
    let file = file.to_string_lossy();
    let lines = lab.tshark(["-r", &file, "-Y", &filter].into_iter().chain(options.split(' ')))?;
    let columns = lines.lines().filter_map(|line| line.split_once('\t'));
    columns.map(|(time, payload)| Ok((time.parse()?, payload.into()))).collect()
}
