//! tshark decodes a stream's messages, as no stock program speaks the Sockets Direct Protocol.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};

use crate::lab::Lab;

/// What the example `stream_echo` sends each way, and the receives that each end has.
const BYTES: u64 = 100_000;
const BUFFERS: u64 = 8;
const BUFFER_BYTES: &str = "1024";

/// The other protocols over RDMA, which tshark must not take the payloads for.
const OTHER_GUESSES: &str = "rpcordma,smb_direct,iser,nvme-rdma,smc,lnet,fcoib";

const HEADER: u64 = 16;
const HELLO: u64 = 0x00;
const HELLO_ACK: u64 = 0x01;
const DISCONNECT: u64 = 0x02;
const DATA: u64 = 0xff;

/// One end's messages by their numbers, so that a retransmission counts once: kind, length and
/// posted receives.
type Messages = BTreeMap<u64, [u64; 3]>;

pub(super) fn check(lab: &Lab) -> Result<()> {
    for (link, sender) in [("eth", "ip.src"), ("ib", "infiniband.lrh.slid")] {
        let label = format!("sdp-{link}");
        let capture = lab.folder().join(format!("{label}.pcap")).to_string_lossy().into_owned();
        let device = format!("emu:mlx5,link={link}");
        lab.start(&label, "stream_echo", [format!("{device},pcap={capture}"), device])?.wait()?;
        decode(lab, &capture, sender).with_context(|| format!("tshark faults {capture}"))?;
    }
    Ok(())
}

fn decode(lab: &Lab, capture: &str, sender: &str) -> Result<()> {
    let fields =
        "bsdh.mseq bsdh.mid bsdh.len bsdh.bufs hh.majv hh.ipv hh.localrcvsz hh.src_ip hh.dst_ip";
    // Only a second pass knows the first messages for SDP. The CM's others have no SDP in them.
    let filter =
        "-Yinfiniband_sdp && (!infiniband.mad || infiniband.mad.attributeid in {0x10, 0x13})";
    let mut arguments = Vec::from(
        ["-2", "-r", capture, filter, "-Tfields", "-e_ws.malformed", "-e", sender]
            .map(String::from),
    );
    arguments.extend(fields.split(' ').map(|field| format!("-einfiniband_sdp.{field}")));
    arguments.push(format!("--disable-protocol={OTHER_GUESSES}"));

    let (decoded, mut ends) = (lab.tshark(arguments)?, BTreeMap::<&str, Messages>::new());
    for line in decoded.lines() {
        let columns: Vec<&str> = line.split('\t').collect();
        let [malformed, sender, sequence, kind, len, buffers, hello @ ..] = &columns[..] else {
            anyhow::bail!("this message lacks fields: {line}");
        };
        if number(kind)? == HELLO {
            let expected = ["0x02", "0x04", BUFFER_BYTES, "::192.0.2.2", "::192.0.2.1"];
            ensure!(hello == expected, "the hello has {hello:?}, not {expected:?}");
        }
        let message = [number(kind)?, number(len)?, number(buffers)?];
        // The dissector faults the missing payload of a message that has only credits.
        ensure!(malformed.is_empty() || message[..2] == [DATA, HEADER], "malformed: {line}");
        ends.entry(sender).or_default().insert(number(sequence)?, message);
    }

    let mut greetings: Vec<_> = ends.values().map(|messages| messages.get(&0).copied()).collect();
    greetings.sort_unstable();
    let expected = [Some([HELLO, 92, BUFFERS]), Some([HELLO_ACK, 196, BUFFERS])];
    ensure!(greetings == expected, "the ends start with {greetings:?}, not {expected:?}");
    for (sender, messages) in ends {
        ensure!(messages.keys().copied().eq(0..messages.len() as u64), "{sender} skips a number");
        let mut rest = messages.values().skip(1);
        let data = rest.by_ref().take_while(|[kind, ..]| *kind == DATA);
        let bytes: u64 = data.map(|[_, len, _]| len - HEADER).sum();
        ensure!(bytes == BYTES, "{sender} sends {bytes} bytes, not {BYTES}");
        let closings = messages.values().filter(|[kind, ..]| *kind == DISCONNECT).count();
        ensure!(closings == 1, "{sender} ends its data {closings} times");
        let only_credits = rest.all(|&[kind, len, _]| (kind, len) == (DATA, HEADER));
        ensure!(only_credits, "{sender} sends more than credits after the end of its data");
    }
    Ok(())
}

fn number(text: &str) -> Result<u64> {
    let parsed = text.strip_prefix("0x").map_or(text.parse(), |hex| u64::from_str_radix(hex, 16));
    parsed.with_context(|| format!("{text:?} is no number"))
}
