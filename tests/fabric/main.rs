//! Finding peers and connecting by address, between emulated adapters.

#[path = "../verbs/rig.rs"]
#[expect(dead_code, reason = "the verbs tests use the rest")]
mod verbs_rig;

mod rig;

mod ethernet;
mod infiniband;

mod cm;

mod lifetimes;

mod streams;
