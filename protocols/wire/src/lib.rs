//! InfiniBand and RoCE packet formats.
//!
//! Nothing here does I/O, reads a clock or panics, whatever bytes or text it is given.

#![forbid(unsafe_code)]

mod types;

pub use types::{
    AckTimeout, Gid, Guid, Lid, MacAddr, Mtu, ParseError, Pkey, Psn, Qkey, Qpn, RnrTimer,
};
