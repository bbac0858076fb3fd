//! Raw Ethernet: queues of whole frames, and the rules that steer frames to them.

mod filter;

use std::any::Any;
use std::fmt::Debug;
use std::sync::Arc;

pub use self::filter::{Filter, Protocol};
use crate::driver::{Family, Handle, Kept, QpNotes};
use crate::{
    Adapter, CqHandle, Domain, Error, Ethernet, LinkLayer, QpOptions, Qpn, ReceiveQueue, Result,
    SendQueue,
};

/// What a driver makes a received frame's completion carry in place of a queue pair's number. One
/// rule can feed many queues, so it is the same for all, and no queue pair has it.
pub const FRAME_MARK: Qpn = Qpn::MULTICAST;

/// The control side of an Ethernet pair.
pub trait EthernetDriver: Any + Debug + Send + Sync {
    /// Its number, which no queue pair has.
    fn number(&self) -> Qpn;

    /// Puts both queues in the error state.
    fn stop(&self) -> Result<()>;
}

/// All that [`Family::create_ethernet`] needs. The handles are the same adapter's.
#[derive(Debug)]
pub struct EthernetPlan<'a> {
    /// The protection domain.
    pub domain: &'a Handle,
    /// Where sends complete.
    pub send_cq: &'a CqHandle,
    /// Where receives complete.
    pub receive_cq: &'a CqHandle,
    /// The sizes.
    pub options: &'a QpOptions,
    /// What the pair's parts share.
    pub notes: &'a Arc<QpNotes>,
}

/// The parts of a new Ethernet pair: its control side, its send ring and its receive ring.
pub type NewEthernet<S, R> = (Arc<dyn EthernetDriver>, S, R);

/// The three parts of a pair of Ethernet queues, which can go their own ways.
///
/// It is destroyed with the last of them and of its [`Flow`]s. Whatever is still posted then fails
/// as flushed, through its completion queue.
#[derive(Debug)]
pub struct EthernetPair<F: Family> {
    /// Names it to [`Adapter::steer`].
    pub control: EthernetControl,
    /// Posts frames.
    pub send: SendQueue<F, Ethernet>,
    /// Takes the frames that are steered to it, with their VLAN tags and without their frame check
    /// sequence. One that is too long for its receive fails that receive alone.
    pub receive: ReceiveQueue<F>,
}

/// The control side of an [`EthernetPair`]. A clone is the same pair.
#[derive(Clone, Debug)]
pub struct EthernetControl(Arc<dyn EthernetDriver>);

impl EthernetControl {
    /// The number by which completions and failures name it.
    pub fn number(&self) -> Qpn {
        self.0.number()
    }

    /// Stops both queues for good, and fails what is posted as flushed.
    pub fn stop(&self) -> Result<()> {
        self.0.stop()
    }
}

/// A steering rule, from [`Adapter::steer`]. Dropping it removes the rule.
#[derive(Debug)]
#[must_use = "dropping it removes the rule"]
pub struct Flow {
    _rule: Kept,
}

fn check_offered(family: &impl Family) -> Result<()> {
    let info = family.device().info();
    match (info.features.raw_ethernet, info.link_layer) {
        (true, _) => Ok(()),
        (_, LinkLayer::InfiniBand) => Err(Error::Unsupported(
            "raw Ethernet on an InfiniBand port; use datagrams, or make the port Ethernet".into(),
        )),
        _ => Err(Error::Unsupported("raw Ethernet on this function".into())),
    }
}

impl<F: Family> Domain<F> {
    /// Makes a pair of queues for whole Ethernet frames. It can send at once, and receives what is
    /// [steered](Adapter::steer) to it. Only the sizes among the options apply.
    pub fn ethernet_pair(
        &self,
        send_cq: &CqHandle,
        receive_cq: &CqHandle,
        options: &QpOptions,
    ) -> Result<EthernetPair<F>> {
        check_offered(&self.family)?;
        self.check_own(send_cq)?;
        self.check_own(receive_cq)?;
        if options.shared.is_some() {
            return Err(Error::Invalid(
                "an Ethernet pair cannot use a shared queue; give it a `receive_depth`".into(),
            ));
        }
        let notes = Arc::new(QpNotes::default());
        notes.start(true, None);
        let plan =
            EthernetPlan { domain: &self.handle, send_cq, receive_cq, options, notes: &notes };
        let (control, sends, receives) = self.family.create_ethernet(&plan)?;
        Ok(EthernetPair {
            control: EthernetControl(control),
            send: SendQueue::new(sends, notes.clone()),
            receive: ReceiveQueue { ring: receives, notes },
        })
    }
}

impl<F: Family> Adapter<F> {
    /// As [`completions_for`](Self::completions_for), for an Ethernet pair.
    pub fn completions_for_ethernet(&self, options: &QpOptions) -> Result<(u32, u32)> {
        check_offered(&self.family)?;
        self.family.device().completions_for_ethernet(options)
    }

    /// Sends the frames that match `filter` to `queues`, until the result is dropped.
    ///
    /// A frame follows one rule: of those that it matches, one that names the most fields. Several
    /// queues share the frames by a hash of their addresses and ports, which is the same in both
    /// directions; frames that are not IP go to the first. RoCE never comes here.
    pub fn steer(&self, filter: &Filter, queues: &[&EthernetControl]) -> Result<Flow> {
        check_offered(&self.family)?;
        if queues.is_empty() {
            return Err(Error::Invalid("a rule needs at least one queue to steer to".into()));
        }
        let queues: Vec<_> = queues.iter().map(|queue| queue.0.clone()).collect();
        Ok(Flow { _rule: self.family.device().steer(&filter.completed()?, &queues)? })
    }
}
