//! When the agents start and stop.
#![allow(unsafe_code)]

use std::net::{IpAddr, SocketAddr};
use std::os::fd::RawFd;
use std::time::Duration;

use hcakit::emu::Fabric;
use hcakit::{Networked, OpenOptions, QpOptions};

use crate::rig::{Lan, addressed};
use crate::verbs_rig::{Judged, assert_says, refusal};

#[test]
fn agents_end_with_their_hosts() {
    for (lan, a, b) in [Lan::ethernet_pair(), Lan::infiniband_pair()] {
        lan.run(Duration::from_secs(1));
        let service = a.adapter.service().clone();
        drop(a.network);
        drop((a.node.domain, a.node.adapter));
        lan.until(|| service.check_closed().ok());
        drop(service);
        assert!(b.adapter.service().check_closed().is_err());
    }
}

#[test]
fn a_network_handle_keeps_the_adapter_open_and_nothing_else_of_the_agents_does() {
    let fabric = Fabric::threaded().unwrap();
    for (spec, options) in [("mlx5", addressed(&["10.0.0.1"])), ("mlx5,link=ib", addressed(&[]))] {
        let card = Judged::plug(&fabric, spec);
        let adapter = options.open_card(&card).unwrap();
        let network = adapter.network().unwrap();
        assert_says(refusal(adapter.close()), &["still in use"]);
        let adapter = network.adapter().clone();
        drop(network);
        adapter.close().unwrap();
    }
}

#[test]
fn a_plain_ethernet_adapter_starts_them_on_first_use() {
    let card = Judged::plug(&Fabric::threaded().unwrap(), "mlx5");
    let adapter = OpenOptions::default().open_card(&card).unwrap();
    let before = card.mappings();
    let network = adapter.network().unwrap();
    let started = card.mappings();
    assert!(started > before);
    drop((network, adapter.network().unwrap()));
    assert_eq!(card.mappings(), started);
    adapter.close().unwrap();
}

#[test]
fn a_forked_child_drops_its_handles_and_leaves_the_parents_alone() {
    let (lan, a, b) = Lan::ethernet_pair();
    let address: SocketAddr = "10.0.0.2:7".parse().unwrap();
    let [client, server] = [&a, &b].map(|host| host.end(&QpOptions::default()));
    let listener = b.network.listen(address, 1).unwrap();
    let asking = a.network.start_connect(address, &client.control, &Default::default()).unwrap();
    let request = listener.next(Duration::from_secs(9)).unwrap();
    let accepted = request.accept(&server.control, &Default::default()).unwrap();
    let subscription = a.network.subscribe([239, 0, 0, 1].into(), None).unwrap();
    let handles = (listener, asking, accepted, subscription);

    // SAFETY: the child takes no lock that another test's thread may hold, and never returns.
    let child = unsafe { libc::fork() };
    if child == 0 {
        // The queues' memory is not in the child, so a last message would fault.
        drop(handles);
        let refused = a.adapter.network().is_err() && a.adapter.service().run() == Duration::MAX;
        // SAFETY: it has no requirement.
        unsafe { libc::_exit((!refused).into()) };
    }
    let mut status = -1;
    // SAFETY: `status` outlives the call.
    assert_eq!((unsafe { libc::waitpid(child, &mut status, 0) }, status), (child, 0));
    lan.run(Duration::from_secs(1));
    assert!(handles.1.is_open() && handles.2.is_open());
}

fn is_readable(fd: RawFd) -> bool {
    // SAFETY: it is one entry, which outlives the call.
    unsafe { libc::poll(&mut libc::pollfd { fd, events: libc::POLLIN, revents: 0 }, 1, 0) > 0 }
}

#[test]
fn an_event_loop_that_serves_only_when_asked_misses_no_packet() {
    let lan = Lan::new();
    let peers: Vec<_> = (2..22).map(|last| format!("10.0.0.{last}")).collect();
    let a = lan.host("mlx5", addressed(&["10.0.0.1"]));
    let b = lan.host("mlx5", addressed(&peers.iter().map(String::as_str).collect::<Vec<_>>()));
    lan.run(Duration::from_secs(3));
    let mut services = [&a, &b].map(|host| (host.adapter.service(), Duration::ZERO));
    for peer in peers {
        let (peer, start) = (peer.parse::<IpAddr>().unwrap(), lan.fabric.now());
        assert!(a.network.try_resolve(peer).is_pending());
        let received = a.count("frames_received");
        while a.count("frames_received") == received {
            lan.fabric.advance(Duration::from_micros(100));
            let now = lan.fabric.now();
            assert!(now - start < Duration::from_millis(40), "it waits for a timer");
            for (service, due) in &mut services {
                if now >= *due || service.descriptors().into_iter().any(is_readable) {
                    *due = now + service.run();
                }
            }
        }
        assert!(a.network.try_resolve(peer).is_ready());
    }
}
