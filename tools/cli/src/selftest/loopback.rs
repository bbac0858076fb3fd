//! The traffic of the self-test, between two queue pairs of one adapter.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use hcakit::{
    Access, Buf, Cause, Completion, CompletionQueue, ConnectOptions, Failure, Inline, Pool, Post,
    QpOptions, QueuePair, Received, Region, Request, Transport, Wake,
};

use crate::device::Device;
use crate::pattern::{self, PERIOD, Pattern};

const TIMEOUT: Duration = Duration::from_secs(10);
const BUFFER: usize = 8192;
/// Around a cache line and a packet.
const SIZES: [usize; 8] = [1, 63, 64, 65, 1024, 1025, 4097, BUFFER];
const LARGE: usize = (1 << 20) + 3;
const INLINE: u32 = 128;
const BATCH: usize = 48;
/// Enough to go round each ring several times.
const BATCHES: usize = 50;

#[derive(Debug)]
pub struct Loopback {
    requester: QueuePair,
    responder: QueuePair,
    cq: CompletionQueue,
    pool: Pool,
    /// The stream of patterns, which the peer may only read.
    source: Region,
    sink: Region,
    patterns: u64,
}

impl Loopback {
    pub fn new(Device { adapter, placement, .. }: &Device) -> Result<Self> {
        let domain = adapter.domain()?;
        let options = QpOptions { max_inline: INLINE, ..QpOptions::default() };
        let (sends, receives) = adapter.completions_for(Transport::Reliable, &options)?;
        let cq = adapter.completion_queue(2 * (sends + receives))?;
        let requester = domain.queue_pair(cq.handle(), cq.handle(), &options)?;
        let responder = domain.queue_pair(cq.handle(), cq.handle(), &options)?;
        for (own, peer) in [(&requester, &responder), (&responder, &requester)] {
            own.control.connect(&peer.control.endpoint()?, &ConnectOptions::default())?;
        }
        let pool = domain.pool_in(2 * BATCH, BUFFER, *placement)?;
        let source = domain.region_in(LARGE + PERIOD, Access::READ, *placement)?;
        let sink = domain.region_in(LARGE + 2, Access::WRITE, *placement)?;
        pattern::fill(&source)?;
        Ok(Self { requester, responder, cq, pool, source, sink, patterns: 0 })
    }

    pub fn send(&mut self) -> Result<String> {
        SIZES.into_iter().try_for_each(|len| self.send_batch(&[len]))?;
        Ok(format!("{} messages of 1 to {BUFFER} bytes", SIZES.len()))
    }

    pub fn inline(&mut self) -> Result<String> {
        for len in 1..=INLINE as usize {
            let pattern = self.expect_message()?;
            self.requester
                .send
                .send(Inline(pattern.bytes(len)), Request::signalled(0))
                .map_err(|refused| refused.0)?;
            self.check_messages(&[(pattern, len)])?;
        }
        Ok(format!("every length from 1 to {INLINE} bytes"))
    }

    pub fn empty(&mut self) -> Result<String> {
        self.send_batch(&[0])?;
        self.transfer(Transfer::Write, 0)?;
        self.transfer(Transfer::Read, 0)?;
        Ok("a send, a write and a read of 0 bytes".into())
    }

    pub fn write(&mut self) -> Result<String> {
        self.transfers(Transfer::Write)
    }

    pub fn read(&mut self) -> Result<String> {
        self.transfers(Transfer::Read)
    }

    pub fn large(&mut self) -> Result<String> {
        self.transfer(Transfer::Write, LARGE)?;
        self.transfer(Transfer::Read, LARGE)?;
        Ok(format!("a write and a read of {LARGE} bytes"))
    }

    pub fn batches(&mut self) -> Result<String> {
        let lengths: Vec<_> = (0..BATCH).map(|index| 1 + 7 * index).collect();
        (0..BATCHES).try_for_each(|_| self.send_batch(&lengths))?;
        Ok(format!("{BATCHES} of {BATCH} sends, with only the last signalled"))
    }

    pub fn interrupt(&mut self) -> Result<String> {
        self.requester.send.nothing(Request::signalled(0))?;
        ensure!(
            self.cq.wait(Wake::Any, Some(TIMEOUT))?,
            "no interrupt came within {TIMEOUT:?}; look for IOMMU faults in the kernel's log"
        );
        self.complete(1)?;
        Ok("a completion wakes a sleeping thread".into())
    }

    pub fn protection(&mut self) -> Result<String> {
        let zeros = Inline(&[0; 64]);
        self.requester.send.write(zeros, self.source.remote(), Request::signalled(0))?;
        let Err(error) = self.complete(1) else { bail!("a write to read-only memory succeeded") };
        if error.downcast_ref().map(|failure: &Failure| failure.cause) != Some(Cause::RemoteAccess)
        {
            return Err(error);
        }
        Pattern::nth(0).check(&self.source, 0, 64).context("a refused write changed memory")?;
        Ok("a write to read-only memory is refused".into())
    }

    fn next_pattern(&mut self) -> Pattern {
        self.patterns += 1;
        Pattern::nth(self.patterns)
    }

    fn buffer(&mut self) -> Result<Buf> {
        self.pool.take().context("a completion did not hand its buffer back")
    }

    /// Posts a receive, and gives the contents for the message that is to fill it.
    fn expect_message(&mut self) -> Result<Pattern> {
        let mut buf = self.buffer()?;
        buf.fill(0);
        self.responder.receive.post(buf, 0)?;
        Ok(self.next_pattern())
    }

    /// Sends messages of these lengths with one doorbell, and checks them.
    fn send_batch(&mut self, lengths: &[usize]) -> Result<()> {
        let (mut expected, mut bufs) = (Vec::new(), Vec::new());
        for &len in lengths {
            let (pattern, mut buf) = (self.expect_message()?, self.buffer()?);
            buf.copy_from(pattern.bytes(len))?;
            expected.push((pattern, len));
            bufs.push(buf);
        }
        let mut batch = self.requester.send.batch();
        for (buf, count) in bufs.into_iter().zip(1..) {
            batch.send(buf, Request::silent(count as u64).signal_if(count == lengths.len()))?;
        }
        drop(batch);
        self.check_messages(&expected)
    }

    /// Awaits these messages and one signalled send.
    fn check_messages(&mut self, expected: &[(Pattern, usize)]) -> Result<()> {
        let messages = self.complete(expected.len() + 1)?;
        ensure!(messages.len() == expected.len(), "a silent send was signalled");
        for ((message, buf), &(pattern, len)) in messages.into_iter().zip(expected) {
            ensure!(message.len as usize == len, "{len} bytes arrived as {}", message.len);
            pattern.compare(0, &buf).with_context(|| format!("in a message of {len} bytes"))?;
            self.pool.put(buf);
        }
        Ok(())
    }

    fn transfers(&mut self, transfer: Transfer) -> Result<String> {
        SIZES.into_iter().try_for_each(|len| self.transfer(transfer, len))?;
        Ok(format!("{} of 1 to {BUFFER} bytes, unaligned", SIZES.len()))
    }

    /// Moves `len` bytes from the source to offset 1 of the sink, and checks them and their borders.
    fn transfer(&mut self, transfer: Transfer, len: usize) -> Result<()> {
        let pattern = self.next_pattern();
        let Self { requester: QueuePair { send, .. }, source, sink, .. } = self;
        sink.write(0, &vec![0; len + 2])?;
        let (start, request) = (pattern.start(), Request::signalled(0));
        let posted = match transfer {
            Transfer::Write => {
                send.write(source.span(start..start + len)?, sink.remote().offset(1), request)
            }
            Transfer::Read => {
                send.read(sink.span(1..1 + len)?, source.remote().offset(start as u64), request)
            }
        };
        posted.map_err(|refused| refused.0)?;
        self.complete(1)?;

        pattern.check(&self.sink, 1, len).with_context(|| format!("in {len} bytes"))?;
        for border in [0, len + 1] {
            let mut byte = [0];
            self.sink.read(border, &mut byte)?;
            ensure!(byte == [0], "moving {len} bytes changed the byte beside them");
        }
        Ok(())
    }

    /// Polls for `count` completions, and gives the messages among them.
    fn complete(&mut self, count: usize) -> Result<Vec<(Received, Buf)>> {
        let deadline = Instant::now() + TIMEOUT;
        let (mut left, mut messages, mut failure) = (count as u32, Vec::new(), None);
        while left > 0 {
            left -= self.cq.poll_each(left, |completion| match completion {
                Completion::Sent(_, freed) => self.pool.put_all(freed),
                Completion::Received(message, buf) => messages.push((message, buf)),
                Completion::Failed(failed, _) => _ = failure.get_or_insert(failed),
                Completion::Lent(..) | Completion::Scattered(..) => {}
            });
            if let Some(failure) = failure {
                return Err(failure.into());
            }
            ensure!(
                Instant::now() < deadline,
                "{left} of {count} completions did not come within {TIMEOUT:?}; look for IOMMU \
                 faults in the kernel's log"
            );
            thread::yield_now();
        }
        Ok(messages)
    }
}

#[derive(Clone, Copy, Debug)]
enum Transfer {
    Write,
    Read,
}
