//! A queue pair's changes of state, and which of its settings each one takes.

use hcakit_layouts::mlx5::{Opcode, Qp2errIn, QpState, Qpc, Rst2initQpIn, Status};
use hcakit_model_core::Context;
use hcakit_transport::{Attributes, Rights};
use hcakit_wire::{AckTimeout, Mtu, Pkey, Psn, Qkey, Qpn, RnrTimer};

use super::create::MIGRATED;
use super::{LOG_MAX_MESSAGE, LOG_MAX_READS};
use crate::ConnectX5;
use crate::firmware::{Command, Outcome, Refusal};

/// The bits of `opt_param_mask`, each of which lets one optional setting through.
const REMOTE_READ: u32 = 1 << 1;
const REMOTE_ATOMIC: u32 = 1 << 2;
const REMOTE_WRITE: u32 = 1 << 3;
const PKEY_INDEX: u32 = 1 << 4;
const QKEY: u32 = 1 << 5;
const RNR_TIMER: u32 = 1 << 6;
const MIGRATION: u32 = 1 << 10;
const PORT: u32 = 1 << 16;
const COUNTER_SET: u32 = 1 << 25;

const ACCESS: u32 = REMOTE_READ | REMOTE_ATOMIC | REMOTE_WRITE | QKEY;
const AT_INIT: u32 = ACCESS | PKEY_INDEX | PORT;

/// Copies fields from one structure to another.
macro_rules! take {
    ($to:expr, $from:expr => $($field:ident),+) => {
        pastey::paste! {{ $($to.[<set_ $field>]($from.$field());)+ }}
    };
}

/// The state that a command starts from, and the optional settings that it may carry.
fn rules(opcode: Opcode) -> (QpState, u32) {
    match opcode {
        Opcode::Rst2InitQp => (QpState::Rst, AT_INIT),
        Opcode::Init2InitQp => (QpState::Init, AT_INIT),
        Opcode::Init2RtrQp => (QpState::Init, ACCESS | PKEY_INDEX),
        Opcode::Rtr2RtsQp => (QpState::Rtr, ACCESS | RNR_TIMER | MIGRATION),
        Opcode::Rts2RtsQp => (QpState::Rts, ACCESS | RNR_TIMER | MIGRATION | COUNTER_SET),
        _ => (QpState::Sqer, ACCESS | RNR_TIMER),
    }
}

/// `settings` with what a command takes from `given`. It ignores the rest, as a card does.
fn merge(mut settings: Qpc, given: &Qpc, opcode: Opcode, mut mask: u32) -> Qpc {
    let (mut path, given_path) = (settings.primary_address_path(), given.primary_address_path());
    match opcode {
        Opcode::Rst2InitQp => mask |= AT_INIT | COUNTER_SET,
        Opcode::Init2RtrQp => {
            take!(settings, given => mtu, log_msg_max, remote_qpn, next_rcv_psn, log_rra_max, min_rnr_nak);
            path = given_path.with_pkey_index(path.pkey_index());
        }
        Opcode::Rtr2RtsQp => {
            take!(settings, given => next_send_psn, retry_count, rnr_retry, log_sra_max, log_ack_req_freq);
            take!(path, given_path => ack_timeout);
        }
        _ => {}
    }
    for bit in (0..u32::BITS).map(|bit| mask & 1 << bit) {
        match bit {
            REMOTE_READ => take!(settings, given => rre),
            REMOTE_WRITE => take!(settings, given => rwe),
            REMOTE_ATOMIC => take!(settings, given => rae, atomic_mode),
            QKEY => take!(settings, given => q_key),
            RNR_TIMER => take!(settings, given => min_rnr_nak),
            MIGRATION => take!(settings, given => pm_state),
            COUNTER_SET => take!(settings, given => counter_set_id),
            PKEY_INDEX => take!(path, given_path => pkey_index),
            PORT => take!(path, given_path => vhca_port_num),
            _ => {}
        }
    }
    settings.with_primary_address_path(path)
}

impl ConnectX5 {
    /// Carries out a change that takes settings. One that is refused changes nothing.
    pub(crate) fn advance_qp(&mut self, context: &Context, command: &Command<'_>) -> Outcome {
        let (opcode, input) = (command.opcode, command.input::<Rst2initQpIn>()?);
        supported!(input => opcode, qpn, opt_param_mask, qpc);
        let given = input.qpc();
        supported!(given => st, pm_state, pd, cqn_snd, cqn_rcv, dbr_addr, rlky, counter_set_id,
            primary_address_path, mtu, log_msg_max, remote_qpn, next_rcv_psn, next_send_psn,
            log_rra_max, log_sra_max, min_rnr_nak, retry_count, rnr_retry, log_ack_req_freq,
            rre, rwe, rae, atomic_mode, q_key, deth_sqpn);
        let qp = self.qps.table.find(input.qpn())?;
        let ((from, optional), state) = (rules(opcode), qp.state());
        if state == QpState::Err && from != QpState::Rst {
            // The queue pair may have failed since the driver last looked.
            return Err(Refusal::blameless(Status::BadQpStateErr));
        }
        require!(state == from, BadQpStateErr, "QP {:#x} is in {}", input.qpn(), state.name());
        let stray = input.opt_param_mask() & !optional;
        require!(stray == 0, BadParamErr, "optional parameters {stray:#x} cannot be given here");

        let settings = merge(qp.queues.settings, &given, opcode, input.opt_param_mask());
        let mut attributes = qp.engine.attributes.clone();
        self.apply_settings(&settings, &mut attributes)?;
        let mut route = qp.queues.route;
        if opcode == Opcode::Init2RtrQp {
            let (code, log_max) = (settings.mtu(), settings.log_msg_max());
            attributes.mtu =
                Mtu::from_code(code).ok_or_else(|| Refusal::bad_parameter("mtu is not 1 to 5"))?;
            require!(
                (1..=LOG_MAX_MESSAGE).contains(&log_max),
                BadParamErr,
                "log_msg_max is {log_max}"
            );
            if qp.queues.is_connected() {
                own_port(&settings)?;
                (attributes.path, route) =
                    self.connected_path(&qp.queues, &settings).map_err(Refusal::bad_parameter)?;
            }
        }
        if opcode == Opcode::Rst2InitQp {
            own_port(&settings)?;
        }

        let qp = self.qps.table.find_mut(input.qpn())?;
        (qp.queues.settings, qp.queues.route) = (settings, route);
        (qp.engine.attributes, qp.initialised) = (attributes, true);
        match opcode {
            Opcode::Init2RtrQp => {
                qp.engine.ready_to_receive(Psn::wrapping(settings.next_rcv_psn()))
            }
            Opcode::Rtr2RtsQp => qp.engine.ready_to_send(Psn::wrapping(settings.next_send_psn())),
            Opcode::Sqerr2RtsQp => {
                // What was posted in the error state is flushed, not sent.
                self.serve(context, input.qpn(), |qp, view| {
                    qp.transmit(context.now(), &mut Vec::new(), view)
                });
                self.qps.table.find_mut(input.qpn())?.engine.resume();
            }
            _ => {}
        }
        Ok(())
    }

    /// Checks the settings that hold in every state, and hands them to the engine.
    fn apply_settings(&self, settings: &Qpc, attributes: &mut Attributes) -> Outcome {
        let path = settings.primary_address_path();
        require!(settings.pm_state() == MIGRATED, BadParamErr, "path migration is not offered");
        let log_depth = settings.log_sra_max().max(settings.log_rra_max());
        require!(log_depth <= LOG_MAX_READS, BadParamErr, "2^{log_depth} reads are too many");
        let mode = settings.atomic_mode();
        require!(!settings.rae() || (1..=3).contains(&mode), BadParamErr, "atomic_mode is {mode}");
        if settings.counter_set_id() != 0 {
            self.objects.counters.find(settings.counter_set_id().into())?;
        }
        attributes.pkey = self.pkey(path.pkey_index())?;
        attributes.qkey = Qkey(settings.q_key());
        attributes.peer = Qpn::wrapping(settings.remote_qpn());
        attributes.rights =
            Rights { read: settings.rre(), write: settings.rwe(), atomic: settings.rae() };
        attributes.timeout = AckTimeout::wrapping(path.ack_timeout());
        attributes.retries = settings.retry_count();
        attributes.rnr_retries = settings.rnr_retry();
        attributes.rnr_timer = RnrTimer::wrapping(settings.min_rnr_nak());
        attributes.initiator_depth = 1 << settings.log_sra_max();
        attributes.responder_depth = 1 << settings.log_rra_max();
        Ok(())
    }

    /// A queue pair names an entry of the partition table, and follows when that changes.
    pub(crate) fn reload_pkeys(&mut self) {
        for qp in self.qps.table.values_mut() {
            let index = qp.queues.settings.primary_address_path().pkey_index();
            qp.engine.attributes.pkey = self.infiniband.pkey(index).unwrap_or(Pkey(0));
        }
    }

    /// Moves a queue pair from any state to the error state or to RESET.
    pub(crate) fn stop_qp(&mut self, context: &Context, command: &Command<'_>) -> Outcome {
        let input: Qp2errIn = command.input()?;
        supported!(input => opcode, qpn);
        let qp = self.qps.table.find_mut(input.qpn())?;
        if command.opcode == Opcode::ToRstQp {
            qp.reset();
        } else {
            self.serve(context, input.qpn(), |qp, view| qp.fail(view));
        }
        Ok(())
    }
}

fn own_port(settings: &Qpc) -> Outcome {
    let port = settings.primary_address_path().vhca_port_num();
    require!(port == 1, BadParamErr, "vhca_port_num is {port}, not 1");
    Ok(())
}
