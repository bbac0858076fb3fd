//! The formats, tested through the public interface.

mod types;
