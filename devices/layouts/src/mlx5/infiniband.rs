//! The InfiniBand port.

layouts! {
    /// The input of `MAD_IFC`.
    MadIfcIn("mlx5_ifc_mad_ifc_in_bits", 0x880) {
        opcode: u16 = 0x0 + 16,
        op_mod: u16 = 0x30 + 16,
        remote_lid: u16 = 0x40 + 16,
        plane_index: u8 = 0x50 + 8,
        port: u8 = 0x58 + 8,
        mad: [u8; 256] = 0x80 + 2048,
    }

    /// The output of `MAD_IFC`.
    MadIfcOut("mlx5_ifc_mad_ifc_out_bits", 0x880) {
        status: u8 = 0x0 + 8,
        syndrome: u32 = 0x20 + 32,
        response_mad_packet: [u8; 256] = 0x80 + 2048,
    }

    /// An InfiniBand virtual port: what its subnet manager has set, and its capabilities.
    HcaVportContext("mlx5_ifc_hca_vport_context_bits", 0x1000) {
        field_select: u32 = 0x0 + 32,
        sm_virt_aware: bool = 0x100 + 1,
        has_smi: bool = 0x101 + 1,
        has_raw: bool = 0x102 + 1,
        grh_required: bool = 0x103 + 1,
        num_port_plane: u8 = 0x108 + 8,
        port_physical_state: u8 = 0x110 + 4,
        vport_state_policy: u8 = 0x114 + 4,
        port_state: u8 = 0x118 + 4,
        vport_state: u8 = 0x11c + 4,
        system_image_guid: u64 = 0x140 + 64,
        port_guid: u64 = 0x180 + 64,
        node_guid: u64 = 0x1c0 + 64,
        cap_mask1: u32 = 0x200 + 32,
        cap_mask1_field_select: u32 = 0x220 + 32,
        cap_mask2: u32 = 0x240 + 32,
        cap_mask2_field_select: u32 = 0x260 + 32,
        lid: u16 = 0x300 + 16,
        init_type_reply: u8 = 0x314 + 4,
        lmc: u8 = 0x318 + 3,
        subnet_timeout: u8 = 0x31b + 5,
        sm_lid: u16 = 0x320 + 16,
        sm_sl: u8 = 0x330 + 4,
        qkey_violation_counter: u16 = 0x340 + 16,
        pkey_violation_counter: u16 = 0x350 + 16,
    }

    /// The input of `QUERY_HCA_VPORT_CONTEXT`.
    QueryHcaVportContextIn("mlx5_ifc_query_hca_vport_context_in_bits", 0x80) {
        opcode: u16 = 0x0 + 16,
        op_mod: u16 = 0x30 + 16,
        other_vport: bool = 0x40 + 1,
        port_num: u8 = 0x4c + 4,
        vport_number: u16 = 0x50 + 16,
    }

    /// The output of `QUERY_HCA_VPORT_CONTEXT`.
    QueryHcaVportContextOut("mlx5_ifc_query_hca_vport_context_out_bits", 0x1080) {
        status: u8 = 0x0 + 8,
        syndrome: u32 = 0x20 + 32,
        hca_vport_context: HcaVportContext = 0x80 + 4096,
    }

    /// The input of `MODIFY_HCA_VPORT_CONTEXT`.
    ModifyHcaVportContextIn("mlx5_ifc_modify_hca_vport_context_in_bits", 0x1080) {
        opcode: u16 = 0x0 + 16,
        op_mod: u16 = 0x30 + 16,
        other_vport: bool = 0x40 + 1,
        port_num: u8 = 0x4c + 4,
        vport_number: u16 = 0x50 + 16,
        hca_vport_context: HcaVportContext = 0x80 + 4096,
    }

    /// The input of `QUERY_HCA_VPORT_GID`.
    QueryHcaVportGidIn("mlx5_ifc_query_hca_vport_gid_in_bits", 0x80) {
        opcode: u16 = 0x0 + 16,
        op_mod: u16 = 0x30 + 16,
        other_vport: bool = 0x40 + 1,
        port_num: u8 = 0x4c + 4,
        vport_number: u16 = 0x50 + 16,
        gid_index: u16 = 0x70 + 16,
    }

    /// The output of `QUERY_HCA_VPORT_GID`, which the GIDs follow.
    QueryHcaVportGidOut("mlx5_ifc_query_hca_vport_gid_out_bits", 0x80) {
        status: u8 = 0x0 + 8,
        syndrome: u32 = 0x20 + 32,
        gids_num: u16 = 0x60 + 16,
    }

    /// The `PVLC` register: how many virtual lanes a port has.
    PvlcReg("mlx5_ifc_pvlc_reg_bits", 0x80) {
        local_port: u8 = 0x8 + 8,
        vl_hw_cap: u8 = 0x3c + 4,
        vl_admin: u8 = 0x5c + 4,
        vl_operational: u8 = 0x7c + 4,
    }

    /// The `PCAP` register, whose mask starts with that of the port's PortInfo.
    PcapReg("mlx5_ifc_pcap_reg_bits", 0xa0) {
        local_port: u8 = 0x8 + 8,
        port_capability_mask: [u8; 16] = 0x20 + 128,
    }
}
