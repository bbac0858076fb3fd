//! What can go wrong in setting up an emulated fabric.

use std::io;
use std::path::PathBuf;

use crate::LinkType;

/// A result whose error is an [`Error`].
pub type Result<T> = std::result::Result<T, Error>;

/// A failure to set up emulation. Each message names the cause and the cure.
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
    /// A link option is not a fraction.
    #[error("{option}={value} is not a fraction; give a number from 0 to 1, such as 0.01")]
    NotAFraction {
        /// The option's name.
        option: &'static str,
        /// What it was set to.
        value: f64,
    },
    /// Nothing answers at the socket that a link was to go to.
    #[error("cannot reach a wire at {path:?}: {cause}; start what listens there first")]
    NoWire {
        /// The socket.
        path: PathBuf,
        /// The kernel's answer.
        cause: io::Error,
    },
    /// Another program listens at a socket.
    #[error("another program is serving {0:?}; stop it, or choose another path")]
    SocketInUse(PathBuf),
    /// Something other than a socket has the path of one.
    #[error("{0:?} exists and is not a socket; move it away, or choose another path")]
    NotASocket(PathBuf),
    /// Links of two types were to be captured in one file.
    #[error("{0:?} already captures another type of link; give each type a file of its own")]
    MixedCapture(PathBuf),
    /// The fabric has no switch for a port.
    #[error("the fabric has no {0} switch; add one before its ports")]
    NoSwitch(LinkType),
    /// An adapter has a driver already.
    #[error("the emulated adapter is already open; close it first, or plug in another")]
    AlreadyOpen,
}

impl Error {
    /// An [`Error::Os`].
    pub fn os(action: impl Into<String>, cause: impl Into<io::Error>) -> Self {
        Self::Os { action: action.into(), cause: cause.into() }
    }
}
