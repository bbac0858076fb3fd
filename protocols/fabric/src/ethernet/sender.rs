//! The agent's way out.

use hcakit_verbs::driver::Family;
use hcakit_verbs::{Ethernet, MacAddr, Offload, Pool, PostFrame, Request, SendQueue};
use hcakit_wire::control::{Envelope, Said, Station};

use super::routes::Scoped;

pub(super) struct Sender<F: Family> {
    pub mac: MacAddr,
    pub queue: SendQueue<F, Ethernet>,
    /// No larger than the queue. A buffer comes back as its completion drops it.
    pub pool: Pool,
    pub sent: u64,
    pub unsent: u64,
}

impl<F: Family> Sender<F> {
    pub fn has_room(&mut self) -> bool {
        self.pool.available() > 0
    }

    /// With no room the message is lost, as it might be on the wire.
    pub fn send(&mut self, (vlan, ip): Scoped, destination: Station, said: Said<'_>) {
        let frame =
            Envelope { source: Station { mac: self.mac, ip }, destination, vlan }.emit(said);
        let posted = self.pool.take().and_then(|mut buf| {
            buf.copy_from(&frame).ok()?;
            self.queue.send_frame(buf, Offload::None, Request::signalled(0)).ok()
        });
        *if posted.is_some() { &mut self.sent } else { &mut self.unsent } += 1;
    }
}
