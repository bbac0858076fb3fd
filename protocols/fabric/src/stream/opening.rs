//! Listening and connecting, with the hello and its answer as private data.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::time::Duration;

use hcakit_verbs::driver::Family;
use hcakit_verbs::{Error, LinkLayer, Result};
use hcakit_wire::sdp::{self, Header, Hello, HelloAck, Receives};

use super::Stream;
use super::credits::FOR_DATA;
use super::flow::{Flow, Queues};
use crate::Network;
use crate::cm::{CmOptions, Connection, Listener, Request, Service, Target};

const EPHEMERAL_PORTS: RangeInclusive<u16> = 49152..=65535;
const BACKLOG: usize = 128;

/// The sizes and settings of a stream. The two ends need not agree on them.
#[derive(Clone, Debug)]
pub struct StreamOptions {
    /// How many buffers it has for each direction, from 4 to 4,096. The default is 16. The peer can
    /// fill all but two before its writes wait for a read here.
    pub buffers: u16,
    /// The size of each, with a header of 16 bytes, from 64 bytes to 1 MiB. The default is 16 KiB.
    pub buffer_bytes: u32,
    /// The connection's timers and path. Its private data is replaced.
    pub connection: CmOptions,
}

impl Default for StreamOptions {
    fn default() -> Self {
        Self { buffers: 16, buffer_bytes: 16 << 10, connection: CmOptions::default() }
    }
}

impl StreamOptions {
    fn receives(&self) -> Result<Receives> {
        Error::check("a stream's `buffers`", self.buffers.into(), 4, 4096)?;
        Error::check("a stream's `buffer_bytes`", self.buffer_bytes.into(), 64, 1 << 20)?;
        Ok(Receives { count: self.buffers, bytes: self.buffer_bytes })
    }

    fn with_private_data(&self, private_data: &[u8]) -> CmOptions {
        CmOptions { private_data: private_data.into(), ..self.connection.clone() }
    }
}

pub(super) fn to_io(error: Error) -> io::Error {
    let kind = match error {
        Error::Timeout { .. } => ErrorKind::TimedOut,
        Error::Rejected { .. } => ErrorKind::ConnectionRefused,
        Error::Limit { .. } | Error::Invalid(_) => ErrorKind::InvalidInput,
        Error::Unsupported(_) => ErrorKind::Unsupported,
        Error::Memory(_) => ErrorKind::OutOfMemory,
        Error::Failed(_) => ErrorKind::NetworkDown,
        _ => ErrorKind::Other,
    };
    io::Error::new(kind, error)
}

fn can_take_data(peer: &Receives) -> bool {
    u32::from(peer.count) >= FOR_DATA && peer.bytes as usize > Header::BYTES
}

impl<F: Family> Stream<F> {
    /// Connects to a [`StreamListener`] at a [`SocketAddr`], or on InfiniBand at a [`Target`] that
    /// has its GID too. With nobody listening it fails as [`ErrorKind::ConnectionRefused`].
    pub fn connect(
        network: &Network<F>,
        target: impl Into<Target>,
        options: &StreamOptions,
    ) -> io::Result<Self> {
        Self::start_connect(network, target, options)?.finish()
    }

    /// Finds the peer and sends it the request, without waiting for it to be accepted.
    pub fn start_connect(
        network: &Network<F>,
        target: impl Into<Target>,
        options: &StreamOptions,
    ) -> io::Result<Connecting<F>> {
        Connecting::start(network, target.into(), options).map_err(to_io)
    }
}

/// A stream that has been asked for, from [`Stream::start_connect`]. Dropping it gives up.
#[derive(Debug)]
pub struct Connecting<F: Family> {
    connection: Connection<F>,
    queues: Queues<F>,
    local: SocketAddr,
    peer: SocketAddr,
    network: Network<F>,
}

impl<F: Family> Connecting<F> {
    fn start(network: &Network<F>, target: Target, options: &StreamOptions) -> Result<Self> {
        let Service::Ip(peer) = target.service else {
            return Err(Error::Invalid("a stream needs an IP address and a port".into()));
        };
        let (peer, receives) = (canonical(peer), options.receives()?);
        let (gid, found) = match (network.adapter().info().link_layer, target.gid) {
            (LinkLayer::Ethernet, _) => (peer.ip().into(), network.resolve(peer.ip())?.0.source),
            (LinkLayer::InfiniBand, Some(gid)) => (gid, None),
            (LinkLayer::InfiniBand, None) => {
                return Err(Error::Invalid("on InfiniBand, give the peer's GID too".into()));
            }
        };
        let unknown: IpAddr = if peer.is_ipv4() {
            Ipv4Addr::UNSPECIFIED.into()
        } else {
            Ipv6Addr::UNSPECIFIED.into()
        };
        let ip = target.source.or(found.map(|gid| gid.to_ip())).unwrap_or(unknown);
        // Streams are told apart by their queue pairs, so this port is only a name.
        let local = SocketAddr::new(ip, fastrand::u16(EPHEMERAL_PORTS));
        let hello = Hello { receives, source: local, destination: peer.ip() };

        let queues = Queues::new(network.adapter(), receives)?;
        let service = Service::Id(sdp::service_id(peer.port()));
        let connection = network.start_connect(
            Target { service, gid: Some(gid), ..target },
            &queues.pair.control,
            &options.with_private_data(&hello.to_bytes()),
        )?;
        Ok(Self { connection, queues, local, peer, network: network.clone() })
    }

    /// Waits for the peer to accept.
    pub fn finish(self) -> io::Result<Stream<F>> {
        let Self { connection, queues, local, peer, network } = self;
        connection.wait_established().map_err(to_io)?;
        let answer = HelloAck::parse(&connection.info().private_data).map(|answer| answer.0);
        let receives = answer.filter(can_take_data).ok_or_else(|| {
            let reason = format!("{peer} does not speak version 2 of the Sockets Direct Protocol");
            io::Error::new(ErrorKind::InvalidData, reason)
        })?;
        Stream::new(&network, Flow::new(queues, connection, receives), local, peer)
    }
}

fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}

/// Takes [`Stream`]s at a port. Its ports are apart from those of other connections.
#[derive(Debug)]
pub struct StreamListener<F: Family> {
    listener: Listener<F>,
    address: SocketAddr,
    options: StreamOptions,
    network: Network<F>,
}

impl<F: Family> StreamListener<F> {
    /// Listens at `address`, or at every address if it is unspecified. Port 0 picks a free one.
    pub fn bind(
        network: &Network<F>,
        address: SocketAddr,
        options: &StreamOptions,
    ) -> io::Result<Self> {
        options.receives().map_err(to_io)?;
        let ports =
            if address.port() == 0 { EPHEMERAL_PORTS } else { address.port()..=address.port() };
        let mut refusal = io::Error::from(ErrorKind::AddrInUse);
        for port in ports {
            match network.listen(Service::Id(sdp::service_id(port)), BACKLOG) {
                Ok(listener) => {
                    let address = canonical(SocketAddr::new(address.ip(), port));
                    let (options, network) = (options.clone(), network.clone());
                    return Ok(Self { listener, address, options, network });
                }
                Err(error @ Error::Invalid(_)) => refusal = io::Error::new(refusal.kind(), error),
                Err(error) => return Err(to_io(error)),
            }
        }
        Err(refusal)
    }

    /// Where it listens.
    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    /// Waits for the next stream.
    pub fn accept(&self) -> io::Result<Stream<F>> {
        self.accept_timeout(Duration::MAX)
    }

    /// The same, but fails as [`ErrorKind::WouldBlock`] if nobody calls within `timeout`.
    ///
    /// A caller whose hello is wrong is rejected, and one that gives up is passed over.
    pub fn accept_timeout(&self, timeout: Duration) -> io::Result<Stream<F>> {
        let start = self.network.now();
        loop {
            let left = timeout.saturating_sub(self.network.now().saturating_sub(start));
            let request = self.listener.next(left).map_err(|error| match error {
                Error::Timeout { .. } => io::Error::new(ErrorKind::WouldBlock, error),
                _ => to_io(error),
            })?;
            if let Some(stream) = self.greet(request)? {
                return Ok(stream);
            }
        }
    }

    fn greet(&self, request: Request<F>) -> io::Result<Option<Stream<F>>> {
        let own = self.address.ip();
        let Some(hello) = Hello::parse(&request.info().private_data).filter(|hello| {
            can_take_data(&hello.receives) && (own.is_unspecified() || own == hello.destination)
        }) else {
            return Ok(None);
        };
        let (adapter, mut peer) = (self.network.adapter(), hello.source);
        if adapter.info().link_layer == LinkLayer::Ethernet {
            peer.set_ip(request.info().peer_gid.to_ip());
        }
        let queues = self.options.receives().and_then(|receives| Queues::new(adapter, receives));
        let queues = queues.map_err(to_io)?;
        let options = self.options.with_private_data(&HelloAck(queues.receives).to_bytes());
        let connection = match request.accept(&queues.pair.control, &options) {
            Ok(connection) => connection,
            Err(error @ (Error::Limit { .. } | Error::Failed(_))) => return Err(to_io(error)),
            Err(error) => {
                tracing::debug!("the stream from {peer} came to nothing: {error}");
                return Ok(None);
            }
        };
        let local = SocketAddr::new(hello.destination, self.address.port());
        let flow = Flow::new(queues, connection, hello.receives);
        Stream::new(&self.network, flow, local, peer).map(Some)
    }
}
