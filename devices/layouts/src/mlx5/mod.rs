//! ConnectX-4 and later. The counterparts are in Linux's `include/linux/mlx5/`.

mod capabilities;
mod codes;
pub mod ethernet;
mod firmware;
pub mod infiniband;
mod interface;
mod objects;
mod port;
mod queue_pair;
mod queues;
pub mod registers;

pub use capabilities::*;
pub use codes::*;
pub use firmware::*;
pub use interface::*;
pub use objects::*;
pub use port::*;
pub use queue_pair::*;
pub use queues::*;

use crate::{Code, Description};

/// Every declared structure.
pub fn all_layouts() -> impl Iterator<Item = &'static Description> {
    [
        capabilities::LAYOUTS,
        ethernet::LAYOUTS,
        firmware::LAYOUTS,
        infiniband::LAYOUTS,
        interface::LAYOUTS,
        objects::LAYOUTS,
        port::LAYOUTS,
        queue_pair::LAYOUTS,
        queues::LAYOUTS,
        registers::LAYOUTS,
    ]
    .into_iter()
    .flatten()
    .copied()
}

/// Every declared code.
pub fn all_codes() -> impl Iterator<Item = &'static Code> {
    codes::CODES.iter()
}
