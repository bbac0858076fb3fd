//! `MAD_IFC`, and the commands that show the same port as a virtual one.

use hcakit_layouts::Layout;
use hcakit_layouts::mlx5::Opcode;
use hcakit_layouts::mlx5::infiniband::*;
use hcakit_model_core::Context;
use hcakit_wire::management::attribute::{capability, port_info};
use hcakit_wire::management::{Mad, Port};

use super::{Infiniband, PORT};
use crate::ConnectX5;
use crate::firmware::{Command, Outcome};
use crate::port::own_port;

/// Bits of the modifier of `MAD_IFC`. No baseboard agent looks at the second.
const IGNORE_MANAGEMENT_KEY: u16 = 1;
const IGNORE_BASEBOARD_KEY: u16 = 2;
/// The virtual port's state follows the physical port's.
const FOLLOW: u8 = 2;

/// Carries out a command, or leaves it to the common firmware.
pub(crate) fn execute(
    adapter: &mut ConnectX5,
    _: &mut Context,
    command: &mut Command<'_>,
) -> Option<Outcome> {
    let (own, has_smi) = (&mut adapter.infiniband, !adapter.config.virtual_function);
    Some(match command.opcode {
        Opcode::MadIfc => own.process_mad(command, has_smi),
        _ if !adapter.capabilities.current.general.ib_virt() => return None,
        Opcode::QueryHcaVportContext => own.query_vport(command, has_smi),
        Opcode::ModifyHcaVportContext => own.modify_vport(command),
        Opcode::QueryHcaVportGid => own.query_gids(command),
        _ => return None,
    })
}

impl Infiniband {
    fn process_mad(&mut self, command: &mut Command<'_>, has_smi: bool) -> Outcome {
        let input: MadIfcIn = command.input()?;
        supported!(input => opcode, op_mod, remote_lid, port, mad);
        own_port(input.port())?;
        let (flags, request) = (input.op_mod(), Mad(input.mad()));
        require!(
            flags <= IGNORE_MANAGEMENT_KEY | IGNORE_BASEBOARD_KEY,
            BadParamErr,
            "op_mod is {flags}"
        );
        require!(has_smi || !request.class().is_subnet(), BadOpErr, "the function has no QP0");
        // What gets no answer comes back as it was.
        let answer = self.agent.process(&request, PORT, flags & IGNORE_MANAGEMENT_KEY == 0);
        command.reply(MadIfcOut::ZERO.with_response_mad_packet(answer.unwrap_or(request).0))
    }

    fn query_vport(&self, command: &mut Command<'_>, has_smi: bool) -> Outcome {
        let input: QueryHcaVportContextIn = command.input()?;
        supported!(input => opcode, port_num);
        only_port(input.port_num())?;
        let (port, guid) = (self.port(), self.agent.node().guid.0);
        let vport = HcaVportContext::ZERO
            .with_has_smi(has_smi)
            .with_port_physical_state(port.get(port_info::PORT_PHYSICAL_STATE) as u8)
            .with_port_state(port.state() as u8)
            .with_vport_state(port.state() as u8)
            .with_vport_state_policy(FOLLOW)
            .with_system_image_guid(guid)
            .with_node_guid(guid)
            .with_port_guid(guid)
            .with_cap_mask1(self.capability_mask())
            .with_cap_mask1_field_select(capability::HOST_SERVICES)
            .with_lid(port.lid().0)
            .with_lmc(port.get(port_info::LMC) as u8)
            .with_init_type_reply(port.get(port_info::INIT_TYPE_REPLY) as u8)
            .with_subnet_timeout(port.get(port_info::SUBNET_TIMEOUT) as u8)
            .with_sm_lid(port.get(port_info::MASTER_SM_LID) as u16)
            .with_sm_sl(port.get(port_info::MASTER_SM_SL) as u8)
            .with_qkey_violation_counter(port.get(port_info::Q_KEY_VIOLATIONS) as u16)
            .with_pkey_violation_counter(port.get(port_info::P_KEY_VIOLATIONS) as u16);
        command.reply(QueryHcaVportContextOut::ZERO.with_hca_vport_context(vport))
    }

    fn modify_vport(&mut self, command: &Command<'_>) -> Outcome {
        let input: ModifyHcaVportContextIn = command.input()?;
        supported!(input => opcode, port_num, hca_vport_context);
        only_port(input.port_num())?;
        let wanted = input.hca_vport_context();
        supported!(wanted => cap_mask1, cap_mask1_field_select);
        let selected = wanted.cap_mask1_field_select();
        let fixed = selected & !capability::HOST_SERVICES;
        require!(fixed == 0, BadParamErr, "capabilities {fixed:#x} are not the driver's to change");
        self.agent
            .set_services(PORT, self.capability_mask() & !selected | wanted.cap_mask1() & selected);
        Ok(())
    }

    pub(super) fn capability_mask(&self) -> u32 {
        self.port().get(port_info::CAPABILITY_MASK) as u32
    }

    fn query_gids(&self, command: &mut Command<'_>) -> Outcome {
        let input: QueryHcaVportGidIn = command.input()?;
        supported!(input => opcode, port_num, gid_index);
        only_port(input.port_num())?;
        let indices = match input.gid_index() {
            u16::MAX => 0..Port::GIDS,
            index => index.into()..usize::from(index) + 1,
        };
        require!(indices.end <= Port::GIDS, BadParamErr, "there is no GID {}", indices.start);
        command.reply(QueryHcaVportGidOut::ZERO.with_gids_num(indices.len() as u16))?;
        let gids: Vec<u8> =
            indices.filter_map(|index| self.port().gid(index)).flat_map(|gid| gid.0).collect();
        command.reply_at(QueryHcaVportGidOut::SIZE, &gids)
    }
}

/// A function with one port may leave its number out.
fn only_port(number: u8) -> Outcome {
    own_port(number.max(PORT))
}
