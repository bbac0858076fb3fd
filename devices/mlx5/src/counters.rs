//! The counter set that every queue pair counts into.

use hcakit_layouts::Layout;
use hcakit_layouts::mlx5::{AllocQCounterIn, CmdHcaCap, Opcode, QueryQCounterIn, QueryQCounterOut};
use hcakit_verbs::{Counter, Result};
use parking_lot::Mutex;

use crate::firmware::{Command, Firmware};

type Source = (&'static str, fn(&QueryQCounterOut) -> u32);

macro_rules! sources {
    ($($name:ident),* $(,)?) => { &[$((stringify!($name), QueryQCounterOut::$name)),*] };
}

const BASIC: &[Source] =
    sources![rx_write_requests, rx_read_requests, rx_atomic_requests, out_of_buffer];
const SEQUENCE: &[Source] = sources![out_of_sequence];
const RETRANSMISSION: &[Source] = sources![
    duplicate_request,
    rnr_nak_retry_err,
    packet_seq_err,
    implied_nak_seq_err,
    local_ack_timeout_err,
];
const ERRORS: &[Source] = sources![
    resp_local_length_error,
    resp_cqe_error,
    req_cqe_error,
    req_remote_invalid_request,
    req_remote_access_errors,
    resp_remote_access_errors,
    resp_cqe_flush_error,
    req_cqe_flush_error,
    req_transport_retries_exceeded,
    req_rnr_retries_exceeded,
];

#[derive(Debug)]
pub(crate) struct Counters {
    /// It is `None` on a function that has no counters.
    pub set: Option<u8>,
    totals: Mutex<Vec<(Source, u64)>>,
}

impl Counters {
    pub fn new(firmware: &Firmware, caps: &CmdHcaCap) -> Result<Self> {
        let allocate =
            || firmware.create(&Command::new(Opcode::AllocQCounter, AllocQCounterIn::ZERO));
        let set = (caps.max_qp_cnt() > 0).then(allocate).transpose()?.map(|set| set as u8);
        let groups = [
            (BASIC, true),
            (SEQUENCE, caps.out_of_seq_cnt()),
            (RETRANSMISSION, caps.retransmission_q_counters()),
            (ERRORS, caps.enhanced_error_q_counters()),
        ];
        let sources = groups.into_iter().filter(|(_, has)| *has).flat_map(|(group, _)| group);
        Ok(Self { set, totals: Mutex::new(sources.map(|source| (*source, 0)).collect()) })
    }

    /// Widens firmware's 32 bits, which is right if none has gone round twice since the last call.
    pub fn read(&self, firmware: &Firmware) -> Result<Vec<Counter>> {
        let Some(set) = self.set else { return Ok(Vec::new()) };
        let mut totals = self.totals.lock();
        let now =
            firmware.ask(Opcode::QueryQCounter, QueryQCounterIn::ZERO.with_counter_set_id(set))?;
        let counters = totals.iter_mut().map(|((name, read), total)| {
            *total += u64::from(read(&now).wrapping_sub(*total as u32));
            Counter { name, value: *total }
        });
        Ok(counters.collect())
    }

    pub fn free(&self, firmware: &Firmware) -> Result<()> {
        self.set.map_or(Ok(()), |set| firmware.destroy(Opcode::DeallocQCounter, set.into()))
    }
}
