//! Tests, the lab and the benchmarks of hcakit.

fn main() {}
