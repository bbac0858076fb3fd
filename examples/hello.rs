//! Sends a message from one queue pair to another: `cargo run --example hello [DEVICE]`.

use hcakit::{Completion, ConnectOptions, Post, QpOptions, Request, Wake};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let device = std::env::args().nth(1).unwrap_or("emu:mlx5".into());
    let adapter = hcakit::open(&device)?;
    let domain = adapter.domain()?;
    let mut cq = adapter.completion_queue(1024)?;

    // Two hosts would exchange their endpoints over any channel.
    let mut sender = domain.queue_pair(cq.handle(), cq.handle(), &QpOptions::default())?;
    let mut receiver = domain.queue_pair(cq.handle(), cq.handle(), &QpOptions::default())?;
    sender.control.connect(&receiver.control.endpoint()?, &ConnectOptions::default())?;
    receiver.control.connect(&sender.control.endpoint()?, &ConnectOptions::default())?;

    // A posted buffer belongs to its queue until a completion hands it back.
    let mut pool = domain.pool(2, 4096)?;
    receiver.receive.post(pool.take().ok_or("the pool is empty")?, 1)?;
    let mut message = pool.take().ok_or("the pool is empty")?;
    message.copy_from(b"hello from userspace")?;
    sender.send.send(message, Request::signalled(2))?;

    let (mut completions, mut failure) = (0, None);
    while completions < 2 {
        cq.wait(Wake::Any, None)?;
        completions += cq.poll_each(16, |completion| match completion {
            Completion::Received(_, buf) => println!("received \"{}\"", buf.escape_ascii()),
            Completion::Sent(_, freed) => pool.put_all(freed),
            Completion::Failed(failed, _) => failure = failure.take().or(Some(failed)),
            _ => {}
        });
    }
    failure.map_or(Ok(()), |failure| Err(failure.into()))
}
