//! A queue pair's changes of state.

use std::sync::atomic::{AtomicBool, Ordering};

use std::sync::Arc;

use hcakit_hal::Iova;
use hcakit_layouts::Layout;
use hcakit_layouts::mlx5::{
    self, Ads, AttachToMcgIn, Opcode, Qp2errIn, Qpc, QueryQpIn, QueryQpOut, Rst2initQpIn,
};
use hcakit_verbs::driver::{QpDriver, QpNotes, QpPlan, ReceiveLedger, SendLedger};
use hcakit_verbs::{
    Access, Error, Gid, Lid, LinkLayer, MacAddr, Management, Mtu, Pkey, Psn, Qkey, QpState,
    QpStatus, Qpn, Result, Retries, Transition, Transport,
};
use hcakit_wire::{AckTimeout, RnrTimer};
use parking_lot::Mutex;

use crate::capabilities::ATOMIC_8_BYTES;
use crate::ethernet::{Guest, Pass};
use crate::object::Object;
use crate::port::PORT;
use crate::qp::Needs;

/// The optional fields that a change of state carries.
mod optional {
    pub const READ: u32 = 1 << 1;
    pub const ATOMIC: u32 = 1 << 2;
    pub const WRITE: u32 = 1 << 3;
    pub const PKEY_INDEX: u32 = 1 << 4;
    pub const QKEY: u32 = 1 << 5;
    pub const RNR_TIMER: u32 = 1 << 6;
}

/// A long message asks for an acknowledgement every 256 packets.
const LOG_ACK_FREQUENCY: u8 = 8;
const RNR_FOR_EVER: u8 = 7;

#[derive(Debug)]
pub(crate) struct Qp {
    object: Object<Needs>,
    transport: Transport,
    notes: Arc<QpNotes>,
    records: Iova,
    qkey: Qkey,
    pkey: Pkey,
    /// The fields that every change of state repeats.
    common: Qpc,
    /// Firmware destroys no queue pair that is in a group. On Ethernet, the virtual port must
    /// let the group's frames in too.
    groups: Mutex<Vec<(Gid, Option<Pass>)>>,
    shares_receives: bool,
    connected: AtomicBool,
}

impl Qp {
    pub fn new(object: Object<Needs>, plan: &QpPlan<'_>, common: Qpc, records: Iova) -> Self {
        let mut common = common.with_log_ack_req_freq(LOG_ACK_FREQUENCY);
        if matches!(plan.management, Some(Management::Subnet | Management::General)) {
            let port = Ads::ZERO.with_vhca_port_num(PORT);
            common = common
                .with_mtu(Mtu::B256.code())
                .with_log_msg_max(8)
                .with_primary_address_path(port);
        } else if plan.transport == Transport::Datagram {
            common = common.with_mtu(Mtu::B4096.code()).with_log_msg_max(12);
        }
        Self {
            object,
            transport: plan.transport,
            notes: plan.notes.clone(),
            records,
            qkey: plan.options.qkey,
            pkey: plan.options.pkey,
            common,
            groups: Mutex::default(),
            shares_receives: plan.options.shared.is_some(),
            connected: AtomicBool::new(false),
        }
    }

    /// Takes a new queue pair as far as it goes without a peer.
    pub fn initialise(&self) -> Result<()> {
        let hca = &self.object.hca;
        let pkey_index = hca.port.pkey_index(&hca.firmware, self.pkey)?;
        let path = Ads::ZERO.with_vhca_port_num(PORT).with_pkey_index(pkey_index);
        let context = self
            .common
            .with_primary_address_path(path)
            .with_counter_set_id(hca.counters.set.unwrap_or(0))
            .with_dbr_addr(self.records.0);
        if self.transport != Transport::Datagram {
            return self.change(Opcode::Rst2InitQp, context, 0);
        }
        self.change(Opcode::Rst2InitQp, context.with_q_key(self.qkey.0), 0)?;
        self.change(Opcode::Init2RtrQp, self.common, 0)?;
        self.change(
            Opcode::Rtr2RtsQp,
            self.common.with_next_send_psn(self.notes.first_psn().get()),
            0,
        )
    }

    fn change(&self, opcode: Opcode, context: Qpc, optional: u32) -> Result<()> {
        let input = Rst2initQpIn::ZERO
            .with_qpn(self.object.number)
            .with_opt_param_mask(optional)
            .with_qpc(context);
        self.object.hca.firmware.tell(opcode, input)
    }

    /// A receive that a message has only begun to fill would otherwise be lost to its shared queue.
    fn return_shared_receive(&self) -> Result<()> {
        if !self.shares_receives || !self.connected.swap(false, Ordering::Relaxed) {
            return Ok(());
        }
        self.modify(&Transition::Error)?;
        self.object.hca.firmware.await_last_receive(self.number())
    }

    /// Adds what the peer may do to a context, and gives the optional fields that this sets.
    fn allow(&self, context: &mut Qpc, access: Access) -> Result<u32> {
        let reliable = self.transport == Transport::Reliable;
        if self.transport == Transport::Datagram || !reliable && (access.read || access.atomic) {
            return Err(Error::Invalid(format!(
                "{:?} transport cannot allow {access:?}",
                self.transport
            )));
        }
        if access.atomic && !self.object.hca.info.features.atomics {
            return Err(Error::Unsupported("atomics".into()));
        }
        context.set_rwe(access.write);
        context.set_rre(access.read);
        context.set_rae(access.atomic);
        context.set_atomic_mode(if access.atomic { ATOMIC_8_BYTES } else { 0 });
        Ok(optional::WRITE | if reliable { optional::READ | optional::ATOMIC } else { 0 })
    }

    fn membership(&self, opcode: Opcode, group: Gid) -> Result<()> {
        let input = AttachToMcgIn::ZERO.with_qpn(self.object.number).with_multicast_gid(group.0);
        self.object.hca.firmware.tell(opcode, input)
    }
}

/// Depths are powers of two. A requester must not round up past what its peer serves.
fn log_depth(depth: u8, round_up: bool) -> u8 {
    let depth = u32::from(depth.max(1));
    (if round_up { depth.next_power_of_two() } else { depth }).ilog2() as u8
}

impl QpDriver for Qp {
    fn number(&self) -> Qpn {
        Qpn::wrapping(self.object.number)
    }

    fn modify(&self, transition: &Transition) -> Result<()> {
        let hca = &self.object.hca;
        let (mut context, reliable) = (self.common, self.transport == Transport::Reliable);
        match *transition {
            Transition::ReadyToReceive { path, psn, access, read_depth, rnr_delay } => {
                let optional = self.allow(&mut context, access)? | optional::PKEY_INDEX;
                let way = hca.port.path(hca, &path, self.number(), self.transport)?;
                context.set_primary_address_path(way);
                context.set_mtu(path.mtu.code());
                context.set_log_msg_max(hca.info.limits.message_bytes.ilog2() as u8);
                context.set_remote_qpn(path.qp.get());
                context.set_next_rcv_psn(psn.get());
                if reliable {
                    context.set_log_rra_max(log_depth(read_depth, true));
                    context.set_min_rnr_nak(RnrTimer::from_duration(rnr_delay).code());
                }
                self.change(Opcode::Init2RtrQp, context, optional)?;
                hca.firmware.forget_last_receive(self.number());
                self.connected.store(true, Ordering::Relaxed);
                Ok(())
            }
            Transition::ReadyToSend { read_depth, ack_timeout, retries, rnr_retries } => {
                context.set_next_send_psn(self.notes.first_psn().get());
                if reliable {
                    let timeout = ack_timeout.map_or(AckTimeout::NEVER, AckTimeout::from_duration);
                    context.set_primary_address_path(Ads::ZERO.with_ack_timeout(timeout.code()));
                    context.set_log_sra_max(log_depth(read_depth, false));
                    context.set_retry_count(retries);
                    context.set_rnr_retry(match rnr_retries {
                        Retries::AtMost(count) => count,
                        Retries::Forever => RNR_FOR_EVER,
                    });
                }
                self.change(Opcode::Rtr2RtsQp, context, 0)
            }
            Transition::Update { access, rnr_delay, qkey } => {
                let mut optional =
                    access.map_or(Ok(0), |access| self.allow(&mut context, access))?;
                if let Some(delay) = rnr_delay.filter(|_| reliable) {
                    context.set_min_rnr_nak(RnrTimer::from_duration(delay).code());
                    optional |= optional::RNR_TIMER;
                }
                if let Some(qkey) = qkey.filter(|_| self.transport == Transport::Datagram) {
                    context.set_q_key(qkey.0);
                    optional |= optional::QKEY;
                }
                let stalled = !reliable && self.query()?.state == QpState::SendError;
                let opcode = if stalled { Opcode::Sqerr2RtsQp } else { Opcode::Rts2RtsQp };
                self.change(opcode, context, optional)
            }
            Transition::Error => {
                hca.firmware.tell(Opcode::ToErrQp, Qp2errIn::ZERO.with_qpn(self.object.number))
            }
        }
    }

    fn query(&self) -> Result<QpStatus> {
        let input = QueryQpIn::ZERO.with_qpn(self.object.number);
        let context = self.object.hca.firmware.ask::<QueryQpOut>(Opcode::QueryQp, input)?.qpc();
        let state = match mlx5::QpState::from_code(context.state()) {
            Some(mlx5::QpState::Rst) => QpState::Reset,
            Some(mlx5::QpState::Init) => QpState::Init,
            Some(mlx5::QpState::Rtr) => QpState::ReadyToReceive,
            Some(mlx5::QpState::Rts) => QpState::ReadyToSend,
            Some(mlx5::QpState::Sqer) => QpState::SendError,
            _ => QpState::Error,
        };
        Ok(QpStatus {
            state,
            path: None,
            access: Access { read: context.rre(), write: context.rwe(), atomic: context.rae() },
            send_psn: Psn::wrapping(context.next_send_psn()),
            receive_psn: Psn::wrapping(context.next_rcv_psn()),
        })
    }

    fn reset(&self) -> Result<()> {
        self.return_shared_receive()?;
        let input = Qp2errIn::ZERO.with_qpn(self.object.number);
        self.object.hca.firmware.tell(Opcode::ToRstQp, input)
    }

    #[allow(unsafe_code)]
    unsafe fn restart(
        &self,
        sends: Arc<SendLedger>,
        receives: Option<Arc<ReceiveLedger>>,
    ) -> Result<()> {
        let attachment = &self.object.needs().attachment;
        // SAFETY: the caller's promise.
        unsafe {
            attachment.seat_sends(self.number(), sends);
            if let Some(ledger) = receives {
                attachment.seat_receives(self.number(), ledger, true, self.notes.clone());
            }
        }
        self.initialise()
    }

    fn set_membership(&self, group: Gid, _lid: Lid, member: bool) -> Result<()> {
        let mut groups = self.groups.lock();
        match (groups.iter().position(|(own, _)| *own == group), member) {
            (None, true) => {
                let hca = &self.object.hca;
                let address = MacAddr::of_group(group.to_ip())
                    .filter(|_| hca.info.link_layer == LinkLayer::Ethernet);
                let pass = address.map(|address| Pass::new(hca, Guest::To(address))).transpose()?;
                self.membership(Opcode::AttachToMcg, group).map(|()| groups.push((group, pass)))
            }
            (Some(index), false) => {
                self.membership(Opcode::DetachFromMcg, group)?;
                groups.swap_remove(index);
                Ok(())
            }
            _ => Ok(()),
        }
    }
}

impl Drop for Qp {
    fn drop(&mut self) {
        // If these fail, so does the destruction that follows, which deals with it.
        for (group, _pass) in std::mem::take(self.groups.get_mut()) {
            let _ = self.membership(Opcode::DetachFromMcg, group);
        }
        let _ = self.return_shared_receive();
    }
}
