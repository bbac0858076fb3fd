//! Commands and registers of the port.

layouts! {
    /// An Ethernet address.
    MacAddressLayout("mlx5_ifc_mac_address_layout_bits", 0x40) {
        mac_addr_47_32: u16 = 0x10 + 16,
        mac_addr_31_0: u32 = 0x20 + 32,
    }

    /// The function's own share of an Ethernet port.
    NicVportContext("mlx5_ifc_nic_vport_context_bits", 0x800) {
        min_wqe_inline_mode: u8 = 0x5 + 3,
        disable_mc_local_lb: bool = 0x1d + 1,
        disable_uc_local_lb: bool = 0x1e + 1,
        roce_en: bool = 0x1f + 1,
        arm_change_event: bool = 0x20 + 1,
        event_on_mtu: bool = 0x3b + 1,
        event_on_promisc_change: bool = 0x3c + 1,
        event_on_vlan_change: bool = 0x3d + 1,
        event_on_mc_address_change: bool = 0x3e + 1,
        event_on_uc_address_change: bool = 0x3f + 1,
        vhca_id_type: bool = 0x40 + 1,
        affiliation_criteria: u8 = 0x4c + 4,
        affiliated_vhca_id: u16 = 0x50 + 16,
        sd_group: u8 = 0x101 + 3,
        sd_group_size: u8 = 0x108 + 8,
        mtu: u16 = 0x130 + 16,
        system_image_guid: u64 = 0x140 + 64,
        port_guid: u64 = 0x180 + 64,
        node_guid: u64 = 0x1c0 + 64,
        qkey_violation_counter: u16 = 0x340 + 16,
        promisc_uc: bool = 0x780 + 1,
        promisc_mc: bool = 0x781 + 1,
        promisc_all: bool = 0x782 + 1,
        allowed_list_type: u8 = 0x785 + 3,
        allowed_list_size: u16 = 0x790 + 16,
        permanent_address: MacAddressLayout = 0x7a0 + 64,
    }

    /// Which fields `MODIFY_NIC_VPORT_CONTEXT` changes.
    ModifyNicVportFieldSelect("mlx5_ifc_modify_nic_vport_field_select_bits", 0x20) {
        affiliation: bool = 0x12 + 1,
        disable_uc_local_lb: bool = 0x14 + 1,
        disable_mc_local_lb: bool = 0x15 + 1,
        node_guid: bool = 0x16 + 1,
        port_guid: bool = 0x17 + 1,
        min_inline: bool = 0x18 + 1,
        mtu: bool = 0x19 + 1,
        change_event: bool = 0x1a + 1,
        promisc: bool = 0x1b + 1,
        permanent_address: bool = 0x1c + 1,
        addresses_list: bool = 0x1d + 1,
        roce_en: bool = 0x1e + 1,
    }

    /// The input of `QUERY_NIC_VPORT_CONTEXT`.
    QueryNicVportContextIn("mlx5_ifc_query_nic_vport_context_in_bits", 0x80) {
        opcode: u16 = 0x0 + 16,
        op_mod: u16 = 0x30 + 16,
        other_vport: bool = 0x40 + 1,
        vport_number: u16 = 0x50 + 16,
        allowed_list_type: u8 = 0x65 + 3,
    }

    /// The output of `QUERY_NIC_VPORT_CONTEXT`.
    QueryNicVportContextOut("mlx5_ifc_query_nic_vport_context_out_bits", 0x880) {
        status: u8 = 0x0 + 8,
        syndrome: u32 = 0x20 + 32,
        nic_vport_context: NicVportContext = 0x80 + 2048,
    }

    /// The input of `QUERY_VPORT_STATE`.
    QueryVportStateIn("mlx5_ifc_query_vport_state_in_bits", 0x80) {
        opcode: u16 = 0x0 + 16,
        op_mod: u16 = 0x30 + 16,
        other_vport: bool = 0x40 + 1,
        vport_number: u16 = 0x50 + 16,
    }

    /// The output of `QUERY_VPORT_STATE`.
    QueryVportStateOut("mlx5_ifc_query_vport_state_out_bits", 0x80) {
        status: u8 = 0x0 + 8,
        syndrome: u32 = 0x20 + 32,
        max_tx_speed: u16 = 0x60 + 16,
        admin_state: u8 = 0x78 + 4,
        state: u8 = 0x7c + 4,
    }

    /// The input of `MODIFY_NIC_VPORT_CONTEXT`.
    ModifyNicVportContextIn("mlx5_ifc_modify_nic_vport_context_in_bits", 0x1000) {
        opcode: u16 = 0x0 + 16,
        op_mod: u16 = 0x30 + 16,
        other_vport: bool = 0x40 + 1,
        vport_number: u16 = 0x50 + 16,
        field_select: ModifyNicVportFieldSelect = 0x60 + 32,
        nic_vport_context: NicVportContext = 0x800 + 2048,
    }

    /// An entry of the RoCE address table.
    RoceAddrLayout("mlx5_ifc_roce_addr_layout_bits", 0x100) {
        source_l3_address: [u8; 16] = 0x0 + 128,
        vlan_valid: bool = 0x83 + 1,
        vlan_id: u16 = 0x84 + 12,
        source_mac_47_32: u16 = 0x90 + 16,
        source_mac_31_0: u32 = 0xa0 + 32,
        roce_l3_type: u8 = 0xd4 + 4,
        roce_version: u8 = 0xd8 + 8,
    }

    /// The input of `SET_ROCE_ADDRESS`.
    SetRoceAddressIn("mlx5_ifc_set_roce_address_in_bits", 0x180) {
        opcode: u16 = 0x0 + 16,
        op_mod: u16 = 0x30 + 16,
        roce_address_index: u16 = 0x40 + 16,
        vhca_port_num: u8 = 0x5c + 4,
        roce_address: RoceAddrLayout = 0x80 + 256,
    }

    /// The `PAOS` register.
    PaosReg("mlx5_ifc_paos_reg_bits", 0x80) {
        swid: u8 = 0x0 + 8,
        local_port: u8 = 0x8 + 8,
        admin_status: u8 = 0x14 + 4,
        oper_status: u8 = 0x1c + 4,
        ase: bool = 0x20 + 1,
        ee: bool = 0x21 + 1,
        e: u8 = 0x3e + 2,
    }

    /// The `PMTU` register.
    PmtuReg("mlx5_ifc_pmtu_reg_bits", 0x80) {
        local_port: u8 = 0x8 + 8,
        max_mtu: u16 = 0x20 + 16,
        admin_mtu: u16 = 0x40 + 16,
        oper_mtu: u16 = 0x60 + 16,
    }

    /// The `PTYS` register.
    PtysReg("mlx5_ifc_ptys_reg_bits", 0x200) {
        an_disable_admin: bool = 0x1 + 1,
        an_disable_cap: bool = 0x2 + 1,
        local_port: u8 = 0x8 + 8,
        plane_ind: u8 = 0x18 + 4,
        proto_mask: u8 = 0x1d + 3,
        an_status: u8 = 0x20 + 4,
        data_rate_oper: u16 = 0x30 + 16,
        ext_eth_proto_capability: u32 = 0x40 + 32,
        eth_proto_capability: u32 = 0x60 + 32,
        ib_link_width_capability: u16 = 0x80 + 16,
        ib_proto_capability: u16 = 0x90 + 16,
        ext_eth_proto_admin: u32 = 0xa0 + 32,
        eth_proto_admin: u32 = 0xc0 + 32,
        ib_link_width_admin: u16 = 0xe0 + 16,
        ib_proto_admin: u16 = 0xf0 + 16,
        ext_eth_proto_oper: u32 = 0x100 + 32,
        eth_proto_oper: u32 = 0x120 + 32,
        ib_link_width_oper: u16 = 0x140 + 16,
        ib_proto_oper: u16 = 0x150 + 16,
        lane_rate_oper: u32 = 0x168 + 20,
        connector_type: u8 = 0x17c + 4,
        eth_proto_lp_advertise: u32 = 0x180 + 32,
    }

    /// The `HOST_ENDIANNESS` register.
    RegisterHostEndianness("mlx5_ifc_register_host_endianness_bits", 0x80) {
        he: bool = 0x0 + 1,
    }

    /// The input of `QUERY_HCA_VPORT_PKEY`. The output is a header and a list of [`PkeyEntry`].
    QueryHcaVportPkeyIn("mlx5_ifc_query_hca_vport_pkey_in_bits", 0x80) {
        opcode: u16 = 0x0 + 16,
        pkey_index: u16 = 0x70 + 16,
    }

    /// One partition key.
    PkeyEntry("mlx5_ifc_pkey_bits", 0x20) {
        pkey: u16 = 0x10 + 16,
    }

    /// The input of `QUERY_ROCE_ADDRESS`.
    QueryRoceAddressIn("mlx5_ifc_query_roce_address_in_bits", 0x80) {
        opcode: u16 = 0x0 + 16,
        op_mod: u16 = 0x30 + 16,
        roce_address_index: u16 = 0x40 + 16,
        vhca_port_num: u8 = 0x5c + 4,
    }

    /// The output of `QUERY_ROCE_ADDRESS`.
    QueryRoceAddressOut("mlx5_ifc_query_roce_address_out_bits", 0x180) {
        status: u8 = 0x0 + 8,
        syndrome: u32 = 0x20 + 32,
        roce_address: RoceAddrLayout = 0x80 + 256,
    }
}
