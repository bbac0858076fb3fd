//! The subnet management agent: gets and sets, attribute by attribute.

use super::attribute::*;
use super::{Agent, Change, Forwarding, Mad, Method, Port, Status};

const MELLANOX: u32 = 0x00_02c9;

impl Agent {
    /// Whether a request presents the management key, or may do without. The key has no lease: it
    /// protects the port until it is changed or the node is reset.
    pub(super) fn key_admits(&mut self, request: &Mad, arrival: u8) -> bool {
        let Ok(port) = self.end_port(arrival) else { return false };
        let may_read =
            request.method() == Method::GET && port.get(port_info::M_KEY_PROTECT_BITS) < 2;
        let admitted = may_read || presents_key(request, port);
        if !admitted {
            port.count_violation(port_info::M_KEY_VIOLATIONS);
        }
        admitted
    }

    pub(super) fn subnet(
        &mut self,
        request: &Mad,
        arrival: u8,
        answer: &mut [u8],
    ) -> Result<(), Status> {
        let modifier = request.get(Mad::MODIFIER) as u32;
        let wanted = (request.method() == Method::SET).then(|| request.data());
        match request.get(Mad::ATTRIBUTE) as u16 {
            node_description::ID if wanted.is_none() => answer.copy_from_slice(self.description()),
            node_info::ID if wanted.is_none() => self.node_info(arrival, answer)?,
            port_info::ID => self.port_info(request, arrival, wanted, answer)?,
            guid_info::ID => {
                let port = self.end_port(arrival)?;
                let before = port.guids;
                exchange(port.guids.as_flattened_mut(), modifier, wanted, answer)?;
                // The first is the factory's.
                port.guids[0] = before[0];
                answer[..8].copy_from_slice(&before[0]);
                if port.guids != before {
                    port.note(Change::Gids);
                }
            }
            // A switch enforces no partitions, so only its own port has a table.
            pkey_table::ID if self.forwarding().is_some() && modifier >> 16 != 0 => {
                return Err(Status::InvalidValue);
            }
            pkey_table::ID => {
                let port = self.end_port(arrival)?;
                if exchange(port.pkeys.as_flattened_mut(), modifier & 0xffff, wanted, answer)? {
                    port.note(Change::Pkeys);
                }
            }
            sl_to_vl_table::ID => {
                let (input, output) = match self.forwarding() {
                    Some(_) => ((modifier >> 8) as u8, modifier as u8),
                    None => (0, arrival),
                };
                self.port(output)
                    .filter(|_| input <= self.node().ports)
                    .ok_or(Status::InvalidValue)?;
                exchange(self.lanes.entry((input, output)).or_default(), 0, wanted, answer)?;
            }
            vl_arbitration_table::ID => {
                let number = if self.forwarding().is_some() { modifier as u8 } else { arrival };
                let port = self.port_mut(number).ok_or(Status::InvalidValue)?;
                match modifier >> 16 {
                    1 => exchange(&mut port.arbitration[0], 0, wanted, answer)?,
                    3 => exchange(&mut port.arbitration[1], 0, wanted, answer)?,
                    _ => return Err(Status::InvalidValue),
                };
            }
            // OpenSM asks every Mellanox node. No port has FDR10, so every field is zero.
            mellanox_port_info::ID if wanted.is_none() && self.node().vendor_id == MELLANOX => {}
            switch_info::ID => self.switch()?.switch_info(wanted, answer)?,
            linear_forwarding_table::ID => {
                exchange(self.switch()?.linear_table(), modifier, wanted, answer)?;
            }
            multicast_forwarding_table::ID => {
                self.switch()?.multicast_block(modifier, wanted, answer)?
            }
            _ => return Err(Status::Unsupported),
        }
        Ok(())
    }

    fn switch(&mut self) -> Result<&mut Forwarding, Status> {
        self.forwarding_mut().ok_or(Status::Unsupported)
    }

    fn end_port(&mut self, arrival: u8) -> Result<&mut Port, Status> {
        self.port_mut(self.end_port_number(arrival)).ok_or(Status::InvalidValue)
    }

    fn node_info(&mut self, arrival: u8, answer: &mut [u8]) -> Result<(), Status> {
        use node_info::*;
        let port_guid = u64::from_be_bytes(self.end_port(arrival)?.guids[0]);
        let node = self.node();
        for (field, value) in [
            (BASE_VERSION, 1),
            (CLASS_VERSION, 1),
            (NODE_TYPE, node.kind as u64),
            (NUM_PORTS, node.ports.into()),
            (SYSTEM_IMAGE_GUID, node.guid.0),
            (NODE_GUID, node.guid.0),
            (PORT_GUID, port_guid),
            (PARTITION_CAP, Port::PKEYS as u64),
            (DEVICE_ID, node.device_id.into()),
            (LOCAL_PORT_NUM, arrival.into()),
            (VENDOR_ID, node.vendor_id.into()),
        ] {
            field.set(answer, value);
        }
        Ok(())
    }

    /// The answer shows the port as it is, even if a Set is refused.
    fn port_info(
        &mut self,
        request: &Mad,
        arrival: u8,
        wanted: Option<&[u8]>,
        answer: &mut [u8],
    ) -> Result<(), Status> {
        // The modifier's top bit only says that the manager knows extended speeds.
        let number = match request.get(Mad::MODIFIER) & 0x7fff_ffff {
            0 => self.end_port_number(arrival),
            number => number.try_into().map_err(|_| Status::InvalidValue)?,
        };
        let port = self.port_mut(number).ok_or(Status::InvalidValue)?;
        let trained = wanted.map_or(Ok(false), |wanted| port.set_info(wanted));
        answer.copy_from_slice(&port.info);
        port_info::LOCAL_PORT_NUM.set(answer, arrival);
        if wanted.is_none()
            && port.get(port_info::M_KEY_PROTECT_BITS) != 0
            && !presents_key(request, port)
        {
            port_info::M_KEY.set(answer, 0_u8);
        }
        if trained? {
            self.note_link_change();
        }
        Ok(())
    }
}

fn presents_key(request: &Mad, port: &Port) -> bool {
    [0, request.get(Mad::MANAGEMENT_KEY)].contains(&port.get(port_info::M_KEY))
}

/// Sets, if asked, and gets one 64-byte block of a table. Returns whether it has changed.
fn exchange(
    table: &mut [u8],
    block: u32,
    wanted: Option<&[u8]>,
    answer: &mut [u8],
) -> Result<bool, Status> {
    let block = table.chunks_mut(64).nth(block as usize).ok_or(Status::InvalidValue)?;
    let new = wanted.map(|wanted| &wanted[..block.len()]).filter(|wanted| *wanted != block);
    if let Some(new) = new {
        block.copy_from_slice(new);
    }
    answer[..block.len()].copy_from_slice(block);
    Ok(new.is_some())
}
