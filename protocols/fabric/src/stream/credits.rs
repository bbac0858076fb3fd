//! Which messages may be sent, and when the peer must be told of more room.
//!
//! Every message uses up one of the peer's receives, and says how many its sender has posted.

use hcakit_wire::sdp::{Header, Kind};

/// Data leaves two credits, so that the stream can still be closed and credits returned.
pub const FOR_DATA: u32 = 3;
/// Closing leaves one.
pub const FOR_CLOSING: u32 = 2;
/// The last credit is only for a message that gives the peer more, so both ends never have none.
pub const FOR_UPDATE: u32 = 1;
/// An update earns its receiver one receive to tell of. If that were worth an update too, they
/// would answer each other for ever.
const LEAST_GAIN: u32 = 2;

#[derive(Debug)]
pub struct Credits {
    /// The numbers of the last messages in each direction.
    sent: u32,
    received: u32,
    /// How many more messages the peer has room for.
    available: u32,
    /// How many more it has been told that it may send.
    granted: u32,
    /// The receives that are posted here, and how many they are when nothing is unread.
    posted: u16,
    depth: u16,
}

impl Credits {
    pub fn new(own: u16, peers: u16) -> Self {
        let (available, granted) = (peers.into(), own.into());
        Self { sent: 0, received: 0, available, granted, posted: own, depth: own }
    }

    pub fn available(&self) -> u32 {
        self.available
    }

    /// Whether the peer should be told of the receives that have been posted since it last was.
    pub fn update_is_due(&self) -> bool {
        let gain = u32::from(self.posted).saturating_sub(self.granted);
        self.available >= FOR_UPDATE
            && gain >= LEAST_GAIN
            && (self.granted < FOR_DATA || gain >= u32::from(self.depth / 2))
    }

    /// The header of the next message.
    pub fn header(&self, kind: Kind, payload: usize) -> Header {
        Header::new(kind, payload, self.posted, self.sent.wrapping_add(1), self.received)
    }

    /// Counts the message with that header as sent.
    pub fn spend(&mut self) {
        self.sent = self.sent.wrapping_add(1);
        self.available = self.available.saturating_sub(1);
        self.granted = self.posted.into();
    }

    /// Counts a message from the peer, and gives how many of this end's it had yet to see, or says
    /// what is wrong with it.
    pub fn receive(&mut self, header: &Header) -> Result<u32, &'static str> {
        if header.sequence.get() != self.received.wrapping_add(1) {
            return Err("a message out of sequence");
        }
        let unseen = self.sent.wrapping_sub(header.acknowledged.get());
        self.available = u32::from(header.buffers.get())
            .checked_sub(unseen)
            .ok_or("credits that do not fit what it was sent")?;
        self.granted = self.granted.checked_sub(1).ok_or("a message without a credit")?;
        self.received = header.sequence.get();
        self.posted = self.posted.saturating_sub(1);
        Ok(unseen)
    }

    /// Counts a receive that has been posted again.
    pub fn reposted(&mut self) {
        self.posted += 1;
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    struct End {
        credits: Credits,
        arriving: VecDeque<Header>,
        unwritten: u32,
        unread: u32,
        reads: bool,
    }

    /// Has an end take one step of a kind, and says whether it could.
    fn step(end: &mut End, peer: &mut End, kind: u8) -> bool {
        let mut send = |credits: &mut Credits, payload| {
            peer.arriving.push_back(credits.header(Kind::DATA, payload));
            credits.spend();
        };
        match kind {
            0 if end.unwritten > 0 && end.credits.available() >= FOR_DATA => {
                end.unwritten -= 1;
                send(&mut end.credits, 1);
            }
            1 if end.credits.update_is_due() => send(&mut end.credits, 0),
            2 if end.reads && end.unread > 0 => {
                end.unread -= 1;
                end.credits.reposted();
            }
            3 if let Some(header) = end.arriving.pop_front() => {
                end.credits.receive(&header).unwrap();
                match header.len.get() as usize {
                    Header::BYTES => end.credits.reposted(),
                    _ => end.unread += 1,
                }
            }
            _ => return false,
        }
        true
    }

    #[test]
    fn in_any_order_a_reader_gets_all_and_then_the_ends_fall_silent() {
        for seed in 0..2000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let depths = [random.u16(4..10), random.u16(4..10)];
            let [mut a, mut b] = [0, 1].map(|end| {
                let (sent, received) = (u32::MAX - 9, u32::MAX - 9);
                End {
                    credits: Credits {
                        sent,
                        received,
                        ..Credits::new(depths[end], depths[1 - end])
                    },
                    arriving: VecDeque::new(),
                    unwritten: random.u32(..60),
                    unread: 0,
                    reads: end == 0 || random.bool(),
                }
            });
            let mut moves = [0, 1, 2, 3, 4, 5, 6, 7];
            let falls_silent = (0..10_000).any(|_| {
                random.shuffle(&mut moves);
                !moves.iter().any(|&kind| match kind {
                    ..4 => step(&mut a, &mut b, kind),
                    _ => step(&mut b, &mut a, kind - 4),
                })
            });
            assert!(falls_silent, "seed {seed}");
            assert_eq!(b.unwritten, 0, "seed {seed}");
            assert!(a.unwritten == 0 || !b.reads, "seed {seed}");
        }
    }
}
