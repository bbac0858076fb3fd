//! IOVA allocation, pinned memory and rings for hcakit's drivers.
//!
//! A [`DmaSpace`] is one function's view of memory. It hands out [`DmaMemory`], which it owns, and
//! [`DmaMapping`]s of memory that the caller owns. Memory is freed only once the adapter cannot
//! reach it. Where that cannot be shown, it is leaked.

mod domain;
mod error;
mod iova;
mod limits;
mod memory;
mod pages;
mod pinnable;
mod placement;
mod ring;
mod slabs;
mod space;

pub use domain::Usage;
pub use error::{Error, Result};
pub use hcakit_hal::{DmaAccess, Iova};
pub use limits::FreePages;
pub use memory::DmaMemory;
pub use pinnable::check_pinnable;
pub use placement::{PageSize, Placement};
pub use ring::Ring;
pub use space::{DmaMapping, DmaSpace};
