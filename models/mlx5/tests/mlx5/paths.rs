//! RoCE between ports: addresses, MTUs, loss, and the unreliable services.

use std::net::IpAddr;
use std::sync::mpsc;

use hcakit_layouts::Layout;
use hcakit_layouts::mlx5::*;
use hcakit_model_core::{LinkOptions, Verdict};
use hcakit_wire::{Gid, Packet, Path};

use crate::driver::MILLISECOND;
use crate::queues::{Host, QKEY, Qp, inline, remote, signalled};

const IPV4: [&str; 2] = ["10.0.0.1", "10.0.0.2"];

fn connect(hosts: &mut [Host; 2], service: ServiceType, change: impl Fn(Qpc) -> Qpc) -> [Qp; 2] {
    let qps = hosts.each_mut().map(|host| host.new_qp(service));
    for (own, peer) in [(0, 1), (1, 0)] {
        let settings = hosts[own].settings(qps[peer].number, hosts[peer].path());
        hosts[own].activate(&qps[own], change(settings)).unwrap();
    }
    qps
}

/// Writes from the first host to the second, and says whether the data arrived.
fn write([from, to]: &mut [Host; 2], qp: &mut Qp, len: usize) -> bool {
    let ((source, data), target) = (from.patterned(len), to.allocate(len));
    from.post(qp, signalled(WqeOpcode::RdmaWrite), &[remote(target, to.key), from.at(source, len)]);
    from.wait(500 * MILLISECOND);
    to.read(target, len) == data
}

fn address_vector(mac: [u8; 6], gid: Gid, qpn: u32, qkey: u32) -> Vec<u8> {
    let vector = AddressVector::ZERO.with_extended(true).with_remote_qpn(qpn).with_qkey(qkey);
    vector.with_rmac(mac).with_rgid(gid.0).with_hop_limit(9).bytes().to_vec()
}

#[test]
fn a_path_needs_roce_enabled_and_an_address_and_may_lead_to_its_own_port() {
    let mut host = Host::new();
    let mut qp = host.new_qp(ServiceType::Rc);
    host.gid = Gid::from(IpAddr::from([10, 0, 0, 1]));
    let (path, good) = (host.path(), host.settings(qp.number, host.path()));
    host.modify(&qp, Opcode::Rst2InitQp, 0, good).unwrap();
    let refused = |host: &mut Host, path, why| {
        let settings = good.with_primary_address_path(path);
        assert_eq!(host.modify(&qp, Opcode::Init2RtrQp, 0, settings), Err(Status::BadParamErr));
        host.violated(why);
    };
    refused(&mut host, path, "RoCE is not enabled");
    host.enable_roce();
    refused(&mut host, path, "table is empty");
    host.set_address("10.0.0.1", None).unwrap();
    refused(&mut host, path.with_hop_limit(0), "hop limit");
    refused(&mut host, path.with_rgid_rip([0x20; 16]), "IP version");

    host.modify(&qp, Opcode::Init2RtrQp, 0, good).unwrap();
    host.modify(&qp, Opcode::Rtr2RtsQp, 0, good).unwrap();
    host.adapter.set_cable(false);
    host.post(&mut qp, signalled(WqeOpcode::RdmaWrite), &[remote(0, 0)]);
    assert_eq!(host.outcomes(), [None]);
}

#[test]
fn frames_carry_the_vlan_priority_and_dscp_over_either_ip_version() {
    for addresses in [IPV4, ["fd00::1", "fd00::2"]] {
        let mut hosts = Host::pair(addresses, Some(100), LinkOptions::default());
        let (seen, paths) = mpsc::channel();
        hosts[1].adapter.set_filter(move |_, frame| {
            seen.send(Packet::parse_roce(frame).unwrap().path).unwrap();
            Verdict::Pass
        });
        let [mut qp, _] = connect(&mut hosts, ServiceType::Rc, |settings| {
            let path =
                settings.primary_address_path().with_dscp(26).with_eth_prio(3).with_tclass(1);
            settings.with_primary_address_path(path)
        });
        assert!(write(&mut hosts, &mut qp, 3000));
        let Path::Roce(first) = paths.recv().unwrap() else { panic!("not RoCE") };
        assert_eq!((first.vlan, first.global.traffic_class), (Some(3 << 13 | 100), 26 << 2));
        assert_eq!((first.global.source, first.global.hop_limit), (hosts[0].gid, 64));
        assert!(first.source_port >= 0xc000);
    }
}

#[test]
fn a_frame_must_fit_both_mtus_of_both_ports() {
    for too_small in 0..5 {
        let mut hosts = Host::pair(IPV4, None, LinkOptions::default());
        for (host, first) in hosts.iter_mut().zip([0, 2]) {
            let mtu = |which| if which == too_small { 4096 } else { 4200 };
            let port = PmtuReg::ZERO.with_local_port(1).with_admin_mtu(mtu(first));
            host.access(Register::Pmtu, true, port).unwrap();
            let fields = ModifyNicVportFieldSelect::ZERO.with_mtu(true);
            host.modify_vport(fields, NicVportContext::ZERO.with_mtu(mtu(first + 1)));
        }
        let [mut qp, _] = connect(&mut hosts, ServiceType::Rc, |settings| settings.with_mtu(5));
        let fits = too_small == 4;
        assert_eq!(write(&mut hosts, &mut qp, 4096), fits);
        assert_eq!(hosts[0].outcomes(), [(!fits).then_some(CqeSyndrome::TransportRetryExcErr)]);
    }
}

#[test]
fn loss_is_repaired_and_counted() {
    let mut hosts = Host::pair(IPV4, None, LinkOptions { loss: 0.02, ..LinkOptions::default() });
    let [mut qp, _] = connect(&mut hosts, ServiceType::Rc, |settings| settings);
    assert!(write(&mut hosts, &mut qp, 1 << 20));
    assert_eq!(hosts[0].outcomes(), [None]);
    assert!(hosts[0].counted().packet_seq_err() > 0 && hosts[1].counted().out_of_sequence() > 0);
}

#[test]
fn an_unreliable_connection_writes_but_cannot_read() {
    let mut hosts = Host::pair(IPV4, None, LinkOptions::default());
    let [mut qp, _] = connect(&mut hosts, ServiceType::Uc, |settings| settings);
    assert!(write(&mut hosts, &mut qp, 5000));
    hosts[0].post(&mut qp, signalled(WqeOpcode::RdmaRead), &[remote(0, 0)]);
    assert_eq!(hosts[0].outcomes(), [None, Some(CqeSyndrome::LocalQpOpErr)]);
    assert_eq!(hosts[0].query(&qp).state(), QpState::Sqer as u8);
    hosts[0].modify(&qp, Opcode::Sqerr2RtsQp, 0, Qpc::ZERO).unwrap();
    assert!(write(&mut hosts, &mut qp, 100));
}

#[test]
fn a_datagram_needs_its_qkey_and_brings_its_ip_header() {
    let mut hosts = Host::pair(IPV4, None, LinkOptions::default());
    let [mut sender, mut receiver] = connect(&mut hosts, ServiceType::Ud, |settings| settings);
    let [from, to] = &mut hosts;
    let buffer = to.allocate(64);
    to.post_receive(&mut receiver, &[to.at(buffer, 64)]);
    for (qkey, text) in [(QKEY + 1, b"wrong"), (QKEY, b"right")] {
        let vector = address_vector(to.adapter.mac(), to.gid, receiver.number, qkey);
        from.post(&mut sender, signalled(WqeOpcode::Send), &[vector, inline(text)]);
    }
    let [arrival] = to.poll()[..] else { panic!("one datagram was expected") };
    assert_eq!((arrival.byte_cnt(), arrival.remote_qpn()), (45, sender.number));
    assert_eq!((arrival.grh() != 0, arrival.sl()), (true, 2));
    assert_eq!(to.read(buffer + 32, 13), b"\x0a\0\0\x01\x0a\0\0\x02right");
}

#[test]
fn a_multicast_datagram_reaches_members_here_and_there() {
    let mut hosts = Host::pair(IPV4, None, LinkOptions::default());
    let mut qps = connect(&mut hosts, ServiceType::Ud, |settings| settings);
    let group = Gid::from(IpAddr::from([239, 0, 0, 1]));
    let member = |qp: &Qp| AttachToMcgIn::ZERO.with_qpn(qp.number).with_multicast_gid(group.0);
    for (host, qp) in hosts.iter_mut().zip(&mut qps) {
        host.run(Opcode::AttachToMcg, member(qp));
        let buffer = host.allocate(64);
        (0..2).for_each(|_| host.post_receive(qp, &[host.at(buffer, 64)]));
    }
    let vector = address_vector([1, 0, 0x5e, 0, 0, 1], group, 0xff_ffff, QKEY);
    let send = CtrlSeg::ZERO.with_opcode(WqeOpcode::Send as u8);
    hosts[0].post(&mut qps[0], send, &[vector.clone(), inline(b"all")]);
    assert_eq!(hosts.each_mut().map(|host| host.outcomes()), [[None], [None]]);

    let destroy = DestroyQpIn::ZERO.with_qpn(qps[1].number);
    hosts[1].refused(Opcode::DestroyQp, destroy, Status::BadResStateErr, "users");
    hosts[1].run(Opcode::DetachFromMcg, member(&qps[1]));
    hosts[0].post(&mut qps[0], send, &[vector, inline(b"one")]);
    assert_eq!(hosts.each_mut().map(|host| host.poll().len()), [1, 0]);
}
