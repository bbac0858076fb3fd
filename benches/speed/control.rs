//! The control path, which includes the emulated firmware's time and no pinning.

use criterion::{BatchSize, Criterion, SamplingMode, Throughput};
use hcakit::{Access, Adapter, ConnectOptions, QpOptions, QueuePair, Result};

use crate::rig;

fn connected_pairs(adapter: &Adapter, count: u32) -> Result<Vec<QueuePair>> {
    let options = QpOptions { send_depth: 16, receive_depth: 16, ..QpOptions::default() };
    let (domain, cq) = (adapter.domain()?, adapter.completion_queue(count * 48)?);
    let connected = |_| {
        let qp = domain.queue_pair(cq.handle(), cq.handle(), &options)?;
        qp.control.connect(&qp.control.endpoint()?, &ConnectOptions::default()).map(|()| qp)
    };
    (0..count).map(connected).collect()
}

pub fn run(criterion: &mut Criterion) {
    let (adapter, _spare) = rig::open(false).expect("the rig opens");
    let mut group = criterion.benchmark_group("control");
    group.sampling_mode(SamplingMode::Flat).sample_size(10);
    group.bench_function("open_and_close", |bencher| {
        bencher.iter(|| hcakit::open("emu:mlx5").expect("the model opens"));
    });
    for count in [100, 1000, 10_000] {
        group.throughput(Throughput::Elements(count.into()));
        group.bench_function(format!("create_connect_destroy/{count}"), |bencher| {
            bencher.iter(|| connected_pairs(&adapter, count).expect("the adapter has room"));
        });
    }
    let domain = adapter.domain().expect("the adapter has room");
    for (name, len) in
        [("4KiB", 4 << 10), ("2MiB", 2 << 20), ("1GiB", 1 << 30), ("16GiB", 16 << 30)]
    {
        group.throughput(Throughput::Elements(1));
        group.bench_function(format!("register/{name}"), |bencher| {
            let register = |()| domain.region(len, Access::WRITE).expect("the host has room");
            bencher.iter_batched(|| (), register, BatchSize::PerIteration);
        });
    }
}
