//! Which ConnectX-5 to be.

use hcakit_model_core::LinkType;

/// An adapter's profile. The default is a physical function with an Ethernet port.
#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    /// What the port speaks.
    pub link: LinkType,
    /// Whether it is a virtual function. One needs no firmware pages, has no MAC address until
    /// it is given one, and cannot change the port's settings.
    pub virtual_function: bool,
    /// Whether UARs can be 4 KiB on a host with larger pages.
    pub uar_4k: bool,
    /// Whether timestamps are seconds and nanoseconds. Queues that ask for free-running ones are
    /// then refused.
    pub real_time_clock: bool,
    /// Whether keys are as on older firmware, which reports that a UMR request cannot change their
    /// page size, and leaves it to the driver to relax reads only if PCI Express allows it.
    pub older_keys: bool,
    /// Whether an RC queue pair on Ethernet can be looped back with no address.
    pub forced_loopback: bool,
    /// Whether a WQE that arrives in one 64-byte store is taken from that store. Otherwise the
    /// store is a plain doorbell, as it is when the bus splits it.
    pub blueflame: bool,
    /// Whether each Ethernet WQE must hold its frame's link header, as on ConnectX-4.
    pub inline_header: bool,
    /// Whether a unicast frame reaches the function only if the L2 table has its address, as on a
    /// port that functions share.
    pub l2_table: bool,
    /// Whether its wish to be promiscuous has any effect. That of a virtual function has none unless
    /// its physical function trusts it.
    pub trusted: bool,
    /// Whether an InfiniBand port has the `HCA_VPORT` commands, and queue pairs that send as QP1.
    /// Without them a driver learns about the port through `MAD_IFC`. A virtual function always has
    /// them, and has no QP0.
    pub ib_virt: bool,
    /// Whether management requests from the wire go to QP0 and QP1, for the driver to relay through
    /// `MAD_IFC`. Otherwise, and on a virtual function, firmware answers them by itself.
    pub relays_management: bool,
    /// The fraction of payloads in which one byte is flipped on the way to memory, after the CRC
    /// has been checked. Only an application that verifies its data can tell.
    pub corrupt: f64,
    /// Seeds the choice of corrupt bytes.
    pub seed: u64,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            link: LinkType::Ethernet,
            virtual_function: false,
            uar_4k: true,
            real_time_clock: false,
            older_keys: false,
            forced_loopback: true,
            blueflame: true,
            inline_header: false,
            l2_table: false,
            trusted: true,
            ib_virt: true,
            relays_management: false,
            corrupt: 0.0,
            seed: 0,
        }
    }
}
