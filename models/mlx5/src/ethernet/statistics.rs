//! The counters of the port and of the virtual port.
//!
//! The link has no bit errors and sends no pause frames, so the counters of those stay at zero.

use std::iter::Sum;
use std::ops::Add;

use hcakit_layouts::Layout;
use hcakit_layouts::mlx5::ethernet::{
    Eth2819CntrsGrpDataLayout, Eth2863CntrsGrpDataLayout, Eth8023CntrsGrpDataLayout,
    EthPerPrioGrpDataLayout, PhysLayerCntrs, PpcntReg, QueryVportCounterIn, QueryVportCounterOut,
    TrafficCounter,
};
use hcakit_model_core::Direction::{self, Receive, Transmit};
use hcakit_wire::MacAddr;
use hcakit_wire::net::ether_type;

use super::headers::{ADDRESSES, UNTAGGED, destination, word};
use crate::firmware::{Command, Outcome};
use crate::port::{REGISTER_DATA, own_port};

/// The port counts the frame check sequence, and the virtual port does not.
const CHECK_SEQUENCE: usize = 4;
/// The longest frame in each range of the size histogram.
const SIZES: [usize; 10] = [64, 127, 255, 511, 1023, 1518, 2047, 4095, 8191, 10_239];

/// Which kind of queue a frame is from or for.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Class {
    Plain,
    Roce,
}

#[derive(Clone, Copy, Debug, Default)]
struct Tally {
    frames: u64,
    bytes: u64,
}

impl Add for Tally {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        Self { frames: self.frames + other.frames, bytes: self.bytes + other.bytes }
    }
}

impl Sum for Tally {
    fn sum<I: Iterator<Item = Self>>(tallies: I) -> Self {
        tallies.fold(Self::default(), Add::add)
    }
}

impl Tally {
    #[inline]
    fn count(&mut self, len: usize) {
        *self = *self + Self { frames: 1, bytes: len as u64 };
    }

    fn layout(self) -> TrafficCounter {
        TrafficCounter::ZERO.with_packets(self.frames).with_octets(self.bytes)
    }
}

/// Unicast, multicast and broadcast.
type ByAddress = [Tally; 3];

#[inline]
fn address_kind(frame: &[u8]) -> usize {
    let address = destination(frame);
    usize::from(address.is_multicast()) + usize::from(address == MacAddr::BROADCAST)
}

/// Each outer array is by direction.
#[derive(Debug, Default)]
pub(crate) struct Statistics {
    vport: [[ByAddress; 2]; 2],
    port: [ByAddress; 2],
    priorities: [[Tally; 8]; 2],
    received_sizes: [u64; SIZES.len()],
    pub(super) too_long: [u64; 2],
    pub(crate) link_downs: u32,
}

/// A layout with 64-bit counters, each of which is two fields.
macro_rules! counters {
    ($layout:ident { $($counter:ident: $value:expr),+ $(,)? }) => {
        pastey::paste! {
            $layout::ZERO $(
                .[<with_ $counter _high>](($value >> 32) as u32).[<with_ $counter _low>]($value as u32)
            )+.0
        }
    };
}

impl Statistics {
    /// Counts a frame at the virtual port, and at the port too if it is `on_link`.
    #[inline]
    pub(crate) fn count(
        &mut self,
        direction: Direction,
        class: Class,
        frame: &[u8],
        on_link: bool,
    ) {
        self.count_at_vport(direction, class, frame);
        if on_link {
            self.count_at_port(direction, frame);
        }
    }

    #[inline]
    pub(super) fn count_at_vport(&mut self, direction: Direction, class: Class, frame: &[u8]) {
        self.vport[direction as usize][class as usize][address_kind(frame)].count(frame.len());
    }

    #[inline]
    pub(super) fn count_at_port(&mut self, direction: Direction, frame: &[u8]) {
        let len = frame.len() + CHECK_SEQUENCE;
        let tagged = word(frame, ADDRESSES) == ether_type::VLAN;
        let priority = if tagged { word(frame, UNTAGGED) >> 13 } else { 0 };
        self.port[direction as usize][address_kind(frame)].count(len);
        self.priorities[direction as usize][usize::from(priority)].count(len);
        if direction == Receive
            && let Some(range) = SIZES.iter().position(|longest| len <= *longest)
        {
            self.received_sizes[range] += 1;
        }
    }

    pub(super) fn query_vport(&mut self, command: &mut Command<'_>) -> Outcome {
        let input: QueryVportCounterIn = command.input()?;
        supported!(input => opcode, port_num, clear);
        require!(input.port_num() <= 1, BadParamErr, "there is only one port");
        let [[sent, sent_roce], [received, received_roce]] = self.vport;
        let counters = QueryVportCounterOut::ZERO
            .with_received_eth_unicast(received[0].layout())
            .with_received_eth_multicast(received[1].layout())
            .with_received_eth_broadcast(received[2].layout())
            .with_transmitted_eth_unicast(sent[0].layout())
            .with_transmitted_eth_multicast(sent[1].layout())
            .with_transmitted_eth_broadcast(sent[2].layout())
            .with_received_ib_unicast(received_roce[0].layout())
            .with_received_ib_multicast((received_roce[1] + received_roce[2]).layout())
            .with_transmitted_ib_unicast(sent_roce[0].layout())
            .with_transmitted_ib_multicast((sent_roce[1] + sent_roce[2]).layout());
        if input.clear() {
            self.vport = Default::default();
        }
        command.reply(counters)
    }

    /// Reads the `PPCNT` register.
    pub(super) fn query_port(&self, command: &mut Command<'_>, write: bool) -> Outcome {
        const IEEE_802_3: u8 = 0x0;
        const RFC_2863: u8 = 0x1;
        const RFC_2819: u8 = 0x2;
        const BY_PRIORITY: u8 = 0x10;
        const PHYSICAL: u8 = 0x12;
        let input: PpcntReg = command.input_at(REGISTER_DATA)?;
        supported!(input => local_port, grp, prio_tc);
        own_port(input.local_port())?;
        require!(!write, BadParamErr, "the port's counters cannot be written");
        let (group, priority) = (input.grp(), usize::from(input.prio_tc()));
        let [sent, received] = self.port;
        let [all_sent, all_received] = self.port.map(|kinds| kinds.into_iter().sum::<Tally>());
        let (too_long, sizes) = (self.too_long[Receive as usize], self.received_sizes);
        let counters = match group {
            IEEE_802_3 => counters!(Eth8023CntrsGrpDataLayout {
                a_frames_transmitted_ok: all_sent.frames,
                a_frames_received_ok: all_received.frames,
                a_octets_transmitted_ok: all_sent.bytes,
                a_octets_received_ok: all_received.bytes,
                a_multicast_frames_xmitted_ok: sent[1].frames,
                a_broadcast_frames_xmitted_ok: sent[2].frames,
                a_multicast_frames_received_ok: received[1].frames,
                a_broadcast_frames_received_ok: received[2].frames,
                a_frame_too_long_errors: too_long,
            }),
            RFC_2863 => counters!(Eth2863CntrsGrpDataLayout {
                if_in_octets: all_received.bytes,
                if_in_ucast_pkts: received[0].frames,
                if_in_multicast_pkts: received[1].frames,
                if_in_broadcast_pkts: received[2].frames,
                if_in_errors: too_long,
                if_out_octets: all_sent.bytes,
                if_out_ucast_pkts: sent[0].frames,
                if_out_multicast_pkts: sent[1].frames,
                if_out_broadcast_pkts: sent[2].frames,
                if_out_discards: self.too_long[Transmit as usize],
            }),
            RFC_2819 => counters!(Eth2819CntrsGrpDataLayout {
                ether_stats_octets: all_received.bytes,
                ether_stats_pkts: all_received.frames,
                ether_stats_multicast_pkts: received[1].frames,
                ether_stats_broadcast_pkts: received[2].frames,
                ether_stats_oversize_pkts: too_long,
                ether_stats_pkts64octets: sizes[0],
                ether_stats_pkts65to127octets: sizes[1],
                ether_stats_pkts128to255octets: sizes[2],
                ether_stats_pkts256to511octets: sizes[3],
                ether_stats_pkts512to1023octets: sizes[4],
                ether_stats_pkts1024to1518octets: sizes[5],
                ether_stats_pkts1519to2047octets: sizes[6],
                ether_stats_pkts2048to4095octets: sizes[7],
                ether_stats_pkts4096to8191octets: sizes[8],
                ether_stats_pkts8192to10239octets: sizes[9],
            }),
            BY_PRIORITY => {
                require!(priority < 8, BadParamErr, "there is no priority {priority}");
                let [sent, received] = self.priorities.map(|priorities| priorities[priority]);
                counters!(EthPerPrioGrpDataLayout {
                    rx_octets: received.bytes,
                    rx_frames: received.frames,
                    tx_octets: sent.bytes,
                    tx_frames: sent.frames,
                })
            }
            _ => {
                require!(group == PHYSICAL, BadParamErr, "counter group {group:#x} is not offered");
                PhysLayerCntrs::ZERO.with_link_down_events(self.link_downs).0
            }
        };
        command.reply_at(REGISTER_DATA, input.with_counter_set(counters).bytes())
    }
}
