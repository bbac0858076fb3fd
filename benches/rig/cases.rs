//! The cases of `peers/bench.h`, and the untimed work around each.

use hcakit::{Adapter, ConnectOptions, Qkey, QpOptions, Qpn, Remote, RemoteKey, Result};

use super::app::{
    App, INLINE_SEND, INLINE_WRITE, MESSAGE, OPS, Payloads, READ, SIGNAL_EVERY, Tally, WRITE,
};
use super::clock::Clock;
use super::device::{Digest, FakeCq, FakeQp};

/// The timed calls in one sample, after one that warms the caches.
const ROUNDS: u32 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scenario {
    Send,
    Datagram,
    Frames,
    Receive,
    SharedReceive,
    PollEmpty,
    PollSends,
    PollReceives,
    Cycle,
    /// With a lending ring.
    Echo,
    /// With buffers that the handler owns and posts again.
    EchoOwned,
}

#[derive(Clone, Copy)]
pub struct Case {
    pub name: &'static str,
    pub scenario: Scenario,
    /// The bytes of inline data.
    pub len: usize,
    pub timed: fn(&mut App),
}

const fn case(name: &'static str, scenario: Scenario, len: usize, timed: fn(&mut App)) -> Case {
    Case { name, scenario, len, timed }
}

pub const CASES: &[Case] = &[
    case("write8_inline_x1", Scenario::Send, 8, App::send::<INLINE_WRITE, 1>),
    case("send64_inline_x1", Scenario::Send, 64, App::send::<INLINE_SEND, 1>),
    case("write_sge_x1", Scenario::Send, 0, App::send::<WRITE, 1>),
    case("read_sge_x1", Scenario::Send, 0, App::send::<READ, 1>),
    case("write8_inline_x16", Scenario::Send, 8, App::send::<INLINE_WRITE, 16>),
    case("write8_inline_x32", Scenario::Send, 8, App::send::<INLINE_WRITE, 32>),
    case("send64_inline_x16", Scenario::Send, 64, App::send::<INLINE_SEND, 16>),
    case("send64_inline_x32", Scenario::Send, 64, App::send::<INLINE_SEND, 32>),
    case("write_sge_x16", Scenario::Send, 0, App::send::<WRITE, 16>),
    case("write_sge_x32", Scenario::Send, 0, App::send::<WRITE, 32>),
    case("recv_x1", Scenario::Receive, 0, App::receive::<1>),
    case("recv_x32", Scenario::Receive, 0, App::receive::<32>),
    case("poll_empty", Scenario::PollEmpty, 0, App::poll_empty),
    case("poll_send_x1", Scenario::PollSends, 0, App::poll_sends::<1>),
    case("poll_send_x16", Scenario::PollSends, 0, App::poll_sends::<16>),
    case("poll_recv_x1", Scenario::PollReceives, 0, App::poll_receives::<1>),
    case("poll_recv_x16", Scenario::PollReceives, 0, App::poll_receives::<16>),
    case("poll_send_x16_cold", Scenario::PollSends, 0, App::poll_sends::<16>),
    case("poll_recv_x16_cold", Scenario::PollReceives, 0, App::poll_receives::<16>),
    case("cycle_write8_x32", Scenario::Cycle, 8, App::cycle),
    case("echo64", Scenario::Echo, 0, App::echo),
    case("echo64", Scenario::EchoOwned, 0, App::echo),
    case("ud_send64_inline_x1", Scenario::Datagram, 64, App::send_datagrams),
    case("raw_send_sge_x32", Scenario::Frames, 0, App::send_frames::<32>),
    case("srq_recv_x1", Scenario::SharedReceive, 0, App::receive_shared::<1>),
    case("srq_recv_x32", Scenario::SharedReceive, 0, App::receive_shared::<32>),
];

/// A case with its queues.
pub struct Run {
    pub case: Case,
    pub app: Box<App>,
    device: FakeQp,
    send_cq: FakeCq,
    receive_cq: FakeCq,
    /// What the first call asked of the adapter.
    pub digest: Digest,
}

impl Run {
    pub fn new(adapter: &Adapter, case: Case) -> Result<Self> {
        let domain = adapter.domain()?;
        let (send_cq, receive_cq) = (
            adapter.completion_queue(
                if matches!(case.scenario, Scenario::Datagram | Scenario::Frames) {
                    1536
                } else {
                    512
                },
            )?,
            adapter.completion_queue(if case.scenario == Scenario::SharedReceive {
                511
            } else {
                OPS as u32
            })?,
        );
        let (sends, receives) = (send_cq.handle(), receive_cq.handle());
        let shared = (case.scenario == Scenario::SharedReceive)
            .then(|| domain.shared_queue(receives, OPS as u32, 1))
            .transpose()?;
        let options = QpOptions {
            send_depth: OPS as u32,
            receive_depth: OPS as u32,
            max_inline: MESSAGE as u32,
            shared: shared.as_ref().map(|queue| queue.handle().clone()),
            ..QpOptions::default()
        };
        let qp = domain.queue_pair(sends, receives, &options)?;
        let own = qp.control.endpoint()?;
        qp.control.connect(&own, &ConnectOptions::default())?;
        let (mut device, mut datagrams) = (FakeQp::of(&qp, shared.as_ref(), false), None);
        if case.scenario == Scenario::Datagram {
            let qp = domain.datagram_pair(
                sends,
                receives,
                &QpOptions { receive_depth: 0, ..options.clone() },
            )?;
            device = FakeQp::of(&qp, None, true);
            let to = domain.destination(own.address, Qpn::wrapping(0x55), Qkey(0x11))?;
            datagrams = Some((qp.send, to));
        }
        let mut frames = None;
        if case.scenario == Scenario::Frames {
            let options = QpOptions { receive_depth: 0, ..options };
            let pair = domain.ethernet_pair(sends, receives, &options)?;
            device = FakeQp::of_ethernet(&pair);
            frames = Some(pair.send);
        }

        let byte = |index: usize| (index * 7 + index / 256) as u8;
        let payload = |slot| std::array::from_fn(|offset| byte(slot * MESSAGE + offset));
        let payloads = Box::new(Payloads(std::array::from_fn(payload)));
        let mut pool = domain.pool(OPS as usize, MESSAGE)?;
        let mut bufs: Vec<_> = pool.take_many(OPS as usize).collect();
        for (index, buf) in bufs.iter_mut().enumerate() {
            buf.copy_from(&payloads.0[index % 32])?;
        }
        pool.put_all(bufs.into_iter().rev());

        let (fake_sends, fake_receives) = (FakeCq::of(&send_cq), FakeCq::of(&receive_cq));
        let mut app = Box::new(App {
            send: qp.send,
            receive: qp.receive,
            send_cq,
            receive_cq,
            datagrams,
            frames,
            shared,
            tally: Tally { pool, sum: 0 },
            payloads,
            len: case.len,
            remote: Remote { address: 0x7f00_0010_0000, key: RemoteKey(0x1234) },
        });
        match case.scenario {
            Scenario::Echo => app.receive.lend(&mut app.tally.pool)?,
            Scenario::EchoOwned => app.receive::<1>(),
            _ => {}
        }
        let (send_cq, receive_cq, mut digest) = (fake_sends, fake_receives, Digest::default());
        let mut run = Self { case, app, device, send_cq, receive_cq, digest };
        run.send_cq.cold = case.name.ends_with("_cold");
        run.receive_cq.cold = run.send_cq.cold;
        run.before();
        (case.timed)(&mut run.app);
        run.after(Some(&mut digest));
        Ok(Self { digest, ..run })
    }

    /// The nanoseconds of one operation.
    pub fn sample(&mut self, clock: &Clock) -> f64 {
        let mut round = || {
            self.before();
            let time = clock.time(self.case.timed, &mut self.app);
            self.after(None);
            time
        };
        round();
        (0..ROUNDS).map(|_| round()).sum::<f64>() / f64::from(ROUNDS) / OPS as f64
    }

    fn receive_all(&mut self) {
        for _ in 0..OPS {
            self.device.complete_receive(&mut self.receive_cq, MESSAGE as u32);
        }
    }

    /// Completes ahead of time the signalled requests of `blocks` each that a call will post.
    fn promise_sends(&mut self, blocks: u16) {
        for index in (SIGNAL_EVERY as u16 - 1..OPS as u16).step_by(SIGNAL_EVERY as usize) {
            self.device
                .complete_send(&mut self.send_cq, self.device.sent.wrapping_add(index * blocks));
        }
    }

    pub fn before(&mut self) {
        self.app.tally.sum = 0;
        match self.case.scenario {
            Scenario::PollSends => {
                self.app.send_signalled();
                assert_eq!(self.device.drain_sends(Some(&mut self.send_cq), None), OPS as u32);
            }
            Scenario::PollReceives => {
                self.app.receive::<1>();
                self.receive_all();
            }
            Scenario::Cycle => self.promise_sends(1),
            Scenario::Echo | Scenario::EchoOwned => {
                self.receive_all();
                self.promise_sends(2);
            }
            _ => {}
        }
    }

    pub fn after(&mut self, mut digest: Option<&mut Digest>) {
        use Scenario::*;
        let scenario = self.case.scenario;
        if matches!(scenario, Send | Datagram | Frames | Cycle | Echo | EchoOwned) {
            let cq = matches!(scenario, Send | Datagram | Frames).then_some(&mut self.send_cq);
            assert_eq!(self.device.drain_sends(cq, digest.as_deref_mut()), OPS as u32);
        }
        if let Some(digest) =
            digest.filter(|_| matches!(scenario, Receive | SharedReceive | Echo | EchoOwned))
        {
            self.device.digest_receives(OPS as u32, digest);
        }
        if matches!(scenario, Receive | SharedReceive) {
            self.receive_all();
        }
        self.app.reap();

        let every_tag: u64 = (0..OPS).sum();
        let signalled: u64 = (0..OPS).filter(|tag| (tag + 1) % SIGNAL_EVERY == 0).sum();
        let received = every_tag + OPS * MESSAGE as u64;
        let expected = match scenario {
            Send | Datagram | Frames | Cycle => signalled,
            Receive | SharedReceive | PollReceives => received,
            PollEmpty => 0,
            PollSends => every_tag,
            Echo | EchoOwned => received + signalled,
        };
        assert_eq!(self.app.tally.sum, expected, "{}", self.case.name);
    }
}
