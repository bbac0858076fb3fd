use hcakit_hal::{Error, Result};

use crate::tree::{Tree, assert_says};

const ADAPTER: &str = "0000:02:00.0";

fn check(tree: &Tree) -> Result<u32> {
    tree.sysfs().check_vfio(&tree.sysfs().function(ADAPTER.parse()?)?)
}

#[test]
fn only_siblings_with_kernel_drivers_block_a_group() {
    let tree = Tree::new();
    tree.add(ADAPTER, "iommu_group=4 driver=vfio-pci")
        .add("0000:01:00.0", "iommu_group=4 driver=pcieport class=0x060400")
        .add("0000:02:00.2", "iommu_group=4 driver=mlx5_vfio_pci")
        .add("0000:02:00.3", "iommu_group=4 driver=pci-stub")
        .add("0000:02:00.4", "iommu_group=4")
        .add("0000:03:00.0", "iommu_group=5 driver=ixgbe");
    assert_eq!(check(&tree).unwrap(), 4);

    tree.add("0000:02:00.1", "iommu_group=4 driver=mlx5_core")
        .add("0000:02:01.0", "iommu_group=4 driver=nvme");
    assert_says(
        check(&tree).unwrap_err(),
        &[
            "group 4 with 0000:02:00.1 (driver mlx5_core), 0000:02:01.0 (driver nvme);",
            "echo 0000:02:00.1 | sudo tee /sys/bus/pci/devices/0000:02:00.1/driver/unbind",
        ],
    );
}

#[test]
fn an_unbound_function_gets_the_commands_that_bind_it() {
    let taken = check(Tree::new().add(ADAPTER, "iommu_group=4 driver=mlx5_core")).unwrap_err();
    assert_says(
        taken,
        &["bound to mlx5_core", "driver_override", "driver/unbind", "drivers_probe"],
    );
    let free = check(Tree::new().add(ADAPTER, "iommu_group=4")).unwrap_err().to_string();
    assert!(free.contains("driver_override") && !free.contains("unbind"), "{free}");
}

#[test]
fn no_iommu_and_no_iommu_mode_are_told_apart() {
    let off = check(Tree::new().add(ADAPTER, "driver=mlx5_core")).unwrap_err();
    assert_says(off, &["the IOMMU is off", "intel_iommu=on"]);

    let tree = Tree::new();
    tree.add(ADAPTER, "iommu_group=0 driver=vfio-pci")
        .write("kernel/iommu_groups/0/name", "vfio-noiommu");
    assert_says(check(&tree).unwrap_err(), &["no-IOMMU mode", "enable_unsafe_noiommu_mode"]);
    assert!(matches!(check(&Tree::new()), Err(Error::NoSuchFunction(_))));
}
