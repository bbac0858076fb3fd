//! The kinds of adapter that a driver meets, and BlueFlame.

use std::time::{Duration, SystemTime};

use hcakit::emu::mlx5::{Config, ConnectX5};
use hcakit::emu::{Fabric, LinkOptions};
use hcakit::hal::WideStore;
use hcakit::{OpenOptions, Push, QpOptions, Request};

use super::{Node, card, exchange, manual, model, open};
use crate::rig::{Done, Judged, assert_says, connect, refusal, shallow};

fn node(fabric: &Fabric, config: Config) -> Node {
    let card = Judged(fabric.plug(ConnectX5::new(config), LinkOptions::default()).unwrap());
    Node::new(open(&card), card)
}

#[test]
fn every_profile_carries_traffic() {
    let fabric = Fabric::virtual_clock(1).unwrap();
    let (default, peer) = (Config::default, node(&fabric, Config::default()));
    for config in [
        Config { virtual_function: true, ..default() },
        Config { uar_4k: false, ..default() },
        Config { real_time_clock: true, ..default() },
        Config { forced_loopback: false, ..default() },
    ] {
        let node = node(&fabric, config.clone());
        let info = node.adapter.info();
        assert_eq!(info.virtual_function, config.virtual_function);
        assert_eq!(info.clock_khz == 0, config.real_time_clock);
        assert_eq!(info.features.loopback_without_link, config.forced_loopback);
        assert_ne!(node.adapter.port().unwrap().mac.unwrap().0, [0; 6]);
        for (from, to) in [(&node, &peer), (&peer, &node), (&node, &node)] {
            exchange(from, to);
        }
    }
}

#[test]
fn timestamps_become_system_time_in_either_format() {
    let pause = Duration::from_millis(2500);
    for real_time_clock in [false, true] {
        let fabric = Fabric::virtual_clock(1).unwrap();
        let node = node(&fabric, Config { real_time_clock, ..Config::default() });
        let mut end = node.end(&QpOptions::default());
        end.control.connect(&end.control.endpoint().unwrap(), &Default::default()).unwrap();
        let (before, clock) = (SystemTime::now(), node.adapter.clock().unwrap());
        assert!((before..=SystemTime::now()).contains(&clock.time(clock.ticks())));
        node.run(pause);
        end.send.nothing(Request::signalled(1)).unwrap();
        let Done::Sent(sent, _) = end.cq.next() else { panic!("not sent") };
        let passed = clock.between(clock.ticks(), sent.time);
        assert_eq!(passed.as_millis(), pause.as_millis());
        assert_eq!(clock.time(sent.time), clock.time(clock.ticks()) + passed);
    }
}

#[test]
fn a_virtual_function_keeps_within_its_ports_mtu() {
    let card = card("mlx5,vf=on");
    let jumbo = OpenOptions { ethernet_mtu: Some(4200), ..manual() };
    assert_says(refusal(jumbo.open_card(&card)), &["4200", "physical function", "1500"]);
    card.expect_reset();
    assert_eq!(open(&card).unwrap().port().unwrap().ethernet_mtu, Some(1500));
}

#[test]
fn only_reliable_connections_are_forced_to_loop_back() {
    let card = card("mlx5");
    let node = Node::new(open(&card), card);
    node.card.set_cable(false);
    let [a, b] = [(); 2].map(|()| node.unreliable_end(&QpOptions::default()));
    connect(&a.control, &b.control);
}

#[test]
fn blueflame_is_used_only_when_asked_for_and_shown_to_work() {
    let whole =
        |store: WideStore| if store.is_movdir64b() { Push::Movdir64b } else { Push::Avx512 };
    let store = WideStore::detect();
    for (spec, blueflame, push) in [
        ("mlx5", false, Push::NotRequested),
        ("mlx5", true, store.map_or(Push::NoInstruction, whole)),
        ("mlx5,blueflame=off", true, store.map_or(Push::NoInstruction, |_| Push::ArrivedInPieces)),
    ] {
        let card = card(spec);
        let node = Node::new(OpenOptions { blueflame, ..manual() }.open_card(&card), card);
        assert_eq!(node.adapter.info().push, push);
        exchange(&node, &node);
    }
}

#[test]
fn queues_beyond_the_blueflame_registers_ring_doorbells() {
    let card = card("mlx5");
    let node = Node::new(OpenOptions { blueflame: true, ..manual() }.open_card(&card), card);
    let mut cq = node.poller(node.cq());
    let handle = cq.queue.handle().clone();
    let uars = [(); 2].map(|()| {
        let make = || node.domain.queue_pair(&handle, &handle, &shallow(1)).unwrap();
        let mut qps: Vec<_> = std::iter::repeat_with(make).take(150).collect();
        for (qp, tag) in qps.iter_mut().zip(0..) {
            let own = qp.control.endpoint().unwrap();
            qp.control.connect(&own, &Default::default()).unwrap();
            qp.send.nothing(Request::signalled(tag)).unwrap();
            cq.sent(tag);
        }
        drop(qps);
        cq.expect_nothing();
        model(&node.card, |model, _| model.census().uars)
    });
    assert!(uars[0] == uars[1] && uars[0] < 75, "{uars:?}");
}
