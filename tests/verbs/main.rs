//! The library on emulated adapters. Every test ends with the models' verdict on the driver.

mod conformance;
mod mlx5;
mod opening;
mod rig;

/// The programs in `tests/misuse` break an ownership rule each.
#[test]
fn misuse_does_not_compile() {
    trybuild::TestCases::new().compile_fail("tests/misuse/*.rs");
}
