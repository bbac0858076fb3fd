//! Many connections.

use hcakit::cm::{CmOptions, ConnectionEvent};

use super::Scene;
use crate::verbs_rig::shallow;

const AT_ONCE: usize = 100;

/// Holds `count` connections open at once and closes them. It gives the messages and timers used.
fn open_and_close(scene: &Scene, count: usize) -> u64 {
    let hosts = [&scene.client, &scene.server];
    let work = || -> u64 {
        hosts.iter().map(|host| host.count("cm_sent") + host.count("cm_timers_fired")).sum()
    };
    let before = work();
    let cqs = hosts.map(|host| host.adapter.completion_queue(32 * count as u32).unwrap());
    let qp = |side: usize| {
        let cq = cqs[side].handle();
        hosts[side].domain.queue_pair(cq, cq, &shallow(1)).unwrap().control
    };
    let (options, mut actives, mut passives) = (CmOptions::default(), Vec::new(), Vec::new());
    for _ in 0..count / AT_ONCE {
        let start = |_| scene.client.network.start_connect(scene.target, &qp(0), &options).unwrap();
        actives.extend((0..AT_ONCE).map(start));
        passives.extend((0..AT_ONCE).map(|_| scene.request().accept(&qp(1), &options).unwrap()));
    }
    for batch in actives.chunks(AT_ONCE) {
        for active in batch {
            assert!(matches!(active.next_event(), Some(ConnectionEvent::Established)));
            active.disconnect();
        }
        scene.lan.run(std::time::Duration::from_millis(1));
    }
    for connection in actives.into_iter().chain(passives) {
        assert!(matches!(scene.lan.until(|| connection.next_event()), ConnectionEvent::Ended(_)));
    }
    scene.expect_no_leak();
    work() - before
}

#[test]
fn a_thousand_connections_take_five_messages_each_and_leave_nothing() {
    for scene in Scene::on_each_link() {
        assert_eq!([100, 1000].map(|count| open_and_close(&scene, count)), [500, 5000]);
    }
}
