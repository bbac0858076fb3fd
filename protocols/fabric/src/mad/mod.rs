//! Management datagrams: the queue pairs that carry them, and requests that await an answer.

mod port;
mod queues;

pub use self::port::{MadAddress, MadPort};
