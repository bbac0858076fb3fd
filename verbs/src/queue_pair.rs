//! A queue pair, and connecting one.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use crate::driver::{Family, QpDriver, QpNotes};
use crate::{
    Access, Adapter, ConnectOptions, Connected, Endpoint, Error, Gid, Lid, Path, Pkey, Psn, Qkey,
    QpState, QpStatus, Qpn, ReceiveQueue, Result, Retries, Route, SendQueue, SrqHandle, Transition,
};

/// The transports of a queue pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    /// Reliable connected: RC.
    Reliable,
    /// Unreliable connected: UC.
    Unreliable,
    /// Unreliable datagram: UD.
    Datagram,
}

/// The sizes and settings of a new queue pair.
#[derive(Clone, Debug)]
pub struct QpOptions {
    /// How many requests the send queue holds, at least. The default is 128.
    pub send_depth: u32,
    /// How many receives the receive queue holds, at least; 0 for none. The default is 128.
    pub receive_depth: u32,
    /// The most bytes of [`Inline`](crate::Inline) data in a request. The default is 64.
    pub max_inline: u32,
    /// The most buffers or spans in a request of the send queue. The default is 1.
    pub max_parts: u32,
    /// The most buffers or spans in a receive. The default is 1.
    pub max_receive_parts: u32,
    /// Takes receives from this queue, and has none of its own.
    pub shared: Option<SrqHandle>,
    /// The key that datagrams must carry to be received. The default is 0x11111111.
    pub qkey: Qkey,
    /// The InfiniBand partition that it is in, unless a connection's [route](Route::pkey) names
    /// another. The default is the default partition.
    pub pkey: Pkey,
    /// The first PSN to send. The default is random, so that an old packet is unlikely to fit.
    pub first_psn: Option<Psn>,
    /// Whether the send queue can [bind](crate::Post::bind) and invalidate keys, whose requests may
    /// make it larger. The default is false.
    pub fast_keys: bool,
    /// The NUMA node of its rings. The default prefers the adapter's.
    pub numa_node: Option<u32>,
}

impl Default for QpOptions {
    fn default() -> Self {
        Self {
            send_depth: 128,
            receive_depth: 128,
            max_inline: 64,
            max_parts: 1,
            max_receive_parts: 1,
            shared: None,
            qkey: Qkey(0x1111_1111),
            pkey: Pkey::DEFAULT,
            first_psn: None,
            fast_keys: false,
            numa_node: None,
        }
    }
}

/// The three parts of a queue pair, which can go their own ways.
///
/// It is destroyed with the last of them. Whatever is still posted then fails as flushed, through
/// its completion queue.
#[derive(Debug)]
pub struct QueuePair<F: Family, K = Connected> {
    /// Connects it and changes its state.
    pub control: QpControl<F>,
    /// Posts sends, writes, reads and atomics.
    pub send: SendQueue<F, K>,
    /// Posts receives.
    pub receive: ReceiveQueue<F>,
}

/// The control side of a queue pair. A clone is the same queue pair.
#[derive(Clone, Debug)]
pub struct QpControl<F: Family> {
    pub(crate) family: F,
    pub(crate) driver: Arc<dyn QpDriver>,
    pub(crate) notes: Arc<QpNotes>,
    pub(crate) transport: Transport,
    pub(crate) pkey: Pkey,
}

impl<F: Family> QpControl<F> {
    /// The number by which peers, completions and events name it.
    pub fn number(&self) -> Qpn {
        self.driver.number()
    }

    /// Its transport.
    pub fn transport(&self) -> Transport {
        self.transport
    }

    /// What the peer needs to connect to it.
    pub fn endpoint(&self) -> Result<Endpoint> {
        let device = self.family.device();
        let (address, mtu) = device.address()?;
        let read_depth = device.info().limits.read_depth;
        Ok(Endpoint { address, qp: self.number(), psn: self.notes.first_psn(), mtu, read_depth })
    }

    /// Makes it ready to receive from and send to `peer`, which must do the same with this end's
    /// [`endpoint`](Self::endpoint).
    pub fn connect(&self, peer: &Endpoint, options: &ConnectOptions) -> Result<()> {
        let &ConnectOptions {
            ack_timeout,
            retries,
            rnr_delay,
            rnr_retries,
            source,
            hop_limit,
            traffic_class,
            priority,
            ..
        } = options;
        let own = self.endpoint()?;
        let mtu = options.mtu.unwrap_or(own.mtu.min(peer.mtu));
        Error::check(
            "the path MTU",
            mtu.bytes().into(),
            256,
            own.mtu.min(peer.mtu).bytes().into(),
        )?;
        let route = Route {
            source,
            traffic_class,
            priority,
            hop_limit,
            pkey: self.pkey,
            ..peer.address.into()
        };
        let to_receive = Transition::ReadyToReceive {
            path: Path { route, qp: peer.qp, mtu },
            psn: peer.psn,
            access: self.access(options),
            read_depth: own.read_depth,
            rnr_delay,
        };
        let read_depth = own.read_depth.min(peer.read_depth);
        let to_send = Transition::ReadyToSend { read_depth, ack_timeout, retries, rnr_retries };
        // A wrong option must not leave it half connected.
        self.check(&to_send)?;
        self.modify(&to_receive)?;
        self.modify(&to_send)
    }

    /// Replaces the first PSN that it will send, for a protocol in which the receiver chooses. It
    /// takes effect with the change to `ReadyToSend`.
    pub fn set_first_psn(&self, psn: Psn) {
        *self.notes.psn.lock() = psn;
    }

    /// What a peer may do under these options.
    pub fn access(&self, options: &ConnectOptions) -> Access {
        let reliable = self.transport == Transport::Reliable;
        let atomic = reliable && self.family.device().info().features.atomics;
        options.access.unwrap_or(Access { read: reliable, write: true, atomic })
    }

    /// Whether it was made on `adapter`.
    pub fn belongs_to(&self, adapter: &Adapter<F>) -> bool {
        Arc::ptr_eq(self.family.device().space(), adapter.family.device().space())
    }

    /// Changes its state one step at a time, for a connection manager.
    pub fn modify(&self, transition: &Transition) -> Result<()> {
        self.check(transition)?;
        let start = match transition {
            Transition::ReadyToReceive { .. } => Some(QpState::Init),
            Transition::ReadyToSend { .. } => Some(QpState::ReadyToReceive),
            Transition::Update { .. } => Some(QpState::ReadyToSend),
            Transition::Error => None,
        };
        if start.is_some_and(|start| start != self.furthest_state()) {
            self.check_state(start)?;
        }
        // Only the adapter knows whether the queue pair has failed since.
        self.driver.modify(transition).or_else(|error| self.check_state(start).and(Err(error)))?;
        match transition {
            Transition::ReadyToReceive { path, .. } => *self.notes.path.lock() = Some(*path),
            Transition::ReadyToSend { .. } => {
                self.notes.ready_to_send.store(true, Ordering::Release)
            }
            Transition::Update { .. } | Transition::Error => {}
        }
        Ok(())
    }

    fn furthest_state(&self) -> QpState {
        match *self.notes.path.lock() {
            _ if self.notes.ready_to_send.load(Ordering::Acquire) => QpState::ReadyToSend,
            Some(_) => QpState::ReadyToReceive,
            None => QpState::Init,
        }
    }

    fn check_state(&self, start: Option<QpState>) -> Result<()> {
        match start.and_then(|start| Some((start, self.driver.query().ok()?.state))) {
            Some((start, state)) if start != state => Err(Error::Invalid(format!(
                "QP {} is in the state {state:?}, but this change starts from {start:?}",
                self.number(),
            ))),
            _ => Ok(()),
        }
    }

    /// Checks the numbers of a change, and does not make it.
    pub fn check(&self, transition: &Transition) -> Result<()> {
        let deepest = self.family.device().info().limits.read_depth.into();
        match *transition {
            Transition::ReadyToReceive { read_depth, .. } => {
                Error::check("`read_depth`", read_depth.into(), 0, deepest)
            }
            Transition::ReadyToSend { read_depth, retries, rnr_retries, .. } => {
                if let Retries::AtMost(count) = rnr_retries {
                    Error::check("`rnr_retries`", count.into(), 0, 6)?;
                }
                Error::check("`retries`", retries.into(), 0, 7)?;
                Error::check("`read_depth`", read_depth.into(), 0, deepest)
            }
            Transition::Update { .. } | Transition::Error => Ok(()),
        }
    }

    /// Asks the adapter about it.
    pub fn query(&self) -> Result<QpStatus> {
        Ok(QpStatus { path: *self.notes.path.lock(), ..self.driver.query()? })
    }

    /// Makes a datagram queue pair receive a multicast group's traffic. `lid` is the group's on
    /// InfiniBand.
    pub fn join(&self, group: Gid, lid: Lid) -> Result<()> {
        self.set_membership(group, lid, true)
    }

    /// Undoes [`join`](Self::join).
    pub fn leave(&self, group: Gid, lid: Lid) -> Result<()> {
        self.set_membership(group, lid, false)
    }

    fn set_membership(&self, group: Gid, lid: Lid, member: bool) -> Result<()> {
        if self.transport != Transport::Datagram {
            return Err(Error::Invalid("only a datagram queue pair can be in a group".into()));
        }
        if !self.family.device().info().features.multicast {
            return Err(Error::Unsupported("multicast".into()));
        }
        if !group.is_multicast() {
            return Err(Error::Invalid(format!("{group} is not a multicast address")));
        }
        self.driver.set_membership(group, lid, member)
    }
}
