//! The library on emulated adapters. Every test ends with the models' verdict on the driver.

mod conformance;
mod rig;
