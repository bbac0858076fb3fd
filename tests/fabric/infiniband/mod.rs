//! An InfiniBand port's agents, and its client of the subnet administrator.

mod administration;
mod agents;
mod partitions;

use std::sync::{Arc, Mutex};

use hcakit::emu::{Direction, InfinibandSwitch, Verdict};
use hcakit::{Gid, Guid, Lid, OpenOptions};
use hcakit_wire::management::Mad;
use hcakit_wire::{Packet, PacketBuilder};

use crate::rig::{Host, Lan};

fn host(lan: &Lan, keys: &str) -> Host {
    lan.host(&format!("mlx5,link=ib,{keys}"), OpenOptions::default())
}

fn gid(host: &Host) -> Gid {
    host.adapter.port().unwrap().gids[0]
}

fn lid(host: &Host) -> Lid {
    host.adapter.port().unwrap().lid.unwrap()
}

fn group(number: u64) -> Gid {
    Gid::new(0xff12_4843_0000_0000, Guid(number))
}

fn switch<R>(lan: &Lan, visit: impl FnOnce(&mut InfinibandSwitch) -> R) -> R {
    lan.fabric.with_switch(visit).unwrap()
}

/// Has `filter` see, change and judge the MADs that cross a host's link in one direction.
fn filter_mads(
    host: &Host,
    way: Direction,
    mut filter: impl FnMut(&mut Mad) -> Verdict + Send + 'static,
) {
    host.card.set_filter(move |direction, frame| {
        let original = frame.clone();
        let packet = Packet::parse_infiniband(&original).unwrap();
        let Some(mut mad) = Mad::carried_by(&packet).filter(|_| direction == way) else {
            return Verdict::Pass;
        };
        let verdict = filter(&mut mad);
        PacketBuilder::build(frame, &packet.path, &packet.headers, &mad.0);
        verdict
    });
}

/// Collects the frames that a host sends.
fn record(host: &Host) -> Arc<Mutex<Vec<Vec<u8>>>> {
    let frames = Arc::new(Mutex::new(Vec::new()));
    let kept = frames.clone();
    host.card.set_filter(move |direction, frame| {
        kept.lock().unwrap().extend((direction == Direction::Transmit).then(|| frame.clone()));
        Verdict::Pass
    });
    frames
}
