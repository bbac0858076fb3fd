//! Registers, commands and queue entries of the adapters that hcakit drives, each declared once.
//!
//! Drivers and models share these tables, so a mistake here would go unnoticed between them. Each
//! declaration therefore names its counterpart in Linux, and the lab compares the two.
//!
//! Offsets and widths are in bits, counted from the most significant bit of the first byte.
//!
//! ```
//! use hcakit_layouts::{Layout, mlx5::Qpc};
//!
//! let context = Qpc::ZERO.with_pd(7).with_rre(true);
//! assert_eq!(Qpc::read(context.bytes()).pd(), 7);
//! assert_eq!(format!("{context:?}"), "{pd: 0x7, rre: 0x1}");
//! ```

#![forbid(unsafe_code)]

#[macro_use]
mod declare;
mod describe;
pub mod mlx5;
mod value;

pub use describe::{Code, Description, Field, Layout};
