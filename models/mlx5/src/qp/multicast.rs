//! Multicast groups.

use hcakit_layouts::mlx5::{AttachToMcgIn, Opcode, ServiceType, Status};
use hcakit_model_core::Context;
use hcakit_wire::{Body, Gid, Packet, Path};

use super::{LOG_MAX_GROUPS, MAX_GROUP_MEMBERS};
use crate::ConnectX5;
use crate::firmware::{Command, Outcome, Refusal};

impl ConnectX5 {
    /// Attaches a queue pair to a group or detaches it. An attached one cannot be destroyed.
    pub(crate) fn change_membership(&mut self, command: &Command<'_>) -> Outcome {
        let input: AttachToMcgIn = command.input()?;
        supported!(input => opcode, qpn, multicast_gid);
        let (number, group) = (input.qpn(), Gid(input.multicast_gid()));
        let qps = &mut self.qps;
        let service = qps.table.find(number)?.queues.service;
        require!(service == ServiceType::Ud, BadParamErr, "only a UD QP can join a group");
        require!(group.is_multicast(), BadParamErr, "{group} is not a multicast address");
        let members = qps.groups.get(&group).map_or(&[][..], Vec::as_slice);
        let is_member = members.contains(&number);

        if command.opcode == Opcode::DetachFromMcg {
            require!(is_member, BadResErr, "QP {number:#x} is not in {group}");
            if members.len() == 1 {
                qps.groups.remove(&group);
            } else {
                qps.groups.entry(group).or_default().retain(|member| *member != number);
            }
            qps.table.release(number);
        } else if !is_member {
            let no_group = members.is_empty() && qps.groups.len() >> LOG_MAX_GROUPS != 0;
            if no_group || members.len() == MAX_GROUP_MEMBERS {
                return Err(Refusal::blameless(Status::LimErr));
            }
            qps.groups.entry(group).or_default().push(number);
            qps.table.hold(number);
        }
        Ok(())
    }

    pub(super) fn deliver_to_group(&mut self, context: &Context, packet: Packet<'_>) {
        let (Some(global), Body::Datagram(deth, _)) = (packet.path.global(), packet.headers.body)
        else {
            return;
        };
        let from_here = match packet.path {
            Path::Roce(path) => self.port.has_gid(path.global.source),
            Path::InfiniBand(path) => self.infiniband.has_lid(path.source),
        };
        let sender = from_here.then_some(deth.source.get());
        for number in self.qps.groups.get(&global.destination).cloned().unwrap_or_default() {
            let blocks_own =
                self.qps.table.get(number).is_some_and(|qp| qp.queues.settings.block_lb_mc());
            if !(blocks_own && sender == Some(number)) {
                self.deliver(context, number, packet);
            }
        }
    }
}
