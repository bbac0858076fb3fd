//! What an application sees when the network behaves.

use std::thread;
use std::time::Duration;

use hcakit::cm::{CmOptions, ConnectionEvent, Ending, Reason, Service, Target};
use hcakit::emu::Fabric;
use hcakit::{
    ConnectOptions, Error, Event, Inline, Mtu, Networked, OpenOptions, Post, PostDatagram,
    QpOptions, Request,
};
use hcakit_wire::cm::Message;

use super::{End, RECEIVES, SETTLE, Scene, address, is_readable};
use crate::rig::{Host, Lan, addressed};
use crate::verbs_rig::{Done, Judged, Node, assert_says, pattern, refusal};

fn saying(private_data: Vec<u8>) -> CmOptions {
    CmOptions { private_data, ..CmOptions::default() }
}

#[test]
fn both_ends_learn_the_addresses_the_private_data_and_the_smaller_read_depth() {
    for scene in Scene::on_each_link() {
        let (mut near, mut far) = scene.ends();
        let options = CmOptions { read_depth: Some(4), ..saying(pattern(1, 56)) };
        let active = scene.client.network.start_connect(scene.target, &near.qp.control, &options);
        let (active, request) = (active.unwrap(), scene.request());
        assert_eq!(request.info().private_data, pattern(1, 56));
        let options = CmOptions { read_depth: Some(2), ..saying(pattern(2, 196)) };
        let passive = request.accept(&far.qp.control, &options).unwrap();
        active.wait_established().unwrap();

        let (ours, theirs) = (active.info(), passive.info());
        assert_eq!(ours.private_data, pattern(2, 196));
        assert_eq!((ours.local, ours.peer), (theirs.peer, theirs.local));
        assert_eq!(ours.peer, Some(address("10.0.0.2:7174")));
        assert_eq!([ours.reads_in, ours.reads_out, theirs.reads_in, theirs.reads_out], [2; 4]);
        assert_eq!(
            (ours.peer_qp, theirs.peer_qp),
            (far.qp.control.number(), near.qp.control.number())
        );
        scene.carry(&mut near, &mut far, b"there");
        scene.carry(&mut far, &mut near, b"back");
        drop(active);
        assert!(matches!(far.ending(&scene, &passive), Ending::ClosedByPeer));
        drop(passive);
        scene.expect_no_leak();
    }
}

#[test]
fn each_end_chooses_the_first_psn_that_it_receives() {
    let scene = Scene::new(Lan::ethernet_pair());
    let (near, far) = scene.ends();
    let chosen = [&near, &far].map(|end| end.qp.control.endpoint().unwrap().psn);
    let _connections = scene.connect(&near, &far);
    assert_eq!([&near, &far].map(|end| end.qp.control.query().unwrap().receive_psn), chosen);
    assert_eq!([&far, &near].map(|end| end.qp.control.query().unwrap().send_psn), chosen);
}

#[test]
fn a_plain_service_id_has_all_the_private_data() {
    for mut scene in Scene::on_each_link() {
        let gid = scene.target.gid.unwrap_or("fd00::2".parse().unwrap());
        scene.listener = scene.server.network.listen(Service::Id(0xabcd), 1).unwrap();
        let (near, options) = (End::new(&scene.client), saying(pattern(3, 92)));
        let network = &scene.client.network;
        let _active =
            network.start_connect(Target::by_id(gid, 0xabcd), &near.qp.control, &options).unwrap();
        let request = scene.request();
        assert_eq!((request.info().peer, &request.info().private_data), (None, &pattern(3, 92)));
    }
}

#[test]
fn a_listener_at_one_address_comes_before_one_at_all() {
    let mut scene = Scene::new(Lan::ethernet_pair());
    let exact = scene.server.network.listen(address("[fd00::2]:7174"), 1).unwrap();
    let (near, other) = (End::new(&scene.client), End::new(&scene.client));
    let _over_ipv4 = scene.start(&near);
    scene.target = address("[fd00::2]:7174").into();
    let _over_ipv6 = scene.start(&other);
    assert_eq!(scene.request().info().peer.unwrap().ip().to_string(), "10.0.0.1");
    assert_eq!(exact.next(SETTLE).unwrap().info().peer.unwrap().ip().to_string(), "fd00::1");
    let free = scene.server.network.listen(address("[::]:0"), 1).unwrap();
    assert!(matches!(free.service(), Service::Ip(chosen) if chosen.port() != 0));
}

#[test]
fn the_smaller_mtu_is_agreed_whichever_end_has_it() {
    for (mtus, rejections) in [([4200, 1500], 1), ([1500, 4200], 0)] {
        let lan = Lan::new();
        let [client, server] = [("10.0.0.1", mtus[0]), ("10.0.0.2", mtus[1])].map(|(ip, mtu)| {
            lan.host("mlx5", OpenOptions { ethernet_mtu: Some(mtu), ..addressed(&[ip]) })
        });
        let scene = Scene::new((lan, client, server));
        let (near, far) = scene.ends();
        let (active, passive) = scene.connect(&near, &far);
        assert_eq!([active.info().mtu, passive.info().mtu], [Mtu::B1024; 2]);
        for end in [&near, &far] {
            assert_eq!(end.qp.control.query().unwrap().path.unwrap().mtu, Mtu::B1024);
        }
        assert_eq!(scene.server.count("cm_rejects_sent"), rejections);
    }
}

#[test]
fn an_application_that_wants_a_smaller_mtu_is_asked_again() {
    for scene in Scene::on_each_link() {
        let (near, far) = scene.ends();
        let active = scene.start(&near);
        let queue_pair = ConnectOptions { mtu: Some(Mtu::B512), ..ConnectOptions::default() };
        let options = CmOptions { queue_pair, ..CmOptions::default() };
        assert_says(
            refusal(scene.request().accept(&far.qp.control, &options)),
            &["too large an MTU"],
        );
        let _passive = scene.request().accept(&far.qp.control, &options).unwrap();
        assert_eq!(active.info().mtu, Mtu::B512);
    }
}

#[test]
fn rejections_and_silence_name_the_cause_and_the_cure() {
    for scene in Scene::on_each_link() {
        let connect = |target| {
            let near = End::new(&scene.client);
            refusal(scene.client.network.connect(target, &near.qp.control, &CmOptions::default()))
        };
        let elsewhere = Target { service: address("10.0.0.2:1").into(), ..scene.target };
        assert_says(connect(elsewhere), &["10.0.0.2:1 rejected", "start the server"]);

        let active = scene.start(&End::new(&scene.client));
        scene.request().reject(&pattern(4, 148)).unwrap();
        match active.wait_established() {
            Err(Error::Rejected { reason, private_data, .. }) => {
                assert_eq!(
                    (Reason(reason), private_data.to_vec()),
                    (Reason::CONSUMER, pattern(4, 148))
                );
            }
            other => panic!("expected a rejection, but got {other:?}"),
        }
        drop(active);

        let active = scene.start(&End::new(&scene.client));
        let request = scene.request();
        scene.lose(|message| matches!(message, Message::Rej(_)));
        assert_says(refusal(active.wait_established()), &["asked for more time"]);
        let late = request.accept(&End::new(&scene.server).qp.control, &CmOptions::default());
        assert_says(refusal(late), &["accept or reject sooner"]);
        drop(active);

        scene.lose(|message| matches!(message, Message::Req(_)));
        assert_says(connect(scene.target), &["an answer from 10.0.0.2:7174", "8s", "check that"]);
        scene.expect_no_leak();
    }
}

#[test]
fn mistakes_are_refused_before_anything_is_sent() {
    let scene = Scene::new(Lan::ethernet_pair());
    let (near, far) = scene.ends();
    let network = &scene.client.network;
    let connect = |end: &End, options| {
        refusal(network.start_connect(scene.target, &end.qp.control, &options))
    };
    assert_says(connect(&near, saying(vec![0; 57])), &["private data", "57", "56"]);
    assert_says(connect(&near, CmOptions { retries: 16, ..Default::default() }), &["16", "15"]);
    assert_says(connect(&far, CmOptions::default()), &["another adapter"]);
    assert_says(
        refusal(network.listen(address("10.0.0.9:1"), 1)),
        &["not an address of this port"],
    );
    assert_says(
        refusal(scene.server.network.listen(address("[::]:7174"), 1)),
        &["listener already"],
    );
    let _active = scene.start(&near);
    assert_says(connect(&near, CmOptions::default()), &["make a new one"]);
    assert_eq!(scene.client.count("cm_sent"), 0);

    let native = Scene::new(Lan::infiniband_pair());
    let (qp, options) = (End::new(&native.client).qp, CmOptions::default());
    let by_ip_alone = native.client.network.connect(address("10.0.0.2:1"), &qp.control, &options);
    assert_says(refusal(by_ip_alone), &["give the peer's GID"]);
}

#[test]
fn a_full_backlog_rejects_and_a_dropped_listener_rejects_the_rest() {
    let scene = Scene::new(Lan::ethernet_pair());
    let (port, options) = (address("10.0.0.2:9"), CmOptions::default());
    let listener = scene.server.network.listen(port, 2).unwrap();
    let [first, second, third] = [(); 3].map(|()| {
        let qp = End::new(&scene.client).qp;
        scene.client.network.start_connect(port, &qp.control, &options).unwrap()
    });
    assert_says(refusal(third.wait_established()), &["too many connections waiting"]);
    drop(listener);
    for waiting in [first, second] {
        assert_says(refusal(waiting.wait_established()), &["nothing listens"]);
    }
}

#[test]
fn a_request_that_its_sender_gives_up_is_withdrawn() {
    for scene in Scene::on_each_link() {
        let (near, far) = scene.ends();
        let (active, queued) = (scene.start(&near), scene.start(&End::new(&scene.client)));
        let request = scene.request();
        scene.lan.run(Duration::from_millis(1));
        drop((active, queued));
        scene.lan.run(Duration::from_millis(1));
        assert!(scene.listener.try_next().is_none());
        assert_says(refusal(request.accept(&far.qp.control, &CmOptions::default())), &["gave up"]);
        scene.expect_no_leak();
    }
}

#[test]
fn descriptors_are_readable_exactly_while_there_is_news_and_the_end_follows_the_drain() {
    for scene in Scene::on_each_link() {
        let (mut near, mut far) = scene.ends();
        let (active, requests) = (scene.start(&near), scene.listener.descriptor().unwrap());
        let events = active.descriptor().unwrap();
        assert!(!is_readable(requests) && !is_readable(events));
        scene.lan.until(|| is_readable(requests).then_some(()));
        let passive = scene.request().accept(&far.qp.control, &CmOptions::default()).unwrap();
        assert!(!is_readable(requests) && is_readable(events));
        assert!(matches!(active.next_event(), Some(ConnectionEvent::Established)));

        // No completion will ever tell of this one.
        near.qp.send.send(Inline(b"silent"), Request::silent(1)).unwrap();
        scene.lan.until(|| far.next());
        passive.disconnect();
        scene.lan.run(Duration::from_secs(5));
        assert!(!active.is_open());
        for _ in 0..RECEIVES {
            assert!(!is_readable(events) && active.next_event().is_none());
            assert!(matches!(near.next(), Some(Done::Failed(..))));
        }
        assert!(near.next().is_none());
        scene.lan.until(|| is_readable(events).then_some(()));
        assert!(matches!(active.next_event(), Some(ConnectionEvent::Ended(Ending::ClosedByPeer))));
        assert!(!is_readable(events) && active.next_event().is_none());
    }
}

#[test]
fn early_data_establishes_and_the_application_still_gets_the_adapters_event() {
    for scene in Scene::on_each_link() {
        scene.lose(|message| matches!(message, Message::Rtu(_)));
        let (mut near, mut far) = scene.ends();
        let active = scene.start(&near);
        let passive = scene.request().start_accept(&far.qp.control, &CmOptions::default()).unwrap();
        active.wait_established().unwrap();
        scene.lan.run(Duration::from_millis(10));
        assert!(passive.next_event().is_none());
        scene.carry(&mut near, &mut far, b"early");
        passive.wait_established().unwrap();
        scene.carry(&mut far, &mut near, b"reply");
        assert!(scene.server.events().contains(&Event::Established(far.qp.control.number())));
    }
}

#[test]
fn a_lookup_leads_to_a_datagram_queue_pair() {
    for scene in Scene::on_each_link() {
        let (network, options) = (&scene.client.network, saying(pattern(5, 180)));
        assert_says(refusal(network.look_up(scene.target, &options)), &["nothing listens"]);

        let listener = scene.server.network.listen_for_lookups(address("0.0.0.0:7174"), 1).unwrap();
        let [mut near, mut far] =
            [&scene.client, &scene.server].map(|host| host.datagram_end(&QpOptions::default()));
        far.post_receives([1]);
        let lookup = network.start_look_up(scene.target, &options).unwrap();
        let request = listener.next(SETTLE).unwrap();
        assert_eq!(request.info().private_data, pattern(5, 180));
        request.answer(far.control.number(), QpOptions::default().qkey, &pattern(6, 136)).unwrap();
        scene.lan.until(|| is_readable(lookup.descriptor().unwrap()).then_some(()));
        let std::task::Poll::Ready(Ok(found)) = lookup.poll() else { panic!("no answer") };
        assert_eq!(found.private_data, pattern(6, 136));
        let to = scene.client.domain.destination(found.route, found.qp, found.qkey).unwrap();
        near.send.send_to(Inline(b"found"), &to, Request::signalled(1)).unwrap();
        assert!(far.cq.received(1).1.ends_with(b"found"));
    }
}

#[test]
fn blocking_calls_work_on_threads() {
    const PATIENCE: Duration = Duration::from_secs(20);
    let fabric = Fabric::threaded().unwrap();
    let [client, server] = ["10.0.0.1", "10.0.0.2"].map(|ip| {
        let card = Judged::plug(&fabric, "mlx5");
        let node = Node::new(addressed(&[ip]).open_card(&card), card);
        Host { network: node.adapter.network().unwrap(), node }
    });
    let (port, options) = (address("10.0.0.2:1"), CmOptions::default());
    let listener = server.network.listen(port, 1).unwrap();
    let (mut near, mut far) = (End::new(&client), End::new(&server));
    thread::scope(|scope| {
        scope.spawn(|| {
            let passive =
                listener.next(PATIENCE).unwrap().accept(&far.qp.control, &options).unwrap();
            let ending = passive.wait_ended(PATIENCE, || while far.next().is_some() {});
            assert!(matches!(ending, Ok(Ending::ClosedByPeer)), "{ending:?}");
        });
        let active = client.network.connect(port, &near.qp.control, &options).unwrap();
        active.disconnect();
        let ending = active.wait_ended(PATIENCE, || while near.next().is_some() {});
        assert!(matches!(ending, Ok(Ending::Closed)), "{ending:?}");
    });
}
