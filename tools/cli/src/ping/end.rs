//! One end of a ping's connection, with one request in flight at a time.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use hcakit::cm::Connection;
use hcakit::{
    Buf, Cause, Completion, CompletionQueue, Domain, Inline, Post, QpControl, QpOptions, QueuePair,
    Request, SendQueue, Transport, Wake,
};

use crate::device::Device;

/// An address, a key and a length. The server's are as long, and mean only "go on".
pub const MESSAGE: usize = 16;
/// How often a signal is looked for.
pub const TURN: Duration = Duration::from_millis(100);
const PATIENCE: Duration = Duration::from_secs(10);
const TIME_TO_CLOSE: Duration = Duration::from_secs(2);
const RECEIVES: u32 = 2;

#[derive(Debug)]
pub struct End {
    connection: Connection,
    pair: QueuePair,
    cq: CompletionQueue,
    arrived: VecDeque<Buf>,
    busy: bool,
    hung_up: bool,
}

impl End {
    /// Makes the queues, and has `connect` connect them once their receives are posted.
    pub fn connect(
        device: &Device,
        domain: &Domain,
        connect: impl FnOnce(&QpControl) -> Result<Connection>,
    ) -> Result<Self> {
        let options = QpOptions { send_depth: 2, receive_depth: RECEIVES, ..QpOptions::default() };
        let (sends, receives) = device.adapter.completions_for(Transport::Reliable, &options)?;
        let cq = device.adapter.completion_queue(sends + receives)?;
        let mut pair = domain.queue_pair(cq.handle(), cq.handle(), &options)?;
        for buf in domain.pool(RECEIVES as usize, MESSAGE)?.take_many(RECEIVES as usize) {
            pair.receive.post(buf, 0)?;
        }
        let connection = connect(&pair.control)?;
        Ok(Self { connection, pair, cq, arrived: VecDeque::new(), busy: false, hung_up: false })
    }

    /// Posts a signalled request and waits for it. It is false if the peer hangs up first.
    pub fn run(&mut self, post: impl FnOnce(&mut SendQueue) -> hcakit::Result<()>) -> Result<bool> {
        post(&mut self.pair.send)?;
        self.busy = true;
        self.wait(|end| !end.busy)
    }

    /// The next message, unless the peer hangs up first.
    pub fn receive(&mut self) -> Result<Option<[u8; MESSAGE]>> {
        self.wait(|end| !end.arrived.is_empty())?;
        let Some(buf) = self.arrived.pop_front() else { return Ok(None) };
        let message = <[u8; MESSAGE]>::try_from(&buf[..])
            .map_err(|_| anyhow!("the peer sent {} bytes, so it is no rping", buf.len()))?;
        self.pair.receive.post(buf, 0)?;
        Ok(Some(message))
    }

    /// Sends a message, and receives the next.
    pub fn exchange(&mut self, message: &[u8; MESSAGE]) -> Result<Option<[u8; MESSAGE]>> {
        self.run(|queue| Ok(queue.send(Inline(message), Request::signalled(0))?))?;
        self.receive()
    }

    fn wait(&mut self, done: impl Fn(&Self) -> bool) -> Result<bool> {
        let start = Instant::now();
        loop {
            let mut failure = None;
            self.cq.poll_each(u32::MAX, |completion| match completion {
                Completion::Received(_, buf) => self.arrived.push_back(buf),
                Completion::Failed(failed, _) => _ = failure.get_or_insert(failed),
                _ => self.busy = false,
            });
            match failure {
                Some(failure) if failure.cause != Cause::Flushed || self.connection.is_open() => {
                    return Err(failure.into());
                }
                failure => self.hung_up |= failure.is_some(),
            }
            if done(self) || self.hung_up {
                return Ok(done(self));
            }
            ensure!(start.elapsed() < PATIENCE, "the peer has been silent for {PATIENCE:?}");
            self.cq.wait(Wake::Any, Some(TURN))?;
        }
    }

    /// Hangs up, and gives the peer a moment to confirm it. Every ping has its verdict either way.
    pub fn close(mut self) {
        self.connection.disconnect();
        let drain = || _ = self.cq.poll_each(u32::MAX, |_| {});
        if let Err(error) = self.connection.wait_ended(TIME_TO_CLOSE, drain) {
            tracing::debug!("the peer did not confirm the end: {error}");
        }
    }
}
