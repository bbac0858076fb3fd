//! Commands that fail or hang, and firmware's pages.

use std::time::Duration;

use hcakit::emu::Card;
use hcakit::emu::mlx5::{Census, CommandFault};
use hcakit::{Access, Adapter, ConnectOptions, Error, OpenOptions, QpOptions, Result};
use hcakit_layouts::mlx5::{Opcode, Status};

use super::{Node, card, exchange, manual, model, open, spoil};
use crate::rig::{assert_says, refusal};

const SPECS: [&str; 3] = ["mlx5", "mlx5,link=ib", "mlx5,link=ib,ib_virt=off"];

fn whole_life(card: &Card) -> Result<()> {
    let adapter = OpenOptions { blueflame: true, ..manual() }.open_card(card)?;
    make_one_of_everything(&adapter).and_then(|()| adapter.close())
}

fn make_one_of_everything(adapter: &Adapter) -> Result<()> {
    adapter.wait_for_port(Duration::from_secs(1))?;
    let (domain, cq) = (adapter.domain()?, adapter.completion_queue(1023)?);
    let _region = domain.region(3 << 20, Access::WRITE)?;
    let mut shared = domain.shared_queue(cq.handle(), 4, 1)?;
    shared.post(domain.pool(1, 64)?.take().unwrap(), 0)?;
    let options = QpOptions { shared: Some(shared.handle().clone()), ..Default::default() };
    let qp = domain.queue_pair(cq.handle(), cq.handle(), &options)?;
    qp.control.connect(&qp.control.endpoint()?, &ConnectOptions::default())?;
    adapter.counters().map(drop)
}

/// Gives each outcome. Whichever command is spoilt, the adapter can be opened again.
fn spoil_each_command(spec: &str, fault: CommandFault) -> Vec<Result<()>> {
    let card = card(spec);
    whole_life(&card).unwrap();
    let commands = model(&card, |model, _| model.commands_delivered()) as u32;
    let outcomes = (0..commands).map(|skip| {
        println!("{spec}, command {skip}");
        model(&card, |model, _| model.inject(None, skip, fault));
        let outcome = whole_life(&card);
        card.expect_reset();
        outcome
    });
    let outcomes = outcomes.collect();
    whole_life(&card).unwrap();
    outcomes
}

#[test]
fn each_command_may_fail() {
    for spec in SPECS {
        let outcomes = spoil_each_command(spec, CommandFault::Fail(Status::IntErr));
        let errors: Vec<_> = outcomes.into_iter().filter_map(Result::err).collect();
        assert!(errors.len() > 40);
        errors.iter().for_each(|error| assert_says(error, &["INT"]));
    }
}

#[test]
fn each_command_may_hang() {
    let outcomes = spoil_each_command(SPECS[0], CommandFault::Hang);
    let errors: Vec<_> = outcomes.into_iter().filter_map(Result::err).collect();
    assert!(errors.len() > 40);
    errors.iter().for_each(|error| assert_says(error, &["did not answer", "60s"]));
}

#[test]
fn each_mapping_may_fail() {
    let card = card("mlx5");
    let failures = (0..12).filter(|&nth| {
        card.fail_map(nth);
        let outcome = whole_life(&card);
        card.expect_reset();
        outcome.inspect_err(|error| assert_says(error, &["told to fail"])).is_err()
    });
    assert!((4..12).contains(&failures.count()));
}

#[test]
fn the_limit_on_mappings_is_named() {
    let card = card("mlx5");
    let node = Node::new(open(&card), card);
    exchange(&node, &node);
    let before = node.card.mappings();
    node.card.limit_mappings(before + 1);
    let large = || node.domain.region(32 << 20, Access::LOCAL);
    let first = large().unwrap();
    assert_says(refusal(large()), &["dma_entry_limit"]);
    drop(first);
    assert_eq!(node.card.mappings(), before);
    large().unwrap();
}

#[test]
fn a_refusal_names_the_command_the_status_and_the_syndrome() {
    let card = card("mlx5");
    let node = Node::new(open(&card), card);
    let (cq, options) = (node.cq(), QpOptions::default());
    for opcode in [Opcode::CreateQp, Opcode::Rst2InitQp] {
        spoil(&node.card, opcode, CommandFault::Fail(Status::LimErr));
        let error = node.domain.queue_pair(cq.handle(), cq.handle(), &options).unwrap_err();
        let Error::Firmware { syndrome: syndrome @ 1.., .. } = error else { panic!("{error}") };
        assert_says(error, &[opcode.name(), "LIM_ERR (0x8)", &format!("syndrome {syndrome:#x}")]);
    }
    assert_eq!(model(&node.card, |model, _| model.census().qps), 0);
    exchange(&node, &node);
}

#[test]
fn closing_reports_objects_that_remain_and_a_teardown_that_fails() {
    let card = card("mlx5");
    let adapter = open(&card).unwrap();
    let domain = adapter.domain().unwrap();
    assert_says(refusal(adapter.close()), &["still"]);
    drop(domain);
    assert!(card.report().is_clean());

    spoil(&card, Opcode::TeardownHca, CommandFault::Fail(Status::IntErr));
    assert_says(refusal(open(&card).unwrap().close()), &["TEARDOWN_HCA"]);
    card.expect_reset();
}

#[test]
fn a_slow_command_is_waited_for() {
    let card = card("mlx5");
    spoil(&card, Opcode::InitHca, CommandFault::Delay(Duration::from_secs(55)));
    let node = Node::new(open(&card), card);
    exchange(&node, &node);
}

#[test]
fn a_command_that_ends_after_its_timeout_does_no_harm() {
    let card = card("mlx5");
    let adapter = open(&card).unwrap();
    spoil(&card, Opcode::CreateCq, CommandFault::Delay(Duration::from_secs(70)));
    assert_says(refusal(adapter.completion_queue(1)), &["CREATE_CQ", "60s"]);
    let delivered = model(&card, |model, _| model.commands_delivered());
    assert_says(refusal(adapter.domain()), &["CREATE_CQ", "open it again"]);
    card.fabric().advance(Duration::from_secs(20));
    drop(adapter);
    assert_eq!(model(&card, |model, _| model.commands_delivered()), delivered);
    card.expect_reset();
}

#[test]
fn pages_are_given_in_the_middle_of_a_command_and_taken_back() {
    let card = card("mlx5");
    let node = Node::new(open(&card), card);
    let pages = || {
        (0..5).for_each(|_| node.run(Duration::from_millis(1)));
        model(&node.card, |model, _| model.census().firmware_pages)
    };
    let at_first = pages();
    let _cq = node.cq();
    let after_a_command = pages();
    assert!(after_a_command > at_first);

    let mappings = [(); 3].map(|()| {
        model(&node.card, |model, context| model.request_pages(context, 700));
        assert_eq!(pages(), after_a_command + 700);
        model(&node.card, |model, context| model.request_pages(context, -700));
        assert_eq!(pages(), after_a_command);
        node.card.mappings()
    });
    assert_eq!(mappings, [mappings[0]; 3], "pages that came back were not used again");
    exchange(&node, &node);
}

#[test]
fn firmware_is_told_when_there_is_no_memory_and_the_caller_why() {
    let card = card("mlx5");
    let node = Node::new(open(&card), card);
    node.card.limit_mappings(node.card.mappings());
    assert_says(refusal(node.adapter.completion_queue(1)), &["dma_entry_limit"]);
    node.card.limit_mappings(usize::MAX);
    node.until(|| node.adapter.completion_queue(1).ok());
    exchange(&node, &node);
}

#[test]
fn objects_leave_nothing_behind_in_firmware() {
    let card = card("mlx5");
    let node = Node::new(open(&card), card);
    let counts = [(); 3].map(|()| {
        exchange(&node, &node);
        node.events();
        (model(&node.card, |model, _| model.census()), node.card.mappings())
    });
    assert!(matches!(counts[0].0, Census { pds: 1, keys: 0, cqs: 0, qps: 0, .. }));
    assert_eq!(counts, [counts[0]; 3]);
}

#[test]
fn events_go_round_their_ring() {
    let card = card("mlx5");
    let node = Node::new(open(&card), card);
    for _ in 0..50 {
        for _ in 0..100 {
            for plugged in [false, true] {
                node.card.set_cable(plugged);
                node.card.fabric().advance(Duration::from_millis(10));
            }
        }
        assert_eq!(node.events().len(), 200);
    }
}
