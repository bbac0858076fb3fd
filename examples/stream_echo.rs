//! Echoes bytes over a stream, which is used like a socket:
//! `cargo run --example stream_echo [SERVER_DEVICE CLIENT_DEVICE]`.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr};
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use hcakit::cm::Target;
use hcakit::{LinkLayer, Network, Networked, OpenOptions, Stream, StreamListener, StreamOptions};

const BYTES: usize = 100_000;

fn join(argument: usize, address: &str) -> Result<Network> {
    let device = std::env::args().nth(argument).unwrap_or("emu:mlx5".into());
    let options = OpenOptions { addresses: vec![address.parse()?], ..OpenOptions::default() };
    let adapter = options.open(&device)?;
    adapter.wait_for_port(Duration::from_secs(20))?;
    Ok(adapter.network()?)
}

fn main() -> Result<()> {
    let (server, client) = (join(1, "192.0.2.1/24")?, join(2, "192.0.2.2/24")?);
    let address: SocketAddr = "192.0.2.1:7".parse()?;
    let options = StreamOptions { buffers: 8, buffer_bytes: 1024, ..StreamOptions::default() };
    let listener = StreamListener::bind(&server, address, &options)?;

    // InfiniBand has no ARP, so there the caller names its own address and the peer's GID.
    let mut target = Target::from(address);
    if server.adapter().info().link_layer == LinkLayer::InfiniBand {
        target.source = Some("192.0.2.2".parse()?);
        target.gid = server.adapter().port()?.gids.first().copied();
    }

    let echo = thread::spawn(move || {
        let stream = listener.accept()?;
        io::copy(&mut &stream, &mut &stream)?;
        stream.close()
    });
    let stream = Stream::connect(&client, target, &options)?;
    let (sent, mut echoed) = (b"0123456789".repeat(BYTES / 10), Vec::new());
    // This is more than the buffers hold, so the echo is read while it is written.
    thread::scope(|scope| {
        let writer = scope.spawn(|| {
            (&stream).write_all(&sent)?;
            stream.shutdown(Shutdown::Write)
        });
        (&stream).read_to_end(&mut echoed)?;
        writer.join().expect("the writer does not panic")
    })?;
    echo.join().expect("the server does not panic")?;
    ensure!(echoed == sent, "the echo differs");
    println!("{} echoed {BYTES} bytes to {}", stream.peer_addr(), stream.local_addr());
    Ok(stream.close()?)
}
