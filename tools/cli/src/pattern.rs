//! The bytes of verified messages.
//!
//! Every message is a window on one repeating stream, so a sender fills its memory once. No byte is
//! zero, and windows that follow each other differ in every byte, so neither fresh memory nor the
//! message before can pass for a message.

use std::sync::LazyLock;

use anyhow::{Result, bail};
use hcakit::Region;

/// How far each window is from the one before.
const STEP: usize = 64;
/// Twice a prime: even, for the alternating bit, and with no packet size a multiple of the period.
const WINDOWS: usize = 2 * 257;
/// The length after which the stream repeats.
pub const PERIOD: usize = STEP * WINDOWS;

/// Two periods, so that one period from any start is contiguous.
static STREAM: LazyLock<Vec<u8>> = LazyLock::new(|| {
    // Both ends of a test must agree, so this relies on no library's generator.
    let mut state = 1_u64;
    let period = (0..PERIOD).map(|position| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        ((state >> 56) as u8).max(2) & !1 | (position / STEP % 2) as u8
    });
    period.collect::<Vec<_>>().repeat(2)
});

/// The contents of one message.
#[derive(Clone, Copy, Debug)]
pub struct Pattern {
    start: usize,
}

impl Pattern {
    #[inline]
    pub fn nth(index: u64) -> Self {
        Self { start: (index % WINDOWS as u64) as usize * STEP }
    }

    /// Where it starts in a region that has been [`fill`]ed. It is below [`PERIOD`].
    #[inline]
    pub fn start(self) -> usize {
        self.start
    }

    /// Its first `len` bytes, up to a [`PERIOD`].
    #[inline]
    pub fn bytes(self, len: usize) -> &'static [u8] {
        &STREAM[self.start..self.start + len]
    }

    /// Compares `len` bytes of a region with it, and names the first that differs.
    pub fn check(self, region: &Region, at: usize, len: usize) -> Result<()> {
        let mut copy = vec![0; len.min(PERIOD)];
        for offset in (0..len).step_by(PERIOD) {
            let copy = &mut copy[..PERIOD.min(len - offset)];
            region.read(at + offset, copy)?;
            self.compare(offset, copy)?;
        }
        Ok(())
    }

    /// Compares up to a period of a message, from `offset`, which is a multiple of the period.
    pub fn compare(self, offset: usize, found: &[u8]) -> Result<()> {
        let expected = self.bytes(found.len());
        if found != expected {
            let same = found.iter().zip(expected).take_while(|(a, b)| a == b).count();
            let (offset, found, expected) = (offset + same, found[same], expected[same]);
            bail!("the byte at offset {offset} is {found:#04x} instead of {expected:#04x}");
        }
        Ok(())
    }
}

/// Writes the stream over a whole region.
pub fn fill(region: &Region) -> Result<()> {
    for offset in (0..region.len()).step_by(PERIOD) {
        region.write(offset, &STREAM[..PERIOD.min(region.len() - offset)])?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use hcakit::Access;

    use super::*;

    #[test]
    fn no_byte_passes_for_fresh_memory_or_for_the_message_before() {
        let bytes = |index| Pattern::nth(index).bytes(PERIOD);
        assert!(bytes(0).iter().zip(bytes(1)).all(|(&old, &new)| old != 0 && old != new));
    }

    #[test]
    fn a_wrong_byte_is_found_at_any_offset() -> Result<()> {
        let region = hcakit::open("emu:mlx5")?.domain()?.region(4 * PERIOD, Access::LOCAL)?;
        let (pattern, len) = (Pattern::nth(300), 2 * PERIOD + 5);
        for offset in [0, 1, PERIOD - 1, PERIOD, len - 1] {
            fill(&region)?;
            pattern.check(&region, pattern.start(), len)?;
            region.write(pattern.start() + offset, &[0])?;
            let error = pattern.check(&region, pattern.start(), len).unwrap_err().to_string();
            assert!(error.contains(&format!("offset {offset} is 0x00")), "{error}");
        }
        Ok(())
    }
}
