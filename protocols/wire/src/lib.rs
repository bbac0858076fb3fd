//! InfiniBand and RoCE packet formats.
//!
//! Nothing here does I/O, reads a clock or panics, whatever bytes or text it is given.

#![forbid(unsafe_code)]

pub mod cm;
pub mod control;
mod crc;
mod headers;
pub mod management;
pub mod net;
mod packet;
mod path;
pub mod sdp;
mod types;

pub use headers::{
    Aeth, Atomic, Body, Deth, Extra, Headers, Position, Remote, Reth, Service, Syndrome,
};
pub use packet::{Packet, PacketBuilder, PacketError};
pub use path::{GlobalRoute, IbPath, Lrh, Path, RocePath};
pub use types::{
    AckTimeout, Gid, Guid, Lid, MacAddr, Mtu, ParseError, Pkey, Psn, Qkey, Qpn, RnrTimer,
};
