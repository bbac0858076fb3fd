//! Connects two adapters by IP address: `cargo run --example connect [SERVER CLIENT]`.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use hcakit::cm::CmOptions;
use hcakit::{Adapter, CompletionQueue, Networked, OpenOptions, QpOptions, QueuePair};

fn host(argument: usize, address: &str) -> Result<(Adapter, QueuePair, CompletionQueue)> {
    let device = std::env::args().nth(argument).unwrap_or("emu:mlx5".into());
    let options = OpenOptions { addresses: vec![address.parse()?], ..Default::default() };
    let adapter = options.open(&device)?;
    adapter.wait_for_port(Duration::from_secs(20))?;
    let cq = adapter.completion_queue(1024)?;
    let qp = adapter.domain()?.queue_pair(cq.handle(), cq.handle(), &QpOptions::default())?;
    Ok((adapter, qp, cq))
}

fn main() -> Result<()> {
    let (server, server_qp, _server_cq) = host(1, "192.0.2.1/24")?;
    let (client, client_qp, _client_cq) = host(2, "192.0.2.2/24")?;
    let address: SocketAddr = "192.0.2.1:7174".parse()?;

    let listener = server.network()?.listen(address, 16)?;
    let accepting = std::thread::spawn(move || {
        let request = listener.next(Duration::from_secs(20))?;
        let welcome = CmOptions { private_data: b"welcome".into(), ..Default::default() };
        request.accept(&server_qp.control, &welcome)
    });

    // The peer could as well be a Linux program that uses librdmacm.
    let connection = client.network()?.connect(address, &client_qp.control, &Default::default())?;
    let _accepted = accepting.join().ok().context("the server panicked")??;

    // Both queue pairs can now send, read and write.
    let info = connection.info();
    let greeting = info.private_data[..7].escape_ascii();
    println!("{address} says \"{greeting}\", with an MTU of {}", info.mtu);
    Ok(())
}
