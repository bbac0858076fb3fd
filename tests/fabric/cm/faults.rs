//! Lost, repeated, late and damaged messages.

use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::Duration;

use hcakit::cm::{CmOptions, ConnectionEvent, Ending};
use hcakit::emu::Verdict;
use hcakit::{Qkey, Qpn};
use hcakit_wire::cm::Message;
use hcakit_wire::{Body, PacketBuilder};

use super::{End, SETTLE, Scene, address, parse};
use crate::verbs_rig::{assert_says, refusal};

#[derive(Clone, Copy, Debug)]
enum Fault {
    Plain(Verdict),
    /// It arrives after all the others.
    Late,
}

fn kind(message: &Message) -> String {
    format!("{message:?}").split('(').next().unwrap().to_owned()
}

/// Uses every message: a slow accept, a close, a rejection and a lookup.
fn exercise(scene: &Scene) {
    let (mut near, mut far) = scene.ends();
    let (active, request) = (scene.start(&near), scene.request());
    scene.lan.run(Duration::from_millis(2500));
    let passive = request.accept(&far.qp.control, &CmOptions::default()).unwrap();
    active.wait_established().unwrap();
    scene.carry(&mut near, &mut far, b"there");
    scene.carry(&mut far, &mut near, b"back");
    active.disconnect();
    assert!(matches!(near.ending(scene, &active), Ending::Closed));
    assert!(matches!(far.ending(scene, &passive), Ending::ClosedByPeer));

    let refused = scene.start(&End::new(&scene.client));
    drop(scene.request());
    assert_says(refusal(refused.wait_established()), &["application refused"]);

    let lookups = scene.server.network.listen_for_lookups(address("[::]:7174"), 8).unwrap();
    let lookup = scene.client.network.start_look_up(scene.target, &CmOptions::default()).unwrap();
    lookups.next(SETTLE).unwrap().answer(Qpn::wrapping(77), Qkey(5), &[]).unwrap();
    let found = scene.lan.until(|| match lookup.poll() {
        Poll::Ready(found) => Some(found.unwrap()),
        Poll::Pending => None,
    });
    assert_eq!((found.qp.get(), found.qkey), (77, Qkey(5)));
    assert!(lookups.next(Duration::from_secs(2)).is_err(), "one lookup came twice");
}

#[test]
fn each_message_is_dropped_duplicated_and_reordered_in_turn() {
    let faults = [Verdict::Drop, Verdict::Duplicate, Verdict::Delay].map(Fault::Plain);
    for scene in Scene::on_each_link() {
        for victim in ["Req", "Mra", "Rej", "Rep", "Rtu", "Dreq", "Drep", "SidrReq", "SidrRep"] {
            for fault in faults.into_iter().chain([Fault::Late]) {
                println!("{fault:?} of {victim}");
                let struck = Arc::new(Mutex::new(None));
                let original = struck.clone();
                scene.tamper(move |frame, message| {
                    let mut original = original.lock().unwrap();
                    if original.is_some() || message.as_ref().map(kind).as_deref() != Some(victim) {
                        return Verdict::Pass;
                    }
                    *original = Some(frame.clone());
                    match fault {
                        Fault::Plain(verdict) => verdict,
                        Fault::Late => Verdict::Drop,
                    }
                });
                exercise(&scene);
                let original = struck.lock().unwrap().take().expect("the message was sent");
                if matches!(fault, Fault::Late) {
                    deliver(&scene, original);
                }
                scene.expect_no_leak();
            }
        }
    }
}

/// Puts an old frame on the wire, in the place of a request that nobody listens for.
fn deliver(scene: &Scene, frame: Vec<u8>) {
    let link = scene.client.adapter.info().link_layer;
    let from_client = match parse(link, &frame).unwrap().path {
        hcakit_wire::Path::Roce(path) => path.source_mac.0 == scene.client.card.mac(),
        hcakit_wire::Path::InfiniBand(path) => {
            Some(path.source) == scene.client.adapter.port().unwrap().lid
        }
    };
    let mut frame = Some(frame);
    scene.tamper(move |carrier, message| {
        if message.is_some_and(|message| matches!(message, Message::SidrReq(_)) == from_client) {
            *carrier = frame.take().unwrap_or(carrier.clone());
        }
        Verdict::Pass
    });
    let target = hcakit::cm::Target { service: address("10.0.0.2:1").into(), ..scene.target };
    assert_says(refusal(scene.client.network.look_up(target, &CmOptions::default())), &["nothing"]);
}

#[test]
fn crossed_or_unanswered_disconnects_end_each_side_once() {
    for scene in Scene::on_each_link() {
        let losses: [fn(&Message) -> bool; 3] = [
            |_| false,
            |message| matches!(message, Message::Drep(_)),
            |message| matches!(message, Message::Dreq(_)),
        ];
        for lost in losses {
            scene.lose(lost);
            let (mut near, mut far) = scene.ends();
            let (active, passive) = scene.connect(&near, &far);
            [&active, &passive, &active].iter().for_each(|each| each.disconnect());
            assert!(matches!(near.ending(&scene, &active), Ending::Closed));
            assert!(matches!(far.ending(&scene, &passive), Ending::Closed));
        }
        scene.expect_no_leak();
    }
}

#[test]
fn a_disconnect_that_overtakes_the_rtu_comes_after_established() {
    for scene in Scene::on_each_link() {
        scene.lose(|message| matches!(message, Message::Rtu(_)));
        let (near, mut far) = scene.ends();
        let active = scene.start(&near);
        let passive = scene.request().start_accept(&far.qp.control, &CmOptions::default()).unwrap();
        active.wait_established().unwrap();
        drop(active);
        assert!(matches!(scene.lan.until(|| passive.next_event()), ConnectionEvent::Established));
        assert!(matches!(far.ending(&scene, &passive), Ending::ClosedByPeer));
    }
}

#[test]
fn a_queue_pair_that_comes_again_ends_its_stale_connection() {
    for scene in Scene::on_each_link() {
        let (mut near, mut far) = scene.ends();
        let (active, stale) = scene.connect(&near, &far);
        scene.lose(|message| matches!(message, Message::Dreq(_)));
        drop(active);
        scene.lan.run(SETTLE);
        assert!(stale.is_open());

        near.reuse();
        let mut fresh = End::new(&scene.server);
        let _connections = scene.connect(&near, &fresh);
        scene.carry(&mut near, &mut fresh, b"anew");
        assert_says(far.ending(&scene, &stale), &["stale", "connect again"]);
        assert_eq!(scene.server.count("cm_stale_connections"), 1);
    }
}

#[test]
fn nothing_of_an_old_connection_disturbs_one_with_the_same_queue_pair_numbers() {
    for scene in Scene::on_each_link() {
        let (link, seen) =
            (scene.client.adapter.info().link_layer, Arc::new(Mutex::new(Vec::new())));
        let log = seen.clone();
        scene.tamper(move |frame, message| {
            let reliable = !matches!(parse(link, frame).unwrap().headers.body, Body::Datagram(..));
            log.lock().unwrap().extend((reliable || message.is_some()).then(|| frame.clone()));
            Verdict::Pass
        });
        let (mut near, mut far) = scene.ends();
        let old = scene.connect(&near, &far);
        scene.carry(&mut near, &mut far, b"old");
        drop(old);
        scene.lan.run(Duration::from_millis(10));
        let frames = std::mem::take(&mut *seen.lock().unwrap());
        assert!(frames.len() >= 7, "only {} frames", frames.len());

        near.reuse();
        far.reuse();
        let (active, passive) = scene.connect(&near, &far);
        frames.into_iter().for_each(|frame| deliver(&scene, frame));
        assert!(far.next().is_none() && scene.listener.try_next().is_none());
        assert!(active.is_open() && passive.is_open());
        scene.carry(&mut near, &mut far, b"new");
    }
}

#[test]
fn damaged_messages_leave_nothing_behind() {
    for scene in Scene::on_each_link() {
        let (link, mut random) =
            (scene.client.adapter.info().link_layer, fastrand::Rng::with_seed(6));
        scene.tamper(move |frame, message| {
            if message.is_some() && random.bool() {
                let original = frame.clone();
                let packet = parse(link, &original).unwrap();
                let mut mad = packet.payload.to_vec();
                match random.u8(..4) {
                    0 => random.fill(&mut mad[24..]),
                    1 => mad[17] = random.u8(0x10..0x1c),
                    2 => mad[random.usize(2..24)] = random.u8(..),
                    _ => (0..8).for_each(|_| mad[random.usize(24..200)] = random.u8(..)),
                }
                frame.clear();
                PacketBuilder::build(frame, &packet.path, &packet.headers, &mad);
            }
            Verdict::Pass
        });
        for _ in 0..100 {
            let (near, far) = scene.ends();
            let active = scene.start(&near);
            let request = scene.listener.next(Duration::from_secs(2));
            let passive =
                request.and_then(|it| it.start_accept(&far.qp.control, &CmOptions::default()));
            scene.lan.run(Duration::from_secs(2));
            drop((active, passive));
        }
        assert!(scene.client.count("cm_dropped") > 0 && scene.server.count("cm_dropped") > 0);
        scene.lose(|_| false);
        scene.expect_no_leak();
        exercise(&scene);
    }
}
