//! The adapter's clock, as registers and completions show it.

use std::time::Duration;

use crate::Config;
use crate::firmware::Outcome;

/// The free-running counter's rate.
pub(crate) const KHZ: u32 = 156_250;

/// The free-running counter, which ticks every 6.4 ns.
#[inline]
pub(crate) fn ticks(now: Duration) -> u64 {
    now.as_secs().wrapping_mul(u64::from(KHZ) * 1000) + u64::from(now.subsec_nanos()) * 5 / 32
}

/// The real-time clock: seconds in the high half, and nanoseconds in the low.
#[inline]
pub(crate) fn real_time(now: Duration) -> u64 {
    now.as_secs() << 32 | u64::from(now.subsec_nanos())
}

/// Refuses a queue's `ts_format` unless it is the default or names the clock that there is.
pub(crate) fn check_format(config: &Config, ts_format: u8) -> Outcome {
    const FREE_RUNNING: u8 = 0;
    const DEFAULT: u8 = 1;
    const REAL_TIME: u8 = 2;
    let offered = if config.real_time_clock { REAL_TIME } else { FREE_RUNNING };
    let known = ts_format == DEFAULT || ts_format == offered;
    require!(known, BadParamErr, "timestamp format {ts_format} is not offered");
    Ok(())
}
