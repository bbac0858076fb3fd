//! Byte streams over reliable connections, in the Sockets Direct Protocol's buffered-copy mode.

mod credits;
mod flow;
mod opening;

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr};
use std::task::Poll;
use std::time::Duration;

use hcakit_verbs::Wake;
use hcakit_verbs::driver::Family;
use parking_lot::{Condvar, Mutex, MutexGuard};
use rustix::event::{PollFd, PollFlags, poll};

use self::flow::Flow;
use self::opening::to_io;
pub use self::opening::{Connecting, StreamListener, StreamOptions};
use crate::Network;

/// How long each step of closing waits for the peer, unless a write timeout is shorter.
const LINGER: Duration = Duration::from_secs(10);
/// How long the peer gets to confirm a receipt, or that the connection has ended.
const TIME_TO_CONFIRM: Duration = Duration::from_secs(1);

/// A reliable byte stream, much like a [`TcpStream`](std::net::TcpStream).
///
/// `&Stream` reads and writes too, so one thread can read while another writes. It has no thread of
/// its own: the adapter delivers what has been written, and a call gives the peer its credits back.
/// Dropping it is [`close`](Self::close) without the verdict.
#[derive(Debug)]
pub struct Stream<F: Family> {
    state: Mutex<State<F>>,
    /// Told when the thread that watches the completion queue stops doing so.
    woken: Condvar,
    /// The completion queue's eventfd, which is watched without the lock.
    signal: File,
    local: SocketAddr,
    peer: SocketAddr,
    network: Network<F>,
}

#[derive(Debug)]
struct State<F: Family> {
    flow: Flow<F>,
    nonblocking: bool,
    read_timeout: Option<Duration>,
    write_timeout: Option<Duration>,
    /// Whether a thread sleeps on the completion queue. Others then sleep behind it.
    watched: bool,
}

impl<F: Family> Stream<F> {
    fn new(
        network: &Network<F>,
        flow: Flow<F>,
        local: SocketAddr,
        peer: SocketAddr,
    ) -> io::Result<Self> {
        let signal = flow.queues.cq.descriptor().map_err(to_io)?.try_clone_to_owned()?.into();
        let (nonblocking, read_timeout, write_timeout, watched) = Default::default();
        let state = Mutex::new(State { flow, nonblocking, read_timeout, write_timeout, watched });
        Ok(Self { state, woken: Condvar::new(), signal, local, peer, network: network.clone() })
    }

    /// This end's address.
    pub fn local_addr(&self) -> SocketAddr {
        self.local
    }

    /// The other end's address. On InfiniBand it is only what the peer says of itself.
    pub fn peer_addr(&self) -> SocketAddr {
        self.peer
    }

    /// Makes a read fail as [`ErrorKind::WouldBlock`] after this long, as a socket's does, which
    /// loses nothing. [`ErrorKind::TimedOut`] is for a peer that has stopped acknowledging.
    pub fn set_read_timeout(&self, timeout: Option<Duration>) {
        self.state.lock().read_timeout = timeout;
    }

    /// The same for a write, a shutdown and closing.
    pub fn set_write_timeout(&self, timeout: Option<Duration>) {
        self.state.lock().write_timeout = timeout;
    }

    /// Makes reads, writes and shutdowns fail as [`ErrorKind::WouldBlock`] instead of waiting.
    pub fn set_nonblocking(&self, nonblocking: bool) {
        self.state.lock().nonblocking = nonblocking;
    }

    /// Ends writing, after which the peer reads to the end, or discards all that arrives, or both.
    ///
    /// The end of the data needs room at the peer, so it can wait as a write does.
    pub fn shutdown(&self, how: Shutdown) -> io::Result<()> {
        let mut has_told_others = false;
        self.call(
            |state| state.write_timeout,
            |flow| {
                if !std::mem::replace(&mut has_told_others, true) {
                    self.wake_others();
                }
                if how != Shutdown::Write {
                    flow.stop_reading();
                }
                if how == Shutdown::Read { Poll::Ready(Ok(())) } else { flow.stop_writing() }
            },
        )
    }

    /// Ends the stream, and succeeds if the peer's adapter has all that was written. It waits for
    /// that for at most 10 seconds, or the write timeout, even if the stream is non-blocking.
    pub fn close(self) -> io::Result<()> {
        self.linger(Flow::finish)
    }

    /// Ends the stream at once. The peer reads what has arrived, and then fails as
    /// [`ErrorKind::ConnectionReset`].
    pub fn abort(&self) {
        self.state.lock().flow.start_abort();
        // If the message is lost, the end of the connection says the same.
        let _ = self.linger(Flow::settle);
    }

    /// Waits for `done`, and ends the connection whether or not that came.
    fn linger(&self, done: fn(&mut Flow<F>) -> Poll<io::Result<()>>) -> io::Result<()> {
        let mut state = self.state.lock();
        let timeout = state.write_timeout.map_or(LINGER, |timeout| timeout.min(LINGER));
        let outcome = self.wait(&mut state, Some(timeout), done);
        if outcome.is_ok() {
            state.flow.send_receipt();
            // That is for the peer's verdict, and this end has its own.
            let _ = self.wait(&mut state, Some(TIME_TO_CONFIRM), Flow::settle);
        }
        state.flow.fail(ErrorKind::ConnectionAborted, "this end has ended the stream");
        self.wake_others();
        outcome
    }

    fn wake_others(&self) {
        // Only a counter that is full already refuses this.
        let _ = (&self.signal).write(&1u64.to_ne_bytes());
    }

    fn call<T>(
        &self,
        timeout: fn(&State<F>) -> Option<Duration>,
        mut attempt: impl FnMut(&mut Flow<F>) -> Poll<io::Result<T>>,
    ) -> io::Result<T> {
        let mut state = self.state.lock();
        if !state.nonblocking {
            let timeout = timeout(&state);
            return self.wait(&mut state, timeout, attempt);
        }
        match turn(&mut state.flow, &mut attempt) {
            Poll::Ready(outcome) => outcome,
            Poll::Pending => Err(ErrorKind::WouldBlock.into()),
        }
    }

    fn wait<T>(
        &self,
        state: &mut MutexGuard<'_, State<F>>,
        timeout: Option<Duration>,
        mut attempt: impl FnMut(&mut Flow<F>) -> Poll<io::Result<T>>,
    ) -> io::Result<T> {
        let mut start = None;
        loop {
            if let Poll::Ready(outcome) = turn(&mut state.flow, &mut attempt) {
                return outcome;
            }
            let now = self.network.now();
            let waited = now.saturating_sub(*start.get_or_insert(now));
            let left = timeout.unwrap_or(Duration::MAX).saturating_sub(waited);
            if left.is_zero() {
                let reason = format!("the stream with {} stood still for {waited:.1?}", self.peer);
                return Err(io::Error::new(ErrorKind::WouldBlock, reason));
            } else if !self.network.has_thread() {
                MutexGuard::unlocked(state, || self.network.work_a_little(waited, left));
            } else if state.watched {
                self.woken.wait_for(state, left);
            } else {
                self.watch(state, left)?;
            }
        }
    }

    /// Sleeps until a completion comes, whichever thread then polls it.
    fn watch(&self, state: &mut MutexGuard<'_, State<F>>, at_most: Duration) -> io::Result<()> {
        state.flow.queues.cq.arm(Wake::Any).map_err(to_io)?;
        state.watched = true;
        let (signal, at_most) = (PollFd::new(&self.signal, PollFlags::IN), at_most.try_into().ok());
        let slept = MutexGuard::unlocked(state, || poll(&mut [signal], at_most.as_ref()));
        state.watched = false;
        self.woken.notify_all();
        match slept {
            Ok(_) | Err(rustix::io::Errno::INTR) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}

fn turn<F: Family, T>(flow: &mut Flow<F>, attempt: impl FnOnce(&mut Flow<F>) -> T) -> T {
    flow.poll();
    let outcome = attempt(flow);
    flow.tell();
    outcome
}

impl<F: Family> Drop for Stream<F> {
    fn drop(&mut self) {
        // After a panic the peer must not take what it has for the whole, and a forked child must
        // not close its parent's stream.
        if std::thread::panicking() || !self.network.is_ours() {
            return;
        }
        let _ = self.linger(Flow::finish);
        let Flow { connection, queues, .. } = &mut self.state.get_mut().flow;
        // The adapter may close next, and the peer should hear of the end before that.
        let _ =
            connection.wait_ended(TIME_TO_CONFIRM, || _ = queues.cq.poll_each(u32::MAX, |_| {}));
    }
}

impl<F: Family> Read for &Stream<F> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.call(|state| state.read_timeout, |flow| flow.read(into))
    }
}

impl<F: Family> Write for &Stream<F> {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        self.call(|state| state.write_timeout, |flow| flow.write(data))
    }

    /// Does nothing, as a write hands its bytes to the adapter at once.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl<F: Family> Read for Stream<F> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        (&*self).read(into)
    }
}

impl<F: Family> Write for Stream<F> {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        (&*self).write(data)
    }

    fn flush(&mut self) -> io::Result<()> {
        (&*self).flush()
    }
}
