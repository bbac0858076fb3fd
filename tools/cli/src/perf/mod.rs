//! `hcakit perf`: latency and bandwidth between a client and a server.
//!
//! Each size is a [`Plan`](plan::Plan), for which both ends make fresh queues. Neither end ever
//! blocks, so one thread can drive both.

mod arguments;
mod channel;
mod client;
mod end;
mod lane;
mod peer;
mod plan;
mod plot;
mod report;
mod server;

use std::io::{self, IsTerminal};
use std::net::TcpListener;

use anyhow::{Context, Result, anyhow};
use hcakit::cm::Target;
use hcakit::{Networked, Stream, StreamListener, StreamOptions};

pub use self::arguments::Arguments;
use self::channel::{Channel, Message, keep_calling};
use self::peer::Peer;
use self::plan::Plan;
use self::report::Reporter;
use crate::device::{Choice, Device, Selection, TIME_TO_LINK};
use crate::meeting;
use crate::output::Output;

pub fn run(arguments: &Arguments, selection: &Selection, output: &Output) -> Result<()> {
    let choice = selection.choose(&format!("perf {}", arguments.test), output)?;
    if arguments.listen || arguments.server.is_some() {
        meeting::need_a_switch(&choice)?;
    }
    match arguments.server.as_deref() {
        address if arguments.listen => {
            listen(address.unwrap_or("0.0.0.0"), arguments, &choice, output)
        }
        Some(server) => connect(server, arguments, &choice, output),
        None => alone(arguments, &choice, output),
    }
}

fn alone(arguments: &Arguments, choice: &Choice, output: &Output) -> Result<()> {
    let device = choice.open(output)?;
    let plans = arguments.plans(&device.adapter)?;
    let twin = choice.twin().map(|twin| twin.open(output)).transpose()?;
    let ends = if let Some(twin) = &twin {
        device.adapter.wait_for_port(TIME_TO_LINK)?;
        twin.adapter.wait_for_port(TIME_TO_LINK)?;
        format!("from {} to a second one, through a switch", device.title())
    } else {
        device.wait_for_loopback()?;
        format!("on {}, in loopback", device.title())
    };
    let (other, shares_adapter) = (twin.as_ref().unwrap_or(&device), twin.is_none());
    let target = arguments.rdma_cm.then(|| meeting::target_of(other)).transpose()?;
    let peer = Peer::Local { device: other, shares_adapter, server: None };
    measure(arguments, &device, &plans, peer, target, Reporter::new(output, ends))?;
    twin.map_or(Ok(()), Device::close).and(device.close())
}

fn connect(server: &str, arguments: &Arguments, choice: &Choice, output: &Output) -> Result<()> {
    let addresses = match arguments.rdma_cm {
        true => vec![meeting::address_for(choice, server, arguments.port)?],
        false => meeting::resolve(server, arguments.port)?,
    };
    let device = choice.open(output)?;
    let plans = arguments.plans(&device.adapter)?;
    let target = arguments.rdma_cm.then(|| meeting::target(&device, addresses[0], arguments.gid));
    let target = target.transpose()?;
    device.adapter.wait_for_port(TIME_TO_LINK)?;
    let call = || {
        let Some(target) = target else { return Channel::connect(&addresses) };
        let network = device.adapter.network().map_err(io::Error::other)?;
        let stream = Stream::connect(&network, target, &StreamOptions::default())?;
        Ok(Channel::over_rdma(stream, "server"))
    };
    let mut channel = keep_calling(call).map_err(|cause| {
        let call = format!("perf {}{}", arguments.test, if arguments.rdma_cm { " -R" } else { "" });
        anyhow!("cannot reach {addresses:?}: {cause}; start `hcakit {call} --listen` there")
    })?;
    let reporter = Reporter::new(output, format!("from {} to {}", device.title(), channel.peer));
    let outcome = measure(arguments, &device, &plans, Peer::Remote(&mut channel), target, reporter)
        .and_then(|()| channel.send(&Message::Goodbye));
    channel.conclude(outcome)?;
    device.close()
}

fn listen(address: &str, arguments: &Arguments, choice: &Choice, output: &Output) -> Result<()> {
    let addresses = meeting::resolve(address, arguments.port)?;
    let tcp = (!arguments.rdma_cm).then(|| TcpListener::bind(&*addresses));
    let tcp = tcp.transpose().with_context(|| {
        format!("cannot listen at {addresses:?}, so choose another address or -p")
    })?;
    let device = choice.open(output)?;
    device.adapter.wait_for_port(TIME_TO_LINK)?;
    let announce = |place: String| output.announce(format_args!("waiting for a client at {place}"));
    let mut channel = if let Some(listener) = tcp {
        announce(listener.local_addr()?.to_string());
        Channel::over_tcp(listener.accept()?.0, "client")?
    } else {
        let address = meeting::address_for(choice, address, arguments.port)?;
        let listener =
            StreamListener::bind(&device.adapter.network()?, address, &StreamOptions::default())?;
        announce(meeting::describe(&device, listener.local_addr())?);
        Channel::over_rdma(listener.accept()?, "client")
    };
    let mut reporter =
        Reporter::new(output, format!("from {} to {}", channel.peer, device.title()));
    let outcome = server::serve(&device, arguments.test, &mut channel, &mut reporter);
    // Whatever is wrong with the client's options, this end was called rightly.
    channel.conclude(outcome).map_err(|error| anyhow!("{error:#}"))?;
    device.close()
}

fn measure(
    arguments: &Arguments,
    device: &Device,
    plans: &[Plan],
    mut peer: Peer<'_>,
    target: Option<Target>,
    reporter: Reporter<'_>,
) -> Result<()> {
    let plots = arguments.plot || plans.len() == 1 && io::stdout().is_terminal();
    let mut reporter = reporter.for_client(plans.len(), plots)?;
    plans.iter().try_for_each(|&plan| client::run(device, plan, &mut peer, target, &mut reporter))
}
