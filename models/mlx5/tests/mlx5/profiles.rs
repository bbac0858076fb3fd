//! The ways in which one adapter differs from another.

use hcakit_layouts::Layout;
use hcakit_layouts::mlx5::*;
use hcakit_model_core::Model;
use hcakit_model_mlx5::Config;

use crate::driver::{Driver, MILLISECOND};
use crate::queues::{Host, inline, remote, signalled};

/// A host whose driver makes its choices before `INIT_HCA`.
fn host_with(config: Config, choose: impl FnOnce(&mut Driver)) -> Host {
    let mut driver = Driver::open(config);
    driver.publish_queue();
    driver.boot();
    choose(&mut driver);
    driver.init();
    Host::on(driver)
}

#[test]
fn a_blueflame_copy_is_taken_only_if_it_arrives_whole_and_the_profile_allows() {
    for (blueflame, store, taken) in [(true, 64, true), (true, 8, false), (false, 64, false)] {
        let mut host = Host::on(Driver::running(Config { blueflame, ..Config::default() }));
        let mut qp = host.loopback();
        // Only the copy asks for a completion.
        let mut copy = host.write_wqe(&mut qp, CtrlSeg::ZERO, &[]);
        copy[11] = 2 << 2;
        copy.resize(64, 0);
        host.write_record(&qp);
        for (piece, offset) in
            copy.chunks(store).zip((host.send_register() as u64..).step_by(store))
        {
            host.model(|model, context| model.write_bar(context, 0, offset, piece));
        }
        assert_eq!(host.poll().len(), usize::from(taken));
        assert_eq!(host.query(&qp).hw_sq_wqebb_counter(), 1);
    }
}

#[test]
fn a_uar_lies_where_the_agreed_page_size_puts_it() {
    for (uar_4k, stride) in [(true, 4096), (false, 65_536)] {
        let mut driver = Driver::open(Config { uar_4k, ..Config::default() });
        driver.publish_queue();
        driver.boot();
        let large_pages = |general: CmdHcaCap| general.with_log_uar_page_sz(4);
        if driver.set_capabilities(0, |general| large_pages(general).with_uar_4k(true)).is_err() {
            driver.violated("uar_4k");
            driver.set_capabilities(0, large_pages).unwrap();
        }
        driver.init();
        driver.bar.write32(driver.uar as usize * stride + 0x48, [driver.eq, 0, 0, 0]);
        assert!(driver.adapter.report().violations.is_empty());
        driver
            .bar
            .write32(driver.uar as usize * (4096 + 65_536 - stride) + 0x48, [driver.eq, 0, 0, 0]);
        driver.violated("no allocated UAR");
    }
}

#[test]
fn timestamps_are_ticks_or_real_time() {
    for real_time_clock in [false, true] {
        let mut host = Host::on(Driver::running(Config { real_time_clock, ..Config::default() }));
        let absent = if real_time_clock { 0 } else { 2 };
        assert!(host.create_qp(host.qp_context(ServiceType::Rc).with_ts_format(absent)).is_err());
        host.violated("timestamp format");

        let mut qp = host.loopback();
        host.wait(2000 * MILLISECOND - host.adapter.fabric().now());
        host.post(&mut qp, signalled(WqeOpcode::Nop), &[]);
        let cqe = host.poll()[0];
        let (expected, low) = match real_time_clock {
            true => ((2, 0), "real_time_l"),
            false => ((0, 2 * 156_250_000), "internal_timer_l"),
        };
        assert_eq!((cqe.timestamp_h(), cqe.timestamp_l()), expected);
        assert_eq!(host.load(low), expected.1);
    }
}

#[test]
fn forced_loopback_can_be_withheld() {
    let mut host =
        Host::on(Driver::running(Config { forced_loopback: false, ..Config::default() }));
    let qp = host.new_qp(ServiceType::Rc);
    let settings = host.looped(&qp);
    assert_eq!(host.activate(&qp, settings), Err(Status::BadParamErr));
    host.violated("not offered");
}

#[test]
fn a_virtual_function_has_no_pages_no_address_and_no_say_over_the_port() {
    let mut host =
        Host::on(Driver::running(Config { virtual_function: true, ..Config::default() }));
    assert_eq!((host.adapter.pci().id.device, host.pages.len()), (0x1018, 0));
    let reply = host.run(Opcode::QueryNicVportContext, QueryNicVportContextIn::ZERO);
    let vport = QueryNicVportContextOut::read(&reply).nic_vport_context();
    assert_eq!(vport.permanent_address(), MacAddressLayout::ZERO);
    let mtu = PmtuReg::ZERO.with_local_port(1).with_admin_mtu(9000);
    host.access(Register::Pmtu, true, mtu).unwrap();
    assert_eq!(host.access(Register::Pmtu, false, mtu).unwrap().oper_mtu(), 1522);
}

#[test]
fn the_udp_source_port_is_checked_once_the_driver_picks_it() {
    let mut host = host_with(Config::default(), |driver| {
        driver.set_capabilities(4, |roce: RoceCap| roce.with_sw_r_roce_src_udp_port(true)).unwrap();
    });
    host.enable_roce();
    host.set_address("10.0.0.1", None).unwrap();
    for (port, accepted) in [(0xc000, true), (0xbfff, false)] {
        let qp = host.new_qp(ServiceType::Rc);
        let settings = host.settings(qp.number, host.path().with_udp_sport(port));
        assert_eq!(host.activate(&qp, settings).is_ok(), accepted);
    }
    host.violated("below 0xc000");
}

#[test]
fn atomic_results_come_in_the_chosen_byte_order() {
    for (mode, found) in [(0, 12_u64.to_be_bytes()), (1, 12_u64.to_le_bytes())] {
        let mut host = host_with(Config::default(), |driver| {
            let choose = |atomic: AtomicCaps| atomic.with_atomic_req_8b_endianness_mode(mode);
            driver.set_capabilities(3, choose).unwrap();
        });
        let (mut qp, target, result) = (host.loopback(), host.allocate(8), host.allocate(8));
        for (opcode, swap_add) in [(WqeOpcode::AtomicFa, 12), (WqeOpcode::AtomicCs, 99)] {
            let operands =
                AtomicSeg::ZERO.with_swap_add(swap_add).with_compare(12).bytes().to_vec();
            host.post(
                &mut qp,
                signalled(opcode),
                &[remote(target, host.key), operands, host.at(result, 8)],
            );
        }
        assert_eq!(host.outcomes(), [None, None]);
        assert_eq!([host.read(target, 8), host.read(result, 8)], [99_u64.to_le_bytes(), found]);
    }
}

#[test]
fn corruption_flips_one_byte_and_no_completion_tells() {
    let mut host = Host::on(Driver::running(Config { corrupt: 1.0, ..Config::default() }));
    let (mut qp, target) = (host.loopback(), host.allocate(64));
    host.post(
        &mut qp,
        signalled(WqeOpcode::RdmaWrite),
        &[remote(target, host.key), inline(&[7; 64])],
    );
    assert_eq!(host.outcomes(), [None]);
    assert_eq!(host.read(target, 64).iter().filter(|byte| **byte != 7).count(), 1);
}
