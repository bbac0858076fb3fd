//! Event queues, and the arming and overrun of completion queues.

use std::time::Duration;

use hcakit_layouts::Layout;
use hcakit_layouts::mlx5::registers::UAR_EQ_ARM;
use hcakit_layouts::mlx5::*;
use hcakit_model_mlx5::Config;

use crate::driver::{Driver, MILLISECOND, input};
use crate::queues::{Host, Qp, inline, signalled};

const COMMANDS: u64 = 1 << EventType::Cmd as u8;

fn complete_one(host: &Host, qp: &mut Qp) {
    host.post(qp, signalled(WqeOpcode::Nop), &[]);
}

fn notifications(host: &mut Host) -> usize {
    host.take_events(EventType::Comp).len()
}

#[test]
fn an_event_queue_interrupts_once_for_each_arming() {
    let mut driver = Driver::running(Config::default());
    let vectors = driver.space.function().enable_msix(2).unwrap();
    let interrupts = |driver: &Driver| {
        driver.settle();
        vectors[1].read().unwrap_or(0)
    };
    let (eq, ring) = driver.create_eq(4, 1, COMMANDS);
    assert!(driver.get::<Eqe>(ring).ownership(), "the creating command is a polled one");
    driver.update_eq(UAR_EQ_ARM, eq, 0);
    assert_eq!(interrupts(&driver), 0);

    driver.run(Opcode::Nop, NopIn::ZERO);
    driver.run(Opcode::Nop, NopIn::ZERO);
    assert_eq!(interrupts(&driver), 1);
    assert_eq!(CommandEvent::read(&driver.get::<Eqe>(ring).data()).vector(), 1);
    driver.update_eq(UAR_EQ_ARM, eq, 1);
    assert_eq!(interrupts(&driver), 1, "one entry is still unread");
    driver.update_eq(UAR_EQ_ARM, eq, 2);
    assert_eq!(interrupts(&driver), 0);
    driver.update_eq(UAR_EQ_ARM, eq, 3);
    driver.violated("has no entry 3");
}

#[test]
fn an_event_queue_overruns_unless_its_index_is_updated() {
    let mut driver = Driver::running(Config::default());
    driver.create_eq(2, 1, COMMANDS);
    (0..4).for_each(|_| drop(driver.run(Opcode::Nop, NopIn::ZERO)));
    assert!(driver.adapter.report().violations.is_empty());
    driver.run(Opcode::Nop, NopIn::ZERO);
    driver.violated("event queue overran");
}

#[test]
fn rings_must_be_prepared_and_a_cq_needs_an_eq() {
    let mut host = Host::new();
    let blank = host.allocate(4096);
    let eq = CreateEqIn::ZERO.with_eq_context_entry(Eqc::ZERO.with_uar_page(host.uar));
    assert!(host.call(&input(Opcode::CreateEq, eq, &[blank])).is_err());
    host.violated("owner 1");
    let cq = host.cq_input(4, blank, |context| context);
    assert!(host.call(&cq).is_err());
    host.violated("start as invalid");
    let cq = host.cq_input(4, blank, |context| context.with_c_eqn_or_apu_element(0));
    assert_eq!(host.call(&cq), Err(Status::BadResErr));
    host.violated("no EQ");
}

#[test]
fn a_cq_raises_one_event_for_each_sequence_number() {
    let mut host = Host::new();
    let mut qp = host.loopback();
    host.arm(0, false, true);
    assert_eq!(notifications(&mut host), 0);
    complete_one(&host, &mut qp);
    complete_one(&host, &mut qp);
    assert_eq!(notifications(&mut host), 1);

    host.arm(0, false, true);
    assert_eq!(notifications(&mut host), 0, "the number is stale");
    host.arm(1, false, true);
    assert_eq!(notifications(&mut host), 1, "a completion came after the last event");
    host.arm(2, false, true);
    assert_eq!(notifications(&mut host), 0, "both are unread, but have been reported");
    host.poll();
    host.arm(2, false, false);
    host.violated("armed before its record");
}

#[test]
fn a_cq_can_wait_for_a_solicited_completion() {
    let mut host = Host::new();
    let (mut qp, buffer) = (host.loopback(), host.allocate(8));
    host.arm(0, true, true);
    for solicited in [false, true] {
        host.post_receive(&mut qp, &[host.at(buffer, 8)]);
        host.post(&mut qp, signalled(WqeOpcode::Send).with_solicited(solicited), &[inline(b"x")]);
        assert_eq!(notifications(&mut host), usize::from(solicited));
    }
}

#[test]
fn moderation_holds_an_event_for_a_count_or_a_period() {
    let mut host = Host::new();
    let mut qp = host.loopback();
    let moderation = Cqc::ZERO.with_cq_period(100).with_cq_max_count(3);
    let change = ModifyCqIn::ZERO.with_cqn(host.cq.number).with_field_select(3);
    host.run(Opcode::ModifyCq, change.with_cq_context(moderation));
    host.arm(0, false, true);
    for events in [0, 0, 1] {
        complete_one(&host, &mut qp);
        assert_eq!(notifications(&mut host), events);
    }
    host.poll();
    host.arm(1, false, true);
    complete_one(&host, &mut qp);
    assert_eq!(notifications(&mut host), 0);
    host.wait(Duration::from_micros(101));
    assert_eq!(notifications(&mut host), 1);
}

#[test]
fn a_full_cq_overruns_and_takes_its_queue_pair_with_it() {
    let mut host = Host::new();
    host.cq = host.create_cq(2, |context| context);
    let mut qp = host.loopback();
    for _ in 0..3 {
        (0..4).for_each(|_| complete_one(&host, &mut qp));
        assert_eq!(host.outcomes(), [None; 4]);
    }
    (0..5).for_each(|_| complete_one(&host, &mut qp));
    host.violated("overran");
    let error = CqErrorEvent::read(&host.take_events(EventType::CqError)[0].data());
    assert_eq!((error.cqn(), error.syndrome()), (host.cq.number, 1));
    assert_eq!(host.take_events(EventType::WqCatasError).len(), 1);
    assert_eq!(host.query(&qp).state(), QpState::Err as u8);
}

#[test]
fn the_port_reports_each_change() {
    let mut driver = Driver::running(Config::default());
    let changes = |driver: &mut Driver| {
        driver.wait(100 * MILLISECOND);
        driver.take_events(EventType::PortChange).iter().map(Eqe::sub_type).collect::<Vec<_>>()
    };
    changes(&mut driver);
    let down = PaosReg::ZERO.with_local_port(1).with_admin_status(2);
    assert_eq!(driver.access(Register::Paos, true, down).unwrap().oper_status(), 1, "it needs ase");
    assert_eq!(driver.access(Register::Paos, true, down.with_ase(true)).unwrap().oper_status(), 2);
    assert_eq!(changes(&mut driver), [PortChange::Down as u8]);
    driver.access(Register::Paos, true, down.with_ase(true).with_admin_status(1)).unwrap();
    assert_eq!(changes(&mut driver), [PortChange::Active as u8]);
}
