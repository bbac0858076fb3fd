//! The kinds of traffic, and the operations of each. The peer knows both by these names.

use clap::ValueEnum;
use hcakit::DATAGRAM_HEADER;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Kind {
    /// Sends, writes and reads on a reliable connection
    Rc,
    /// Sends and writes on an unreliable connection, with and without immediate data
    Uc,
    /// Datagrams
    Ud,
    /// Datagrams to a group that the other end has joined
    Multicast,
    /// Sends on two reliable connections, into a shared receive queue
    Srq,
    /// Compare-and-swap and fetch-and-add
    Atomic,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Send,
    SendImmediate,
    Write,
    WriteImmediate,
    Read,
    /// Expects the other end's pattern in its word, and puts this end's there.
    CompareSwap,
    /// Adds this end's pattern to that word.
    FetchAdd,
}

impl Kind {
    /// One round. Operations take turns on the queue pairs.
    pub fn operations(self) -> &'static [Operation] {
        use Operation::*;
        match self {
            Self::Rc => &[Send, Write, Read],
            // Nothing acknowledges the plain write, so the messages after it show that it is done.
            Self::Uc => &[Write, WriteImmediate, Send, SendImmediate],
            Self::Ud | Self::Multicast => &[Send, SendImmediate],
            Self::Srq => &[Send, SendImmediate, SendImmediate, Send],
            // The second swap finds another value than it expects.
            Self::Atomic => &[CompareSwap, FetchAdd, CompareSwap],
        }
    }

    pub fn is_datagram(self) -> bool {
        matches!(self, Self::Ud | Self::Multicast)
    }

    /// The bytes before a message in its receive.
    pub fn header(self) -> usize {
        if self.is_datagram() { DATAGRAM_HEADER } else { 0 }
    }
}

impl Operation {
    pub fn has_immediate(self) -> bool {
        matches!(self, Self::SendImmediate | Self::WriteImmediate)
    }

    pub fn takes_a_receive(self) -> bool {
        self == Self::Send || self.has_immediate()
    }
}
