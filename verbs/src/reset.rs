//! Using a queue pair again.
#![allow(unsafe_code)]

use std::sync::atomic::Ordering;

use crate::driver::{Family, ReceiveRing, SendRing};
use crate::{Error, QueuePair, Result, Transport};

impl<F: Family, K> QueuePair<F, K> {
    /// Makes it as good as new, from any state, with the same number and a new random first PSN.
    ///
    /// Nothing may be outstanding. To get there, change it to [`Error`](crate::Transition::Error),
    /// post a signalled [`nothing`](crate::SendQueue::nothing) after any silent requests, and poll
    /// until every request has come back.
    pub fn reset(&mut self) -> Result<()> {
        let Self { control, send, receive } = self;
        if ![&send.notes, &receive.notes]
            .iter()
            .all(|own| std::sync::Arc::ptr_eq(own, &control.notes))
        {
            return Err(Error::Invalid("these are parts of different queue pairs".into()));
        }
        let has_receives = receive.ring.depth() > 0;
        // SAFETY: it is not replaced.
        let window = unsafe { receive.ring.window() };
        if !send.ring.is_idle() || !window.is_idle() {
            return Err(Error::Invalid(format!(
                "QP {} has requests outstanding; change it to the error state, post a signalled \
                 request, and poll until all have come back",
                control.number(),
            )));
        }

        control.driver.reset()?;
        control.notes.start(false, None);
        // SAFETY: the rings are this queue pair's and idle, and the adapter has reset it.
        unsafe {
            let receives = has_receives.then(|| {
                window.renew();
                window.ledger().clone()
            });
            control.driver.restart(send.ring.rewind(), receives)?;
        }
        let ready = control.transport == Transport::Datagram;
        control.notes.ready_to_send.store(ready, Ordering::Release);
        Ok(())
    }
}
