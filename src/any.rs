//! Every family behind one type, so that applications name none.
#![allow(unsafe_code)]

use std::sync::Arc;

use hcakit_mlx5::{self as mlx5, Mlx5};
use hcakit_verbs::driver::{
    CompletionRing, Cursor, Device, Entry, EthernetPlan, Family, Fault, Handle, KeyChange,
    NewEthernet, NewQp, Operation, QpPlan, ReceiveRing, ReceiveWindow, SendLedger, SendRing,
};
use hcakit_verbs::{
    CqHandle, Payload, Qpn, Refused, Request, Result, SrqHandle, Target, Wake, Why,
};

use crate::network::AgentsGuard;

/// The driver of an [`Adapter`](crate::Adapter), whichever it is.
#[derive(Clone, Debug)]
pub struct AnyFamily {
    /// The application's clones have it. The agents' own do not, or they could never stop.
    pub(crate) agents: Option<Arc<AgentsGuard>>,
    pub(crate) driver: Any<Mlx5>,
}

/// One family's part, with a variant for each family.
#[derive(Clone, Debug)]
pub enum Any<M> {
    /// ConnectX-4 and later.
    Mlx5(M),
}

/// Evaluates `$body` on whichever part it is. `$wrap` puts that family's other parts in an `Any`.
macro_rules! each {
    ($any:expr, $part:ident $(, $wrap:ident)? => $body:expr) => {
        match $any {
            Any::Mlx5($part) => {
                $(use Any::Mlx5 as $wrap;)?
                $body
            }
        }
    };
}

// SAFETY: it only passes calls on.
unsafe impl Family for AnyFamily {
    type Sends = Any<mlx5::SendRing>;
    type Receives = Any<mlx5::ReceiveRing>;
    type Shared = Any<mlx5::SharedRing>;
    type Completions = Any<mlx5::CompletionRing>;

    fn device(&self) -> &dyn Device {
        each!(&self.driver, family => family.device())
    }

    fn create_cq(&self, entries: u32, node: Option<u32>) -> Result<(Self::Completions, CqHandle)> {
        each!(&self.driver, family, Wrap => {
            family.create_cq(entries, node).map(|(ring, cq)| (Wrap(ring), cq))
        })
    }

    fn create_qp(&self, plan: &QpPlan<'_>) -> Result<NewQp<Self::Sends, Self::Receives>> {
        each!(&self.driver, family, Wrap => {
            let NewQp { control, sends, receives } = family.create_qp(plan)?;
            Ok(NewQp { control, sends: Wrap(sends), receives: Wrap(receives) })
        })
    }

    fn create_ethernet(
        &self,
        plan: &EthernetPlan<'_>,
    ) -> Result<NewEthernet<Self::Sends, Self::Receives>> {
        each!(&self.driver, family, Wrap => {
            let (control, sends, receives) = family.create_ethernet(plan)?;
            Ok((control, Wrap(sends), Wrap(receives)))
        })
    }

    fn create_srq(
        &self,
        domain: &Handle,
        cq: &CqHandle,
        depth: u32,
        parts: u32,
    ) -> Result<(Self::Shared, SrqHandle)> {
        each!(&self.driver, family, Wrap => {
            family.create_srq(domain, cq, depth, parts).map(|(ring, srq)| (Wrap(ring), srq))
        })
    }
}

impl<M: SendRing> SendRing for Any<M> {
    fn number(&self) -> Qpn {
        each!(self, ring => ring.number())
    }

    fn depth(&self) -> u32 {
        each!(self, ring => ring.depth())
    }

    fn max_inline(&self) -> u32 {
        each!(self, ring => ring.max_inline())
    }

    #[inline(always)]
    fn begin(&self) -> Cursor {
        each!(self, ring => ring.begin())
    }

    #[inline(always)]
    unsafe fn push<P: Payload, const ALONE: bool>(
        &mut self,
        cursor: &mut Cursor,
        operation: Operation<'_>,
        payload: P,
        request: Request,
    ) -> std::result::Result<(), Refused<P>> {
        // SAFETY: the caller's promise.
        unsafe { each!(self, ring => ring.push::<P, ALONE>(cursor, operation, payload, request)) }
    }

    unsafe fn push_key(
        &mut self,
        cursor: &mut Cursor,
        change: &KeyChange<'_>,
        request: Request,
    ) -> std::result::Result<(), Why> {
        // SAFETY: the caller's promise.
        unsafe { each!(self, ring => ring.push_key(cursor, change, request)) }
    }

    fn ledger(&self) -> &Arc<SendLedger> {
        each!(self, ring => ring.ledger())
    }

    #[inline(always)]
    unsafe fn ring(&mut self, cursor: Cursor) {
        // SAFETY: the caller's promise.
        unsafe { each!(self, ring => ring.ring(cursor)) }
    }

    #[inline(always)]
    fn inline_offset(&self, operation: &Operation<'_>) -> usize {
        each!(self, ring => ring.inline_offset(operation))
    }

    #[inline(always)]
    unsafe fn patch(&mut self, offset: usize, data: &[u8]) {
        // SAFETY: the caller's promise.
        unsafe { each!(self, ring => ring.patch(offset, data)) }
    }

    fn abandon(&mut self) {
        each!(self, ring => ring.abandon())
    }

    fn is_idle(&self) -> bool {
        each!(self, ring => ring.is_idle())
    }

    unsafe fn rewind(&mut self) -> Arc<SendLedger> {
        // SAFETY: the caller's promise.
        unsafe { each!(self, ring => ring.rewind()) }
    }
}

impl<M: ReceiveRing> ReceiveRing for Any<M> {
    fn depth(&self) -> u32 {
        each!(self, ring => ring.depth())
    }

    #[inline(always)]
    fn begin(&self) -> u64 {
        each!(self, ring => ring.begin())
    }

    #[inline(always)]
    unsafe fn push<T: Target>(
        &mut self,
        head: &mut u64,
        target: T,
        tag: u64,
        lent: bool,
    ) -> std::result::Result<(), Refused<T>> {
        // SAFETY: the caller's promise.
        unsafe { each!(self, ring => ring.push(head, target, tag, lent)) }
    }

    #[inline(always)]
    unsafe fn ring(&mut self, head: u64) {
        // SAFETY: the caller's promise.
        unsafe { each!(self, ring => ring.ring(head)) }
    }

    unsafe fn window(&mut self) -> &mut ReceiveWindow {
        // SAFETY: the caller's promise.
        unsafe { each!(self, ring => ring.window()) }
    }
}

impl<M: CompletionRing> CompletionRing for Any<M> {
    #[inline(always)]
    fn peek(&self) -> Entry {
        each!(self, ring => ring.peek())
    }

    fn fault(&self) -> Option<Fault> {
        each!(self, ring => ring.fault())
    }

    #[inline(always)]
    fn advance(&mut self) {
        each!(self, ring => ring.advance())
    }

    fn consumed(&self) -> u32 {
        each!(self, ring => ring.consumed())
    }

    fn arm(&mut self, wake: Wake, events: u32) -> bool {
        each!(self, ring => ring.arm(wake, events))
    }
}

impl<M> Any<M> {
    /// The part, if it is an mlx5 adapter's.
    pub fn mlx5(&self) -> Option<&M> {
        let Self::Mlx5(part) = self;
        Some(part)
    }
}
