//! Meeting the peer, and making the queues for one kind of traffic.

use std::io::{Read, Write};
use std::net::{IpAddr, TcpStream};
use std::time::Duration;

use anyhow::{Context, Result};
use hcakit::{
    Access, Adapter, Address, CompletionQueue, ConnectOptions, Datagram, Destination, Domain,
    Endpoint, Gid, Lid, Mtu, QpControl, QpOptions, Qpn, QueuePair, ReceiveQueue, Region, Remote,
    SendQueue, SharedQueue,
};

use crate::kind::Kind;
use crate::{Arguments, PATIENCE, round};

/// The TCP connection on which the ends keep in step.
pub struct Channel(TcpStream);

impl Channel {
    fn open(peer: &str, kind: Kind) -> Result<Self> {
        let socket = TcpStream::connect(peer).with_context(|| format!("cannot reach {peer}"))?;
        socket.set_nodelay(true).and(socket.set_read_timeout(Some(PATIENCE)))?;
        let operations = kind.operations().iter().map(|operation| format!(" {operation:?}"));
        let words = format!("{kind:?}{}", operations.collect::<String>());
        let mut channel = Self(socket);
        channel.say(&[&[words.len() as u8], words.as_bytes()].concat())?;
        Ok(channel)
    }

    pub fn say(&mut self, bytes: &[u8]) -> Result<()> {
        self.0.write_all(bytes).context("the peer has stopped")
    }

    pub fn hear<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.0.read_exact(&mut bytes).context("the peer has stopped")?;
        Ok(bytes)
    }

    /// Returns once both ends have got here.
    pub fn meet(&mut self) -> Result<()> {
        self.say(&[0])?;
        self.hear::<1>().map(drop)
    }
}

pub enum Sender {
    Connected(SendQueue, Remote),
    Datagram(SendQueue<Datagram>, Destination),
}

pub struct Connection {
    pub kind: Kind,
    pub channel: Channel,
    pub domain: Domain,
    pub cq: CompletionQueue,
    pub region: Region,
    pub shared: Option<SharedQueue>,
    /// These four have an entry for each queue pair.
    pub controls: Vec<QpControl>,
    pub senders: Vec<Sender>,
    pub receivers: Vec<ReceiveQueue>,
    pub peers: Vec<Endpoint>,
}

impl Connection {
    pub fn open(adapter: &Adapter, arguments: &Arguments, kind: Kind, mtu: Mtu) -> Result<Self> {
        let (domain, cq) = (adapter.domain()?, adapter.completion_queue(1024)?);
        let access = Access::READ | Access::WRITE | Access::ATOMIC;
        let shared = (kind == Kind::Srq).then(|| domain.shared_queue(cq.handle(), 4, 1));
        let mut this = Self {
            kind,
            channel: Channel::open(&arguments.peer, kind)?,
            region: domain.region(round::REGION, access)?,
            shared: shared.transpose()?,
            domain,
            cq,
            controls: Vec::new(),
            senders: Vec::new(),
            receivers: Vec::new(),
            peers: Vec::new(),
        };
        let options = QpOptions {
            first_psn: arguments.psn,
            shared: this.shared.as_ref().map(|queue| queue.handle().clone()),
            ..QpOptions::default()
        };
        for _ in 0..if kind == Kind::Srq { 2 } else { 1 } {
            let sender = match kind.is_datagram() {
                true => this.add_datagram_pair(&options, mtu)?,
                false => this.add_connected_pair(&options, mtu)?,
            };
            this.senders.push(sender);
        }
        Ok(this)
    }

    fn add_connected_pair(&mut self, options: &QpOptions, mtu: Mtu) -> Result<Sender> {
        let cq = self.cq.handle();
        let QueuePair { control, send, receive } = match self.kind {
            Kind::Uc => self.domain.unreliable_pair(cq, cq, options)?,
            _ => self.domain.queue_pair(cq, cq, options)?,
        };
        let (peer, remote) = self.introduce(&control, receive, mtu)?;
        // A software peer on a busy host can be silent for a long time.
        let ack_timeout = Some(Duration::from_millis(500));
        control.connect(&peer, &ConnectOptions { ack_timeout, ..ConnectOptions::default() })?;
        Ok(Sender::Connected(send, remote))
    }

    fn add_datagram_pair(&mut self, options: &QpOptions, mtu: Mtu) -> Result<Sender> {
        let QueuePair { control, send, receive } =
            self.domain.datagram_pair(self.cq.handle(), self.cq.handle(), options)?;
        let (Endpoint { mut address, mut qp, .. }, _) = self.introduce(&control, receive, mtu)?;
        if self.kind == Kind::Multicast {
            control.join(group_of(control.endpoint()?.address), Lid(0))?;
            (address, qp) =
                (Address { gid: group_of(address), ..Address::default() }, Qpn::MULTICAST);
        }
        Ok(Sender::Datagram(send, self.domain.destination(address, qp, options.qkey)?))
    }

    /// Exchanges greetings for a new queue pair, and keeps its parts.
    fn introduce(
        &mut self,
        control: &QpControl,
        receive: ReceiveQueue,
        mtu: Mtu,
    ) -> Result<(Endpoint, Remote)> {
        let own = Endpoint { mtu, ..control.endpoint()? };
        self.channel.say(&[&own.to_bytes()[..], &self.region.remote().to_bytes()].concat())?;
        let peer = Endpoint::from_bytes(&self.channel.hear()?)?;
        self.controls.push(control.clone());
        self.receivers.push(receive);
        self.peers.push(peer);
        Ok((peer, Remote::from_bytes(self.channel.hear()?)))
    }
}

/// Each end has a group of its own, so that it never hears itself: 239 or ff0e, and then the rest of
/// its address.
fn group_of(member: Address) -> Gid {
    let mut group = member.gid;
    match group.to_ip() {
        IpAddr::V4(_) => group.0[12] = 239,
        IpAddr::V6(_) => group.0[..2].copy_from_slice(&[0xff, 0x0e]),
    }
    group
}
