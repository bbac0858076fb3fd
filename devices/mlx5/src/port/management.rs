//! An InfiniBand port's management agent, its capability mask and its partitions.

use hcakit_layouts::Layout;
use hcakit_layouts::mlx5::infiniband::{
    HcaVportContext, MadIfcIn, MadIfcOut, ModifyHcaVportContextIn, PcapReg,
};
use hcakit_layouts::mlx5::{CmdOut, Opcode, PkeyEntry, QueryHcaVportPkeyIn, Register};
use hcakit_verbs::{Error, Pkey, Result};
use hcakit_wire::management::attribute::{capability, pkey_table, port_info, sm_info};
use hcakit_wire::management::{Class, Mad, Method};

use super::PORT;
use super::infiniband::{Infiniband, query_vport};
use crate::firmware::{Command, Firmware};

/// Runs a MAD through firmware.
fn mad_ifc(firmware: &Firmware, request: &Mad, check_keys: bool) -> Result<Mad> {
    const IGNORE_KEYS: u16 = 0b11;
    let input = MadIfcIn::ZERO
        .with_op_mod(if check_keys { 0 } else { IGNORE_KEYS })
        .with_port(PORT)
        .with_mad(request.0);
    Ok(Mad(firmware.ask::<MadIfcOut>(Opcode::MadIfc, input)?.response_mad_packet()))
}

/// Asks the port's management agent for an attribute.
pub(super) fn get(firmware: &Firmware, attribute: u16, modifier: u32) -> Result<Mad> {
    let request = Mad::new(Class::SUBNET, Method::GET, attribute, modifier);
    let answer = mad_ifc(firmware, &request, false)?;
    match answer.get(Mad::STATUS) {
        0 => Ok(answer),
        status => Err(Error::Unsupported(format!(
            "management attribute {attribute:#x} (status {status:#x}); update its firmware"
        ))),
    }
}

impl Infiniband {
    pub fn check_smi(&self) -> Result<()> {
        match self.has_smi {
            true => Ok(()),
            false => Err(Error::Unsupported("subnet management (QP0) on this function".into())),
        }
    }

    pub fn process_mad(&self, firmware: &Firmware, request: &Mad) -> Result<Mad> {
        const VENDOR_AND_CONGESTION: [Class; 3] = [Class(0x09), Class(0x0a), Class(0x21)];
        let class = request.class();
        let has_agent = match class.is_subnet() {
            true => {
                self.check_smi().map(|()| request.get(Mad::ATTRIBUTE) != u64::from(sm_info::ID))?
            }
            false => class == Class::PERFORMANCE || VENDOR_AND_CONGESTION.contains(&class),
        };
        if !has_agent {
            return Err(Error::Unsupported(format!("this MAD of class {:#x}", class.0)));
        }
        mad_ifc(firmware, request, true)
    }

    pub fn announce_connection_manager(&self, firmware: &Firmware, running: bool) -> Result<()> {
        const BIT: u32 = capability::CONNECTION_MANAGER;
        let wanted = if running { BIT } else { 0 };
        if !self.has_vport {
            let info = get(firmware, port_info::ID, PORT.into())?;
            let mask = port_info::CAPABILITY_MASK.get(info.data()) as u32 & !BIT | wanted;
            let masks = (u128::from(mask) << 96).to_be_bytes();
            let register = PcapReg::ZERO.with_local_port(PORT).with_port_capability_mask(masks);
            return firmware.write_register(Register::Pcap, register).map(drop);
        }
        if query_vport(firmware)?.cap_mask1_field_select() & BIT == 0 {
            return Err(Error::Unsupported("changing this port's capability mask".into()));
        }
        let vport = HcaVportContext::ZERO.with_cap_mask1(wanted).with_cap_mask1_field_select(BIT);
        let input = ModifyHcaVportContextIn::ZERO.with_hca_vport_context(vport);
        firmware.tell(Opcode::ModifyHcaVportContext, input)
    }

    fn read_pkeys(&self, firmware: &Firmware) -> Result<Vec<Pkey>> {
        const EVERY_INDEX: u16 = 0xffff;
        const BLOCK: usize = 32;
        if self.has_vport {
            let input = QueryHcaVportPkeyIn::ZERO.with_pkey_index(EVERY_INDEX);
            let command = Command::new(Opcode::QueryHcaVportPkey, input)
                .expecting(self.pkey_entries * PkeyEntry::SIZE);
            let table = firmware.run::<CmdOut>(&command)?.rest;
            let entries = table.chunks_exact(PkeyEntry::SIZE);
            return Ok(entries.map(|entry| Pkey(PkeyEntry::read(entry).pkey())).collect());
        }
        let mut table = Vec::new();
        for block in 0..self.pkey_entries / BLOCK {
            let answer = get(firmware, pkey_table::ID, block as u32)?;
            let keys = answer.data().as_chunks().0.iter();
            table.extend(keys.map(|key| Pkey(u16::from_be_bytes(*key))));
        }
        Ok(table)
    }

    /// The whole table, which is read again after each event of the port.
    pub fn pkeys(&self, firmware: &Firmware) -> Result<Vec<Pkey>> {
        let events = firmware.port_events();
        let known = self.pkeys.lock().clone();
        if let Some((_, table)) = known.filter(|(read_at, _)| *read_at == events) {
            return Ok(table);
        }
        let table = self.read_pkeys(firmware)?;
        *self.pkeys.lock() = Some((events, table.clone()));
        Ok(table)
    }
}
