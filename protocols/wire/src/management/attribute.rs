//! The numbers and fields of management attributes, under the specification's names.

macro_rules! attributes {
    ($($(#[$doc:meta])* $name:ident = $id:literal { $($field:ident: $offset:literal, $width:literal;)* })*) => {$(
        $(#[$doc])*
        pub mod $name {
            /// The attribute's number.
            pub const ID: u16 = $id;
            $(
                #[doc = concat!($width, " bits at bit ", $offset, ".")]
                pub const $field: crate::management::Field = crate::management::Field::new($offset, $width);
            )*
        }
    )*};
}

attributes! {
    /// What an agent of a class other than subnet management can do.
    class_port_info = 0x0001 {
        BASE_VERSION: 0, 8;
        CLASS_VERSION: 8, 8;
        CAPABILITY_MASK: 16, 16;
        RESP_TIME_VALUE: 59, 5;
    }

    /// The event that a trap reports. The last fields are the details of traps 128 and 144.
    notice = 0x0002 {
        IS_GENERIC: 0, 1;
        TYPE: 1, 7;
        PRODUCER_TYPE: 8, 24;
        TRAP_NUMBER: 32, 16;
        ISSUER_LID: 48, 16;
        SWITCH_LID: 80, 16;
        CHANGED_LID: 96, 16;
        OTHER_LOCAL_CHANGES: 127, 1;
        CAPABILITY_MASK: 128, 32;
        NODE_DESCRIPTION_CHANGED: 175, 1;
    }

    /// 64 bytes of text, padded with zeros.
    node_description = 0x0010 {}

    /// What a node is.
    node_info = 0x0011 {
        BASE_VERSION: 0, 8;
        CLASS_VERSION: 8, 8;
        NODE_TYPE: 16, 8;
        NUM_PORTS: 24, 8;
        SYSTEM_IMAGE_GUID: 32, 64;
        NODE_GUID: 96, 64;
        PORT_GUID: 160, 64;
        PARTITION_CAP: 224, 16;
        DEVICE_ID: 240, 16;
        LOCAL_PORT_NUM: 288, 8;
        VENDOR_ID: 296, 24;
    }

    /// A switch's capacities and settings.
    switch_info = 0x0012 {
        LINEAR_FDB_CAP: 0, 16;
        MULTICAST_FDB_CAP: 32, 16;
        LINEAR_FDB_TOP: 48, 16;
        LIFE_TIME_VALUE: 88, 5;
        PORT_STATE_CHANGE: 93, 1;
    }

    /// Eight of a port's GUIDs.
    guid_info = 0x0014 {}

    /// A port's addresses, capacities and state.
    port_info = 0x0015 {
        M_KEY: 0, 64;
        GID_PREFIX: 64, 64;
        LID: 128, 16;
        MASTER_SM_LID: 144, 16;
        CAPABILITY_MASK: 160, 32;
        M_KEY_LEASE_PERIOD: 208, 16;
        LOCAL_PORT_NUM: 224, 8;
        LINK_WIDTH_ENABLED: 232, 8;
        LINK_WIDTH_SUPPORTED: 240, 8;
        LINK_WIDTH_ACTIVE: 248, 8;
        LINK_SPEED_SUPPORTED: 256, 4;
        PORT_STATE: 260, 4;
        PORT_PHYSICAL_STATE: 264, 4;
        LINK_DOWN_DEFAULT_STATE: 268, 4;
        M_KEY_PROTECT_BITS: 272, 2;
        LMC: 277, 3;
        LINK_SPEED_ACTIVE: 280, 4;
        LINK_SPEED_ENABLED: 284, 4;
        NEIGHBOR_MTU: 288, 4;
        MASTER_SM_SL: 292, 4;
        VL_CAP: 296, 4;
        VL_HIGH_LIMIT: 304, 8;
        VL_ARBITRATION_HIGH_CAP: 312, 8;
        VL_ARBITRATION_LOW_CAP: 320, 8;
        INIT_TYPE_REPLY: 328, 4;
        MTU_CAP: 332, 4;
        VL_STALL_COUNT: 336, 3;
        HOQ_LIFE: 339, 5;
        OPERATIONAL_VLS: 344, 4;
        M_KEY_VIOLATIONS: 352, 16;
        P_KEY_VIOLATIONS: 368, 16;
        Q_KEY_VIOLATIONS: 384, 16;
        GUID_CAP: 400, 8;
        CLIENT_REREGISTER: 408, 1;
        SUBNET_TIMEOUT: 411, 5;
        RESP_TIME_VALUE: 419, 5;
        LOCAL_PHY_ERRORS: 424, 4;
        OVERRUN_ERRORS: 428, 4;
        LINK_SPEED_EXT_ACTIVE: 496, 4;
        LINK_SPEED_EXT_SUPPORTED: 500, 4;
        LINK_SPEED_EXT_ENABLED: 507, 5;
    }

    /// 32 of a port's partition keys.
    pkey_table = 0x0016 {}

    /// The virtual lane of each service level, four bits each.
    sl_to_vl_table = 0x0017 {}

    /// 32 pairs of a virtual lane and its weight.
    vl_arbitration_table = 0x0018 {}

    /// The output ports of 64 unicast LIDs.
    linear_forwarding_table = 0x0019 {}

    /// For each of 32 multicast LIDs, a mask of 16 output ports.
    multicast_forwarding_table = 0x001b {}

    /// A subnet manager's state, which only the manager itself can give.
    sm_info = 0x0020 {}

    /// Mellanox's addition to PortInfo, whose speed masks have one bit, for FDR10.
    mellanox_port_info = 0xff90 {}

    /// Performance management: a port's error counters, and 32-bit traffic counters.
    port_counters = 0x0012 {
        PORT_SELECT: 8, 8;
        COUNTER_SELECT: 16, 16;
        LINK_DOWNED_COUNTER: 56, 8;
        PORT_RCV_ERRORS: 64, 16;
        PORT_RCV_SWITCH_RELAY_ERRORS: 96, 16;
        PORT_XMIT_DISCARDS: 112, 16;
        VL15_DROPPED: 176, 16;
        PORT_XMIT_DATA: 192, 32;
        PORT_RCV_DATA: 224, 32;
        PORT_XMIT_PKTS: 256, 32;
        PORT_RCV_PKTS: 288, 32;
    }

    /// Performance management: 64-bit traffic counters, selected as in [`port_counters`].
    port_counters_extended = 0x001d {
        PORT_XMIT_DATA: 64, 64;
        PORT_RCV_DATA: 128, 64;
        PORT_XMIT_PKTS: 192, 64;
        PORT_RCV_PKTS: 256, 64;
        PORT_UNICAST_XMIT_PKTS: 320, 64;
        PORT_UNICAST_RCV_PKTS: 384, 64;
        PORT_MULTICAST_XMIT_PKTS: 448, 64;
        PORT_MULTICAST_RCV_PKTS: 512, 64;
    }
}

/// Bits of [`port_info::CAPABILITY_MASK`].
pub mod capability {
    /// A subnet manager runs here.
    pub const IS_SM: u32 = 1 << 1;
    /// The port sends traps.
    pub const TRAPS: u32 = 1 << 3;
    /// It has a table from service levels to virtual lanes.
    pub const SL_MAPPING: u32 = 1 << 6;
    /// The node has a system image GUID.
    pub const SYSTEM_IMAGE_GUID: u32 = 1 << 11;
    /// The extended speed fields count.
    pub const EXTENDED_SPEEDS: u32 = 1 << 14;
    /// A connection manager runs here.
    pub const CONNECTION_MANAGER: u32 = 1 << 16;
    /// It sends a trap when this mask changes.
    pub const MASK_NOTICE: u32 = 1 << 22;
    /// It tells its clients when the manager asks them to register again.
    pub const CLIENT_REREGISTRATION: u32 = 1 << 25;
    /// It sends a trap when the node's description changes.
    pub const OTHER_CHANGES_NOTICE: u32 = 1 << 26;
    /// The bits that the host sets, for the services that it runs: a subnet manager or a disabled
    /// one, connection management, SNMP, device management, vendor classes and boot management.
    pub const HOST_SERVICES: u32 =
        IS_SM | 1 << 10 | CONNECTION_MANAGER | 1 << 17 | 1 << 19 | 1 << 20 | 1 << 23;
}
