//! The port, and paths from it.

mod ethernet;
mod infiniband;
mod management;

use std::cmp::Reverse;

use hcakit_layouts::Layout;
use hcakit_layouts::mlx5::{AddressVector, Ads, PaosReg, Register};
use hcakit_verbs::{
    Address, Error, Guid, LinkLayer, LocalAddress, Mtu, Path, Pkey, PortInfo, Qpn, Result, Route,
    Transport,
};

use self::ethernet::Ethernet;
pub(crate) use self::ethernet::{modify_vport, query_vport};
use self::infiniband::Infiniband;
use crate::capabilities::Capabilities;
use crate::firmware::Firmware;
use crate::{Hca, Options};

/// Each function has one port, even on a card with two.
pub(crate) const PORT: u8 = 1;

#[derive(Debug)]
pub(crate) enum Port {
    Ethernet(Ethernet),
    InfiniBand(Infiniband),
}

impl Port {
    /// Configures the port and lets its link come up, which takes a card some seconds more.
    pub fn raise(
        firmware: &Firmware,
        caps: &Capabilities,
        virtual_function: bool,
        options: &Options,
    ) -> Result<(Self, Guid)> {
        let configured = match caps.link_layer() {
            LinkLayer::Ethernet => Ethernet::configure(firmware, caps, virtual_function, options)
                .map(|(port, guid)| (Self::Ethernet(port), guid))?,
            LinkLayer::InfiniBand => Infiniband::new(firmware, caps)
                .map(|(port, guid)| (Self::InfiniBand(port), guid))?,
        };
        // The physical port is its physical function's to run.
        if !virtual_function {
            let up = PaosReg::ZERO.with_local_port(PORT).with_admin_status(1).with_ase(true);
            firmware.write_register(Register::Paos, up)?;
        }
        Ok(configured)
    }

    pub fn query(&self, firmware: &Firmware) -> Result<PortInfo> {
        match self {
            Self::Ethernet(port) => port.query(firmware),
            Self::InfiniBand(port) => port.query(firmware),
        }
    }

    pub fn address(&self, firmware: &Firmware) -> Result<(Address, Mtu)> {
        match self {
            Self::Ethernet(port) => Ok(port.address()),
            Self::InfiniBand(port) => port.address(firmware),
        }
    }

    pub fn add_address(&self, firmware: &Firmware, address: LocalAddress) -> Result<()> {
        match self {
            Self::Ethernet(port) => port.add_address(firmware, address),
            Self::InfiniBand(_) => Err(Error::Invalid(format!(
                "an InfiniBand port cannot have {}; its subnet manager gives it its addresses",
                address.ip,
            ))),
        }
    }

    pub fn infiniband(&self, wanted: &str) -> Result<&Infiniband> {
        match self {
            Self::Ethernet(_) => Err(Error::Unsupported(format!("{wanted} on an Ethernet port"))),
            Self::InfiniBand(port) => Ok(port),
        }
    }

    /// The partition table, in which unused entries name no partition.
    pub fn pkeys(&self, firmware: &Firmware) -> Result<Vec<Pkey>> {
        match self {
            Self::Ethernet(_) => Ok(vec![Pkey::DEFAULT]),
            Self::InfiniBand(port) => port.pkeys(firmware),
        }
    }

    /// Where the table has a partition, as a full member if it has both kinds.
    pub fn pkey_index(&self, firmware: &Firmware, wanted: Pkey) -> Result<u16> {
        let found = (0..)
            .zip(self.pkeys(firmware)?)
            .filter(|(_, own)| own.partition() == wanted.partition() && own.partition() != 0)
            .min_by_key(|(_, own)| Reverse(own.0));
        match found {
            Some((index, _)) => Ok(index),
            // A table that no manager has filled yet will have it first.
            None if wanted == Pkey::DEFAULT => Ok(0),
            None => Err(Error::Invalid(format!(
                "the port is not in the partition {:#06x}; add it in the subnet manager's \
                 configuration",
                wanted.0,
            ))),
        }
    }

    /// A datagram's way to `route`'s peer. `flow` spreads traffic over a network's equal paths.
    pub fn address_vector(
        &self,
        firmware: &Firmware,
        route: &Route,
        flow: Qpn,
    ) -> Result<AddressVector> {
        Error::check("`hop_limit`", route.hop_limit.into(), 1, 255)?;
        match self {
            Self::Ethernet(port) => port.address_vector(route, flow),
            Self::InfiniBand(port) => port.address_vector(firmware, route),
        }
    }

    /// A connection's way to its peer.
    pub fn path(&self, hca: &Hca, path: &Path, own: Qpn, transport: Transport) -> Result<Ads> {
        let Route { peer, traffic_class, priority, .. } = path.route;
        let pkey_index = self.pkey_index(&hca.firmware, path.route.pkey)?;
        let ads = Ads::ZERO.with_vhca_port_num(PORT).with_pkey_index(pkey_index);
        // Forced loopback needs no link. It is used with one too, or the two ends would choose
        // differently if the link came up between them.
        let loops_back = match self {
            Self::Ethernet(port) => port.is_own(&peer) && transport == Transport::Reliable,
            Self::InfiniBand(port) => port.is_own(&peer),
        };
        if loops_back && hca.info.features.loopback_without_link {
            return Ok(ads.with_fl(true));
        }
        // Both ends get the same flow, so that a network can keep both directions on one path.
        let flow = Qpn::wrapping(own.get() ^ path.qp.get());
        let vector = self.address_vector(&hca.firmware, &path.route, flow)?;
        let ads = ads
            .with_src_addr_index(vector.src_addr_index())
            .with_hop_limit(vector.hop_limit())
            .with_rgid_rip(vector.rgid());
        Ok(match self {
            Self::Ethernet(_) => {
                let (high, low) = ethernet::split(peer.mac);
                ads.with_rmac_47_32(high)
                    .with_rmac_31_0(low)
                    .with_udp_sport(vector.udp_sport())
                    .with_tclass(traffic_class)
                    .with_dscp(traffic_class >> 2)
                    .with_ecn(vector.tclass() & 0b11)
                    .with_eth_prio(priority)
            }
            Self::InfiniBand(_) => ads
                .with_rlid(vector.rlid())
                .with_sl(vector.sl())
                .with_grh(vector.grh())
                .with_tclass(vector.tclass()),
        })
    }
}
