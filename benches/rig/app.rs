//! The timed loops: what `peers/scenarios.h` does, through the types that an application uses.

use std::hint::black_box;

use hcakit::{
    Buf, CompletionQueue, Datagram, Destination, Ethernet, Failure, Freed, Handler, Inline,
    Offload, Pool, Post, PostDatagram, PostFrame, ReceiveQueue, Received, Remote, Request,
    SendQueue, Sent, SharedQueue,
};

/// The operations in one timed call.
pub const OPS: u64 = 256;
pub const SIGNAL_EVERY: u64 = 32;
pub const MESSAGE: usize = 64;

pub const INLINE_WRITE: u8 = 0;
pub const INLINE_SEND: u8 = 1;
pub const WRITE: u8 = 2;
pub const READ: u8 = 3;

#[repr(align(4096))]
pub struct Payloads(pub [[u8; MESSAGE]; 32]);

/// Operation `i` has the tag `i`, the payload `i % 32` and the remote offset `i * MESSAGE`.
pub struct App {
    pub send: SendQueue,
    pub receive: ReceiveQueue,
    pub send_cq: CompletionQueue,
    pub receive_cq: CompletionQueue,
    pub datagrams: Option<(SendQueue<Datagram>, Destination)>,
    pub frames: Option<SendQueue<Ethernet>>,
    pub shared: Option<SharedQueue>,
    pub tally: Tally,
    pub payloads: Box<Payloads>,
    /// The length of inline data, which the compiler does not know.
    pub len: usize,
    pub remote: Remote,
}

/// Takes buffers back, and sums each tag and each received length for the harness to check.
pub struct Tally {
    pub pool: Pool,
    pub sum: u64,
}

impl Tally {
    /// As in the peers' harness, a call's sum is local until its end.
    #[inline(always)]
    pub fn poll(&mut self, cq: &mut CompletionQueue, max: u32) -> u32 {
        let mut call = Call { pool: &mut self.pool, sum: 0 };
        let count = cq.poll(max, &mut call);
        if count > 0 {
            self.sum += call.sum;
        }
        count
    }
}

struct Call<'a> {
    pool: &'a mut Pool,
    sum: u64,
}

impl Handler for Call<'_> {
    #[inline(always)]
    fn sent(&mut self, sent: Sent, freed: Freed<'_>) {
        self.sum += sent.tag;
        self.pool.put_all(freed);
    }

    #[inline(always)]
    fn received(&mut self, message: Received, buf: Buf) {
        self.sum += message.tag + u64::from(message.len);
        self.pool.put(buf);
    }

    fn failed(&mut self, failure: Failure, _: Freed<'_>) {
        panic!("{failure}");
    }
}

/// Answers each message with its own bytes.
struct Echo<'a> {
    send: &'a mut SendQueue,
    receive: &'a mut ReceiveQueue,
    sum: &'a mut u64,
}

impl Handler for Echo<'_> {
    #[inline(always)]
    fn lent(&mut self, message: Received, data: &[u8]) {
        *self.sum += message.tag + u64::from(message.len);
        check(self.send.send(Inline(data), request(message.tag, SIGNAL_EVERY)).is_ok());
    }

    #[inline(always)]
    fn received(&mut self, message: Received, buf: Buf) {
        self.lent(message, &buf);
        check(self.receive.post(buf, message.tag).is_ok());
    }

    fn failed(&mut self, failure: Failure, _: Freed<'_>) {
        panic!("{failure}");
    }
}

#[inline(always)]
fn check(ok: bool) {
    assert!(ok, "a queue is out of step with its fake adapter");
}

#[inline(always)]
fn take(pool: &mut Pool) -> Buf {
    pool.take().expect("the pool has a buffer for each operation")
}

#[inline(always)]
fn request(tag: u64, signal_every: u64) -> Request {
    Request::silent(tag).signal_if((tag + 1).is_multiple_of(signal_every))
}

impl App {
    /// Calls `step` for every `N` operations. Queue state goes through memory between calls, as it
    /// would in an application.
    #[inline(always)]
    fn each<const N: u64>(&mut self, mut step: impl FnMut(&mut Self, u64)) {
        let app = black_box(self);
        for call in 0..OPS / N {
            step(app, call * N);
            hcakit::hal::barrier::publish();
        }
    }

    #[inline(always)]
    fn post<const OP: u8, const N: u64>(&mut self, first: u64, signal_every: u64) {
        #[inline(always)]
        fn buffer<const OP: u8>(to: &mut impl Post, buf: Buf, at: Remote, request: Request) {
            let posted =
                if OP == READ { to.read(buf, at, request) } else { to.write(buf, at, request) };
            check(posted.is_ok());
        }
        #[inline(always)]
        fn inline<const OP: u8>(to: &mut impl Post, data: &[u8], at: Remote, request: Request) {
            let data = Inline(data);
            let posted = if OP == INLINE_SEND {
                to.send(data, request)
            } else {
                to.write(data, at, request)
            };
            check(posted.is_ok());
        }
        let (remote, len, payloads) = (self.remote, self.len, &self.payloads.0);
        let at = |index: u64| remote.offset(index * MESSAGE as u64);
        let data = |index: u64| &payloads[index as usize % 32][..len];
        let request = |index| request(index, signal_every);
        match (OP, N) {
            (INLINE_WRITE | INLINE_SEND, 1) => {
                inline::<OP>(&mut self.send, data(first), at(first), request(first));
            }
            (INLINE_WRITE | INLINE_SEND, _) => {
                let mut batch = self.send.batch();
                for index in first..first + N {
                    inline::<OP>(&mut batch, data(index), at(index), request(index));
                }
            }
            (_, 1) => {
                let buf = take(&mut self.tally.pool);
                buffer::<OP>(&mut self.send, buf, at(first), request(first));
            }
            _ => {
                let mut batch = self.send.batch();
                for (buf, index) in self.tally.pool.take_many(N as usize).zip(first..) {
                    buffer::<OP>(&mut batch, buf, at(index), request(index));
                }
            }
        }
    }

    pub fn send<const OP: u8, const N: u64>(&mut self) {
        self.each::<N>(|app, first| app.post::<OP, N>(first, SIGNAL_EVERY));
    }

    pub fn send_signalled(&mut self) {
        self.each::<1>(|app, first| app.post::<WRITE, 1>(first, 1));
    }

    pub fn send_datagrams(&mut self) {
        self.each::<1>(|app, index| {
            let (queue, to) = app.datagrams.as_mut().expect("the case has a datagram queue");
            let data = Inline(&app.payloads.0[index as usize % 32][..app.len]);
            check(queue.send_to(data, to, request(index, SIGNAL_EVERY)).is_ok());
        });
    }

    pub fn send_frames<const N: u64>(&mut self) {
        self.each::<N>(|app, first| {
            let mut batch = app.frames.as_mut().expect("the case has an Ethernet queue").batch();
            for (buf, index) in app.tally.pool.take_many(N as usize).zip(first..) {
                check(batch.send_frame(buf, Offload::None, request(index, SIGNAL_EVERY)).is_ok());
            }
        });
    }

    pub fn receive<const N: u64>(&mut self) {
        self.each::<N>(|app, first| match N {
            1 => check(app.receive.post(take(&mut app.tally.pool), first).is_ok()),
            _ => {
                let mut batch = app.receive.batch();
                for (buf, tag) in app.tally.pool.take_many(N as usize).zip(first..) {
                    check(batch.post(buf, tag).is_ok());
                }
            }
        });
    }

    pub fn receive_shared<const N: u64>(&mut self) {
        self.each::<N>(|app, first| {
            let queue = app.shared.as_mut().expect("the case has a shared queue");
            if N == 1 {
                return check(queue.post(take(&mut app.tally.pool), first).is_ok());
            }
            let mut batch = queue.batch();
            for (buf, tag) in app.tally.pool.take_many(N as usize).zip(first..) {
                check(batch.post(buf, tag).is_ok());
            }
        });
    }

    pub fn poll_empty(&mut self) {
        self.each::<1>(|app, _| check(app.tally.poll(&mut app.receive_cq, 1) == 0));
    }

    pub fn poll_sends<const N: u64>(&mut self) {
        self.each::<N>(|app, _| check(app.tally.poll(&mut app.send_cq, N as u32) == N as u32));
    }

    pub fn poll_receives<const N: u64>(&mut self) {
        self.each::<N>(|app, _| check(app.tally.poll(&mut app.receive_cq, N as u32) == N as u32));
    }

    pub fn cycle(&mut self) {
        self.each::<SIGNAL_EVERY>(|app, first| {
            app.post::<INLINE_WRITE, SIGNAL_EVERY>(first, SIGNAL_EVERY);
            check(app.tally.poll(&mut app.send_cq, 1) == 1);
        });
    }

    /// Takes one message and answers it.
    #[inline(always)]
    pub fn echo_turn(&mut self) {
        let Self { send, receive, tally, .. } = self;
        check(self.receive_cq.poll(1, &mut Echo { send, receive, sum: &mut tally.sum }) == 1);
    }

    pub fn echo(&mut self) {
        self.each::<1>(|app, index| {
            app.echo_turn();
            if (index + 1).is_multiple_of(SIGNAL_EVERY) {
                check(app.tally.poll(&mut app.send_cq, 1) == 1);
            }
        });
    }

    /// Polls both queues until they are empty.
    pub fn reap(&mut self) {
        for cq in [&mut self.send_cq, &mut self.receive_cq] {
            self.tally.poll(cq, u32::MAX);
        }
    }
}
