//! Creating, resetting, querying and destroying queue pairs.

use std::time::Duration;

use hcakit_hal::Iova;
use hcakit_layouts::Layout;
use hcakit_layouts::mlx5::{
    CreateQpIn, CreateQpOut, DestroyQpIn, Qpc, QueryQpIn, QueryQpOut, ServiceType, Status,
};
use hcakit_model_core::LinkType;
use hcakit_wire::{Qpn, Service};

use super::address::Route;
use super::{Engine, QueuePair, Queues, Receives};
use crate::firmware::{Command, Outcome, Refusal};
use crate::objects::ring::{BLOCK, LOG_MAX_ENTRIES, MAX_RECEIVE_WQE, ReceiveRing, SendRing};
use crate::objects::{Buffer, Geometry, Objects, record_address};
use crate::{ConnectX5, clock};

pub(super) const MIGRATED: u8 = 3;

/// Values of `rq_type`.
const OWN_RECEIVES: u8 = 0;
const SHARED_RECEIVES: u8 = 1;
const NO_RECEIVES: u8 = 3;

/// Values of `cs_req` and `cs_res`: how much of a message may go into its completion.
pub(super) const SCATTER_32: [u8; 2] = [0x01, 0x11];
pub(super) const SCATTER_64: [u8; 2] = [0x02, 0x22];

fn log_receive_stride(qpc: &Qpc) -> u8 {
    qpc.log_rq_stride() + 4
}

/// The receive ring comes first in the buffer, and the send ring follows it.
fn receive_bytes(qpc: &Qpc) -> u64 {
    u64::from(qpc.rq_type() == OWN_RECEIVES) << (qpc.log_rq_size() + log_receive_stride(qpc))
}

fn special_slot(service: ServiceType) -> Option<usize> {
    [ServiceType::Qp0, ServiceType::Qp1].iter().position(|special| *special == service)
}

impl QueuePair {
    /// Returns to the state after creation, with empty rings.
    pub(super) fn reset(&mut self) {
        let queues = &mut self.queues;
        let qpc = &queues.settings;
        let records = Iova(qpc.dbr_addr());
        queues.send = (!qpc.no_sq())
            .then(|| SendRing::new(receive_bytes(qpc), qpc.log_sq_size(), records, qpc.uar_page()));
        queues.receives = match qpc.rq_type() {
            OWN_RECEIVES => {
                Receives::Own(ReceiveRing::new(qpc.log_rq_size(), log_receive_stride(qpc), records))
            }
            SHARED_RECEIVES => Receives::Shared(qpc.srqn_rmpn_xrqn()),
            _ => Receives::None,
        };
        let own_number = Qpn::wrapping(queues.number);
        self.engine = match queues.service {
            ServiceType::Rc | ServiceType::RegUmr => Engine::new(Service::Rc, own_number),
            ServiceType::Uc => Engine::new(Service::Uc, own_number),
            ServiceType::Ud if queues.settings.deth_sqpn() != 0 => {
                Engine::new(Service::Ud, Qpn::GSI)
            }
            ServiceType::Ud => Engine::new(Service::Ud, own_number),
            ServiceType::Qp0 => Engine::new(Service::Ud, Qpn::SMI),
            ServiceType::Qp1 => Engine::new(Service::Ud, Qpn::GSI),
        };
        self.engine.attributes.shared_receives = qpc.rq_type() == SHARED_RECEIVES;
        self.initialised = false;
        self.flush_interval = Duration::ZERO;
    }
}

impl Queues {
    /// Holds or releases the objects that it is built from.
    fn use_objects(&self, objects: &mut Objects, hold: bool) {
        macro_rules! change {
            ($table:ident, $number:expr) => {
                if hold { objects.$table.hold($number) } else { objects.$table.release($number) }
            };
        }
        if let Some(pd) = self.pd() {
            change!(pds, pd);
        }
        if self.send.is_some() {
            change!(uars, self.settings.uar_page());
            change!(cqs, self.settings.cqn_snd());
        }
        if !matches!(self.receives, Receives::None) {
            change!(cqs, self.settings.cqn_rcv());
        }
        if let Receives::Shared(srqn) = self.receives {
            change!(srqs, srqn);
        }
    }
}

impl ConnectX5 {
    pub(crate) fn create_qp(&mut self, command: &mut Command<'_>) -> Outcome {
        let input: CreateQpIn = command.input()?;
        supported!(input => opcode, qpc);
        let qpc = input.qpc();
        let service = self.check_new_qp(&qpc)?;
        let send_bytes = if qpc.no_sq() { 0 } else { (BLOCK as u64) << qpc.log_sq_size() };
        let geometry = Geometry {
            bytes: receive_bytes(&qpc) + send_bytes,
            log_page_size: qpc.log_page_size(),
            page_offset: qpc.page_offset(),
        };
        let queues = Queues {
            number: 0,
            service,
            settings: qpc,
            buffer: Buffer::new(command, CreateQpIn::SIZE, geometry)?,
            send: None,
            receives: Receives::None,
            list: Default::default(),
            caught: Vec::new(),
            route: Route::Link,
        };
        let number = self.qps.table.insert(Box::new(QueuePair {
            engine: Engine::new(Service::Rc, Qpn::default()),
            queues,
            initialised: false,
            is_ready: false,
            timer: None,
            flush_interval: Duration::ZERO,
        }))?;
        let qp = self.qps.table.find_mut(number)?;
        qp.queues.number = number;
        qp.reset();
        qp.queues.use_objects(&mut self.objects, true);
        if let Some(slot) = special_slot(service) {
            self.qps.special[slot] = Some(number);
        }
        command.reply(CreateQpOut::ZERO.with_qpn(number))
    }

    fn check_new_qp(&self, qpc: &Qpc) -> Outcome<ServiceType> {
        supported!(*qpc => st, pm_state, pd, user_index, uar_page, dbr_addr, ts_format,
            no_sq, log_sq_size, cqn_snd, cs_req, rq_type, log_rq_size, log_rq_stride, cqn_rcv,
            cs_res, srqn_rmpn_xrqn, log_page_size, page_offset, block_lb_mc, latency_sensitive,
            fre, rlky, counter_set_id, mtu, log_msg_max, primary_address_path, deth_sqpn);
        let Some(service) = ServiceType::from_code(qpc.st()) else {
            let why = format_args!("service type {:#x} is not supported", qpc.st());
            return Err(Refusal::misuse(Status::BadParamErr, why));
        };
        let has_link = service != ServiceType::Qp0 || self.config.link == LinkType::InfiniBand;
        require!(has_link, BadParamErr, "an Ethernet port has no QP0");
        let has_smi = service != ServiceType::Qp0 || !self.config.virtual_function;
        require!(has_smi, BadOpErr, "a virtual function has no QP0");
        let may_be_qp1 =
            service == ServiceType::Ud && self.capabilities.current.general.set_deth_sqpn();
        let source = qpc.deth_sqpn();
        require!(source <= may_be_qp1.into(), BadParamErr, "it cannot send as QP {source}");
        let taken = special_slot(service).is_some_and(|slot| self.qps.special[slot].is_some());
        require!(!taken, ResBusy, "there is a {} already", service.name());
        require!(qpc.pm_state() == MIGRATED, BadParamErr, "pm_state is not migrated");
        clock::check_format(&self.config, qpc.ts_format())?;
        record_address(qpc.dbr_addr())?;
        let objects = &self.objects;
        if service != ServiceType::RegUmr {
            objects.pds.find(qpc.pd())?;
        }
        let check_side = |cqn, log_size: u8, scatter: u8| {
            let wide = objects.cqs.find(cqn)?.is_wide();
            require!(log_size <= LOG_MAX_ENTRIES, BadParamErr, "2^{log_size} entries are too many");
            let fits = scatter == 0
                || SCATTER_32.contains(&scatter)
                || wide && SCATTER_64.contains(&scatter);
            require!(fits, BadParamErr, "the CQ's entries cannot take scatter mode {scatter:#x}");
            Ok(())
        };
        if !qpc.no_sq() {
            objects.uars.find(qpc.uar_page())?;
            check_side(qpc.cqn_snd(), qpc.log_sq_size(), qpc.cs_req())?;
            let aligned = receive_bytes(qpc).is_multiple_of(BLOCK as u64);
            require!(aligned, BadParamErr, "a receive ring under 64 bytes misplaces the send ring");
        }
        let (kind, stride) = (qpc.rq_type(), 1 << log_receive_stride(qpc));
        match kind {
            OWN_RECEIVES => {
                require!(
                    stride <= MAX_RECEIVE_WQE,
                    BadParamErr,
                    "a WQE cannot have {stride} bytes"
                );
            }
            SHARED_RECEIVES => drop(objects.srqs.find(qpc.srqn_rmpn_xrqn())?),
            _ => require!(kind == NO_RECEIVES, BadParamErr, "rq_type {kind} is not supported"),
        }
        if kind != NO_RECEIVES {
            check_side(qpc.cqn_rcv(), qpc.log_rq_size(), qpc.cs_res())?;
        }
        Ok(service)
    }

    pub(crate) fn destroy_qp(&mut self, command: &Command<'_>) -> Outcome {
        let input: DestroyQpIn = command.input()?;
        supported!(input => opcode, qpn);
        let qp = self.qps.table.remove(input.qpn())?;
        qp.queues.use_objects(&mut self.objects, false);
        if let Some(slot) = special_slot(qp.queues.service) {
            self.qps.special[slot] = None;
        }
        if let Some(at) = qp.timer {
            self.qps.timers.remove(&(at, input.qpn()));
        }
        Ok(())
    }

    pub(crate) fn query_qp(&self, command: &mut Command<'_>) -> Outcome {
        let input: QueryQpIn = command.input()?;
        supported!(input => opcode, qpn);
        let qp = self.qps.table.find(input.qpn())?;
        let mut qpc = (qp.queues.settings)
            .with_state(qp.state() as u8)
            .with_next_send_psn(qp.engine.send_psn().get())
            .with_next_rcv_psn(qp.engine.expected_psn().get());
        if let Some(ring) = &qp.queues.send {
            qpc.set_hw_sq_wqebb_counter(ring.fetched);
            qpc.set_sw_sq_wqebb_counter(ring.posted);
        }
        if let Receives::Own(ring) = &qp.queues.receives {
            qpc.set_hw_rq_counter(ring.taken.into());
            qpc.set_sw_rq_counter(ring.posted.into());
        }
        // The output's extension, which follows the context, is optional.
        command.reply_at(0, &QueryQpOut::ZERO.with_qpc(qpc).bytes()[..CreateQpIn::SIZE])
    }
}
