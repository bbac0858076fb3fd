//! An emulated ConnectX-5, at register level.
//!
//! Linux's unmodified `mlx5_core` and `mlx5_ib` run on it. It is stricter than a card: whatever
//! hardware would refuse, or would answer with silence or corruption, is also recorded as a
//! violation with its reason.
//!
//! ```
//! use hcakit_model_core::{Fabric, LinkOptions};
//! use hcakit_model_mlx5::{Config, ConnectX5};
//!
//! let fabric = Fabric::virtual_clock(1)?;
//! let adapter = fabric.plug(ConnectX5::new(Config::default()), LinkOptions::default())?;
//! let function = adapter.open("emu:mlx5")?; // what a driver takes
//! assert!(adapter.report().is_clean());
//! # Ok::<(), hcakit_model_core::Error>(())
//! ```

#![forbid(unsafe_code)]

// These two come first, because the others use their macros.
#[macro_use]
mod firmware;
#[macro_use]
mod objects;

mod clock;
mod config;
mod ethernet;
mod faults;
mod infiniband;
mod model;
mod port;
mod qp;
mod segment;

pub use config::Config;
pub use faults::{Census, CommandFault};
pub use model::ConnectX5;

/// The board id (PSID) that `QUERY_ADAPTER` reports. No card's starts with `HCAKIT`.
pub const BOARD_ID: &str = "HCAKIT_CX5_0001";
