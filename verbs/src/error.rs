//! Failures of the control path. Posting has [`Refused`](crate::Refused), and completions have
//! [`Failure`](crate::Failure).

use std::fmt;
use std::time::Duration;

use crate::{Failure, Refused, Why};

/// A result whose error is an [`Error`].
pub type Result<T> = std::result::Result<T, Error>;

/// Why a call failed. Each message names the cause and the cure.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The PCI function could not be reached.
    #[error(transparent)]
    Host(#[from] hcakit_hal::Error),
    /// Memory could not be allocated or mapped.
    #[error(transparent)]
    Memory(#[from] hcakit_dma::Error),
    /// Firmware refused a command.
    #[error(
        "firmware refused {command} with status {status_name} ({status:#x}), \
         syndrome {syndrome:#x}: {advice}"
    )]
    Firmware {
        /// The vendor's name for the command.
        command: &'static str,
        /// The status code.
        status: u8,
        /// The vendor's name for the status.
        status_name: &'static str,
        /// The number by which the vendor finds the check that failed.
        syndrome: u32,
        /// What to do about it.
        advice: &'static str,
    },
    /// Something took too long.
    #[error("{what} did not happen within {after:?}; {cure}")]
    Timeout {
        /// What was awaited.
        what: String,
        /// How long it was given.
        after: Duration,
        /// What to do about it.
        cure: &'static str,
    },
    /// A peer refused a connection, or a question about a service.
    #[error("{peer} rejected the request with reason {reason}: {advice}")]
    Rejected {
        /// The peer.
        peer: Box<str>,
        /// The InfiniBand CM's code for the cause.
        reason: u16,
        /// What that means, and what to do about it.
        advice: &'static str,
        /// What the peer's application added, padded with zeros.
        private_data: Box<[u8]>,
    },
    /// The adapter has stopped for good.
    #[error("the adapter has failed: {0}; drop its objects and open it again")]
    Failed(String),
    /// A number is outside what the adapter allows.
    #[error("{what} is {requested}, but must be from {min} to {max}")]
    Limit {
        /// The option or argument.
        what: &'static str,
        /// The value given.
        requested: u64,
        /// The smallest allowed.
        min: u64,
        /// The largest allowed.
        max: u64,
    },
    /// A completion queue cannot take another queue.
    #[error(
        "the queue can have {needed} completions outstanding, but its completion queue has room \
         for {free} more; make that larger, or poll it so that dropped queues give their room back"
    )]
    NoRoom {
        /// The entries that the new queue needs.
        needed: u32,
        /// The entries that no queue has reserved.
        free: u32,
    },
    /// This adapter or port lacks a feature.
    #[error("this adapter does not support {0}")]
    Unsupported(String),
    /// The call makes no sense as it stands.
    #[error("{0}")]
    Invalid(String),
    /// A post was refused. Its payload has been dropped.
    #[error(transparent)]
    Refused(#[from] Why),
    /// A request failed. Its buffers have gone back to their pools.
    #[error(transparent)]
    Request(Box<Failure>),
}

impl Error {
    /// Checks that `requested` is within `min..=max`.
    #[inline]
    pub fn check(what: &'static str, requested: u64, min: u64, max: u64) -> Result<()> {
        if (min..=max).contains(&requested) {
            Ok(())
        } else {
            Err(Self::Limit { what, requested, min, max })
        }
    }
}

/// `unwrap` and a failing `main` print this, so it too is the message.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl<T> From<Refused<T>> for Error {
    fn from(refused: Refused<T>) -> Self {
        Self::Refused(refused.0)
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Self::Request(Box::new(failure))
    }
}
