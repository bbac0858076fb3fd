//! Telling the adapter about new requests: with a doorbell, or with the request itself.

use hcakit_hal::Doorbell;
use hcakit_verbs::Result;

use super::wqe::{FLAGS_AT, SIGNALLED};
use crate::Hca;
use crate::blueflame::Mode;
use crate::uar::{PrivateRegister, SendRegister};

#[derive(Debug)]
pub(crate) struct Bell {
    register: SendRegister,
    blueflame: Option<BlueFlame>,
}

#[derive(Debug)]
struct BlueFlame {
    mode: Mode,
    /// The register's halves take turns, so that one push can drain while the next is written.
    half: usize,
    /// The ring's head at the last ring.
    rung: u64,
    _lease: PrivateRegister,
}

impl Bell {
    pub fn new(hca: &Hca) -> Result<Self> {
        if let Some(mode) = hca.blueflame
            && let Some(lease) = hca.uars.private(&hca.firmware)?
        {
            let (register, half) = (lease.register.clone(), hca.uars.register_bytes / 2);
            let blueflame = BlueFlame { mode, half, rung: 0, _lease: lease };
            return Ok(Self { register, blueflame: Some(blueflame) });
        }
        Ok(Self { register: hca.uars.shared(&hca.firmware)?, blueflame: None })
    }

    pub fn uar(&self) -> u32 {
        self.register.uar.number
    }

    /// The register, if ringing it is only ever one store.
    pub fn plain(&self) -> Option<Doorbell> {
        let SendRegister { uar, offset } = &self.register;
        uar.window.doorbell(*offset).filter(|_| self.blueflame.is_none())
    }

    /// Starts again from the first block.
    pub fn rewind(&mut self) {
        if let Some(blueflame) = &mut self.blueflame {
            blueflame.rung = 0;
        }
    }

    /// Announces the requests up to `head`, the last of which ends with `last_block`.
    #[inline]
    pub fn ring(&mut self, doorbell: u64, head: u64, last_block: &[u8; 64]) {
        let SendRegister { uar, offset } = &mut self.register;
        let Some(BlueFlame { mode, half, rung, .. }) = &mut self.blueflame else {
            return uar.window.write64(*offset, doorbell.to_ne_bytes());
        };
        if head != *rung + 1 {
            uar.window.write64(*offset, doorbell.to_ne_bytes());
        } else if mode.probing {
            let mut copy = *last_block;
            copy[FLAGS_AT] |= SIGNALLED;
            uar.window.write_block(*offset, &copy, mode.store);
        } else {
            uar.window.write_block(*offset, last_block, mode.store);
        }
        *offset ^= *half;
        *rung = head;
    }
}
