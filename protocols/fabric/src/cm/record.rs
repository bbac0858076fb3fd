//! All that is known of one connection, or of one question about a datagram service.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::OnceLock;
use std::time::Duration;

use hcakit_verbs::driver::{Drain, Family, Signal};
use hcakit_verbs::{
    Address, Error, Gid, Guid, Lid, Path, Psn, QpControl, Qpn, Result, Retries, Route, Transition,
    Transport,
};
use hcakit_wire::cm::{CommId, Req};
use hcakit_wire::management::Mad;

use super::passive::Binding;
use super::{CmOptions, ConnectionInfo, DatagramService, Ending};

const RNR_FOR_EVER: u8 = 7;

/// A record's number, which is the low bits of its communication id. The high bits count its
/// attempts, so that a late answer to one attempt means nothing to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Key(pub u32);

impl Key {
    pub const LIMIT: u32 = 1 << 28;

    pub fn of(id: CommId) -> Self {
        Self(id.0 % Self::LIMIT)
    }
}

/// A request, by the port that it came from and that port's id for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Caller {
    pub gid: Gid,
    pub lid: Lid,
    pub id: CommId,
    pub datagrams: bool,
}

/// A peer's queue pair. The GID tells apart virtual functions whose GUIDs are zero.
pub(super) type PeerQp = (Guid, Gid, Qpn);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    /// The way to the peer is being found.
    Resolving,
    /// A REQ or a SIDR_REQ is out.
    Asking,
    /// One has come, and the application has not answered.
    Offered,
    /// A REP is out.
    Accepted,
    Established,
    /// A DREQ is out.
    Closing,
    /// The protocol is done, and the application has completions to poll.
    Draining,
    /// Only the application's handle is left.
    Over,
}

/// The descriptor of a handle, which is made only if the application asks for it.
#[derive(Debug, Default)]
pub(super) struct Bell(OnceLock<Signal>);

impl Bell {
    pub fn set(&self, raised: bool) {
        match self.0.get() {
            Some(signal) if raised => signal.raise(),
            Some(signal) => signal.lower(),
            None => {}
        }
    }

    /// The caller holds the agents' lock, so `raised` stays true to the state.
    pub fn descriptor(&self, raised: bool) -> Result<BorrowedFd<'_>> {
        let signal = match self.0.get() {
            Some(signal) => signal,
            None => Signal::new().map(|signal| self.0.get_or_init(|| signal))?,
        };
        self.set(raised);
        Ok(signal.as_fd())
    }
}

pub(super) struct Record<F: Family> {
    pub state: State,
    pub id: CommId,
    pub peer_id: CommId,
    /// The REQ, sent or received. Of a SIDR_REQ it has the service and the private data.
    pub req: Req,
    pub transaction: u64,
    pub datagrams: bool,
    pub route: Route,
    pub info: ConnectionInfo,
    pub options: CmOptions,
    pub qp: Option<QpControl<F>>,

    /// The last message sent, which a timer or a duplicate makes go again.
    pub last: Option<Mad>,
    pub due: Option<Duration>,
    /// When the present wait began, and when it fails.
    pub since: Duration,
    pub deadline: Duration,
    /// An MRA extends a wait only once, so that no peer can hold it for ever.
    pub extended: bool,

    /// Its entries in the other tables.
    pub caller: Option<Caller>,
    pub peer_qp: Option<PeerQp>,
    pub queued_at: Option<Binding>,

    /// There while the application has a handle on it.
    pub bell: Option<Arc<Bell>>,
    pub newly_established: bool,
    pub ending: Option<Ending>,
    pub found: Option<DatagramService>,
    pub drain: Option<Drain>,
}

impl<F: Family> Record<F> {
    pub fn new(state: State, info: ConnectionInfo, req: Req, datagrams: bool) -> Self {
        Self {
            state,
            id: CommId(0),
            peer_id: CommId(0),
            req,
            transaction: 0,
            datagrams,
            route: Address::default().into(),
            info,
            options: CmOptions::default(),
            qp: None,
            last: None,
            due: None,
            since: Duration::ZERO,
            deadline: Duration::ZERO,
            extended: false,
            caller: None,
            peer_qp: None,
            queued_at: None,
            bell: None,
            newly_established: false,
            ending: None,
            found: None,
            drain: None,
        }
    }

    pub fn is_open(&self) -> bool {
        !matches!(self.state, State::Closing | State::Draining | State::Over)
    }

    pub fn has_event(&self) -> bool {
        self.newly_established || self.state == State::Over && self.ending.is_some()
    }

    pub fn update_bell(&self) {
        if let Some(bell) = &self.bell {
            bell.set(self.has_event());
        }
    }

    /// Lets the options' marks replace the network's.
    pub fn mark_route(&mut self) {
        let (own, route) = (&self.options.queue_pair, &mut self.route);
        if own.traffic_class != 0 {
            route.traffic_class = own.traffic_class;
        }
        if own.priority != 0 {
            route.priority = own.priority;
        }
    }

    /// Each end chooses the first PSN that it receives: `psn` here, and `peer_psn` there.
    pub fn start_receiving(&self, psn: Psn, peer_psn: Psn) -> Result<()> {
        let (qp, options) = (self.queue_pair()?, &self.options.queue_pair);
        qp.set_first_psn(peer_psn);
        qp.modify(&Transition::ReadyToReceive {
            path: Path { route: self.route, qp: self.info.peer_qp, mtu: self.info.mtu },
            psn,
            access: qp.access(options),
            read_depth: self.info.reads_in,
            rnr_delay: options.rnr_delay,
        })
    }

    /// `rnr_retries` is the peer's code.
    pub fn start_sending(&mut self, rnr_retries: u8) -> Result<()> {
        self.queue_pair()?.modify(&Transition::ReadyToSend {
            read_depth: self.info.reads_out,
            ack_timeout: self.req.ack_timeout.duration(),
            retries: self.req.retries,
            rnr_retries: match rnr_retries {
                RNR_FOR_EVER => Retries::Forever,
                count => Retries::AtMost(count),
            },
        })?;
        (self.state, self.newly_established) = (State::Established, true);
        self.update_bell();
        Ok(())
    }

    fn queue_pair(&self) -> Result<&QpControl<F>> {
        self.qp.as_ref().ok_or_else(|| Error::Invalid("the connection has ended".into()))
    }
}

pub(super) fn rnr_code(retries: Retries) -> u8 {
    match retries {
        Retries::AtMost(count) => count,
        Retries::Forever => RNR_FOR_EVER,
    }
}

pub(super) fn transport_code(transport: Transport) -> u8 {
    (transport == Transport::Unreliable).into()
}
