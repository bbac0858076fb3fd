//! Firmware's pages.

use hcakit_dma::Placement;
use hcakit_layouts::Layout;
use hcakit_layouts::mlx5::*;
use hcakit_model_mlx5::{Census, Config};

use crate::driver::{Draft, Driver, MILLISECOND, input};
use crate::queues::Host;

/// Rings the first command that needs memory, and answers nothing.
fn stalled() -> (Driver, Draft) {
    let mut driver = Driver::running(Config::default());
    let pd = AllocPdOut::read(&driver.run(Opcode::AllocPd, AllocPdIn::ZERO)).pd();
    let key =
        CreateMkeyIn::ZERO.with_memory_key_mkey_entry(Mkc::ZERO.with_pd(pd).with_qpn(0xff_ffff));
    let draft = driver.draft(1, &input(Opcode::CreateMkey, key, &[]), 16);
    driver.ring(&draft);
    driver.wait(1000 * MILLISECOND);
    assert_eq!(driver.returned(&draft), None);
    (driver, draft)
}

#[test]
fn a_command_waits_for_two_overlapping_requests_and_a_negative_one_follows() {
    let (mut driver, draft) = stalled();
    assert!(driver.pages.len() > 4000);
    assert_eq!(driver.poll_events(), [1024, 512]);
    driver.give(1024);
    assert_eq!(driver.returned(&draft), None);
    driver.give(512);
    assert!(driver.reply(&draft).unwrap().is_ok());

    let [back] = driver.poll_events()[..] else { panic!("one request was expected") };
    assert!(back < -1000);
    assert!((1..1000).contains(&driver.reclaim(back.unsigned_abs() as usize)));
}

#[test]
fn a_command_fails_when_the_driver_has_no_memory() {
    let (mut driver, draft) = stalled();
    driver.manage_pages(0, 0, &[]).unwrap();
    assert_eq!(driver.reply(&draft), Some(Err(Status::NoResErr)));

    // Refusing the second request too does not count against the next command.
    driver.manage_pages(0, 0, &[]).unwrap();
    driver.poll_events();
    driver.ring(&draft);
    driver.serve_pages();
    assert!(driver.reply(&draft).unwrap().is_ok());
}

#[test]
fn pages_come_back_in_dribs_with_empty_replies_between() {
    let mut host = Host::new();
    host.run(Opcode::TeardownHca, TeardownHcaIn::ZERO);
    host.refused(
        Opcode::DisableHca,
        DisableHcaIn::ZERO,
        Status::BadSysStateErr,
        "not been reclaimed",
    );
    let mut replies = Vec::new();
    while !host.pages.is_empty() {
        replies.push(host.reclaim(4096));
    }
    assert!(replies.len() > 10 && replies.contains(&0), "{replies:?}");
    host.run(Opcode::DisableHca, DisableHcaIn::ZERO);
    assert_eq!(host.model(|model, _| model.census()), Census::default());
}

#[test]
fn a_running_function_keeps_the_pages_that_it_uses() {
    let mut driver = Driver::running(Config::default());
    assert_eq!(driver.reclaim(100), 0);
    driver.model(|model, context| model.request_pages(context, 30));
    driver.serve_pages();
    driver.model(|model, context| model.request_pages(context, -20));
    driver.serve_pages();
    assert_eq!(driver.requests, [30, -20]);
    assert_eq!(driver.reclaim(100), 0, "no more were offered");
}

#[test]
fn a_driver_that_takes_all_that_it_can_is_not_asked_for_it_again_at_once() {
    let mut host = Host::new();
    while host.reclaim(4096) > 0 {}
    host.requests.clear();
    for _ in 0..100 {
        host.new_qp(ServiceType::Rc);
    }
    assert_eq!(host.requests, []);
}

#[test]
fn a_page_must_be_aligned_mapped_and_new() {
    let mut driver = Driver::running(Config::default());
    let (fresh, held) = (driver.allocate(4096), driver.pages[0]);
    for (pages, why) in [
        ([fresh, fresh + 8], "not a page"),
        ([fresh, 0xfee0_0000], "not mapped"),
        ([fresh, fresh], "twice"),
        ([fresh, held], "twice"),
    ] {
        assert_eq!(driver.manage_pages(1, 2, &pages), Err(Status::BadParamErr));
        driver.violated(why);
    }
    assert_eq!(driver.adapter.report().firmware_pages, driver.pages.len());
}

#[test]
fn reusing_or_unmapping_a_given_page_shows() {
    let mut driver = Driver::open(Config::default());
    driver.publish_queue();
    driver.boot();
    let use_every_page =
        |driver: &mut Driver| (0..7).for_each(|_| drop(driver.run(Opcode::Nop, NopIn::ZERO)));
    assert_ne!(driver.read(driver.pages[3], 8), [0; 8]);
    driver.write(driver.pages[3], &[0; 8]);
    use_every_page(&mut driver);
    driver.violated("wrote to firmware's page");

    let page = driver.space.allocate(4096, Placement::default()).unwrap();
    driver.manage_pages(1, 1, &[page.iova().0]).unwrap();
    drop(page);
    use_every_page(&mut driver);
    driver.violated("DMA read");
}
