//! The initial segment and the command interface.

use hcakit_hal::config;
use hcakit_layouts::Layout;
use hcakit_layouts::mlx5::*;
use hcakit_model_mlx5::{BOARD_ID, CommandFault, Config};

use crate::driver::{Draft, Driver, MILLISECOND, input};

fn nop(driver: &Driver) -> Draft {
    driver.draft(0, &input(Opcode::Nop, NopIn::ZERO, &[0; 100]), 1040)
}

fn published() -> Driver {
    let mut driver = Driver::open(Config::default());
    driver.publish_queue();
    driver
}

fn parity(bytes: &[u8]) -> u8 {
    bytes.iter().fold(0, |sum, byte| sum ^ byte)
}

#[test]
fn initializing_is_held_after_a_reset_and_after_the_queue_is_published() {
    let driver = Driver::open(Config::default());
    assert_eq!(driver.load("cmd_interface_rev") >> 16, 5);
    assert_eq!(driver.load("busy") >> 31, 1);
    driver.store("cmdq_addr_31_12", driver.queue as u32);
    driver.violated("while initializing");

    driver.wait(10 * MILLISECOND);
    assert_eq!(driver.load("busy") >> 31, 0);
    driver.store("cmdq_addr_31_12", driver.queue as u32);
    driver.ring(&nop(&driver));
    driver.violated("while initializing");
}

#[test]
fn a_doorbell_is_ignored_while_bus_mastering_is_off() {
    let driver = published();
    config::disable_dma(&**driver.space.function()).unwrap();
    let draft = nop(&driver);
    driver.ring(&draft);
    config::enable_dma(&**driver.space.function()).unwrap();
    driver.wait(100 * MILLISECOND);
    assert_eq!(driver.returned(&draft), None);
    driver.violated("bus mastering was off");
}

#[test]
fn each_flaw_in_a_command_has_its_delivery_status() {
    type Spoil = fn(&mut Draft);
    let flaws: [(u8, &str, Spoil); 10] = [
        (2, "Token", |draft| draft.mailboxes[1].1.set_token(1)),
        (2, "Token", |draft| draft.mailboxes[3].1.set_token(1)),
        (3, "BlockNumber", |draft| draft.mailboxes[1].1.set_block_number(0)),
        (4, "OutputAlignment", |draft| draft.entry.0[0x36] |= 2),
        (5, "InputAlignment", |draft| draft.mailboxes[0].1.0[0x237] |= 0x40),
        (6, "DMA read", |draft| draft.entry.set_input_mailbox_pointer_63_32(1 << 8)),
        (7, "InputLength", |draft| draft.entry.set_input_length(4)),
        (8, "OutputLength", |draft| draft.entry.set_output_length(0)),
        (9, "ReservedBits", |draft| draft.entry.0[1] = 1),
        (0x10, "EntryType", |draft| draft.entry.set_type_(0)),
    ];
    let driver = published();
    for (status, why, spoil) in flaws {
        let mut draft = nop(&driver);
        spoil(&mut draft);
        driver.ring(&draft);
        assert_eq!(driver.returned(&draft).unwrap().status(), status, "{why}");
        driver.violated(why);
    }
}

#[test]
fn signatures_are_checked_once_the_driver_has_asked() {
    let mut driver = published();
    driver.boot();
    driver.set_capabilities(0, |general: CmdHcaCap| general.with_cmdif_checksum(3)).unwrap();
    let mut draft = nop(&driver);
    draft.entry.set_signature(!parity(draft.entry.bytes()));
    driver.ring(&draft);
    assert_eq!(driver.returned(&draft).unwrap().status(), 1);
    driver.violated("Signature");

    for (_, mailbox) in &mut draft.mailboxes {
        mailbox.set_ctrl_signature(!parity(&mailbox.0[512..]));
        mailbox.set_signature(!parity(mailbox.bytes()));
    }
    driver.ring(&draft);
    assert!(driver.reply(&draft).unwrap().is_ok());
    assert_eq!(parity(driver.returned(&draft).unwrap().bytes()), 0xff);
    assert_eq!(parity(&driver.read(draft.mailboxes[3].0, 576)), 0xff);
}

#[test]
fn bring_up_has_one_order() {
    let mut driver = published();
    let early = Status::BadSysStateErr;
    driver.refused(Opcode::QueryIssi, QueryIssiIn::ZERO, early, "Disabled");
    driver.run(Opcode::EnableHca, EnableHcaIn::ZERO);
    driver.refused(Opcode::QueryHcaCap, QueryHcaCapIn::ZERO, early, "boot pages");
    driver.give_startup_pages(1);
    driver.refused(Opcode::InitHca, InitHcaIn::ZERO, early, "SET_ISSI");
    driver.run(Opcode::SetIssi, SetIssiIn::ZERO.with_current_issi(1));
    driver.refused(Opcode::InitHca, InitHcaIn::ZERO, early, "init pages");
    driver.refused(Opcode::AllocPd, AllocPdIn::ZERO, early, "Enabled");
    driver.init();
    driver.refused(Opcode::SetHcaCap, QueryHcaCapIn::ZERO, early, "Running");
    driver.refused(Opcode::DisableHca, DisableHcaIn::ZERO, early, "Running");
    let reply = QueryAdapterOut::read(&driver.run(Opcode::QueryAdapter, QueryAdapterIn::ZERO));
    assert!(reply.query_adapter_struct().vsd_contd_psid().starts_with(BOARD_ID.as_bytes()));
}

#[test]
fn what_is_not_implemented_is_refused_and_recorded() {
    let mut driver = Driver::running(Config::default());
    assert_eq!(driver.call(&[0xee; 16]), Err(Status::BadOpErr));
    driver.violated("no such command");
    driver.refused(Opcode::AllocXrcd, AllocPdIn::ZERO, Status::BadOpErr, "not supported");
    driver.refused(Opcode::AllocPd, AllocPdIn::ZERO.with_uid(3), Status::BadParamErr, "uid");
    driver.refused(Opcode::AllocPd, AllocPdIn::read(&[1; 6]), Status::BadParamErr, "reserved bit");
    driver.refused(Opcode::CreateCq, AllocPdIn::ZERO, Status::BadInpLenErr, "16 bytes of 272");
    let paging = QueryHcaCapIn::ZERO.with_op_mod(2 << 1);
    driver.refused(Opcode::QueryHcaCap, paging, Status::BadParamErr, "not offered");
}

#[test]
fn capabilities_are_written_back_whole_and_within_their_maximum() {
    let mut driver = published();
    driver.boot();
    assert!(driver.set_capabilities(0, |general: CmdHcaCap| general.with_log_max_qp(19)).is_err());
    driver.violated("log_max_qp is 19, over 18");
    assert!(driver.set_capabilities(0, |_| CmdHcaCap::ZERO.with_log_max_qp(18)).is_err());
    driver.violated("read-only");
    driver.set_capabilities(0, |general: CmdHcaCap| general.with_log_max_qp(18)).unwrap();
    let current = driver.run(Opcode::QueryHcaCap, QueryHcaCapIn::ZERO.with_op_mod(1));
    assert_eq!(CmdHcaCap::read(&current[16..]).log_max_qp(), 18);
}

#[test]
fn a_command_can_fail_or_complete_after_its_driver_has_given_up() {
    let mut driver = Driver::running(Config::default());
    let allocate = input(Opcode::AllocPd, AllocPdIn::ZERO, &[]);
    driver.model(|model, _| {
        model.inject(Some(Opcode::AllocPd), 1, CommandFault::Fail(Status::IntErr))
    });
    assert!(driver.call(&allocate).is_ok());
    assert_eq!(driver.call(&allocate), Err(Status::IntErr));

    let draft = driver.draft(0, &allocate, 16);
    driver.model(|model, _| model.inject(None, 0, CommandFault::Delay(50 * MILLISECOND)));
    driver.ring(&draft);
    driver.wait(49 * MILLISECOND);
    assert_eq!(driver.returned(&draft), None);
    driver.wait(2 * MILLISECOND);
    assert!(driver.reply(&draft).unwrap().is_ok());

    driver.model(|model, _| model.inject(None, 0, CommandFault::Hang));
    driver.ring(&draft);
    driver.wait(100_000 * MILLISECOND);
    driver.ring(&draft);
    driver.violated("rung while busy");
    driver.model(|model, _| model.release_commands());
    driver.settle();
    assert!(driver.reply(&draft).unwrap().is_ok());
    assert_eq!(driver.model(|model, _| model.census().pds), 3);
}

#[test]
fn health_can_freeze_turn_fatal_or_vanish() {
    let driver = published();
    let beats = || {
        let before = driver.load("heartbeat");
        driver.wait(1000 * MILLISECOND);
        driver.load("heartbeat") != before
    };
    assert!(beats());
    driver.model(|model, context| model.freeze_health(context));
    assert!(!beats());

    driver.model(|model, context| model.raise_fatal(context, 8));
    let words: Vec<_> = (0x200..0x240).step_by(4).map(|at| driver.bar.read32(at)).collect();
    let health = HealthBuffer::read(words.as_flattened());
    assert_eq!((health.synd(), health.rfr()), (8, true));
    let draft = nop(&driver);
    driver.ring(&draft);
    assert_eq!(driver.returned(&draft), None);

    driver.store("nic_interface", 7 << 8);
    assert!(beats());
    driver.adapter.remove();
    assert_eq!(driver.load("heartbeat"), u32::MAX);
}

#[test]
fn a_fast_teardown_gives_up_every_page() {
    let mut driver = Driver::running(Config::default());
    driver.run(Opcode::TeardownHca, TeardownHcaIn::ZERO.with_profile(2));
    driver.store("nic_interface", driver.queue as u32 | 1 << 8);
    assert_eq!(driver.load("nic_interface") >> 8 & 7, 1);
    assert!(driver.adapter.report().is_clean());
}
