//! Awaits completions and adapter events under tokio: `cargo run --example tokio_wait [DEVICE]`.
//!
//! Two tasks on one thread pass a counter back and forth, so one lost wake-up would stop them both.
//! A third waits for the event that a forbidden write causes at the end.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use hcakit::{
    Adapter, Completion, CompletionQueue, ConnectOptions, Domain, Event, Inline, Post, QpOptions,
    Qpn, QueuePair, Remote, RemoteKey, Request, Wake,
};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::time::timeout;

const ROUND_TRIPS: u64 = 500;
const PATIENCE: Duration = Duration::from_secs(30);

/// Has tokio watch a copy of a descriptor, which leaves its owner free to be borrowed mutably.
#[allow(unsafe_code)]
fn register(descriptor: BorrowedFd<'_>) -> io::Result<AsyncFd<OwnedFd>> {
    let copy = descriptor.try_clone_to_owned()?;
    // SAFETY: the `AsyncFd` owns the copy, which therefore stays open and the same.
    Ok(unsafe { AsyncFd::register_with_interest(copy, Interest::READABLE) }?)
}

/// One end of a connection.
struct End {
    qp: QueuePair,
    cq: CompletionQueue,
    wake_up: AsyncFd<OwnedFd>,
}

impl End {
    fn new(adapter: &Adapter, domain: &Domain) -> Result<Self> {
        let cq = adapter.completion_queue(1024)?;
        let mut qp = domain.queue_pair(cq.handle(), cq.handle(), &QpOptions::default())?;
        qp.receive.lend(&mut domain.pool(qp.receive.depth() as usize, 8)?)?;
        let wake_up = register(cq.descriptor()?)?;
        Ok(Self { qp, cq, wake_up })
    }

    fn send(&mut self, number: u64) -> hcakit::Result<()> {
        Ok(self.qp.send.send(Inline(&number.to_be_bytes()), Request::signalled(number))?)
    }

    /// It is cancel safe, as no await comes between taking a message and returning it.
    async fn receive(&mut self) -> Result<u64> {
        loop {
            let mut outcome = None;
            let polled = self.cq.poll_each(1, |completion| match completion {
                Completion::Lent(_, data) => outcome = Some(Ok(data.try_into())),
                Completion::Failed(failure, _) => outcome = Some(Err(failure)),
                _ => {}
            });
            if let Some(message) = outcome {
                return Ok(u64::from_be_bytes(message??));
            }
            if polled == 0 {
                // Arming also reports a completion that came since the poll. Readiness is cleared
                // before the next poll, never after it, so nothing falls between the two.
                self.cq.arm(Wake::Any)?;
                self.wake_up.readable().await?.clear_ready();
            }
        }
    }
}

async fn ask(end: &mut End) -> Result<()> {
    for number in 0..ROUND_TRIPS {
        end.send(number)?;
        let answer = end.receive().await?;
        ensure!(answer == number + 1, "the answer to {number} was {answer}");
    }
    Ok(())
}

async fn answer(end: &mut End) -> Result<()> {
    for _ in 0..ROUND_TRIPS {
        let number = end.receive().await?;
        end.send(number + 1)?;
    }
    Ok(())
}

/// Prints the adapter's events until a queue pair fails. Events need no arming.
async fn watch(adapter: Adapter) -> Result<Qpn> {
    let wake_up = register(adapter.event_descriptor())?;
    loop {
        match adapter.next_event() {
            Some(Event::QpFailed(qp, reason)) => {
                println!("event: QP {qp} failed: {reason}");
                return Ok(qp);
            }
            Some(Event::Fatal(reason)) => bail!("the adapter failed: {reason}"),
            Some(event) => println!("event: {event:?}"),
            None => wake_up.readable().await?.clear_ready(),
        }
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let adapter = hcakit::open(&std::env::args().nth(1).unwrap_or("emu:mlx5".into()))?;
    let watcher = tokio::spawn(watch(adapter.clone()));

    let domain = adapter.domain()?;
    let (mut client, mut server) = (End::new(&adapter, &domain)?, End::new(&adapter, &domain)?);
    for (end, peer) in [(&client, &server), (&server, &client)] {
        end.qp.control.connect(&peer.qp.control.endpoint()?, &ConnectOptions::default())?;
    }

    let start = Instant::now();
    let talk = async { tokio::try_join!(ask(&mut client), answer(&mut server)) };
    timeout(PATIENCE, talk).await.context("the exchange has stalled")??;
    let source =
        if hcakit::is_emulated(&adapter) { " (emulated, not a card's figure)" } else { "" };
    println!("{ROUND_TRIPS} round trips in {:.1?}{source}", start.elapsed());

    // The server has no request to fail, so only an event can tell it what happened.
    println!("writing with a key that the server never gave out");
    let nowhere = Remote { address: 0, key: RemoteKey(0xdead_0000) };
    client.qp.send.write(Inline(b"forbidden"), nowhere, Request::signalled(0))?;
    let failed = timeout(PATIENCE, watcher).await.context("no event came")???;
    ensure!(failed == server.qp.control.number(), "QP {failed} is not the server's");
    Ok(())
}
