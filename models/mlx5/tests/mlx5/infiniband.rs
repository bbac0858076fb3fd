//! The InfiniBand port, as its driver sees it.

use std::time::Duration;

use hcakit_layouts::Layout;
use hcakit_layouts::mlx5::infiniband::*;
use hcakit_layouts::mlx5::{EventType, Opcode, PortChange, Status};
use hcakit_model_core::{Fabric, InfinibandSwitch, LinkOptions, LinkType, SubnetManager};
use hcakit_model_mlx5::Config;
use hcakit_wire::management::attribute::{capability, port_info};
use hcakit_wire::management::{Class, Mad, Method, PortState};

use crate::driver::Driver;

fn running(config: Config) -> Driver {
    let fabric = Fabric::virtual_clock(1).unwrap();
    fabric.add_switch(InfinibandSwitch::new(SubnetManager::BuiltIn));
    let config = Config { link: LinkType::InfiniBand, ..config };
    let mut driver = Driver::open_on(&fabric, config, LinkOptions::default());
    driver.publish_queue();
    driver.boot();
    driver.init();
    driver.wait(Duration::from_secs(1));
    driver
}

fn vport(driver: &mut Driver) -> HcaVportContext {
    QueryHcaVportContextOut::read(
        &driver.run(Opcode::QueryHcaVportContext, QueryHcaVportContextIn::ZERO),
    )
    .hca_vport_context()
}

fn about_the_port(method: Method) -> MadIfcIn {
    MadIfcIn::ZERO.with_port(1).with_mad(Mad::new(Class::SUBNET, method, port_info::ID, 1).0)
}

fn port_events(driver: &mut Driver) -> Vec<u8> {
    driver.take_events(EventType::PortChange).iter().map(|event| event.sub_type()).collect()
}

#[test]
fn firmware_answers_the_manager_only_in_one_profile() {
    for (relays_management, state, lid) in
        [(false, PortState::Active, 2), (true, PortState::Initialize, 0)]
    {
        let vport = vport(&mut running(Config { relays_management, ..Config::default() }));
        assert_eq!((vport.vport_state(), vport.lid(), vport.has_smi()), (state as u8, lid, true));
    }
}

#[test]
fn the_driver_hears_of_every_change() {
    let mut driver = running(Config::default());
    port_events(&mut driver);
    for (plugged, events) in
        [(false, &[PortChange::Down][..]), (true, &[PortChange::Initialized, PortChange::Active])]
    {
        driver.adapter.set_cable(plugged);
        assert_eq!(
            port_events(&mut driver),
            Vec::from_iter(events.iter().map(|event| *event as u8))
        );
    }
    let mut set = Mad(about_the_port(Method::SET).mad());
    port_info::CLIENT_REREGISTER.set(set.data_mut(), true);
    driver.run(Opcode::MadIfc, MadIfcIn::ZERO.with_port(1).with_mad(set.0));
    assert_eq!(
        port_events(&mut driver),
        [PortChange::Lid, PortChange::Guid, PortChange::ClientRereg].map(|event| event as u8)
    );
}

#[test]
fn a_driver_changes_only_the_capabilities_of_its_services() {
    let mut driver = running(Config::default());
    let before = vport(&mut driver).cap_mask1();
    let turn_on = |bits| {
        let wanted =
            HcaVportContext::ZERO.with_cap_mask1(u32::MAX).with_cap_mask1_field_select(bits);
        ModifyHcaVportContextIn::ZERO.with_hca_vport_context(wanted)
    };
    driver.run(Opcode::ModifyHcaVportContext, turn_on(capability::IS_SM));
    driver.refused(
        Opcode::ModifyHcaVportContext,
        turn_on(capability::TRAPS),
        Status::BadParamErr,
        "not the driver's",
    );
    assert_eq!(vport(&mut driver).cap_mask1(), before | capability::IS_SM);
}

#[test]
fn each_profile_refuses_what_it_does_not_offer() {
    let mut plain = running(Config { ib_virt: false, ..Config::default() });
    plain.refused(
        Opcode::QueryHcaVportContext,
        QueryHcaVportContextIn::ZERO,
        Status::BadOpErr,
        "not supported",
    );
    let answer = Mad(MadIfcOut::read(&plain.run(Opcode::MadIfc, about_the_port(Method::GET)))
        .response_mad_packet());
    assert_eq!(port_info::LID.get(answer.data()), 2);

    let mut function = running(Config { virtual_function: true, ..Config::default() });
    assert!(!vport(&mut function).has_smi());
    function.refused(Opcode::MadIfc, about_the_port(Method::GET), Status::BadOpErr, "no QP0");
    let past_the_table = QueryHcaVportGidIn::ZERO.with_gid_index(8);
    function.refused(Opcode::QueryHcaVportGid, past_the_table, Status::BadParamErr, "no GID 8");
}
