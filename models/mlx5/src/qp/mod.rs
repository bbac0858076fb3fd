//! Queue pairs: their commands, and their data path on the shared transport engine.

mod address;
pub(crate) mod cqe;
mod create;
mod engine;
mod modify;
mod multicast;
mod receive;
mod request;
mod schedule;

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use hcakit_layouts::mlx5::{QpState, Qpc, ServiceType};
use hcakit_model_core::Deadline;
use hcakit_transport::State;
use hcakit_wire::Gid;
use rustc_hash::FxHashMap;

use self::address::Route;
use self::request::Posted;
use crate::objects::ring::{ReceiveRing, ScatterList, SendRing};
use crate::objects::{Buffer, Table};

pub(crate) const LOG_MAX_QUEUES: u8 = 18;
pub(crate) const LOG_MAX_MESSAGE: u8 = 30;
/// Up to 16 reads and atomic operations may be outstanding each way.
pub(crate) const LOG_MAX_READS: u8 = 4;
pub(crate) const LOG_MAX_GROUPS: u8 = 21;
pub(crate) const MAX_GROUP_MEMBERS: usize = 240;

const FIRST_NUMBER: u32 = 0x86;

/// A receive is named by the counter that its completion reports.
type Engine = hcakit_transport::QueuePair<Posted, u16>;

#[derive(Debug)]
pub(crate) struct QueuePairs {
    table: Table<Box<QueuePair>>,
    /// The numbers of the queue pairs that are QP0 and QP1 on the wire.
    special: [Option<u32>; 2],
    groups: FxHashMap<Gid, Vec<u32>>,
    /// Those that may have something to do, in turn.
    ready: VecDeque<u32>,
    timers: BTreeSet<(Duration, u32)>,
    /// How many frames the port has refused since a step last paused for that.
    dropped: usize,
}

impl QueuePairs {
    pub(crate) fn new(log_max: u8) -> Self {
        Self {
            table: Table::new("QP", FIRST_NUMBER..1 << log_max),
            special: [None; 2],
            groups: FxHashMap::default(),
            ready: VecDeque::new(),
            timers: BTreeSet::new(),
            dropped: 0,
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.table.len()
    }
}

#[derive(Debug)]
struct QueuePair {
    engine: Engine,
    queues: Queues,
    /// It has left RESET. The engine knows every later state.
    initialised: bool,
    is_ready: bool,
    /// Its entry among the timers, which is no later than the engine's deadline.
    timer: Deadline,
    /// How long it waits, in the error state, before it looks for more receives to flush.
    flush_interval: Duration,
}

impl QueuePair {
    fn state(&self) -> QpState {
        match self.engine.state() {
            State::Idle if self.initialised => QpState::Init,
            State::Idle => QpState::Rst,
            State::ReadyToReceive => QpState::Rtr,
            State::ReadyToSend => QpState::Rts,
            State::Draining | State::Drained => QpState::Sqd,
            State::SendError => QpState::Sqer,
            State::Error => QpState::Err,
        }
    }
}

/// The side of a queue pair that is in host memory, which the engine works through.
#[derive(Debug)]
struct Queues {
    number: u32,
    service: ServiceType,
    /// What the driver has set so far.
    settings: Qpc,
    buffer: Buffer,
    send: Option<SendRing>,
    receives: Receives,
    list: ScatterList,
    /// A short message that is on its way into a completion instead of its buffer.
    caught: Vec<u8>,
    /// Where the frame that was built last goes.
    route: Route,
}

#[derive(Debug)]
enum Receives {
    None,
    Own(ReceiveRing),
    Shared(u32),
}

impl Queues {
    /// The domain whose keys it may use. The queue pair that registers memory may use any.
    #[inline]
    fn pd(&self) -> Option<u32> {
        (self.service != ServiceType::RegUmr).then(|| self.settings.pd())
    }

    #[inline]
    fn is_connected(&self) -> bool {
        matches!(self.service, ServiceType::Rc | ServiceType::Uc)
    }

    #[inline]
    fn takes_datagrams(&self) -> bool {
        matches!(self.service, ServiceType::Ud | ServiceType::Qp0 | ServiceType::Qp1)
    }
}
