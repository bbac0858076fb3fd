//! From a queue pair's path or a datagram's address vector to the headers of a packet.

use std::net::{IpAddr, Ipv6Addr};

use hcakit_layouts::Layout;
use hcakit_layouts::mlx5::{AddressVector, Ads, Qpc, ServiceType};
use hcakit_model_core::LinkType;
use hcakit_wire::{Gid, GlobalRoute, IbPath, Lid, MacAddr, Path, RocePath};

use super::Queues;
use crate::ConnectX5;
use crate::firmware::Capabilities;
use crate::infiniband::Infiniband;
use crate::port::{MIN_UDP_SOURCE_PORT, Port, join_mac};

/// Where a frame goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Route {
    Link,
    /// To this port's own address, and so back into the adapter.
    Local,
    /// To a multicast group, which may have members here too.
    Both,
    /// Back into the adapter, whatever the port's state, addresses and MTU.
    Forced,
}

/// Why there is no path.
pub(super) type NoPath = &'static str;

/// The parts of the adapter that know its addresses.
#[derive(Clone, Copy)]
pub(super) struct Addresses<'a> {
    pub(super) link: LinkType,
    pub(super) port: &'a Port,
    pub(super) infiniband: &'a Infiniband,
    pub(super) capabilities: &'a Capabilities,
}

/// The addresses of packets in forced loopback. No port has them, and no switch forwards them.
pub(super) fn forced_loopback(link: LinkType) -> Path {
    let own = Gid::from(IpAddr::from(Ipv6Addr::LOCALHOST));
    let global = GlobalRoute { source: own, destination: own, ..GlobalRoute::default() };
    match link {
        LinkType::Ethernet => Path::Roce(RocePath { global, ..RocePath::default() }),
        LinkType::InfiniBand => Path::InfiniBand(IbPath::default()),
    }
}

impl Addresses<'_> {
    /// The path that an address vector describes, for the queue pair numbered `qpn`.
    pub(super) fn resolve(
        &self,
        vector: &AddressVector,
        qpn: u32,
    ) -> Result<(Path, Route), NoPath> {
        let global = |source| GlobalRoute {
            source,
            destination: Gid(vector.rgid()),
            traffic_class: vector.tclass(),
            flow_label: vector.flow_label(),
            hop_limit: vector.hop_limit(),
        };
        match self.link {
            LinkType::Ethernet => {
                let own = self.port.roce_address(vector.src_addr_index())?;
                let (global, peer) = (global(own.gid), MacAddr(vector.rmac()));
                if global.source.to_ip().is_ipv4() != global.destination.to_ip().is_ipv4() {
                    return Err("the source and the destination differ in IP version");
                }
                let path = RocePath {
                    source_mac: own.mac,
                    destination_mac: peer,
                    vlan: own.vlan.map(|id| u16::from(vector.sl() >> 1) << 13 | id),
                    global,
                    source_port: self.source_port(vector.udp_sport(), qpn)?,
                };
                let local = peer == own.mac || peer == self.port.mac();
                Ok((Path::Roce(path), route(local, peer.is_multicast())))
            }
            LinkType::InfiniBand => {
                let destination = Lid(vector.rlid());
                let own_gid =
                    || self.infiniband.gid(vector.src_addr_index()).ok_or("no such source GID");
                let path = IbPath {
                    source: match destination {
                        Lid::PERMISSIVE => Lid::PERMISSIVE,
                        _ => self.infiniband.lid(vector.mlid()),
                    },
                    destination,
                    service_level: vector.sl(),
                    virtual_lane: self.infiniband.lane(vector.sl()),
                    global: vector.grh().then(own_gid).transpose()?.map(global),
                };
                let local = self.infiniband.has_lid(destination);
                Ok((Path::InfiniBand(path), route(local, destination.is_multicast())))
            }
        }
    }

    /// The adapter picks the UDP source port, unless the driver has asked to.
    fn source_port(&self, given: u16, qpn: u32) -> Result<u16, NoPath> {
        match self.capabilities.current.roce.sw_r_roce_src_udp_port() {
            false => Ok(MIN_UDP_SOURCE_PORT | qpn as u16),
            true if given >= MIN_UDP_SOURCE_PORT => Ok(given),
            true => Err("the UDP source port is below 0xc000"),
        }
    }
}

fn route(local: bool, multicast: bool) -> Route {
    match (local, multicast) {
        (true, _) => Route::Local,
        (false, true) => Route::Both,
        (false, false) => Route::Link,
    }
}

/// A queue pair's path as an address vector. On Ethernet the DSCP and the priority have fields of
/// their own, and `tclass` and `sl` mean nothing.
fn vector_of(path: &Ads, link: LinkType) -> AddressVector {
    let common = AddressVector::ZERO
        .with_rgid(path.rgid_rip())
        .with_src_addr_index(path.src_addr_index())
        .with_flow_label(path.flow_label())
        .with_hop_limit(path.hop_limit());
    match link {
        LinkType::Ethernet => common
            .with_rmac(join_mac(path.rmac_47_32(), path.rmac_31_0()).0)
            .with_udp_sport(path.udp_sport())
            .with_tclass(path.dscp() << 2 | path.ecn())
            .with_sl(path.eth_prio() << 1),
        LinkType::InfiniBand => common
            .with_rlid(path.rlid())
            .with_mlid(path.mlid())
            .with_grh(path.grh())
            .with_tclass(path.tclass())
            .with_sl(path.sl()),
    }
}

impl ConnectX5 {
    pub(super) fn connected_path(
        &self,
        queues: &Queues,
        settings: &Qpc,
    ) -> Result<(Path, Route), NoPath> {
        let (link, path) = (self.config.link, settings.primary_address_path());
        if path.fl() {
            let offered = self.config.forced_loopback && queues.service == ServiceType::Rc;
            return match link {
                LinkType::Ethernet if !offered => Err("forced loopback is not offered"),
                _ => Ok((forced_loopback(link), Route::Forced)),
            };
        }
        let vector = vector_of(&path, link);
        if link == LinkType::Ethernet && (vector.hop_limit() == 0 || vector.rmac() == [0; 6]) {
            return Err("a RoCE path needs a hop limit and the peer's MAC address");
        }
        let Self { port, infiniband, capabilities, .. } = self;
        Addresses { link, port, infiniband, capabilities }.resolve(&vector, queues.number)
    }
}
