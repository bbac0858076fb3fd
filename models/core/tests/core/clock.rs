use std::time::Duration;

use hcakit_hal::PciFunction;
use hcakit_model_core::Fabric;

use crate::probe::{BROADCAST, alone, eventually, plug, probe, received, send};

#[test]
fn pauses_move_a_virtual_clock_to_the_next_deadline() {
    let adapter = alone();
    let function = adapter.open("probe").unwrap();
    let hour = Duration::from_secs(3600);
    probe(&adapter, |probe| probe.timer = Some(hour));
    let mut pauses = 0;
    while function.now() <= hour {
        function.pause(2 * hour);
        pauses += 1;
    }
    assert_eq!(probe(&adapter, |probe| probe.fired_at), Some(hour));
    assert!(pauses < 5 && function.now() < hour + Duration::from_millis(1));
}

#[test]
fn a_thread_keeps_deadlines_and_otherwise_sleeps() {
    let fabric = Fabric::threaded().unwrap();
    let adapter = plug(&fabric);
    let deadline = fabric.now() + Duration::from_millis(20);
    probe(&adapter, |probe| probe.timer = Some(deadline));
    fabric.advance(Duration::from_millis(200));
    let steps = probe(&adapter, |probe| probe.steps);
    assert!(steps < 20, "{steps} steps with nothing to do");
    eventually(|| probe(&adapter, |probe| probe.fired_at >= Some(deadline)));
}

#[test]
fn a_fabric_lasts_as_long_as_its_adapters() {
    let fabric = Fabric::threaded().unwrap();
    let (weak, function) = (fabric.downgrade(), plug(&fabric).open("probe").unwrap());
    drop(fabric);
    assert!(weak.upgrade().is_some());
    drop(function);
    assert!(weak.upgrade().is_none());
}

#[test]
fn adapters_come_and_go_under_traffic() {
    let fabric = Fabric::threaded().unwrap();
    let talker = plug(&fabric);
    for _ in 0..50 {
        let listener = plug(&fabric);
        send(&talker, BROADCAST, 0..500, 64);
        eventually(|| !received(&listener).is_empty());
    }
}

#[test]
fn addresses_differ_and_follow_the_seed() {
    let macs = |fabric: Fabric| [plug(&fabric).mac(), plug(&fabric).mac()];
    let seeded = |seed| macs(Fabric::virtual_clock(seed).unwrap());
    let [first, second] = seeded(1);
    assert!(first != second && first[0] == 2);
    assert!(seeded(1) == [first, second] && seeded(2) != [first, second]);
    assert_ne!(macs(Fabric::threaded().unwrap()), macs(Fabric::threaded().unwrap()));
}
