//! The table by which a card gives unicast frames to one of the functions on a port.

use std::collections::BTreeMap;

use hcakit_layouts::mlx5::ethernet::{DeleteL2TableEntryIn, SetL2TableEntryIn};
use hcakit_wire::MacAddr;

use crate::firmware::{Command, Outcome};
use crate::port::join_mac;

pub(super) const LOG_ENTRIES: u8 = 8;

#[derive(Debug, Default)]
pub(super) struct L2Table(BTreeMap<u32, MacAddr>);

impl L2Table {
    pub(super) fn objects(&self) -> usize {
        self.0.len()
    }

    pub(super) fn has(&self, address: MacAddr) -> bool {
        self.0.values().any(|own| *own == address)
    }

    pub(super) fn set(&mut self, command: &Command<'_>) -> Outcome {
        let input: SetL2TableEntryIn = command.input()?;
        let (index, given) = (input.table_index(), input.mac_address());
        let address = join_mac(given.mac_addr_47_32(), given.mac_addr_31_0());
        require!(index >> LOG_ENTRIES == 0, BadParamErr, "there is no entry {index}");
        require!(!address.is_multicast(), BadParamErr, "{address} is not unicast");
        let free = !self.0.contains_key(&index) && !self.has(address);
        require!(free, BadResStateErr, "entry {index} or {address} is in use");
        self.0.insert(index, address);
        Ok(())
    }

    pub(super) fn delete(&mut self, command: &Command<'_>) -> Outcome {
        let index = command.input::<DeleteL2TableEntryIn>()?.table_index();
        require!(self.0.remove(&index).is_some(), BadResErr, "entry {index} is empty");
        Ok(())
    }
}
