//! What a driver did wrong.

use std::fmt;

/// How many violations a report spells out. Later ones are only counted.
const KEPT: usize = 100;

/// The verdict on a run.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    /// The first hundred things that the driver did and that hardware would not take.
    pub violations: Vec<String>,
    /// How many there were in all.
    pub violation_count: u64,
    /// How many pages of host memory the firmware still holds.
    pub firmware_pages: usize,
    /// How many pages it held when it was reset, over all resets. An orderly close leaves none.
    pub pages_at_reset: usize,
}

impl Report {
    /// Whether there was no violation and every firmware page was handed back.
    pub fn is_clean(&self) -> bool {
        self.violation_count == 0 && self.firmware_pages == 0 && self.pages_at_reset == 0
    }

    pub(crate) fn record(&mut self, violation: impl fmt::Display) {
        self.violation_count += 1;
        if self.violations.len() < KEPT {
            tracing::warn!("model violation: {violation}");
            self.violations.push(violation.to_string());
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { violations, violation_count, firmware_pages, pages_at_reset } = self;
        let pages = firmware_pages + pages_at_reset;
        write!(f, "{violation_count} violations, {pages} firmware pages not handed back")?;
        violations.iter().try_for_each(|violation| write!(f, "\n  {violation}"))
    }
}
