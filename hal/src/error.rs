//! What can go wrong between a driver and its PCI function.

use std::io;

/// A result whose error is an [`Error`].
pub type Result<T> = std::result::Result<T, Error>;

/// A failure to reach a PCI function. Each message names the cause and the cure.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A system call failed for a reason that has no better explanation.
    #[error("cannot {action}: {cause}")]
    Os {
        /// What was being done, to follow "cannot".
        action: String,
        /// The kernel's answer.
        cause: io::Error,
    },
    /// A driver asked for registers that the function does not have.
    #[error("BAR {bar} has no registers at {offset:#x}..+{len:#x}; is this a supported adapter?")]
    NoSuchRegisters {
        /// The BAR's index.
        bar: u8,
        /// Where the registers were to start.
        offset: u64,
        /// Their length in bytes.
        len: usize,
    },
}

impl Error {
    /// An [`Error::Os`].
    pub fn os(action: impl Into<String>, cause: impl Into<io::Error>) -> Self {
        Self::Os { action: action.into(), cause: cause.into() }
    }
}
