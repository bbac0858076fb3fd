//! The formats, tested through the public interface.

mod management;
mod packets;
mod types;
