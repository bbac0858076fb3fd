//! An InfiniBand port, whose addresses a subnet manager sets.
//!
//! Firmware with `ib_virt` shows them through its virtual port commands, which are all that a
//! virtual function may use. Older firmware answers the manager's own questions through `MAD_IFC`.

use hcakit_layouts::Layout;
use hcakit_layouts::mlx5::infiniband::{
    HcaVportContext, QueryHcaVportContextIn, QueryHcaVportContextOut, QueryHcaVportGidIn,
    QueryHcaVportGidOut,
};
use hcakit_layouts::mlx5::{AddressVector, Opcode, PmtuReg, PtysReg, Register};
use hcakit_verbs::{Address, Error, Gid, Guid, Lid, Mtu, Pkey, PortInfo, PortState, Result, Route};
use hcakit_wire::management::attribute::{capability, node_info, port_info};
use parking_lot::Mutex;

use super::PORT;
use super::management::get;
use crate::capabilities::Capabilities;
use crate::firmware::{Command, Firmware};

/// The Mb/s of a lane for each bit of a speed: SDR, DDR, QDR, FDR10, FDR, EDR, HDR, NDR and XDR.
const LANE_RATES: [u32; 9] = [2500, 5000, 10_000, 10_000, 14_000, 25_000, 50_000, 100_000, 200_000];
/// Where PortInfo's extended speeds start among those.
const FDR: u32 = 4;

#[derive(Debug)]
pub(crate) struct Infiniband {
    pub(super) has_vport: bool,
    /// Whether the function may have QP0.
    pub(super) has_smi: bool,
    pub(super) pkey_entries: usize,
    /// The partition table, and the count of port events when it was read.
    pub(super) pkeys: Mutex<Option<(u64, Vec<Pkey>)>>,
    /// What `PortInfo` leaves out.
    guid: Guid,
    /// An active port's status, and the count of port events when it was read. It spares each
    /// connection four commands.
    known: Mutex<Option<(u64, Status)>>,
}

#[derive(Clone, Copy, Debug)]
struct Status {
    state: PortState,
    lid: Lid,
    sm_lid: Lid,
    sm_service_level: u8,
    gid: Gid,
    mtu: Mtu,
    speed_mbps: Option<u32>,
    /// Virtual ports share a LID, so only a global route header tells them apart.
    needs_global_route: bool,
}

impl Infiniband {
    /// Also gives the node's GUID.
    pub fn new(firmware: &Firmware, caps: &Capabilities) -> Result<(Self, Guid)> {
        let has_vport = caps.general.ib_virt();
        let (port, node, has_smi) = if has_vport {
            query_vport(firmware)
                .map(|vport| (vport.port_guid(), vport.node_guid(), vport.has_smi()))?
        } else {
            let info = get(firmware, node_info::ID, 0)?;
            (node_info::PORT_GUID.get(info.data()), node_info::NODE_GUID.get(info.data()), true)
        };
        let pkey_entries = 128 << caps.general.pkey_table_size().min(5);
        let (pkeys, known) = Default::default();
        Ok((Self { has_vport, has_smi, pkey_entries, pkeys, guid: Guid(port), known }, Guid(node)))
    }

    fn read(&self, firmware: &Firmware) -> Result<Status> {
        let events = firmware.port_events();
        let status = if self.has_vport { by_vport(firmware) } else { by_mad(firmware, self.guid) }?;
        *self.known.lock() = (status.state == PortState::Active).then_some((events, status));
        Ok(status)
    }

    fn status(&self, firmware: &Firmware) -> Result<Status> {
        let known = *self.known.lock();
        match known {
            Some((events, status)) if events == firmware.port_events() => Ok(status),
            _ => self.read(firmware),
        }
    }

    pub fn query(&self, firmware: &Firmware) -> Result<PortInfo> {
        let Status { state, lid, sm_lid, sm_service_level, gid, mtu, speed_mbps, .. } =
            self.read(firmware)?;
        let assigned = |lid: Lid| Some(lid).filter(|lid| is_unicast(*lid));
        Ok(PortInfo {
            state,
            mtu,
            ethernet_mtu: None,
            speed_mbps: speed_mbps.filter(|_| state != PortState::Down),
            mac: None,
            lid: assigned(lid),
            sm_lid: assigned(sm_lid),
            sm_service_level: assigned(sm_lid).map(|_| sm_service_level),
            gids: vec![gid],
        })
    }

    pub fn address(&self, firmware: &Firmware) -> Result<(Address, Mtu)> {
        let Status { gid, lid, mtu, .. } = self.status(firmware)?;
        Ok((Address { gid, lid, ..Address::default() }, mtu))
    }

    /// A manager may change the prefix and the LID, but not the GUID. A new virtual port's is zero.
    pub fn is_own(&self, address: &Address) -> bool {
        address.gid != Gid::default() && address.gid.guid() == self.guid
    }

    pub fn address_vector(&self, firmware: &Firmware, route: &Route) -> Result<AddressVector> {
        let Route { peer, source, .. } = *route;
        Error::check("a service level", route.priority.into(), 0, 15)?;
        let group = peer.gid.is_multicast();
        if !(if group { peer.lid.is_multicast() } else { is_unicast(peer.lid) }) {
            return Err(Error::Invalid(format!(
                "the way to {} needs its LID, and {} is none; a port gets one from the subnet \
                 manager, so wait until it is active",
                peer.gid, peer.lid,
            )));
        }
        let own = self.status(firmware)?;
        if let Some(source) = source.filter(|source| *source != own.gid) {
            return Err(Error::Invalid(format!("the port's GID is {}, not {source}", own.gid)));
        }
        let local = AddressVector::ZERO.with_rlid(peer.lid.0).with_sl(route.priority);
        let elsewhere = peer.gid != Gid::default() && peer.gid.prefix() != own.gid.prefix();
        if !(elsewhere || own.needs_global_route || source.is_some()) {
            return Ok(local);
        }
        Ok(local
            .with_grh(true)
            .with_rgid(peer.gid.0)
            .with_tclass(route.traffic_class)
            .with_hop_limit(route.hop_limit))
    }
}

/// A port that no manager has seen has the LID 0 or 0xffff.
fn is_unicast(lid: Lid) -> bool {
    (1..Lid::FIRST_MULTICAST.0).contains(&lid.0)
}

fn state(code: u64) -> PortState {
    match code {
        2 => PortState::Init,
        3 => PortState::Armed,
        4 => PortState::Active,
        _ => PortState::Down,
    }
}

/// The rate of a link from one bit each for its speed and, among `widths`, for its lanes.
fn rate(speed: u64, width: u64, widths: [u32; 5]) -> Option<u32> {
    let (speed, width) = (speed.checked_ilog2()? as usize, width.checked_ilog2()? as usize);
    Some(LANE_RATES.get(speed)? * widths.get(width)?)
}

pub(super) fn query_vport(firmware: &Firmware) -> Result<HcaVportContext> {
    let answer: QueryHcaVportContextOut =
        firmware.ask(Opcode::QueryHcaVportContext, QueryHcaVportContextIn::ZERO)?;
    Ok(answer.hca_vport_context())
}

fn by_vport(firmware: &Firmware) -> Result<Status> {
    const INFINIBAND: u8 = 1;
    let vport = query_vport(firmware)?;
    let first_gid = Command::new(Opcode::QueryHcaVportGid, QueryHcaVportGidIn::ZERO);
    let gid = firmware.run::<QueryHcaVportGidOut>(&first_gid.expecting(size_of::<Gid>()))?.rest;
    let mtu = firmware.read_register(Register::Pmtu, PmtuReg::ZERO.with_local_port(PORT))?;
    let link = PtysReg::ZERO.with_local_port(PORT).with_proto_mask(INFINIBAND);
    let link = firmware.read_register(Register::Ptys, link)?;
    let (speed, width) = (link.ib_proto_oper().into(), link.ib_link_width_oper().into());
    Ok(Status {
        state: state(vport.vport_state().into()),
        lid: Lid(vport.lid()),
        sm_lid: Lid(vport.sm_lid()),
        sm_service_level: vport.sm_sl(),
        gid: Gid(gid.try_into().unwrap_or_default()),
        mtu: Mtu::from_bytes(mtu.oper_mtu().into()).unwrap_or(Mtu::B256),
        speed_mbps: rate(speed, width, [1, 2, 4, 8, 12]),
        needs_global_route: vport.grh_required(),
    })
}

fn by_mad(firmware: &Firmware, guid: Guid) -> Result<Status> {
    use port_info::*;
    let info = get(firmware, ID, PORT.into())?;
    let info = info.data();
    let has_extended = CAPABILITY_MASK.get(info) as u32 & capability::EXTENDED_SPEEDS != 0;
    let speed = match LINK_SPEED_EXT_ACTIVE.get(info) {
        extended @ 1.. if has_extended => extended << FDR,
        _ => LINK_SPEED_ACTIVE.get(info),
    };
    Ok(Status {
        state: state(PORT_STATE.get(info)),
        lid: Lid(LID.get(info) as u16),
        sm_lid: Lid(MASTER_SM_LID.get(info) as u16),
        sm_service_level: MASTER_SM_SL.get(info) as u8,
        gid: Gid::new(GID_PREFIX.get(info), guid),
        mtu: Mtu::from_code(NEIGHBOR_MTU.get(info) as u8).unwrap_or(Mtu::B256),
        speed_mbps: rate(speed, LINK_WIDTH_ACTIVE.get(info), [1, 4, 8, 12, 2]),
        needs_global_route: false,
    })
}
