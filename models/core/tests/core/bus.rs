use hcakit_hal::{PciFunction, config};
use hcakit_model_core::{Error, Fabric};

use crate::probe::{alone, context, plug, probe};

fn word(function: &dyn PciFunction, offset: u16) -> u32 {
    let mut bytes = [0; 4];
    function.read_config(offset, &mut bytes).unwrap();
    u32::from_le_bytes(bytes)
}

fn capability(function: &dyn PciFunction, id: u8) -> u16 {
    let mut offset = word(function, 0x34) as u16;
    while word(function, offset) as u8 != id {
        offset = word(function, offset) as u16 >> 8;
        assert_ne!(offset, 0, "no capability {id:#x}");
    }
    offset
}

#[test]
fn configuration_space_can_be_enumerated() {
    let function = alone().open("probe").unwrap();
    for offset in (0..0x28).step_by(4).filter(|offset| *offset != 4) {
        function.write_config(offset, &[0xff; 4]).unwrap();
    }
    assert_eq!([0, 8].map(|at| word(&function, at)), [0x5678_1234, 0x0200_0001]);
    let bars = [0x10, 0x14, 0x18, 0x1c, 0x20].map(|at| word(&function, at));
    assert_eq!(bars, [0xfff0_000c, !0, 0xc, !1, 0]);
    let msix = capability(&function, 0x11);
    assert_eq!((word(&function, msix) >> 16, word(&function, msix + 4)), (3, 0x2000));
    assert_eq!(word(&function, capability(&function, 0x09)), 0x18_0009);
    assert_eq!(word(&function, 0xffc), 0);
    assert!(function.read_config(0xffe, &mut [0; 4]).is_err());
}

#[test]
fn a_function_level_reset_stops_dma_and_notes_lost_pages() {
    let adapter = alone();
    let function = adapter.open("probe").unwrap();
    config::enable_dma(&function).unwrap();
    probe(&adapter, |probe| probe.pages = 7);
    assert_eq!(adapter.report().firmware_pages, 7);
    function.write_config(capability(&function, 0x10) + 8, &[0, 0x80]).unwrap();
    assert_eq!(probe(&adapter, |probe| probe.resets), 2);
    assert!(!context(&adapter, |context| context.bus_master()));
    let report = adapter.take_report();
    assert_eq!((report.firmware_pages, report.pages_at_reset, report.is_clean()), (0, 7, false));
    assert!(adapter.report().is_clean());
}

#[test]
fn a_load_follows_every_earlier_store() {
    for fabric in [Fabric::threaded(), Fabric::virtual_clock(1)] {
        let adapter = plug(&fabric.unwrap());
        let function = adapter.open("probe").unwrap();
        let window = function.map_registers(0, 0x100, 64).unwrap();
        (0..20_000_u64).for_each(|n| window.write64(8, n.to_le_bytes()));
        assert_eq!(u32::from_le_bytes(window.read32(0)), 20_000);
        let expected = (0..20_000_u64).map(|n| (0x108, n.to_le_bytes().to_vec()));
        assert!(probe(&adapter, |probe| probe.stores.drain(..).eq(expected)));
    }
}

#[test]
fn registers_end_with_their_bar_and_need_memory_decoding() {
    let adapter = alone();
    let function = adapter.open("probe").unwrap();
    assert!(function.map_registers(0, 1 << 20, 4).is_err());
    assert!(function.map_registers(1, 0, 4).is_err());
    let window = function.map_registers(0, 0, 4).unwrap();
    function.write_config(4, &[0]).unwrap();
    assert_eq!(window.read32(0), [0xff; 4]);
    assert!(adapter.take_violations()[0].contains("memory decoding is off"));
}

#[test]
fn interrupts_reach_enabled_vectors_of_a_bus_master() {
    let adapter = alone();
    let function = adapter.open("probe").unwrap();
    let events = function.enable_msix(100).unwrap();
    assert_eq!(events.len(), 4);
    context(&adapter, |context| context.interrupt(1));
    config::enable_dma(&function).unwrap();
    context(&adapter, |context| [2, 2, 9].map(|vector| context.interrupt(vector)));
    let counts: Vec<_> = events.iter().map(|event| event.read().ok()).collect();
    assert_eq!(counts, [None, None, Some(2), None]);
}

#[test]
fn an_adapter_has_one_driver_at_a_time() {
    let adapter = alone();
    let first = adapter.open("first").unwrap();
    assert!(matches!(adapter.open("second"), Err(Error::AlreadyOpen)));
    drop(first);
    assert_eq!(adapter.open("second").unwrap().name(), "second");
}

#[test]
fn the_host_can_fail_its_driver() {
    let adapter = alone();
    let function = adapter.open("probe").unwrap();
    let window = function.map_registers(0, 0, 4).unwrap();
    config::enable_dma(&function).unwrap();
    adapter.fail_resets(true);
    assert!(function.reset().is_err() && context(&adapter, |context| context.bus_master()));
    adapter.fail_resets(false);
    function.reset().unwrap();
    assert_eq!(window.read32(0), [0; 4]);

    assert!(function.release_request().unwrap().read().is_err());
    adapter.request_release();
    assert_eq!(function.release_request().unwrap().read().unwrap(), 1);

    adapter.remove();
    assert_eq!((window.read32(0), word(&function, 0)), ([0xff; 4], !0));
    assert!(function.reset().is_err() && adapter.report().is_clean());
}
