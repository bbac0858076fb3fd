//! A switch's SwitchInfo and forwarding tables.

use super::Status;
use super::attribute::switch_info::*;
use crate::Lid;

const UNICAST_LIDS: usize = Lid::FIRST_MULTICAST.0 as usize;
const MULTICAST_LIDS: usize = 1024;
const NO_PORT: u8 = 0xff;

/// Where a switch sends packets.
#[derive(Clone, Debug)]
pub struct Forwarding {
    info: [u8; 64],
    linear: Vec<u8>,
    /// For each multicast LID, one mask for every 16 ports.
    multicast: Vec<[u16; 16]>,
}

impl Forwarding {
    pub(super) fn new() -> Self {
        let mut info = [0; 64];
        LINEAR_FDB_CAP.set(&mut info, UNICAST_LIDS as u64);
        MULTICAST_FDB_CAP.set(&mut info, MULTICAST_LIDS as u64);
        Self { info, linear: vec![NO_PORT; UNICAST_LIDS], multicast: vec![[0; 16]; MULTICAST_LIDS] }
    }

    /// The port that leads to a unicast LID.
    #[inline]
    pub fn unicast(&self, lid: Lid) -> Option<u8> {
        let port = self.linear.get(usize::from(lid.0)).copied();
        port.filter(|&port| port != NO_PORT && u64::from(lid.0) <= LINEAR_FDB_TOP.get(&self.info))
    }

    /// Whether a port leads to members of a multicast group.
    pub fn is_member(&self, lid: Lid, port: u8) -> bool {
        let masks = usize::from(lid.0)
            .checked_sub(UNICAST_LIDS)
            .and_then(|index| self.multicast.get(index));
        masks.is_some_and(|masks| masks[usize::from(port / 16)] >> (port % 16) & 1 != 0)
    }

    /// Sends a unicast LID's packets out of a port, as a manager inside the switch would.
    pub fn route(&mut self, lid: Lid, port: u8) {
        if let Some(entry) = self.linear.get_mut(usize::from(lid.0)) {
            *entry = port;
            let top = LINEAR_FDB_TOP.get(&self.info).max(lid.0.into());
            LINEAR_FDB_TOP.set(&mut self.info, top);
        }
    }

    pub(super) fn note_port_change(&mut self) {
        PORT_STATE_CHANGE.set(&mut self.info, true);
    }

    pub(super) fn switch_info(
        &mut self,
        wanted: Option<&[u8]>,
        answer: &mut [u8],
    ) -> Result<(), Status> {
        if let Some(wanted) = wanted {
            if LINEAR_FDB_TOP.get(wanted) >= UNICAST_LIDS as u64 {
                return Err(Status::InvalidValue);
            }
            for field in [LINEAR_FDB_TOP, LIFE_TIME_VALUE] {
                field.set(&mut self.info, field.get(wanted));
            }
            // Writing a one clears it.
            if PORT_STATE_CHANGE.get(wanted) != 0 {
                PORT_STATE_CHANGE.set(&mut self.info, false);
            }
        }
        answer.copy_from_slice(&self.info);
        Ok(())
    }

    pub(super) fn linear_table(&mut self) -> &mut [u8] {
        &mut self.linear
    }

    pub(super) fn multicast_block(
        &mut self,
        modifier: u32,
        wanted: Option<&[u8]>,
        answer: &mut [u8],
    ) -> Result<(), Status> {
        let (position, block) = (modifier as usize >> 28, modifier as usize & 0x1ff);
        let groups = self.multicast.chunks_mut(32).nth(block).ok_or(Status::InvalidValue)?;
        for (index, (masks, answer)) in groups.iter_mut().zip(answer.as_chunks_mut().0).enumerate()
        {
            if let Some(mask) = wanted.and_then(|wanted| wanted.as_chunks().0.get(index)) {
                masks[position] = u16::from_be_bytes(*mask);
            }
            *answer = masks[position].to_be_bytes();
        }
        Ok(())
    }
}
