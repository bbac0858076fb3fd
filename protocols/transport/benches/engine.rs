//! What a write costs from one queue pair to another: both CRCs, both copies and the ACK.

use std::time::Duration;

use criterion::{Criterion, Throughput};
use hcakit_transport::{Operation, QueuePair, Request};
use hcakit_wire::{GlobalRoute, Mtu, Packet, Path, Psn, Qpn, RocePath, Service};

#[path = "../tests/transport/host.rs"]
mod host;

const BATCH: usize = 32;

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    let gid = "10.0.0.1".parse().unwrap();
    let global = GlobalRoute { source: gid, destination: gid, ..GlobalRoute::default() };
    let roce = Path::Roce(RocePath { global, ..RocePath::default() });
    for (link, path) in [("roce", roce), ("infiniband", Path::default())] {
        for length in [64, 4096] {
            // The queue pair is its own peer.
            let mut qp = QueuePair::new(Service::Rc, Qpn::MAX);
            (qp.attributes.path, qp.attributes.mtu, qp.attributes.rights.write) =
                (path, Mtu::B4096, true);
            qp.ready_to_receive(Psn::default());
            qp.ready_to_send(Psn::default());
            let mut host = host::Host::default();
            host.memory = vec![0; length];
            let request = *host.post(Operation::Write(host::at(0), None), vec![1; length]);
            host.buffers.resize(BATCH, vec![1; length]);
            host.requests.clear();
            let mut frames = vec![Vec::new(); BATCH];
            let mut batch = || {
                host.completed.clear();
                host.requests.extend((0..BATCH).map(|handle| Request { handle, ..request }));
                for count in [BATCH, 1] {
                    for frame in &mut frames[..count] {
                        assert!(qp.transmit(Duration::ZERO, frame, &mut host));
                    }
                    for frame in &frames[..count] {
                        let packet = match path {
                            Path::Roce(_) => Packet::parse_roce(frame),
                            Path::InfiniBand(_) => Packet::parse_infiniband(frame),
                        };
                        qp.receive(Duration::ZERO, &packet.unwrap(), &mut host).unwrap();
                    }
                }
            };
            criterion
                .benchmark_group(link)
                .throughput(Throughput::Elements(BATCH as u64))
                .bench_function(format!("write {length}"), |bencher| bencher.iter(&mut batch));
        }
    }
    criterion.final_summary();
}
