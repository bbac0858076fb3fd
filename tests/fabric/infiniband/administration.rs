//! Paths and groups, over bad links and through a manager's restart.

use std::time::Duration;

use hcakit::emu::{Direction, Verdict};
use hcakit::{Gid, Guid, Lid, Mtu, Pkey, Qkey};
use hcakit_wire::management::{Class, Mad};

use super::{filter_mads, gid, group, host, lid, switch};
use crate::rig::Lan;
use crate::verbs_rig::{assert_says, refusal};

const KEY: Option<Qkey> = Some(Qkey(7));
const SECOND: Duration = Duration::from_secs(1);

#[test]
fn a_path_is_asked_for_once_on_every_kind_of_firmware() {
    for keys in ["sma=firmware", "sma=host", "ib_virt=off,sma=host", "vf=on"] {
        let lan = Lan::new();
        let [a, b] = [(); 2].map(|()| host(&lan, keys));
        for _ in 0..2 {
            let (route, mtu) = a.network.resolve(gid(&b)).unwrap();
            assert_eq!((route.peer.gid, route.peer.lid), (gid(&b), lid(&b)), "{keys}");
            assert_eq!((route.pkey, route.source, mtu), (Pkey::DEFAULT, None, Mtu::B4096));
        }
        assert_eq!(a.count("sa_requests"), 1);
        lan.run(60 * SECOND);
        a.network.resolve(gid(&b)).unwrap();
        assert_eq!(a.count("sa_requests"), 2, "a path ages");
    }
}

#[test]
fn each_failure_to_find_a_path_names_its_cure() {
    let (lan, a, b) = Lan::infiniband_pair();
    let nobody = Gid::new(Gid::DEFAULT_PREFIX, Guid(99));
    assert_says(refusal(a.network.resolve(nobody)), &["fe80::63", "check the GID"]);
    assert_says(
        refusal(a.network.resolve(std::net::IpAddr::from([10, 0, 0, 1]))),
        &["no InfiniBand"],
    );

    filter_mads(&a, Direction::Receive, |_| Verdict::Drop);
    assert_says(refusal(a.network.resolve(gid(&b))), &["subnet manager is running"]);
    assert_eq!((a.count("sa_retries"), a.count("sa_timeouts")), (4, 1));
    a.card.set_cable(false);
    lan.run(SECOND);
    assert_says(refusal(a.network.resolve(gid(&b))), &["not active"]);

    filter_mads(&a, Direction::Receive, |_| Verdict::Pass);
    a.card.set_cable(true);
    lan.run(SECOND);
    assert_eq!(a.network.resolve(gid(&b)).unwrap().0.peer.lid, lid(&b));
}

#[test]
fn an_answer_to_another_question_or_a_busy_one_is_passed_over() {
    let (_lan, a, b) = Lan::infiniband_pair();
    let mut spoilers = vec![Mad::TRANSACTION, Mad::ATTRIBUTE, Mad::STATUS];
    filter_mads(&a, Direction::Receive, move |mad| {
        if let Some(field) = spoilers.pop() {
            let value = mad.get(field) ^ 1;
            field.set(&mut mad.0, value);
        }
        Verdict::Pass
    });
    assert_eq!(a.network.resolve(gid(&b)).unwrap().0.peer.lid, lid(&b));
    assert_eq!((a.count("sa_retries"), a.count("mads_unexpected")), (3, 2));
}

#[test]
fn a_port_is_in_a_group_until_its_last_member_is_dropped() {
    let (lan, a, b) = Lan::infiniband_pair();
    let members = || switch(&lan, |switch| switch.members(group(1)));
    assert_says(refusal(a.network.join_infiniband_group(group(1), None)), &["no such group"]);
    assert_says(refusal(a.network.join_infiniband_group(gid(&b), KEY)), &["starts with ff"]);
    let first = a.network.join_infiniband_group(group(1), KEY).unwrap();
    let second = a.network.join_infiniband_group(group(1), None).unwrap();
    for host in [&a, &b] {
        let other_key = host.network.join_infiniband_group(group(1), Some(Qkey(8)));
        assert_says(refusal(other_key), &["queue key"]);
    }
    let far = b.network.join_infiniband_group(group(1), None).unwrap();
    assert_eq!(far.group().unwrap(), first.group().unwrap());
    assert_eq!(Some(far.group().unwrap().qkey), KEY);

    drop((first, far));
    lan.run(SECOND);
    assert_eq!(members(), [gid(&a).guid()]);
    drop(second);
    lan.run(SECOND);
    assert_eq!(members(), []);
}

#[test]
fn a_long_table_arrives_whole_whatever_happens_to_its_segments() {
    let (_lan, a, b) = Lan::infiniband_pair();
    let join = |number| a.network.join_infiniband_group(group(number), KEY).unwrap();
    let members: Vec<_> = (1..=150).map(join).collect();
    let expected: Vec<_> = members.iter().map(|member| member.group().unwrap()).collect();
    for (seed, way) in (0..20).zip([Direction::Receive, Direction::Transmit].into_iter().cycle()) {
        let mut rng = fastrand::Rng::with_seed(seed);
        filter_mads(&b, way, move |_| match rng.u8(..16) {
            0 => Verdict::Drop,
            1 => Verdict::Duplicate,
            2 => Verdict::Delay,
            _ => Verdict::Pass,
        });
        // The first is IPoIB's broadcast group.
        assert_eq!(b.network.infiniband_groups().unwrap()[1..], expected, "seed {seed}");
    }
    assert!(b.count("sa_retries") > 0);
}

#[test]
fn paths_and_groups_follow_a_manager_that_restarts() {
    for (keys, first_lid) in [("sma=firmware", 2), ("sma=host", 40), ("ib_virt=off", 40)] {
        let lan = Lan::new();
        let [a, b] = [(); 2].map(|()| host(&lan, keys));
        // `a` cannot make the group again, so it must wait for `b`.
        let maker = b.network.join_infiniband_group(group(1), KEY).unwrap();
        let guest = a.network.join_infiniband_group(group(1), None).unwrap();
        a.network.resolve(gid(&b)).unwrap();

        switch(&lan, |switch| switch.restart_manager(Lid(first_lid)));
        assert_eq!(switch(&lan, |switch| switch.members(group(1))), []);
        lan.run(5 * SECOND);
        assert_eq!(switch(&lan, |switch| switch.members(group(1))).len(), 2, "{keys}");
        assert_eq!(guest.group().unwrap(), maker.group().unwrap());
        let asked = a.count("sa_requests");
        assert_eq!(a.network.resolve(gid(&b)).unwrap().0.peer.lid, Lid(first_lid + 1));
        assert_eq!(a.count("sa_requests"), asked + 1);
    }
}

#[test]
fn damaged_answers_end_in_an_answer_or_an_error() {
    let (lan, a, b) = Lan::infiniband_pair();
    let join = |number| b.network.join_infiniband_group(group(number), KEY).unwrap();
    let _members: Vec<_> = (1..=12).map(join).collect();
    let mut rng = fastrand::Rng::with_seed(6);
    filter_mads(&a, Direction::Receive, move |mad| {
        assert_eq!(mad.class(), Class::ADMINISTRATION);
        for _ in 0..rng.u8(..6) {
            mad.0[rng.usize(2..120)] = [0, 1, 0xff, rng.u8(..)][rng.usize(..4)];
        }
        Verdict::Pass
    });
    let mut refused = 0;
    for _ in 0..100 {
        refused += usize::from(a.network.infiniband_groups().is_err());
        refused += usize::from(a.network.join_infiniband_group(group(1), None).is_err());
        match a.network.resolve(gid(&b)) {
            Ok((route, _)) => assert!(route.peer.lid.0 > 0 && !route.peer.lid.is_multicast()),
            Err(_) => refused += 1,
        }
        lan.run(31 * SECOND);
    }
    assert!((20..280).contains(&refused), "{refused}");
    filter_mads(&a, Direction::Receive, |_| Verdict::Pass);
    assert_eq!(a.network.infiniband_groups().unwrap().len(), 13);
}
