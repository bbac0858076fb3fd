//! The two 5-bit timer codes of a reliable connection.

use std::fmt;
use std::time::Duration;

use super::{integer, parse_with};

/// How long a sender waits after "receiver not ready" before it tries again.
///
/// Codes 1 to 31 rise from 10 µs to 491.52 ms. Code 0 is the longest of all, 655.36 ms.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RnrTimer(u8);

parse_with!(RnrTimer, "an RNR timer: give a time such as 640us, or a code from 0 to 31", |text| {
    match integer(text) {
        Some(code) => RnrTimer::from_code(code),
        None => humantime::parse_duration(text).ok().map(RnrTimer::from_duration),
    }
});

impl RnrTimer {
    /// The shortest code that waits at least this long, or else the longest there is.
    pub fn from_duration(wait: Duration) -> Self {
        (1..32).map(Self).find(|timer| timer.duration() >= wait).unwrap_or(Self(0))
    }

    /// The wait.
    pub const fn duration(self) -> Duration {
        // From code 2 on, the steps are alternately x1.5 and x4/3.
        let tens_of_micros = match self.0 {
            0 => 1 << 16,
            1 => 1,
            code => (2 + code as u64 % 2) << (code / 2 - 1),
        };
        Duration::from_micros(10 * tens_of_micros)
    }
}

impl Default for RnrTimer {
    /// 640 µs.
    fn default() -> Self {
        Self(12)
    }
}

impl fmt::Display for RnrTimer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.duration(), f)
    }
}

/// How long a sender waits for an acknowledgement: 4.096 µs times two to the power of the code.
///
/// Code 0 waits for ever.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct AckTimeout(u8);

parse_with!(
    AckTimeout,
    "an ACK timeout: give a time such as 67ms, \"never\", or a code from 0 to 31",
    |text| {
        match (text, integer(text)) {
            ("never" | "infinite" | "none", _) => Some(AckTimeout::NEVER),
            (_, Some(code)) => AckTimeout::from_code(code),
            _ => humantime::parse_duration(text).ok().map(AckTimeout::from_duration),
        }
    }
);

impl AckTimeout {
    /// Waits for ever.
    pub const NEVER: Self = Self(0);

    /// The shortest code that waits at least this long, or else the longest finite one.
    pub fn from_duration(wait: Duration) -> Self {
        (1..31).map(Self).find(|timeout| timeout.duration() >= Some(wait)).unwrap_or(Self(31))
    }

    /// The wait, or `None` for ever.
    #[inline]
    pub const fn duration(self) -> Option<Duration> {
        if self.0 == 0 { None } else { Some(Duration::from_nanos(4096 << self.0)) }
    }
}

impl Default for AckTimeout {
    /// About 67 ms.
    fn default() -> Self {
        Self(14)
    }
}

impl fmt::Display for AckTimeout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.duration() {
            Some(wait) => fmt::Debug::fmt(&wait, f),
            None => f.pad("never"),
        }
    }
}

macro_rules! code_of_5_bits {
    ($($type:ty),*) => {$(
        impl $type {
            /// `None` if the code is above 31.
            pub const fn from_code(code: u8) -> Option<Self> {
                if code < 32 { Some(Self(code)) } else { None }
            }

            /// Keeps the low 5 bits of a code.
            pub const fn wrapping(code: u8) -> Self {
                Self(code & 31)
            }

            /// The code, 0 to 31.
            pub const fn code(self) -> u8 {
                self.0
            }
        }
    )*};
}

code_of_5_bits!(RnrTimer, AckTimeout);
