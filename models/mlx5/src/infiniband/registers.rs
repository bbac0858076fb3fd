//! The port's registers, which show parts of its PortInfo.

use hcakit_layouts::Layout;
use hcakit_layouts::mlx5::infiniband::{PcapReg, PvlcReg};
use hcakit_layouts::mlx5::{PmtuReg, PtysReg, Register};
use hcakit_model_core::Context;
use hcakit_wire::Mtu;
use hcakit_wire::management::attribute::port_info;

use super::{Infiniband, PORT};
use crate::ConnectX5;
use crate::firmware::{Command, Outcome};
use crate::port::{REGISTER_DATA, own_port};

const INFINIBAND_PROTOCOLS: u8 = 1;
/// One bit for each speed, from SDR. The port has all up to EDR but FDR10, and runs at EDR.
const SPEEDS: u16 = 0b11_0111;
const EDR: u16 = 1 << 5;
/// One bit for each of 1x, 2x and 4x.
const WIDTHS: u16 = 0b101;
const FOUR_WIDE: u16 = 1 << 2;

/// Accesses a register, or leaves it to the common port.
pub(crate) fn access(
    adapter: &mut ConnectX5,
    _: &mut Context,
    command: &mut Command<'_>,
    register: Register,
    write: bool,
) -> Option<Outcome> {
    let own = &mut adapter.infiniband;
    Some(match register {
        Register::NodeDesc => own.access_description(command, write),
        Register::Pcap => own.access_capabilities(command, write),
        Register::Pmtu if !write => own.read_mtu(command),
        Register::Pvlc if !write => own.read_lanes(command),
        Register::Ptys if !write => read_speed(command),
        _ => return None,
    })
}

impl Infiniband {
    fn access_description(&mut self, command: &mut Command<'_>, write: bool) -> Outcome {
        if write {
            self.agent.set_description(command.bytes(REGISTER_DATA, 64)?);
        }
        command.reply_at(REGISTER_DATA, self.agent.description())
    }

    fn access_capabilities(&mut self, command: &mut Command<'_>, write: bool) -> Outcome {
        let wanted: PcapReg = command.input_at(REGISTER_DATA)?;
        own_port(wanted.local_port())?;
        if write {
            self.agent.set_services(
                PORT,
                (u128::from_be_bytes(wanted.port_capability_mask()) >> 96) as u32,
            );
        }
        let mask = u128::from(self.capability_mask()) << 96;
        command
            .reply_at(REGISTER_DATA, wanted.with_port_capability_mask(mask.to_be_bytes()).bytes())
    }

    fn read_mtu(&self, command: &mut Command<'_>) -> Outcome {
        let asked: PmtuReg = command.input_at(REGISTER_DATA)?;
        own_port(asked.local_port())?;
        let [most, in_use] = [Mtu::B4096, self.port().mtu()].map(|mtu| mtu.bytes() as u16);
        command.reply_at(
            REGISTER_DATA,
            asked.with_max_mtu(most).with_admin_mtu(most).with_oper_mtu(in_use).bytes(),
        )
    }

    fn read_lanes(&self, command: &mut Command<'_>) -> Outcome {
        let asked: PvlcReg = command.input_at(REGISTER_DATA)?;
        own_port(asked.local_port())?;
        // The register counts lanes, where PortInfo has one more than the count's logarithm.
        let [most, in_use] = [port_info::VL_CAP, port_info::OPERATIONAL_VLS]
            .map(|field| 1 << self.port().get(field) >> 1);
        let now = asked.with_vl_hw_cap(most).with_vl_admin(most).with_vl_operational(in_use);
        command.reply_at(REGISTER_DATA, now.bytes())
    }
}

fn read_speed(command: &mut Command<'_>) -> Outcome {
    let asked: PtysReg = command.input_at(REGISTER_DATA)?;
    own_port(asked.local_port())?;
    require!(asked.proto_mask() == INFINIBAND_PROTOCOLS, BadParamErr, "the port is InfiniBand");
    let now = asked
        .with_ib_link_width_capability(WIDTHS)
        .with_ib_link_width_admin(WIDTHS)
        .with_ib_link_width_oper(FOUR_WIDE)
        .with_ib_proto_capability(SPEEDS)
        .with_ib_proto_admin(SPEEDS)
        .with_ib_proto_oper(EDR);
    command.reply_at(REGISTER_DATA, now.bytes())
}
