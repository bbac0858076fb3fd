//! Queues that the real driver made, with doorbells in plain memory and the adapter played by hand.

pub mod app;
pub mod cases;
pub mod clock;
pub mod device;
mod doorbells;

use hcakit::emu::{Fabric, Spec};
use hcakit::{Adapter, OpenOptions, QpOptions, Result, ServiceMode};

use doorbells::PlainDoorbells;

/// Opens an emulated adapter that runs commands, but never hears of a request.
pub fn open(blueflame: bool) -> Result<(Adapter, impl Sized)> {
    let fabric = Fabric::virtual_clock(1).expect("a virtual clock needs nothing of the host");
    let card = Spec::default().plug(&fabric)?;
    let function = PlainDoorbells::new(card.open("rig").expect("the card is new"));
    let options = OpenOptions { blueflame, service: ServiceMode::Manual, ..Default::default() };
    let adapter = options.open_function(function.clone())?;
    function.divert();
    // The BlueFlame probe mapped a page with two registers, which these keep from other queues.
    let (domain, cq) = (adapter.domain()?, adapter.completion_queue(1023)?);
    let spare = || domain.queue_pair(cq.handle(), cq.handle(), &QpOptions::default());
    Ok((adapter, (spare()?, spare()?)))
}
