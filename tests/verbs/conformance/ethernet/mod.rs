//! Raw Ethernet. Frames are built and judged by etherparse.

use std::net::SocketAddr;

use etherparse::{IpHeaders, Ipv4Header, Ipv6Header, PacketBuilder, VlanId};
use hcakit::{
    AnyFamily, Ethernet, EthernetControl, Filter, Flow, Inline, MacAddr, Offload, Pool, PostFrame,
    Protocol, QpOptions, Request,
};
use hcakit_verbs::driver::Family;
use hcakit_verbs::{EthernetPair, ReceiveQueue, SendQueue};

use super::MLX5_ETHERNET;
use crate::rig::{Done, Node, Poller, Subject};

/// Makes a test of each case for each subject that has raw Ethernet.
macro_rules! ethernet_cases {
    ($($case:ident),* $(,)?) => {
        cases!(@ mlx5, MLX5_ETHERNET: $($case)*);
        cases!(@ mlx5_blueflame, MLX5_BLUEFLAME: $($case)*);
        cases!(@ mlx5_strict, MLX5_STRICT: $($case)*);
        cases!(@ mlx5_virtual, MLX5_VIRTUAL: $($case)*);
    };
}

mod frames;
mod mlx5;
mod steering;

/// It needs link headers inline, and its addresses in the L2 table.
pub const MLX5_STRICT: Subject<AnyFamily> =
    Subject { spec: "mlx5,inline_header=on,l2_table=on", ..MLX5_ETHERNET };

pub const MLX5_VIRTUAL: Subject<AnyFamily> = Subject { spec: "mlx5,vf=on", ..MLX5_ETHERNET };

const BUFFERS: usize = 160;
const SENDER: MacAddr = MacAddr([2, 0, 0, 0, 0, 0xaa]);
/// No port has this address.
const STRANGER: MacAddr = MacAddr([2, 0, 0, 0, 0, 0xbb]);

/// An Ethernet pair, with a completion queue and a pool of its own.
struct Tap<'a, F: Family> {
    control: EthernetControl,
    send: SendQueue<F, Ethernet>,
    receive: ReceiveQueue<F>,
    pool: Pool,
    cq: Poller<'a, F>,
}

impl<'a, F: Family> Tap<'a, F> {
    fn new(node: &'a Node<F>, options: &QpOptions) -> Self {
        let cq = node.cq();
        let EthernetPair { control, send, receive } =
            node.domain.ethernet_pair(cq.handle(), cq.handle(), options).unwrap();
        let pool = node.domain.pool(BUFFERS, 1024).unwrap();
        Self { control, send, receive, pool, cq: node.poller(cq) }
    }

    /// One whose ring lends, and whose requests can hold a small frame.
    fn lending(node: &'a Node<F>) -> Self {
        let options = QpOptions { max_inline: 128, send_depth: 16, ..QpOptions::default() };
        let mut tap = Self::new(node, &options);
        tap.receive.lend(&mut tap.pool).unwrap();
        tap
    }

    fn steer(&self, filter: Filter) -> Flow {
        self.cq.node.adapter.steer(&filter, &[&self.control]).unwrap()
    }

    #[track_caller]
    fn transmit(&mut self, frame: &[u8]) {
        self.send.send_frame(Inline(frame), Offload::None, Request::signalled(0)).unwrap();
        self.cq.sent(0);
    }

    /// The frames that a lending ring has got since the last call.
    #[track_caller]
    fn heard(&mut self) -> Vec<Vec<u8>> {
        let frame = |done| match done {
            Done::Lent(message, frame) if message.qp == self.control.number() => frame,
            other => panic!("expected a frame, but got {other:?}"),
        };
        self.cq.rest().into_iter().map(frame).collect()
    }
}

fn mac_of<F: Family>(node: &Node<F>) -> MacAddr {
    node.adapter.port().unwrap().mac.unwrap()
}

/// A frame's headers.
#[derive(Clone, Copy, Debug)]
struct Head {
    mac: MacAddr,
    vlan: Option<u16>,
    from: SocketAddr,
    to: SocketAddr,
    protocol: Protocol,
}

fn socket(text: &str) -> SocketAddr {
    text.parse().unwrap()
}

impl Head {
    /// UDP to a port, or to the group that `to` is.
    fn udp(mac: MacAddr, to: &str) -> Self {
        let to = socket(to);
        let from = socket(if to.is_ipv4() { "192.0.2.1:1000" } else { "[2001:db8::1]:1000" });
        let mac = MacAddr::of_group(to.ip()).unwrap_or(mac);
        Self { mac, vlan: None, from, to, protocol: Protocol::Udp }
    }

    fn tcp(self) -> Self {
        Self { protocol: Protocol::Tcp, ..self }
    }

    /// A frame that is too long to be padded.
    fn frame(&self) -> Vec<u8> {
        self.with(&[0x5a; 20])
    }

    fn with(&self, payload: &[u8]) -> Vec<u8> {
        let ip = match (self.from, self.to) {
            (SocketAddr::V4(from), SocketAddr::V4(to)) => {
                let (source, destination) = (from.ip().octets(), to.ip().octets());
                let header = Ipv4Header { source, destination, ..Default::default() };
                IpHeaders::Ipv4(header, Default::default())
            }
            (SocketAddr::V6(from), SocketAddr::V6(to)) => {
                let (source, destination) = (from.ip().octets(), to.ip().octets());
                let header = Ipv6Header { source, destination, ..Default::default() };
                IpHeaders::Ipv6(header, Default::default())
            }
            _ => panic!("{self:?} mixes IP versions"),
        };
        let link = PacketBuilder::ethernet2(SENDER.0, self.mac.0);
        let packet = match self.vlan {
            Some(id) => link.single_vlan(VlanId::try_new(id).unwrap()).ip(ip),
            None => link.ip(ip),
        };
        let (from, to, mut frame) = (self.from.port(), self.to.port(), Vec::new());
        match self.protocol {
            Protocol::Udp => packet.udp(from, to).write(&mut frame, payload).unwrap(),
            Protocol::Tcp => packet.tcp(from, to, 1, 1024).write(&mut frame, payload).unwrap(),
            other => panic!("{other:?} has no ports"),
        }
        frame
    }

    /// The same frame with zeros for its checksums.
    fn unsummed(&self, payload: &[u8]) -> Vec<u8> {
        let mut frame = self.with(payload);
        let ip = 14 + 4 * usize::from(self.vlan.is_some());
        let transport = ip + if self.to.is_ipv4() { 20 } else { 40 };
        frame[transport + if self.protocol == Protocol::Udp { 6 } else { 16 }..][..2].fill(0);
        if self.to.is_ipv4() {
            frame[ip + 10..][..2].fill(0);
        }
        frame
    }
}

/// A frame of an experimental type, which is not IP.
fn plain_frame(to: MacAddr) -> Vec<u8> {
    [&to.0[..], &SENDER.0, &[0x88, 0xb5], &[7; 50]].concat()
}
