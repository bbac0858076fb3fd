//! Port counters, and the performance management agent that shows them.

use std::ops::Index;

use super::attribute::{class_port_info, port_counters as short, port_counters_extended as long};
use super::{Agent, Field, Mad, Method, Status};
use crate::Lid;

/// One thing that a port counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PortCounter {
    /// Times that the link went down.
    LinkDowned,
    /// Damaged packets received.
    ReceiveErrors,
    /// Packets that a switch had no way for.
    RelayErrors,
    /// Packets not sent because of the port's state.
    TransmitDiscards,
    /// Subnet management packets that nothing took.
    Vl15Dropped,
    /// Data sent, in 4-byte words whatever the link's width.
    TransmitWords,
    /// Data received, in 4-byte words.
    ReceiveWords,
    /// Packets sent.
    TransmitPackets,
    /// Packets received.
    ReceivePackets,
    /// Unicast packets sent.
    TransmitUnicast,
    /// Unicast packets received.
    ReceiveUnicast,
    /// Multicast packets sent.
    TransmitMulticast,
    /// Multicast packets received.
    ReceiveMulticast,
}

use PortCounter::*;

/// A value for every [`PortCounter`].
#[derive(Clone, Debug, Default)]
pub struct PortCounters([u64; ReceiveMulticast as usize + 1]);

impl PortCounters {
    /// Adds to one of them.
    #[inline]
    pub fn add(&mut self, counter: PortCounter, amount: u64) {
        self.0[counter as usize] = self[counter].wrapping_add(amount);
    }

    /// Counts a packet that has been sent.
    #[inline]
    pub fn sent(&mut self, destination: Lid, frame: &[u8]) {
        self.add(TransmitWords, frame.len() as u64 / 4);
        self.add(TransmitPackets, 1);
        self.add(if destination.is_multicast() { TransmitMulticast } else { TransmitUnicast }, 1);
    }

    /// Counts a packet that has been received.
    #[inline]
    pub fn received(&mut self, destination: Lid, frame: &[u8]) {
        self.add(ReceiveWords, frame.len() as u64 / 4);
        self.add(ReceivePackets, 1);
        self.add(if destination.is_multicast() { ReceiveMulticast } else { ReceiveUnicast }, 1);
    }
}

impl Index<PortCounter> for PortCounters {
    type Output = u64;

    fn index(&self, counter: PortCounter) -> &u64 {
        &self.0[counter as usize]
    }
}

/// Each counter's field, and the bit that selects it for clearing.
type Layout = &'static [(PortCounter, Field, u8)];

const SHORT: Layout = &[
    (LinkDowned, short::LINK_DOWNED_COUNTER, 2),
    (ReceiveErrors, short::PORT_RCV_ERRORS, 3),
    (RelayErrors, short::PORT_RCV_SWITCH_RELAY_ERRORS, 5),
    (TransmitDiscards, short::PORT_XMIT_DISCARDS, 6),
    (Vl15Dropped, short::VL15_DROPPED, 11),
    (TransmitWords, short::PORT_XMIT_DATA, 12),
    (ReceiveWords, short::PORT_RCV_DATA, 13),
    (TransmitPackets, short::PORT_XMIT_PKTS, 14),
    (ReceivePackets, short::PORT_RCV_PKTS, 15),
];

const LONG: Layout = &[
    (TransmitWords, long::PORT_XMIT_DATA, 0),
    (ReceiveWords, long::PORT_RCV_DATA, 1),
    (TransmitPackets, long::PORT_XMIT_PKTS, 2),
    (ReceivePackets, long::PORT_RCV_PKTS, 3),
    (TransmitUnicast, long::PORT_UNICAST_XMIT_PKTS, 4),
    (ReceiveUnicast, long::PORT_UNICAST_RCV_PKTS, 5),
    (TransmitMulticast, long::PORT_MULTICAST_XMIT_PKTS, 6),
    (ReceiveMulticast, long::PORT_MULTICAST_RCV_PKTS, 7),
];

const HAS_EXTENDED_COUNTERS: u16 = 1 << 9;

impl Agent {
    pub(super) fn performance(
        &mut self,
        request: &Mad,
        arrival: u8,
        answer: &mut [u8],
    ) -> Result<(), Status> {
        let clears = request.method() == Method::SET;
        let layout = match request.get(Mad::ATTRIBUTE) as u16 {
            class_port_info::ID if !clears => {
                class_port_info::BASE_VERSION.set(answer, 1_u8);
                class_port_info::CLASS_VERSION.set(answer, 1_u8);
                class_port_info::CAPABILITY_MASK.set(answer, HAS_EXTENDED_COUNTERS);
                class_port_info::RESP_TIME_VALUE.set(answer, 18_u8);
                return Ok(());
            }
            short::ID => SHORT,
            long::ID => LONG,
            _ => return Err(Status::Unsupported),
        };
        let [number, selected] = [short::PORT_SELECT, short::COUNTER_SELECT].map(|field| {
            field.set(answer, field.get(request.data()));
            field.get(answer)
        });
        let number = if number == 0 { self.end_port_number(arrival) } else { number as u8 };
        let counters = &mut self.port_mut(number).ok_or(Status::InvalidValue)?.counters;
        for &(counter, field, bit) in layout {
            if clears && selected >> bit & 1 != 0 {
                counters.0[counter as usize] = 0;
            }
            field.set(answer, counters[counter].min(field.max()));
        }
        Ok(())
    }
}
