//! An object in firmware, and the memory and parents that must outlive it.

use std::mem;
use std::sync::Arc;

use hcakit_layouts::Layout;
use hcakit_layouts::mlx5::{CreateQpOut, DestroyQpIn, Opcode};
use hcakit_verbs::Result;

use crate::Hca;
use crate::firmware::{Command, Firmware};

impl Firmware {
    /// Runs a command that makes an object. Every kind's number is where a queue pair's is.
    pub fn create(&self, command: &Command) -> Result<u32> {
        Ok(self.run::<CreateQpOut>(command)?.output.qpn())
    }

    /// Runs a command that destroys an object.
    pub fn destroy(&self, opcode: Opcode, number: u32) -> Result<()> {
        self.tell(opcode, DestroyQpIn::ZERO.with_qpn(number))
    }
}

/// Dropping it destroys the object, and only then drops what it needs.
#[derive(Debug)]
pub(crate) struct Object<T> {
    pub number: u32,
    destroy: Opcode,
    needs: Arc<T>,
    pub hca: Arc<Hca>,
}

impl<T> Object<T> {
    pub fn needs(&self) -> &T {
        &self.needs
    }

    pub fn create(
        hca: &Arc<Hca>,
        command: &Command,
        destroy: Opcode,
        needs: Arc<T>,
    ) -> Result<Self> {
        match hca.firmware.create(command) {
            Ok(number) => Ok(Self { number, destroy, needs, hca: hca.clone() }),
            Err(error) => {
                if hca.firmware.is_at_large() {
                    mem::forget(needs);
                }
                Err(error)
            }
        }
    }
}

impl<T> Drop for Object<T> {
    fn drop(&mut self) {
        let firmware = &self.hca.firmware;
        if let Err(error) = firmware.destroy(self.destroy, self.number) {
            firmware.give_up(error.to_string());
            if firmware.is_at_large() {
                mem::forget(self.needs.clone());
            }
        }
    }
}
