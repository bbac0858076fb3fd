//! The hcakit program.

fn main() {}
