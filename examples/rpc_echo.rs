//! An RPC server on a shared receive queue: `cargo run --example rpc_echo [DEVICE]`.
//!
//! All clients' calls land in one small set of buffers. One thread of the server polls and another
//! posts, and the queues need no lock between them. A buffer goes round without being copied: it
//! takes a call, leaves as the reply, and returns to the shared queue.

use std::collections::HashMap;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use hcakit::{
    Adapter, Buf, Completion, CompletionQueue, ConnectOptions, Inline, Post, QpOptions, Qpn,
    QueuePair, Request, SendQueue, SharedQueue, Wake,
};

const CLIENTS: usize = 4;
const CALLS: usize = 250;
/// The server's buffers. While all are in use, a client's adapter waits and sends again.
const BUFFERS: usize = 16;
const MESSAGE_BYTES: usize = 64;
const PATIENCE: Duration = Duration::from_secs(30);

/// What the server's poller asks of its poster.
enum Job {
    Reply(Qpn, Buf),
    Receive(Buf),
}

/// The server's poller, which ends once every reply has been delivered.
fn poll(mut cq: CompletionQueue, poster: Sender<Job>) -> Result<()> {
    let (mut replies, mut jobs, mut failure) = (0, Vec::new(), None);
    while replies < CLIENTS * CALLS {
        let polled = cq.poll_each(16, |completion| match completion {
            Completion::Received(call, buf) => jobs.push(Job::Reply(call.qp, buf)),
            Completion::Sent(_, freed) => {
                jobs.extend(freed.map(Job::Receive));
                replies += 1;
            }
            Completion::Failed(failed, _) => failure = failure.take().or(Some(failed)),
            _ => {}
        });
        failure.take().map_or(Ok(()), Err)?;
        for job in jobs.drain(..) {
            poster.send(job).ok().context("the poster has stopped")?;
        }
        // A server with a core to itself would spin instead of waiting.
        ensure!(polled > 0 || cq.wait(Wake::Any, Some(PATIENCE))?, "the clients have gone quiet");
    }
    Ok(())
}

/// The server's poster, which ends with the poller.
fn post(
    mut receives: SharedQueue,
    mut sends: HashMap<Qpn, SendQueue>,
    jobs: Receiver<Job>,
) -> Result<()> {
    for job in jobs {
        // No queue can be full, as each has room for all the buffers.
        match job {
            Job::Reply(qp, buf) => {
                let queue = sends.get_mut(&qp).context("a call came from no client")?;
                queue.send(buf, Request::signalled(0))?;
            }
            Job::Receive(buf) => receives.post(buf, 0)?,
        }
    }
    Ok(())
}

struct Client {
    qp: QueuePair,
    cq: CompletionQueue,
}

impl Client {
    fn new(adapter: &Adapter) -> Result<Self> {
        let (domain, cq) = (adapter.domain()?, adapter.completion_queue(1024)?);
        let mut qp = domain.queue_pair(cq.handle(), cq.handle(), &QpOptions::default())?;
        // A lending queue posts each buffer again by itself.
        qp.receive.lend(&mut domain.pool(qp.receive.depth() as usize, MESSAGE_BYTES)?)?;
        Ok(Self { qp, cq })
    }

    fn call(&mut self, message: &[u8]) -> Result<Vec<u8>> {
        self.qp.send.send(Inline(message), Request::signalled(0)).map_err(|refused| refused.0)?;
        loop {
            let mut outcome = None;
            let polled = self.cq.poll_each(1, |completion| match completion {
                Completion::Lent(_, reply) => outcome = Some(Ok(reply.to_vec())),
                Completion::Failed(failure, _) => outcome = Some(Err(failure)),
                _ => {}
            });
            if let Some(reply) = outcome {
                return Ok(reply?);
            }
            ensure!(polled > 0 || self.cq.wait(Wake::Any, Some(PATIENCE))?, "no reply came");
        }
    }

    fn run(&mut self) -> Result<()> {
        for number in 0..CALLS {
            let message = format!("call {number} from QP {}", self.qp.control.number());
            let reply = self.call(message.as_bytes())?;
            ensure!(reply == message.as_bytes(), "{message} came back as {}", reply.escape_ascii());
        }
        Ok(())
    }
}

fn main() -> Result<()> {
    let adapter = hcakit::open(&std::env::args().nth(1).unwrap_or("emu:mlx5".into()))?;
    let (domain, cq) = (adapter.domain()?, adapter.completion_queue(4096)?);
    let mut receives = domain.shared_queue(cq.handle(), BUFFERS as u32, 1)?;
    for buf in domain.pool(BUFFERS, MESSAGE_BYTES)?.take_many(BUFFERS) {
        receives.post(buf, 0)?;
    }

    // Between hosts, the endpoints would go over any channel.
    let options = QpOptions { shared: Some(receives.handle().clone()), ..QpOptions::default() };
    let (mut clients, mut sends) = (Vec::new(), HashMap::new());
    for _ in 0..CLIENTS {
        let client = Client::new(&adapter)?;
        let own = domain.queue_pair(cq.handle(), cq.handle(), &options)?;
        own.control.connect(&client.qp.control.endpoint()?, &ConnectOptions::default())?;
        client.qp.control.connect(&own.control.endpoint()?, &ConnectOptions::default())?;
        clients.push(client);
        sends.insert(own.control.number(), own.send);
    }

    // The clients outlive their threads, so that they still acknowledge the last replies.
    let (start, (to_poster, jobs)) = (Instant::now(), mpsc::channel());
    thread::scope(|scope| {
        let mut threads = vec![scope.spawn(|| post(receives, sends, jobs))];
        threads.push(scope.spawn(|| poll(cq, to_poster)));
        threads.extend(clients.iter_mut().map(|client| scope.spawn(|| client.run())));
        threads.into_iter().try_for_each(|thread| thread.join().expect("a thread panicked"))
    })?;

    let source =
        if hcakit::is_emulated(&adapter) { " (emulated, not a card's figure)" } else { "" };
    println!("{CLIENTS} clients each had {CALLS} calls echoed in {:.1?}{source}", start.elapsed());
    Ok(())
}
