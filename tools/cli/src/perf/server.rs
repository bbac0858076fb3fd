//! The end that answers.

use std::net::{Ipv6Addr, SocketAddr};
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use hcakit::Networked;
use hcakit::cm::{CmOptions, Listener, Service};

use super::channel::{Channel, Message, PATIENCE, TICK, TIME_TO_SET_UP};
use super::end::{End, Heard, Offer, Role, Tally};
use super::plan::{Plan, Test};
use super::report::{Measurement, Reporter};
use crate::device::Device;

#[derive(Debug)]
pub struct Server {
    pub end: End,
    listener: Option<Listener>,
    /// The answers that have yet to be posted.
    owed: Vec<Heard>,
}

impl Server {
    pub fn new(device: &Device, plan: Plan) -> Result<Self> {
        plan.check(&device.adapter)?;
        let anywhere = SocketAddr::from((Ipv6Addr::UNSPECIFIED, 0));
        let listener = plan.rdma_cm.then(|| device.adapter.network()?.listen(anywhere, 1));
        let end = End::new(device, plan, Role::Server)?;
        Ok(Self { end, listener: listener.transpose()?, owed: Vec::new() })
    }

    pub fn offer(&self) -> Result<Offer> {
        let mut offer = self.end.offer()?;
        if let Some(Service::Ip(address)) = self.listener.as_ref().map(Listener::service) {
            offer.port = Some(address.port());
        }
        Ok(offer)
    }

    /// Accepts the next lane's connection. The client asks for them one by one, in order.
    pub fn accept(&mut self) -> Result<()> {
        let End { plan, lanes, connections, .. } = &mut self.end;
        let (listener, lane) = (self.listener.as_ref(), lanes.get(connections.len()));
        let (listener, lane) = listener.zip(lane).context("no connection is expected")?;
        let options = CmOptions { queue_pair: plan.connect_options(), ..CmOptions::default() };
        connections.push(listener.next(TIME_TO_SET_UP)?.accept(&lane.control, &options)?);
        Ok(())
    }

    /// Takes what has arrived and answers it. It is false if there was nothing to do.
    #[inline]
    pub fn turn(&mut self) -> Result<bool> {
        let Self { end, owed, .. } = self;
        if !end.plan.involves_server() {
            return Ok(false);
        }
        let (busy, answers, echoes) = (end.poll()?, end.plan.is_answered(), end.plan.test.latency);
        end.digest(|Heard { lane, message }| {
            let message = message && echoes;
            if answers && (message || owed.iter().all(|owed| owed.lane != lane)) {
                owed.push(Heard { lane, message });
            }
        })?;
        let mut posted = 0;
        for &Heard { lane, message } in owed.iter() {
            let lane = &mut end.lanes[lane];
            let fitted = if message {
                lane.post(&end.plan, &end.memory, lane.seen - 1..lane.seen)?;
                lane.posted == lane.seen
            } else {
                lane.note(lane.seen)?
            };
            if !fitted {
                break;
            }
            posted += 1;
        }
        owed.drain(..posted);
        Ok(busy)
    }

    /// Takes the last messages, whose acknowledgements may have overtaken their completions here.
    pub fn finish(&mut self, measurement: &Measurement) -> Result<Tally> {
        let (plan, start) = (self.end.plan, Instant::now());
        while plan.is_reliable()
            && plan.involves_server()
            && self.end.arrived < measurement.messages
        {
            ensure!(
                start.elapsed() < PATIENCE,
                "{} messages were acknowledged, but only {} arrived",
                measurement.messages,
                self.end.arrived,
            );
            if !self.turn()? {
                self.end.idle(None)?;
            }
        }
        self.end.tally()
    }

    /// Answers until the client sends its measurement.
    fn run(&mut self, channel: &mut Channel) -> Result<Measurement> {
        let involved = self.end.plan.involves_server();
        // The client has yet to connect its queue pairs.
        let mut deadline = Instant::now() + TIME_TO_SET_UP;
        loop {
            let start = Instant::now();
            while involved && start.elapsed() < TICK / 10 {
                if !self.turn()? {
                    self.end.idle(None)?;
                }
            }
            match channel.receive(if involved { Default::default() } else { TICK })? {
                Some(Message::Measured(measurement)) => return Ok(measurement),
                Some(Message::Alive) => deadline = Instant::now() + PATIENCE,
                Some(_) => return Err(channel.out_of_turn()),
                None => ensure!(Instant::now() < deadline, "the client has stopped answering"),
            }
        }
    }
}

/// Runs each plan that a client sends, until it says goodbye.
pub fn serve(
    device: &Device,
    test: Test,
    channel: &mut Channel,
    reporter: &mut Reporter,
) -> Result<()> {
    loop {
        let (plan, offer) = match channel.expect()? {
            Message::Begin(plan, offer) => (plan, offer),
            Message::Goodbye => return Ok(()),
            _ => return Err(channel.out_of_turn()),
        };
        if plan.test != test {
            bail!("the client runs {} and the server {test}; start both with one test", plan.test);
        }
        let unfit = "cannot run the client's test";
        let mut server = Server::new(device, plan).context(unfit)?;
        let ready = Message::Ready(server.offer()?);
        // The connection manager needs the client's part. Without it, this end connects first.
        if plan.rdma_cm {
            channel.send(&ready)?;
            (0..plan.queue_pairs).try_for_each(|_| server.accept())?;
        }
        let mtu = server.end.connect(&offer).context(unfit)?;
        if !plan.rdma_cm {
            channel.send(&ready)?;
        }
        reporter.begin(&plan, mtu, &offer);
        let measurement = server.run(channel)?;
        let tally = server.finish(&measurement)?;
        channel.send(&Message::Counted(tally))?;
        reporter.result(&plan, &measurement, tally);
    }
}
