//! `hcakit list`: the host's adapters, as sysfs shows them.

use anyhow::Result;
use comfy_table::{Table, presets};
use hcakit::HostAdapter;
use hcakit::hal::{Error, Sysfs};
use serde_json::json;

use crate::output::Output;

pub fn run(sysfs: &Sysfs, output: &Output) -> Result<()> {
    let adapters = hcakit::host_adapters(sysfs)?;
    set_json(sysfs, &adapters, output);
    let Some(first) = first_choice(&adapters) else {
        output.line("This host has no supported adapter.");
        output.line("Try an emulated one: hcakit selftest -d emu:mlx5");
        return Ok(());
    };
    output.line(table(sysfs, &adapters));
    output.line(match sysfs.check_vfio(&first.function) {
        Ok(_) => format!("\nNext: hcakit selftest -d {}", first.function.address),
        Err(obstacle) => format!("\n{obstacle}"),
    });
    Ok(())
}

/// The adapter to name in a suggested command.
pub fn first_choice(adapters: &[HostAdapter]) -> Option<&HostAdapter> {
    adapters.iter().min_by_key(|adapter| !adapter.function.is_bound_to_vfio())
}

pub fn table(sysfs: &Sysfs, adapters: &[HostAdapter]) -> String {
    let cell = |text: Option<String>| text.filter(|text| !text.is_empty()).unwrap_or("-".into());
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table.set_header(["ADDRESS", "ADAPTER", "DRIVER", "NAMES", "GROUP", "NUMA", "VFIO"]);
    for HostAdapter { function, product, .. } in adapters {
        let readiness = match sysfs.check_vfio(function) {
            Ok(_) => "ready",
            Err(Error::IommuOff(_) | Error::NoIommuMode(_)) => "no IOMMU",
            Err(Error::NotBound { .. }) => "not bound",
            Err(Error::SharedGroup { .. }) => "shared group",
            Err(_) => "unknown",
        };
        table.add_row([
            function.address.to_string(),
            format!("{product}{}", if function.is_virtual { " VF" } else { "" }),
            cell(function.driver.clone()),
            cell(Some([&function.interfaces[..], &function.rdma_devices].concat().join(","))),
            cell(function.iommu_group.map(|group| group.to_string())),
            cell(function.numa_node.map(|node| node.to_string())),
            readiness.into(),
        ]);
    }
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}

pub fn set_json(sysfs: &Sysfs, adapters: &[HostAdapter], output: &Output) {
    let describe = |HostAdapter { function, family, product }: &HostAdapter| {
        let obstacle = sysfs.check_vfio(function).err();
        json!({
            "address": function.address.to_string(),
            "family": family,
            "product": product,
            "vendor_id": function.id.vendor,
            "device_id": function.id.device,
            "virtual_function": function.is_virtual,
            "driver": function.driver,
            "interfaces": function.interfaces,
            "rdma_devices": function.rdma_devices,
            "iommu_group": function.iommu_group,
            "numa_node": function.numa_node,
            "ready": obstacle.is_none(),
            "obstacle": obstacle.map(|obstacle| obstacle.to_string()),
        })
    };
    output.set("adapters", adapters.iter().map(describe).collect::<Vec<_>>());
}
