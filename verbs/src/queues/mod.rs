//! The queues that applications post to and poll.
//!
//! Each has one owner, and can move to a thread of its own. Posting and polling take no lock, make
//! no system call, allocate nothing and do no atomic read-modify-write.

mod completion;
mod post;
mod prepared;
mod receive;
mod send;

pub use completion::{CompletionQueue, CqHandle, Wake};
pub use post::{Offload, Post, PostDatagram, PostFrame};
pub use prepared::Prepared;
pub use receive::{ReceiveBatch, ReceiveQueue, SharedQueue, SrqHandle};
pub(crate) use send::Push;
pub use send::{Batch, Connected, Datagram, Ethernet, SendQueue};
