//! The PCI ids that this driver takes.

use hcakit_hal::config::PciId;

const MELLANOX: u16 = 0x15b3;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Product {
    pub name: &'static str,
    pub virtual_function: bool,
}

pub(crate) fn product(id: PciId) -> Option<Product> {
    let (name, virtual_function) = match id.device {
        _ if id.vendor != MELLANOX => return None,
        0x1013 => ("ConnectX-4", false),
        0x1014 => ("ConnectX-4 VF", true),
        0x1015 => ("ConnectX-4 Lx", false),
        0x1016 => ("ConnectX-4 Lx VF", true),
        0x1017 => ("ConnectX-5", false),
        0x1018 => ("ConnectX-5 VF", true),
        0x1019 => ("ConnectX-5 Ex", false),
        0x101a => ("ConnectX-5 Ex VF", true),
        0x101b => ("ConnectX-6", false),
        0x101c => ("ConnectX-6 VF", true),
        0x101d => ("ConnectX-6 Dx", false),
        0x101e => ("ConnectX VF", true),
        0x101f => ("ConnectX-6 Lx", false),
        0x1021 => ("ConnectX-7", false),
        0x1023 => ("ConnectX-8", false),
        0xa2d2 => ("BlueField", false),
        0xa2d3 => ("BlueField VF", true),
        0xa2d6 => ("BlueField-2", false),
        0xa2dc => ("BlueField-3", false),
        0xa2df => ("BlueField-4", false),
        _ => return None,
    };
    Some(Product { name, virtual_function })
}

/// The product with these ids, if this driver takes it.
pub fn product_name(id: PciId) -> Option<&'static str> {
    product(id).map(|product| product.name)
}
