use hcakit_hal::{PciAddress, PciId};

use crate::tree::{Tree, assert_says};

#[test]
fn addresses_parse_as_tools_print_them() {
    for text in [
        "3b:1a.1",
        "0000:3b:1a.1",
        " 0000:3B:1A.1\n",
        "0:3b:1a.1",
        "00000000:3B:1A.1",
        "PCI@0000:3b:1a.1",
        "pci/0000:3b:1a.1",
        "pci/0000:3b:1a.1:",
        "pci/0000:3b:1a.1/65535:",
        "3a:00.0/3b:1a.1",
        "/sys/bus/pci/devices/0000:3b:1a.1/",
        "../../devices/pci0000:3a/0000:3a:00.0/0000:3b:1a.1",
    ] {
        assert_eq!(text.parse::<PciAddress>().unwrap().to_string(), "0000:3b:1a.1", "{text:?}");
    }
    for text in ["10000:10:10.0", "ffffffff:ff:1f.7"] {
        assert_eq!(text.parse::<PciAddress>().unwrap().to_string(), text);
    }
}

#[test]
fn a_bad_address_is_refused_by_its_field() {
    for (text, problem) in [
        ("100000000:00:00.0", "domain is above"),
        ("100:00.0", "bus is above"),
        ("01:20.0", "device is above"),
        ("01:00.8", "function is above"),
        ("01:00.", "hexadecimal"),
        ("+1:00.0", "hexadecimal"),
        ("0g:00.0", "hexadecimal"),
        ("01:00.0 x", "hexadecimal"),
        ("é:00.0", "hexadecimal"),
        ("01:00", "BUS:DEVICE.FUNCTION"),
        ("PCI:1:0:0", "BUS:DEVICE.FUNCTION"),
        ("0:0:1:0.0", "BUS:DEVICE.FUNCTION"),
        ("", "BUS:DEVICE.FUNCTION"),
    ] {
        assert_says(text.parse::<PciAddress>().unwrap_err(), &[problem]);
    }
}

fn host() -> Tree {
    let tree = Tree::new();
    tree.add(
        "0000:01:00.0",
        "driver=mlx5_core iommu_group=7 numa_node=1 net=enP1s0 infiniband=mlx5_0",
    )
    .add("10000:01:00.0", "net=enp1s0")
    .add("a0b1:02:00.2", "device=0x1018 physfn=0000:01:00.0 net=eth0 net=eth1");
    tree.write("class/net/bond0/uevent", "");
    tree
}

#[test]
fn functions_are_listed_with_what_sysfs_knows() {
    let [physical, virt, far] = host().sysfs().functions().unwrap().try_into().unwrap();
    assert_eq!(physical.id, PciId { vendor: 0x15b3, device: 0x1017 });
    assert_eq!((physical.iommu_group, physical.numa_node), (Some(7), Some(1)));
    assert_eq!((physical.driver.unwrap(), physical.is_virtual), ("mlx5_core".to_owned(), false));
    assert_eq!(physical.rdma_devices, ["mlx5_0"]);
    assert_eq!((virt.id.device, virt.is_virtual, virt.numa_node), (0x1018, true, None));
    assert_eq!(virt.interfaces, ["eth0", "eth1"]);
    assert_eq!((far.address.to_string(), far.driver), ("10000:01:00.0".to_owned(), None));
    assert_eq!(Tree::new().sysfs().functions().unwrap(), []);
}

#[test]
fn names_resolve_to_one_function() {
    let tree = host();
    for (text, address) in [
        ("0000:01:00.0", "0000:01:00.0"),
        ("10000:01:00.0", "10000:01:00.0"),
        ("02:00.2", "a0b1:02:00.2"),
        (" ETH1 ", "a0b1:02:00.2"),
        ("enP1s0", "0000:01:00.0"),
        ("enp1s0", "10000:01:00.0"),
        ("MLX5_0", "0000:01:00.0"),
        ("mlx5_0:1", "0000:01:00.0"),
        ("mlx5_0/1", "0000:01:00.0"),
    ] {
        assert_eq!(tree.sysfs().resolve(text).unwrap().to_string(), address, "{text:?}");
    }
}

#[test]
fn unknown_and_ambiguous_names_are_refused() {
    let tree = host();
    for (text, cause) in [
        ("01:00.0", "0000:01:00.0 or 10000:01:00.0"),
        ("ENP1S0", "0000:01:00.0 or 10000:01:00.0"),
        ("0000:02:00.2", "no PCI function at 0000:02:00.2"),
        ("5:0.0", "no PCI function at 05:00.0"),
        ("01:00.9", "function is above 7"),
        ("01:00", "BUS:DEVICE.FUNCTION"),
        ("bond0", "virtual interface"),
        ("eth9", "named \"eth9\""),
        ("mlx5_9:1", "named \"mlx5_9:1\""),
        ("../net", "named \"../net\""),
        ("\x1b[2J", "named \"\\u{1b}[2J\""),
    ] {
        assert_says(tree.sysfs().resolve(text).unwrap_err(), &[cause]);
    }
}
