//! The contract that every hcakit driver implements.
