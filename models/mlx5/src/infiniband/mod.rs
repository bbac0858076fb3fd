//! The InfiniBand port, as it is before a subnet manager has given it a LID.

use hcakit_layouts::mlx5::{CmdHcaCap, PortChange, Register};
use hcakit_model_core::Context;
use hcakit_wire::{Gid, Guid, IbPath, Lid, Packet, Pkey};

use crate::ConnectX5;
use crate::firmware::{Command, Outcome};

const PKEYS: u16 = 128;

/// It starts afresh at each reset and teardown.
#[derive(Debug)]
pub(crate) struct Infiniband {
    guid: Guid,
    lid: Option<Lid>,
}

impl Infiniband {
    pub(crate) fn new(guid: u64) -> Self {
        Self { guid: Guid(guid), lid: None }
    }

    /// Whether packets other than subnet management's may leave.
    pub(crate) fn is_active(&self) -> bool {
        self.lid.is_some()
    }

    /// The port's LID with these low bits.
    pub(crate) fn lid(&self, _path_bits: u8) -> Lid {
        self.lid.unwrap_or_default()
    }

    pub(crate) fn has_lid(&self, lid: Lid) -> bool {
        self.lid == Some(lid)
    }

    /// The low bits of one of the port's LIDs.
    pub(crate) fn path_bits(&self, _lid: Lid) -> u8 {
        0
    }

    pub(crate) fn gid(&self, index: u8) -> Option<Gid> {
        (index == 0).then(|| Gid::new(Gid::DEFAULT_PREFIX, self.guid))
    }

    pub(crate) fn pkey(&self, index: u16) -> Option<Pkey> {
        (index < PKEYS).then_some(if index == 0 { Pkey::DEFAULT } else { Pkey(0) })
    }
}

/// Adds to the general capabilities.
pub(crate) fn advertise(general: CmdHcaCap) -> CmdHcaCap {
    general
}

/// Carries out a command, or leaves it to the common firmware.
pub(crate) fn execute(_: &mut ConnectX5, _: &mut Context, _: &mut Command<'_>) -> Option<Outcome> {
    None
}

/// Accesses a register, or leaves it to the common port.
pub(crate) fn access(
    _: &mut ConnectX5,
    _: &mut Context,
    _: &mut Command<'_>,
    _: Register,
    _write: bool,
) -> Option<Outcome> {
    None
}

/// Whether an arriving packet goes on to its queue pair.
pub(crate) fn admit(
    adapter: &mut ConnectX5,
    _: &mut Context,
    path: &IbPath,
    _: &Packet<'_>,
) -> bool {
    adapter.infiniband.has_lid(path.destination)
}

pub(crate) fn link_changed(adapter: &mut ConnectX5, context: &mut Context) {
    let change = if context.link_up() { PortChange::Initialized } else { PortChange::Down };
    adapter.port_event(context, change);
}
