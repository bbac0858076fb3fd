//! User access regions: the pages of BAR 0 that hold doorbells.

use std::sync::Arc;

use hcakit_hal::Window;
use hcakit_layouts::Layout;
use hcakit_layouts::mlx5::registers::{PAGE, UAR_SEND};
use hcakit_layouts::mlx5::{AllocUarIn, CmdHcaCap, Opcode};
use hcakit_verbs::Result;
use parking_lot::Mutex;

use crate::firmware::{Command, Firmware};

/// The send registers of a UAR that take ordinary requests.
const REGISTERS: usize = 2;
/// The UARs that BlueFlame may use up. Further queues ring plain doorbells.
const MOST_PRIVATE: usize = 64;

#[derive(Debug)]
pub(crate) struct Uar {
    pub number: u32,
    pub window: Window,
}

/// A send register.
#[derive(Clone, Debug)]
pub(crate) struct SendRegister {
    pub uar: Arc<Uar>,
    pub offset: usize,
}

/// A register that one queue has to itself until this is dropped.
#[derive(Debug)]
pub(crate) struct PrivateRegister {
    pub register: SendRegister,
    free: Arc<Mutex<Vec<SendRegister>>>,
}

impl Drop for PrivateRegister {
    fn drop(&mut self) {
        self.free.lock().push(self.register.clone());
    }
}

/// The UARs of an adapter, which are kept until it is closed.
#[derive(Debug)]
pub(crate) struct Uars {
    stride: u64,
    /// The bytes of a send register, which has two halves.
    pub register_bytes: usize,
    numbers: Mutex<Vec<u32>>,
    shared: Mutex<Option<Arc<Uar>>>,
    free: Arc<Mutex<Vec<SendRegister>>>,
}

impl Uars {
    pub fn new(caps: &CmdHcaCap) -> Self {
        let log_pages = if caps.uar_4k() { 0 } else { caps.log_uar_page_sz().min(16) };
        Self {
            stride: (PAGE as u64) << log_pages,
            register_bytes: 1 << caps.log_bf_reg_size().min(10),
            numbers: Mutex::default(),
            shared: Mutex::default(),
            free: Arc::default(),
        }
    }

    pub fn allocate(&self, firmware: &Firmware) -> Result<Arc<Uar>> {
        let number = firmware.create(&Command::new(Opcode::AllocUar, AllocUarIn::ZERO))?;
        self.numbers.lock().push(number);
        let offset = u64::from(number) * self.stride;
        let window = firmware.space.function().map_registers(0, offset, PAGE)?;
        Ok(Arc::new(Uar { number, window }))
    }

    /// The register for plain doorbells. Each is one atomic store, so any thread may ring it.
    pub fn shared(&self, firmware: &Firmware) -> Result<SendRegister> {
        let uar = match &mut *self.shared.lock() {
            Some(uar) => uar.clone(),
            none => none.insert(self.allocate(firmware)?).clone(),
        };
        Ok(SendRegister { uar, offset: UAR_SEND })
    }

    /// A register for BlueFlame, which corrupts requests if two threads share one.
    pub fn private(&self, firmware: &Firmware) -> Result<Option<PrivateRegister>> {
        let mut free = self.free.lock();
        if free.is_empty() && self.numbers.lock().len() < MOST_PRIVATE {
            let uar = self.allocate(firmware)?;
            free.extend((0..REGISTERS).map(|index| SendRegister {
                uar: uar.clone(),
                offset: UAR_SEND + index * self.register_bytes,
            }));
        }
        Ok(free.pop().map(|register| PrivateRegister { register, free: self.free.clone() }))
    }

    pub fn free_all(&self, firmware: &Firmware) -> Result<()> {
        let numbers = std::mem::take(&mut *self.numbers.lock());
        numbers.into_iter().try_for_each(|number| firmware.destroy(Opcode::DeallocUar, number))
    }
}
