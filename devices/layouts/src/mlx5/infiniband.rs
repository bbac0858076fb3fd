//! The InfiniBand port.

layouts! {}
