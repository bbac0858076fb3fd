//! The Ethernet port's own queues and steering. Until a driver has some, only RoCE gets through.

use hcakit_layouts::mlx5::{CmdHcaCap, Register};
use hcakit_model_core::{Context, Deadline};

use crate::ConnectX5;
use crate::firmware::{Command, Outcome};
use crate::objects::Doorbell;

/// It starts afresh at each reset and teardown.
#[derive(Debug, Default)]
pub(crate) struct Ethernet {}

/// Adds to the general capabilities.
pub(crate) fn advertise(general: CmdHcaCap) -> CmdHcaCap {
    general
}

/// The contents of another group of capabilities, which a driver cannot change.
pub(crate) fn capability_group(_group: u16) -> Option<Vec<u8>> {
    None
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

/// Takes a doorbell, if it names a send queue.
pub(crate) fn ring(_: &mut ConnectX5, _: &Context, _: &Doorbell<'_>) -> bool {
    false
}

/// Takes a frame that fits the MTUs and is for no queue pair.
pub(crate) fn receive(_: &mut ConnectX5, _: &mut Context, _frame: &[u8]) {}

/// Sends while the link has room.
pub(crate) fn step(_: &mut ConnectX5, _: &mut Context) -> Deadline {
    None
}
