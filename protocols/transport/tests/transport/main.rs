//! Two queue pairs on a simulated wire, under a virtual clock.

mod errors;
mod host;
mod random;
mod reliable;
mod unreliable;
mod wire;
