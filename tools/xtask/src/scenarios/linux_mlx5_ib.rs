//! Linux's own drivers, OpenSM and the usual tools on two InfiniBand models and the switch.

use anyhow::{Result, ensure};

use super::tshark;
use crate::lab::Lab;

/// The UC pingpong's 20 messages each way, of four packets each.
const UC_PACKETS: [(u8, usize); 3] = [(32, 40), (33, 80), (34, 40)];
/// RC's sends, writes, reads, acknowledgements and fetch-and-add, and UD's send.
const OTHER_OPCODES: [u8; 14] = [0, 1, 2, 6, 7, 8, 12, 13, 14, 15, 17, 18, 20, 100];

/// OpenSM runs on the first adapter. Each behaviour of firmware is on one side or the other.
pub fn run(lab: &Lab) -> Result<()> {
    if lab.full() {
        session(lab, "opensm", "external", ["ib_virt=1,sma=firmware", "ib_virt=0,sma=host"])?;
        session(lab, "swapped", "external", ["ib_virt=1,sma=host", "ib_virt=0,sma=firmware"])?;
        return session(lab, "takeover", "auto", ["ib_virt=0,sma=host", "ib_virt=1,sma=firmware"]);
    }
    // The long form's capture would take gigabytes.
    let capture = lab.folder().join("second.pcap").to_string_lossy().into_owned();
    let second = format!("ib_virt=0,sma=host,pcap={capture}");
    session(lab, "opensm", "external", ["ib_virt=1,sma=firmware", &second])?;
    let found = tshark::opcodes(lab, &capture)?;
    let complete = UC_PACKETS.iter().all(|(opcode, count)| found.get(opcode) == Some(count))
        && OTHER_OPCODES.iter().all(|opcode| found.contains_key(opcode));
    ensure!(complete, "{capture} lacks packets: it has the opcodes {found:?}");
    Ok(())
}

fn session(lab: &Lab, label: &str, manager: &str, profiles: [&str; 2]) -> Result<()> {
    let [first, second] = profiles.map(|profile| format!("emu:mlx5,link=ib,{profile}"));
    let emulator = lab.emulate(&["--sm", manager, &first, &second])?;
    let guest = lab.guest("linux-mlx5-ib.sh").named(label).env("MANAGER", manager);
    guest.adapter(emulator.adapter(0)).adapter(emulator.adapter(1)).run()?;
    emulator.stop().map(drop)
}
