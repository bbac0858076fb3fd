//! Management datagrams: the queue pairs that carry them, and requests that await an answer.

mod port;
mod queues;
mod transactions;

pub use self::port::{MadAddress, MadPort};
pub(crate) use self::transactions::{Answer, PATIENCE, Progress, Transactions, Unanswered};
