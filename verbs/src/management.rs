//! What a port's management agents need of an adapter. `hcakit-fabric` is their usual home.

use crate::driver::Family;
use crate::{Adapter, Pkey, Result};

/// A datagram queue pair that carries management datagrams (MADs).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Management {
    /// QP0, for subnet management. Ethernet ports and most virtual functions have none.
    Subnet,
    /// QP1, for every other class. It receives from all partitions, and sends in one.
    General,
    /// One that sends as QP1, in a partition of its own. Not every adapter has these.
    Sender,
}

impl<F: Family> Adapter<F> {
    /// Has the port's own agent answer a MAD, after checking its key. A directed route is left as
    /// it is. A MAD that no agent knows is `Unsupported`, and one that is ignored may come back.
    pub fn process_mad(&self, request: &[u8; 256]) -> Result<[u8; 256]> {
        self.family.device().process_mad(request)
    }

    /// A count that grows whenever the port's state, addresses or partitions change, or a subnet
    /// manager asks its clients to register again. Reading it takes no [`Event`](crate::Event).
    pub fn port_changes(&self) -> u64 {
        self.family.device().port_changes()
    }

    /// The keys of the partitions that the port is in.
    pub fn partitions(&self) -> Result<Vec<Pkey>> {
        self.family.device().partitions()
    }

    /// Says in an InfiniBand port's capability mask whether a connection manager is running.
    pub fn announce_connection_manager(&self, running: bool) -> Result<()> {
        self.family.device().announce_connection_manager(running)
    }
}
