//! How two ends name each other.

use std::io::ErrorKind;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};

use anyhow::{Context, Result};
use hcakit::cm::Target;
use hcakit::{DeviceSpec, Gid, LinkLayer};

use crate::device::{Choice, Device};
use crate::output::wrong_call;

/// The addresses of `HOST` or `HOST:PORT`.
pub fn resolve(host: &str, port: u16) -> Result<Vec<SocketAddr>> {
    let host = host.trim();
    let found = match host.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(ip) => return Ok(vec![(ip, port).into()]),
        Err(_) if host.contains(':') => host.to_socket_addrs(),
        Err(_) => (host, port).to_socket_addrs(),
    };
    match found {
        Err(error) if error.kind() == ErrorKind::InvalidInput => {
            wrong_call!("{host:?} is not of the form HOST or HOST:PORT")
        }
        found => Ok(found.with_context(|| format!("cannot find the host {host:?}"))?.collect()),
    }
}

/// Of those addresses, one whose IP version the port has.
pub fn address_for(choice: &Choice, host: &str, port: u16) -> Result<SocketAddr> {
    let (found, own) = (resolve(host, port)?, &choice.options.addresses);
    let suits = |peer: &&SocketAddr| own.iter().any(|own| own.ip.is_ipv4() == peer.is_ipv4());
    let address = found.iter().find(suits).or(found.first()).copied();
    address.with_context(|| format!("{host:?} has no address"))
}

/// What the connection manager needs to find a server.
pub fn target(device: &Device, server: SocketAddr, gid: Option<Gid>) -> Result<Target> {
    match (device.adapter.info().link_layer, gid) {
        (LinkLayer::InfiniBand, None) => wrong_call!(
            "InfiniBand finds a port by its GID, so add --gid with the server's, which `hcakit \
             info` or `ibv_devinfo -v` shows there"
        ),
        (LinkLayer::Ethernet, Some(_)) => {
            wrong_call!("Ethernet finds a port by its IP address, so leave --gid out")
        }
        _ => Ok(Target { gid, ..server.into() }),
    }
}

/// The same for an adapter in this process, but for the port number.
pub fn target_of(device: &Device) -> Result<Target> {
    let gid = *device.adapter.port()?.gids.last().context("the port has no address")?;
    let is_infiniband = device.adapter.info().link_layer == LinkLayer::InfiniBand;
    target(device, (gid.to_ip(), 0).into(), is_infiniband.then_some(gid))
}

/// Where a server listens, with all that its client must be told.
pub fn describe(device: &Device, address: SocketAddr) -> Result<String> {
    Ok(match (device.adapter.info().link_layer, device.adapter.port()?.gids.first()) {
        (LinkLayer::InfiniBand, Some(gid)) => format!("{address}, GID {gid}"),
        _ => address.to_string(),
    })
}

/// Refuses an emulated adapter that no other process can reach.
pub fn need_a_switch(choice: &Choice) -> Result<()> {
    if matches!(&choice.spec, DeviceSpec::Emulated(spec) if spec.link.wire.is_none()) {
        wrong_call!(
            "emulated adapters in two processes need a switch to meet on: run `hcakit emulate \
             --dir DIR mlx5`, and give both ends -d emu:mlx5,wire=DIR/wire.sock"
        );
    }
    Ok(())
}
