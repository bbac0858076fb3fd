//! The formats, tested through the public interface.

mod packets;
mod types;
