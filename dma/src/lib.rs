//! IOVA allocation, pinned memory and rings for hcakit's drivers.
