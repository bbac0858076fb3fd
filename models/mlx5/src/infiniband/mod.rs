//! The InfiniBand port: its management agent, and what it lets in and out.

mod commands;
mod registers;

use hcakit_layouts::mlx5::{CmdHcaCap, PortChange};
use hcakit_model_core::{Context, Deadline, Frame};
use hcakit_transport::Discard;
use hcakit_wire::management::attribute::port_info;
use hcakit_wire::management::{
    Agent, Change, Disposition, Node, NodeKind, Port, PortCounter, PortState,
};
use hcakit_wire::{Gid, Guid, IbPath, Lid, Lrh, Packet, Pkey, Qpn};

pub(crate) use self::commands::execute;
pub(crate) use self::registers::access;
use crate::model::{PHYSICAL_FUNCTION, VENDOR_OUI};
use crate::port::DESCRIPTION;
use crate::{Config, ConnectX5};

const PORT: u8 = 1;

/// It starts afresh at each reset and teardown.
#[derive(Debug)]
pub(crate) struct Infiniband {
    agent: Agent,
    /// The subnet manager has turned the port off, and the link has followed.
    disabled: bool,
}

impl Infiniband {
    pub(crate) fn new(guid: u64) -> Self {
        let node = Node {
            kind: NodeKind::Adapter,
            guid: Guid(guid),
            vendor_id: VENDOR_OUI,
            device_id: PHYSICAL_FUNCTION,
            ports: PORT,
        };
        Self { agent: Agent::new(node, DESCRIPTION), disabled: false }
    }

    #[inline]
    fn port(&self) -> &Port {
        self.agent.port(PORT).expect("the node was made with this port")
    }

    #[inline]
    fn port_mut(&mut self) -> &mut Port {
        self.agent.port_mut(PORT).expect("the node was made with this port")
    }

    pub(crate) fn set_carrier(&mut self, carrier: bool) {
        self.agent.set_carrier(PORT, carrier);
    }

    /// The port's LID with these low bits.
    #[inline]
    pub(crate) fn lid(&self, path_bits: u8) -> Lid {
        let port = self.port();
        Lid(port.lid().0 | u16::from(path_bits) & port.path_mask())
    }

    #[inline]
    pub(crate) fn has_lid(&self, lid: Lid) -> bool {
        lid != Lid(0) && self.port().owns(lid)
    }

    /// The low bits of one of the port's LIDs.
    #[inline]
    pub(crate) fn path_bits(&self, lid: Lid) -> u8 {
        (lid.0 & self.port().path_mask()) as u8
    }

    pub(crate) fn gid(&self, index: u8) -> Option<Gid> {
        self.port().gid(index.into()).filter(|gid| !gid.guid().is_zero())
    }

    pub(crate) fn pkey(&self, index: u16) -> Option<Pkey> {
        self.port().pkey(index.into())
    }

    /// The virtual lane of a service level.
    #[inline]
    pub(crate) fn lane(&self, service_level: u8) -> u8 {
        self.agent.lane(0, PORT, service_level)
    }

    pub(crate) fn count(&mut self, counter: PortCounter) {
        self.port_mut().counters.add(counter, 1);
    }

    /// Counts a packet that a queue pair did not take, if a wrong key was why.
    pub(crate) fn count_discard(&mut self, why: Discard) {
        match why {
            Discard::Pkey => self.port_mut().count_violation(port_info::P_KEY_VIOLATIONS),
            Discard::Qkey => self.port_mut().count_violation(port_info::Q_KEY_VIOLATIONS),
            Discard::State | Discard::Service | Discard::Source => {}
        }
    }

    /// Whether the port's state lets a packet go, which is counted either way.
    #[inline]
    pub(crate) fn lets_out(&mut self, frame: &[u8], is_subnet_management: bool) -> bool {
        let passes = is_subnet_management || self.port().state() == PortState::Active;
        match Lrh::peek(frame) {
            Some(path) if self.has_lid(path.destination) && passes => {}
            Some(path) if passes => self.port_mut().counters.sent(path.destination, frame),
            _ => self.count(PortCounter::TransmitDiscards),
        }
        passes
    }

    /// Sends a packet of firmware's own.
    fn send(&mut self, context: &mut Context, frame: Frame) {
        self.lets_out(&frame, true);
        match Lrh::peek(&frame) {
            Some(path) if self.has_lid(path.destination) => context.loop_back(frame),
            _ => context.transmit(frame),
        }
    }

    /// Whether a packet's addresses, lane and the port's state let it in.
    #[inline]
    fn lets_in(&self, path: &IbPath, queue_pair: Qpn) -> bool {
        if (queue_pair == Qpn::SMI) != (path.virtual_lane == IbPath::MANAGEMENT_LANE) {
            return false;
        }
        let has_gid = |gid: Gid| {
            (0..Port::GIDS as u8)
                .any(|index| self.gid(index).is_some_and(|own| own.guid() == gid.guid()))
        };
        match queue_pair {
            Qpn::SMI => path.destination == Lid::PERMISSIVE || self.has_lid(path.destination),
            _ if self.port().state() < PortState::Armed => false,
            Qpn::MULTICAST => path.destination.is_multicast(),
            _ => {
                self.has_lid(path.destination)
                    && path.global.is_none_or(|global| has_gid(global.destination))
            }
        }
    }
}

/// Adds to the general capabilities. Table sizes of zero stand for 8 GIDs and 128 partition keys.
pub(crate) fn advertise(general: CmdHcaCap, config: &Config) -> CmdHcaCap {
    const { assert!(Port::GIDS == 8 && Port::PKEYS == 128) };
    let newer = config.ib_virt || config.virtual_function;
    general.with_ib_virt(newer).with_set_deth_sqpn(newer)
}

/// Whether an arriving packet goes on to its queue pair.
#[inline]
pub(crate) fn admit(
    adapter: &mut ConnectX5,
    context: &mut Context,
    path: &IbPath,
    packet: &Packet<'_>,
    frame: &[u8],
) -> bool {
    let (own, queue_pair) = (&mut adapter.infiniband, packet.headers.destination);
    if !own.has_lid(path.source) {
        own.port_mut().counters.received(path.destination, frame);
    }
    if !own.lets_in(path, queue_pair) {
        return false;
    }
    if queue_pair == Qpn::GSI && own.port().pkey_index(packet.headers.pkey).is_none() {
        own.count_discard(Discard::Pkey);
        return false;
    }
    if queue_pair > Qpn::GSI || adapter.config.relays_management && !adapter.config.virtual_function
    {
        return true;
    }
    let mut answer = context.frame();
    let disposition = own.agent.receive(packet, PORT, &mut answer);
    match disposition {
        Disposition::Send(_) | Disposition::Route(_) => own.send(context, answer),
        Disposition::Host | Disposition::Done => context.recycle(answer),
    }
    disposition == Disposition::Host
}

/// Tells the driver what has changed about the port, and the subnet manager what the driver has.
#[inline]
pub(crate) fn step(adapter: &mut ConnectX5, context: &mut Context) -> Deadline {
    while let Some(change) = adapter.infiniband.port_mut().take_change() {
        let event = match change {
            Change::State(PortState::Down) => PortChange::Down,
            Change::State(PortState::Initialize) => PortChange::Initialized,
            Change::State(PortState::Armed) => continue,
            Change::State(PortState::Active) => PortChange::Active,
            Change::Lid => PortChange::Lid,
            Change::Gids => PortChange::Guid,
            Change::Reregister => PortChange::ClientRereg,
            Change::Pkeys => {
                adapter.reload_pkeys();
                PortChange::Pkey
            }
        };
        adapter.port_event(context, event);
    }
    let own = &mut adapter.infiniband;
    if own.disabled != own.port().is_disabled() {
        own.disabled = !own.disabled;
        context.enable_port(adapter.port.enabled && !own.disabled);
    }
    let mut trap = Frame::new();
    if own.agent.trap(context.now(), &mut trap).is_some() {
        own.send(context, trap);
    }
    own.agent.deadline()
}
