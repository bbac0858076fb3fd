//! Which queue pair an arriving frame is for.

use hcakit_model_core::{Context, Direction, LinkType};
use hcakit_wire::management::PortCounter;
use hcakit_wire::{Body, Packet, PacketError, Path, Position, Qpn};

use super::address::{Route, forced_loopback};
use crate::ethernet::Class;
use crate::{ConnectX5, ethernet, infiniband};

impl ConnectX5 {
    #[inline]
    pub(crate) fn receive_frame(&mut self, context: &mut Context, frame: &[u8]) {
        let parsed = match self.config.link {
            LinkType::Ethernet => Packet::parse_roce(frame),
            LinkType::InfiniBand => Packet::parse_infiniband(frame),
        };
        let packet = match parsed {
            Ok(packet) => packet,
            Err(PacketError::NotRoce) => return ethernet::receive(self, context, frame),
            Err(damage) => {
                self.infiniband.count(PortCounter::ReceiveErrors);
                return tracing::debug!("dropped a packet: {damage}");
            }
        };
        let destination = packet.headers.destination;
        let forced = self
            .qps
            .table
            .get(destination.get())
            .is_some_and(|qp| qp.queues.route == Route::Forced);
        if forced {
            if packet.path == forced_loopback(self.config.link) {
                self.deliver(context, destination.get(), packet);
            }
            return;
        }
        match &packet.path {
            Path::Roce(path) => {
                let ours = match destination {
                    Qpn::MULTICAST => self.qps.groups.contains_key(&path.global.destination),
                    _ => self.port.is_addressed_by(path),
                };
                if !(ours && self.port.vport.roce_en() && self.port.fits(frame)) {
                    return ethernet::receive(self, context, frame);
                }
                let on_link = path.source_mac != path.destination_mac;
                self.ethernet.statistics.count(Direction::Receive, Class::Roce, frame, on_link);
            }
            Path::InfiniBand(path) => {
                if !infiniband::admit(self, context, path, &packet, frame) {
                    return;
                }
            }
        }
        let number = match destination {
            Qpn::MULTICAST => return self.deliver_to_group(context, packet),
            Qpn::SMI => self.qps.special[0],
            Qpn::GSI => self.qps.special[1],
            other => Some(other.get()).filter(|number| !self.qps.special.contains(&Some(*number))),
        };
        if let Some(number) = number {
            self.deliver(context, number, packet);
        }
    }

    #[inline]
    pub(super) fn deliver(&mut self, context: &Context, number: u32, packet: Packet<'_>) {
        let for_application = packet.headers.destination > Qpn::GSI;
        let fraction = if for_application { self.config.corrupt } else { 0.0 };
        let corrupt = self.faults.corrupt(fraction, packet.payload);
        let packet = Packet { payload: corrupt.as_deref().unwrap_or(packet.payload), ..packet };
        let taken = self.serve(context, number, |engine, view| {
            let whole = matches!(packet.headers.body, Body::Send(Position::ONLY, _));
            view.whole_send = whole.then_some(packet.payload.len());
            engine.receive(context.now(), &packet, view)
        });
        if let Some(Err(why)) = taken {
            self.infiniband.count_discard(why);
            tracing::debug!("QP {number:#x} discarded a packet: {why:?}");
        }
    }
}
