//! The server, as the client sees it: on the same thread, or across the side channel.

use std::time::Duration;

use anyhow::{Context, Result};
use hcakit::cm::{CmOptions, Service, Target};
use hcakit::{Mtu, Networked};

use super::channel::{Channel, Message};
use super::end::{End, Offer, Tally};
use super::report::Measurement;
use super::server::Server;
use crate::device::Device;

#[derive(Debug)]
pub enum Peer<'a> {
    Local { device: &'a Device, shares_adapter: bool, server: Option<Box<Server>> },
    Remote(&'a mut Channel),
}

impl Peer<'_> {
    /// Has the server get ready for the client's plan, and connects the two. `target` is where the
    /// connection manager finds the server. It gives the server's offer and the path MTU.
    pub fn begin(
        &mut self,
        own: &Device,
        client: &mut End,
        target: Option<Target>,
    ) -> Result<(Offer, Mtu)> {
        let plan = client.plan;
        let offer = match self {
            Self::Local { device, server, .. } => {
                server.insert(Box::new(Server::new(device, plan)?)).offer()?
            }
            Self::Remote(channel) => {
                channel.send(&Message::Begin(plan, client.offer()?))?;
                match channel.expect()? {
                    Message::Ready(offer) => offer,
                    _ => return Err(channel.out_of_turn()),
                }
            }
        };
        if let Some(found @ Target { service: Service::Ip(address), .. }) = target {
            let (ip, port) = (address.ip(), offer.port.context("the server does not listen")?);
            let target = Target { service: Service::Ip((ip, port).into()), ..found };
            let network = own.adapter.network()?;
            // A server on this thread would wait in vain for a request that finds no way.
            network.resolve(target.gid.unwrap_or(ip.into()))?;
            let options = CmOptions { queue_pair: plan.connect_options(), ..CmOptions::default() };
            for lane in &client.lanes {
                let connection = network.start_connect(target, &lane.control, &options)?;
                self.server().map_or(Ok(()), Server::accept)?;
                connection.wait_established()?;
                client.connections.push(connection);
            }
        }
        if let Some(server) = self.server() {
            server.end.connect(&client.offer()?)?;
        }
        client.connect(&offer).map(|mtu| (offer, mtu))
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
