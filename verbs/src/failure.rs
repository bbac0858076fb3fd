//! A request that failed, and why.

use std::fmt;

use crate::{Path, Qpn};

/// A request that failed. Its queue pair is in the error state, and flushes what follows, unless it
/// was the receive of an Ethernet frame that was too long.
#[derive(Clone, PartialEq, Eq)]
pub struct Failure {
    /// The queue pair.
    pub qp: Qpn,
    /// The request's tag.
    pub tag: u64,
    /// What the request was.
    pub work: Work,
    /// What went wrong.
    pub cause: Cause,
    /// The vendor's more exact code, or 0.
    pub vendor_syndrome: u8,
    /// The path that the queue pair was connected by.
    pub path: Option<Path>,
    /// For a flushed request, the failure that came first, if there was one.
    pub after: Option<Cause>,
}

/// The kinds of request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Work {
    /// A send.
    Send,
    /// A write.
    Write,
    /// A read.
    Read,
    /// A compare-and-swap or a fetch-and-add.
    Atomic,
    /// Binding or invalidating a key.
    Key,
    /// A receive.
    Receive,
    /// Any other request of a send queue, or one that the adapter never reported on.
    Other,
}

/// Why a request failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Cause {
    /// The queue pair had failed or was dropped before the request's turn.
    #[error("flushed, as the queue pair had stopped")]
    Flushed,
    /// The adapter failed, and has been reset.
    #[error("the adapter failed; its fatal event says why")]
    AdapterFailed,
    /// A local length error.
    #[error("the message is longer than the receive buffer or the transport allows")]
    LocalLength,
    /// A local operation error.
    #[error("the queue pair's transport does not have this operation")]
    LocalOperation,
    /// A local protection error.
    #[error("the local memory is not registered in the queue pair's domain, or is read-only")]
    LocalProtection,
    /// A local access error.
    #[error("the peer's write with immediate data named memory that it may not write")]
    LocalAccess,
    /// A memory window or fast registration failed.
    #[error("the key could not be bound or invalidated; a valid key must be invalidated first")]
    KeyOperation,
    /// An unexpected response.
    #[error("the peer's answer made no sense; check that both ends use one MTU")]
    BadResponse,
    /// The peer answered with an invalid-request NAK.
    #[error(
        "the peer refused the request: its receive buffer is too short, the MTUs or read depths \
         differ, an atomic is misaligned, or its queue pair does not allow the operation"
    )]
    RemoteInvalidRequest,
    /// The peer answered with a remote-access NAK.
    #[error("the peer denied access; check the key, the bounds and the region's access")]
    RemoteAccess,
    /// The peer answered with a remote-operation NAK.
    #[error("the peer could not carry the request out; look at its own failures")]
    RemoteOperation,
    /// The transport's retries ran out.
    #[error(
        "the peer did not answer: it is down or not connected yet, or the address, VLAN or MTU \
         does not suit the network"
    )]
    RetriesExceeded,
    /// The receiver-not-ready retries ran out.
    #[error("the peer posted no receive in time; post earlier, or allow more RNR retries")]
    ReceiverNotReady,
    /// The peer gave up in mid-message.
    #[error("the peer gave up in the middle of the message")]
    RemoteAborted,
    /// A code that this driver does not know.
    #[error("unknown syndrome {0:#x}")]
    Unknown(u8),
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let work = match self.work {
            Work::Send => "send",
            Work::Write => "write",
            Work::Read => "read",
            Work::Atomic => "atomic",
            Work::Key => "change of a key",
            Work::Receive => "receive",
            Work::Other => "request",
        };
        write!(f, "{work} with tag {} on QP {}", self.tag, self.qp)?;
        if let Some(Path { qp, route, mtu, .. }) = &self.path {
            write!(f, " (peer QP {qp} at {}, MTU {mtu})", route.peer)?;
        }
        write!(f, " failed: {}", self.cause)?;
        if self.vendor_syndrome != 0 {
            write!(f, " (vendor syndrome {:#x})", self.vendor_syndrome)?;
        }
        self.after.map_or(Ok(()), |first| write!(f, "; the first failure was: {first}"))
    }
}

/// `unwrap` and a failing `main` print this, so it too is the message.
impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Failure {}
