//! What the engine counts, under the names that Linux gives mlx5's queue counters.

use std::ops::Index;

macro_rules! counters {
    ($($(#[$doc:meta])* $variant:ident = $name:literal,)*) => {
        /// One thing that is counted.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Counter {
            $($(#[$doc])* $variant,)*
        }

        impl Counter {
            /// Every counter.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The name that `rdma statistic` shows.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

counters! {
    /// RDMA write requests received.
    RxWriteRequests = "rx_write_requests",
    /// RDMA read requests received.
    RxReadRequests = "rx_read_requests",
    /// Atomic requests received.
    RxAtomicRequests = "rx_atomic_requests",
    /// Packets dropped because no receive was posted.
    OutOfBuffer = "out_of_buffer",
    /// Gaps in the sequence of received requests.
    OutOfSequence = "out_of_sequence",
    /// Request packets received again.
    DuplicateRequest = "duplicate_request",
    /// RNR NAKs received.
    RnrNakRetryErr = "rnr_nak_retry_err",
    /// Sequence error NAKs received.
    PacketSeqErr = "packet_seq_err",
    /// Responses that showed an earlier read or atomic response to be lost.
    ImpliedNakSeqErr = "implied_nak_seq_err",
    /// Expiries of the ACK timer.
    LocalAckTimeoutErr = "local_ack_timeout_err",
    /// Messages too long for their receive buffer.
    RespLocalLengthError = "resp_local_length_error",
    /// Receives completed in error, flushes included.
    RespCqeError = "resp_cqe_error",
    /// Receives flushed.
    RespCqeFlushError = "resp_cqe_flush_error",
    /// Received requests that a key refused.
    RespRemoteAccessErrors = "resp_remote_access_errors",
    /// Send queue entries completed in error, flushes included.
    ReqCqeError = "req_cqe_error",
    /// Send queue entries flushed.
    ReqCqeFlushError = "req_cqe_flush_error",
    /// Requests that the responder found invalid.
    ReqRemoteInvalidRequest = "req_remote_invalid_request",
    /// Requests that the responder's key refused.
    ReqRemoteAccessErrors = "req_remote_access_errors",
    /// Requests that ran out of retries.
    ReqTransportRetriesExceeded = "req_transport_retries_exceeded",
    /// Requests that ran out of RNR retries.
    ReqRnrRetriesExceeded = "req_rnr_retries_exceeded",
    /// Request packets sent again. Hardware has no such counter.
    RetransmittedPackets = "retransmitted_packets",
}

/// A value for every [`Counter`], which any number of queue pairs may share.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Counters([u64; Counter::ALL.len()]);

impl Counters {
    /// Adds one.
    #[inline]
    pub fn count(&mut self, counter: Counter) {
        self.0[counter as usize] += 1;
    }
}

impl Index<Counter> for Counters {
    type Output = u64;

    fn index(&self, counter: Counter) -> &u64 {
        &self.0[counter as usize]
    }
}
