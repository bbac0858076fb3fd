//! The hcakit program, as its users call it.

mod adapters;
mod calls;
mod capture;
mod emulate;
mod perf;
mod ping;
mod program;
mod split;
