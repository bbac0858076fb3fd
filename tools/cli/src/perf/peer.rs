//! The server, as the client sees it: on the same thread, or across the side channel.

use std::time::Duration;

use anyhow::{Context, Result};

use super::channel::{Channel, Message};
use super::end::{End, Offer, Tally};
use super::plan::Plan;
use super::report::Measurement;
use super::server::Server;
use crate::device::Device;

#[derive(Debug)]
pub enum Peer<'a> {
    Local { device: &'a Device, shares_adapter: bool, server: Option<Box<Server>> },
    Remote(&'a mut Channel),
}

impl Peer<'_> {
    /// Has the server get ready for a plan.
    pub fn begin(&mut self, plan: Plan, client: Offer) -> Result<Offer> {
        match self {
            Self::Local { device, server, .. } => {
                server.insert(Box::new(Server::new(device, plan, &client)?)).end.offer()
            }
            Self::Remote(channel) => {
                channel.send(&Message::Begin(plan, client))?;
                match channel.expect()? {
                    Message::Ready(offer) => Ok(offer),
                    _ => Err(channel.out_of_turn()),
                }
            }
        }
    }

    /// The server, if it is this thread's to drive.
    #[inline]
    pub fn server(&mut self) -> Option<&mut Server> {
        match self {
            Self::Local { server, .. } => server.as_deref_mut(),
            Self::Remote(_) => None,
        }
    }

    /// Its end, if that has completions to wait for on this thread.
    pub fn end(&mut self) -> Option<&mut End> {
        self.server().map(|server| &mut server.end).filter(|end| end.plan.involves_server())
    }

    /// Fails if the server has, and shows it that the client lives.
    pub fn keep_in_touch(&mut self) -> Result<()> {
        let Self::Remote(channel) = self else { return Ok(()) };
        match channel.receive(Duration::ZERO)? {
            None => channel.send(&Message::Alive),
            Some(_) => Err(channel.out_of_turn()),
        }
    }

    /// Ends a plan, and gives what the server counted.
    pub fn finish(&mut self, measurement: &Measurement) -> Result<Tally> {
        match self {
            Self::Local { server, shares_adapter, .. } => {
                let tally = server.take().context("no test has begun")?.finish(measurement)?;
                // An adapter's counters cover all its queue pairs, so the client has these already.
                let retransmissions = if *shares_adapter { 0 } else { tally.retransmissions };
                Ok(Tally { retransmissions, ..tally })
            }
            Self::Remote(channel) => {
                channel.send(&Message::Measured(measurement.clone()))?;
                match channel.expect()? {
                    Message::Counted(tally) => Ok(tally),
                    _ => Err(channel.out_of_turn()),
                }
            }
        }
    }
}
