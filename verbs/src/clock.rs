//! An adapter's timestamps as system time.

use std::time::{Duration, SystemTime};

use crate::driver::Device;
use crate::{Error, Result, Ticks};

/// An interrupt can stretch one reading, but hardly this many.
const READINGS: usize = 5;
const NANOS_PER_SECOND: i128 = 1_000_000_000;

/// One reading of an adapter's clock against the system's, which converts [`Ticks`] with no further
/// call to either.
///
/// The two clocks drift apart, by up to some tens of microseconds a second, so take a new one from
/// [`Adapter::clock`](crate::Adapter::clock) as often as that matters.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    ticks: Ticks,
    time: SystemTime,
    uncertainty: Duration,
    khz: u32,
}

impl Clock {
    pub(crate) fn read(device: &dyn Device) -> Result<Self> {
        let info = device.info();
        if !info.features.timestamps {
            return Err(Error::Unsupported("timestamps".into()));
        }
        let read = || {
            let (before, ticks) = (SystemTime::now(), device.read_clock()?);
            // A system clock that was set back in between makes this the worst reading.
            let uncertainty = before.elapsed().unwrap_or(Duration::from_secs(1)) / 2;
            Result::Ok(Self { ticks, time: before + uncertainty, uncertainty, khz: info.clock_khz })
        };
        (1..READINGS).try_fold(read()?, |best, _| {
            Ok(std::cmp::min_by_key(best, read()?, |clock| clock.uncertainty))
        })
    }

    /// What the adapter's clock showed at this reading.
    pub fn ticks(&self) -> Ticks {
        self.ticks
    }

    /// How far the two clocks' readings may be apart: half a round trip to the adapter.
    pub fn uncertainty(&self) -> Duration {
        self.uncertainty
    }

    /// When the adapter's clock showed `ticks`, before this reading or after it.
    pub fn time(&self, ticks: Ticks) -> SystemTime {
        let ahead = self.time.checked_add(self.between(self.ticks, ticks));
        ahead
            .and_then(|time| time.checked_sub(self.between(ticks, self.ticks)))
            .unwrap_or(self.time)
    }

    /// The time from one timestamp to another, or zero if `later` is the earlier.
    pub fn between(&self, earlier: Ticks, later: Ticks) -> Duration {
        let nanos = match self.khz {
            0 => real_time(later) - real_time(earlier),
            khz => i128::from(later.0.wrapping_sub(earlier.0) as i64) * 1_000_000 / i128::from(khz),
        };
        Duration::from_nanos(nanos.clamp(0, u64::MAX.into()) as u64)
    }
}

fn real_time(ticks: Ticks) -> i128 {
    i128::from(ticks.0 >> 32) * NANOS_PER_SECOND + i128::from(ticks.0 as u32)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ticks_convert_on_both_sides_of_a_wrap_or_a_whole_second() {
        let (time, step) = (SystemTime::now(), Duration::from_nanos(64));
        let second = 7 << 32;
        for (khz, [before, at, after]) in [
            (156_250, [u64::MAX - 12, u64::MAX - 2, 7]),
            (0, [second - (1 << 32) + 999_999_940, second + 4, second + 68]),
        ] {
            let clock = Clock { ticks: Ticks(at), time, uncertainty: Duration::ZERO, khz };
            assert_eq!(clock.time(Ticks(before)), time - step);
            assert_eq!(clock.time(Ticks(after)), time + step);
            assert_eq!(clock.between(Ticks(before), Ticks(after)), 2 * step);
            assert_eq!(clock.between(Ticks(after), Ticks(before)), Duration::ZERO);
        }
    }
}
