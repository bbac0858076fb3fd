//! Ethernet queues, steering and statistics.
//!
//! These structures declare only the fields that hcakit uses, so a model refuses all others.

use super::{MacAddressLayout, Wq};

layouts! {
    /// The Ethernet capabilities.
    PerProtocolNetworkingOffloadCaps("mlx5_ifc_per_protocol_networking_offload_caps_bits", 0x800) {
        csum_cap: bool = 0x0 + 1,
        vlan_cap: bool = 0x1 + 1,
        wqe_vlan_insert: bool = 0x7 + 1,
        self_lb_en_modifiable: bool = 0x8 + 1,
        max_lso_cap: u8 = 0xb + 5,
        wqe_inline_mode: u8 = 0x12 + 2,
        rss_ind_tbl_cap: u8 = 0x14 + 4,
        cqe_checksum_full: bool = 0x23 + 1,
    }

    /// Which fields a flow table can match.
    FlowTableFieldsSupported("mlx5_ifc_flow_table_fields_supported_bits", 0x80) {
        outer_dmac: bool = 0x0 + 1,
        outer_smac: bool = 0x1 + 1,
        outer_ether_type: bool = 0x2 + 1,
        outer_ip_version: bool = 0x3 + 1,
        outer_first_prio: bool = 0x4 + 1,
        outer_first_cfi: bool = 0x5 + 1,
        outer_first_vid: bool = 0x6 + 1,
        outer_ipv4_ttl: bool = 0x7 + 1,
        outer_sip: bool = 0xc + 1,
        outer_dip: bool = 0xd + 1,
        outer_frag: bool = 0xe + 1,
        outer_ip_protocol: bool = 0xf + 1,
        outer_ip_ecn: bool = 0x10 + 1,
        outer_ip_dscp: bool = 0x11 + 1,
        outer_udp_sport: bool = 0x12 + 1,
        outer_udp_dport: bool = 0x13 + 1,
        outer_tcp_sport: bool = 0x14 + 1,
        outer_tcp_dport: bool = 0x15 + 1,
        outer_tcp_flags: bool = 0x16 + 1,
    }

    /// What one type of flow table can do.
    FlowTablePropLayout("mlx5_ifc_flow_table_prop_layout_bits", 0x200) {
        ft_support: bool = 0x0 + 1,
        flow_modify_en: bool = 0x3 + 1,
        modify_root: bool = 0x4 + 1,
        identified_miss_table_mode: bool = 0x5 + 1,
        flow_table_modify: bool = 0x6 + 1,
        reset_root_to_default: bool = 0x9 + 1,
        log_max_ft_size: u8 = 0x22 + 6,
        max_ft_level: u8 = 0x38 + 8,
        log_max_ft_num: u8 = 0x78 + 8,
        log_max_destination: u8 = 0x98 + 8,
        log_max_flow: u8 = 0xb8 + 8,
        ft_field_support: FlowTableFieldsSupported = 0x100 + 128,
        ft_field_bitmask_support: FlowTableFieldsSupported = 0x180 + 128,
    }

    /// The steering capabilities.
    FlowTableNicCap("mlx5_ifc_flow_table_nic_cap_bits", 0x8000) {
        nic_rx_multi_path_tirs: bool = 0x0 + 1,
        nic_rx_multi_path_tirs_fts: bool = 0x1 + 1,
        flow_table_properties_nic_receive: FlowTablePropLayout = 0x200 + 512,
    }

    /// The input of `ALLOC_TRANSPORT_DOMAIN`.
    AllocTransportDomainIn("mlx5_ifc_alloc_transport_domain_in_bits", 0x80) {
        opcode: u16 = 0x0 + 16,
    }

    /// The output of `ALLOC_TRANSPORT_DOMAIN`.
    AllocTransportDomainOut("mlx5_ifc_alloc_transport_domain_out_bits", 0x80) {
        transport_domain: u32 = 0x48 + 24,
    }

    /// The input of `DEALLOC_TRANSPORT_DOMAIN`.
    DeallocTransportDomainIn("mlx5_ifc_dealloc_transport_domain_in_bits", 0x80) {
        opcode: u16 = 0x0 + 16,
        transport_domain: u32 = 0x48 + 24,
    }

    /// A transport interface send: what send queues transmit through.
    Tisc("mlx5_ifc_tisc_bits", 0x500) {
        prio: u8 = 0xc + 4,
        transport_domain: u32 = 0x128 + 24,
    }

    /// The input of `CREATE_TIS`.
    CreateTisIn("mlx5_ifc_create_tis_in_bits", 0x600) {
        opcode: u16 = 0x0 + 16,
        ctx: Tisc = 0x100 + 1280,
    }

    /// The output of `CREATE_TIS`.
    CreateTisOut("mlx5_ifc_create_tis_out_bits", 0x80) {
        tisn: u32 = 0x48 + 24,
    }

    /// The input of `DESTROY_TIS`.
    DestroyTisIn("mlx5_ifc_destroy_tis_in_bits", 0x80) {
        opcode: u16 = 0x0 + 16,
        tisn: u32 = 0x48 + 24,
    }

    /// What is hashed. The protocol types are set for IPv6 and for UDP.
    RxHashFieldSelect("mlx5_ifc_rx_hash_field_select_bits", 0x20) {
        l3_prot_type: bool = 0x0 + 1,
        l4_prot_type: bool = 0x1 + 1,
        selected_fields: u32 = 0x2 + 30,
    }

    /// A transport interface receive: where steering ends, and a receive queue is chosen.
    Tirc("mlx5_ifc_tirc_bits", 0x780) {
        disp_type: u8 = 0x20 + 4,
        inline_rqn: u32 = 0xe8 + 24,
        rx_hash_symmetric: bool = 0x100 + 1,
        indirect_table: u32 = 0x108 + 24,
        rx_hash_fn: u8 = 0x120 + 4,
        self_lb_block: u8 = 0x126 + 2,
        transport_domain: u32 = 0x128 + 24,
        rx_hash_toeplitz_key: [u8; 40] = 0x140 + 320,
        rx_hash_field_selector_outer: RxHashFieldSelect = 0x280 + 32,
    }

    /// Which fields `MODIFY_TIR` changes.
    ModifyTirBitmask("mlx5_ifc_modify_tir_bitmask_bits", 0x40) {
        self_lb_en: bool = 0x3b + 1,
        hash: bool = 0x3d + 1,
    }

    /// The input of `CREATE_TIR`.
    CreateTirIn("mlx5_ifc_create_tir_in_bits", 0x880) {
        opcode: u16 = 0x0 + 16,
        ctx: Tirc = 0x100 + 1920,
    }

    /// The output of `CREATE_TIR`.
    CreateTirOut("mlx5_ifc_create_tir_out_bits", 0x80) {
        tirn: u32 = 0x48 + 24,
    }

    /// The input of `MODIFY_TIR`.
    ModifyTirIn("mlx5_ifc_modify_tir_in_bits", 0x880) {
        opcode: u16 = 0x0 + 16,
        tirn: u32 = 0x48 + 24,
        bitmask: ModifyTirBitmask = 0x80 + 64,
        ctx: Tirc = 0x100 + 1920,
    }

    /// The input of `DESTROY_TIR`.
    DestroyTirIn("mlx5_ifc_destroy_tir_in_bits", 0x80) {
        opcode: u16 = 0x0 + 16,
        tirn: u32 = 0x48 + 24,
    }

    /// A table of receive queues. Their 32-bit numbers follow it.
    Rqtc("mlx5_ifc_rqtc_bits", 0x780) {
        rqt_max_size: u16 = 0xb0 + 16,
        rqt_actual_size: u16 = 0xd0 + 16,
    }

    /// Which fields `MODIFY_RQT` changes.
    RqtBitmask("mlx5_ifc_rqt_bitmask_bits", 0x40) {
        rqn_list: bool = 0x3f + 1,
    }

    /// The input of `CREATE_RQT`.
    CreateRqtIn("mlx5_ifc_create_rqt_in_bits", 0x880) {
        opcode: u16 = 0x0 + 16,
        rqt_context: Rqtc = 0x100 + 1920,
    }

    /// The output of `CREATE_RQT`.
    CreateRqtOut("mlx5_ifc_create_rqt_out_bits", 0x80) {
        rqtn: u32 = 0x48 + 24,
    }

    /// The input of `MODIFY_RQT`.
    ModifyRqtIn("mlx5_ifc_modify_rqt_in_bits", 0x880) {
        opcode: u16 = 0x0 + 16,
        rqtn: u32 = 0x48 + 24,
        bitmask: RqtBitmask = 0x80 + 64,
        ctx: Rqtc = 0x100 + 1920,
    }

    /// The input of `DESTROY_RQT`.
    DestroyRqtIn("mlx5_ifc_destroy_rqt_in_bits", 0x80) {
        opcode: u16 = 0x0 + 16,
        rqtn: u32 = 0x48 + 24,
    }

    /// A receive queue. `vsd` leaves VLAN tags in frames.
    Rqc("mlx5_ifc_rqc_bits", 0x780) {
        vsd: bool = 0x3 + 1,
        state: u8 = 0x8 + 4,
        flush_in_error_en: bool = 0xd + 1,
        ts_format: u8 = 0x1a + 2,
        user_index: u32 = 0x28 + 24,
        cqn: u32 = 0x48 + 24,
        counter_set_id: u8 = 0x60 + 8,
        wq: Wq = 0x180 + 1536,
    }

    /// The input of `CREATE_RQ`.
    CreateRqIn("mlx5_ifc_create_rq_in_bits", 0x880) {
        opcode: u16 = 0x0 + 16,
        ctx: Rqc = 0x100 + 1920,
    }

    /// The output of `CREATE_RQ`.
    CreateRqOut("mlx5_ifc_create_rq_out_bits", 0x80) {
        rqn: u32 = 0x48 + 24,
    }

    /// The input of `MODIFY_RQ`.
    ModifyRqIn("mlx5_ifc_modify_rq_in_bits", 0x880) {
        opcode: u16 = 0x0 + 16,
        rq_state: u8 = 0x40 + 4,
        rqn: u32 = 0x48 + 24,
        modify_bitmask: u64 = 0x80 + 64,
        ctx: Rqc = 0x100 + 1920,
    }

    /// The input of `QUERY_RQ`.
    QueryRqIn("mlx5_ifc_query_rq_in_bits", 0x80) {
        opcode: u16 = 0x0 + 16,
        rqn: u32 = 0x48 + 24,
    }

    /// The output of `QUERY_RQ`.
    QueryRqOut("mlx5_ifc_query_rq_out_bits", 0x880) {
        rq_context: Rqc = 0x100 + 1920,
    }

    /// The input of `DESTROY_RQ`.
    DestroyRqIn("mlx5_ifc_destroy_rq_in_bits", 0x80) {
        opcode: u16 = 0x0 + 16,
        rqn: u32 = 0x48 + 24,
    }

    /// A send queue.
    Sqc("mlx5_ifc_sqc_bits", 0x780) {
        fre: bool = 0x2 + 1,
        flush_in_error_en: bool = 0x3 + 1,
        min_wqe_inline_mode: u8 = 0x5 + 3,
        state: u8 = 0x8 + 4,
        ts_format: u8 = 0x1a + 2,
        user_index: u32 = 0x28 + 24,
        cqn: u32 = 0x48 + 24,
        tis_lst_sz: u16 = 0x100 + 16,
        tis_num_0: u32 = 0x168 + 24,
        wq: Wq = 0x180 + 1536,
    }

    /// The input of `CREATE_SQ`.
    CreateSqIn("mlx5_ifc_create_sq_in_bits", 0x880) {
        opcode: u16 = 0x0 + 16,
        ctx: Sqc = 0x100 + 1920,
    }

    /// The output of `CREATE_SQ`.
    CreateSqOut("mlx5_ifc_create_sq_out_bits", 0x80) {
        sqn: u32 = 0x48 + 24,
    }

    /// The input of `MODIFY_SQ`.
    ModifySqIn("mlx5_ifc_modify_sq_in_bits", 0x880) {
        opcode: u16 = 0x0 + 16,
        sq_state: u8 = 0x40 + 4,
        sqn: u32 = 0x48 + 24,
        ctx: Sqc = 0x100 + 1920,
    }

    /// The input of `QUERY_SQ`.
    QuerySqIn("mlx5_ifc_query_sq_in_bits", 0x80) {
        opcode: u16 = 0x0 + 16,
        sqn: u32 = 0x48 + 24,
    }

    /// The output of `QUERY_SQ`.
    QuerySqOut("mlx5_ifc_query_sq_out_bits", 0x880) {
        sq_context: Sqc = 0x100 + 1920,
    }

    /// The input of `DESTROY_SQ`.
    DestroySqIn("mlx5_ifc_destroy_sq_in_bits", 0x80) {
        opcode: u16 = 0x0 + 16,
        sqn: u32 = 0x48 + 24,
    }

    /// The second segment of an Ethernet send WQE. Headers that are inline start in its last two bytes.
    EthSeg("mlx5_wqe_eth_seg", 0x80) {
        l4_checksum: bool = 0x20 + 1 in "cs_flags",
        l3_checksum: bool = 0x21 + 1 in "cs_flags",
        mss: u16 = 0x30 + 16,
        insert_vlan: bool = 0x60 + 1 in "inline_hdr",
        inline_size: u16 = 0x66 + 10 in "inline_hdr",
        /// It is the tag to insert, or the first bytes of the frame.
        start: [u8; 2] = 0x70 + 16 in "inline_hdr",
    }

    /// A flow table.
    FlowTableContext("mlx5_ifc_flow_table_context_bits", 0x140) {
        table_miss_action: u8 = 0x4 + 4,
        level: u8 = 0x8 + 8,
        log_size: u8 = 0x18 + 8,
        table_miss_id: u32 = 0x28 + 24,
    }

    /// The input of `CREATE_FLOW_TABLE`.
    CreateFlowTableIn("mlx5_ifc_create_flow_table_in_bits", 0x200) {
        opcode: u16 = 0x0 + 16,
        table_type: u8 = 0x80 + 8,
        flow_table_context: FlowTableContext = 0xc0 + 320,
    }

    /// The output of `CREATE_FLOW_TABLE`.
    CreateFlowTableOut("mlx5_ifc_create_flow_table_out_bits", 0x80) {
        table_id: u32 = 0x48 + 24,
    }

    /// The input of `MODIFY_FLOW_TABLE`.
    ModifyFlowTableIn("mlx5_ifc_modify_flow_table_in_bits", 0x200) {
        opcode: u16 = 0x0 + 16,
        modify_field_select: u16 = 0x70 + 16,
        table_type: u8 = 0x80 + 8,
        table_id: u32 = 0xa8 + 24,
        flow_table_context: FlowTableContext = 0xc0 + 320,
    }

    /// The input of `DESTROY_FLOW_TABLE`.
    DestroyFlowTableIn("mlx5_ifc_destroy_flow_table_in_bits", 0x200) {
        opcode: u16 = 0x0 + 16,
        table_type: u8 = 0x80 + 8,
        table_id: u32 = 0xa8 + 24,
    }

    /// The input of `SET_FLOW_TABLE_ROOT`.
    SetFlowTableRootIn("mlx5_ifc_set_flow_table_root_in_bits", 0x200) {
        opcode: u16 = 0x0 + 16,
        op_mod: u16 = 0x30 + 16,
        table_type: u8 = 0x80 + 8,
        table_id: u32 = 0xa8 + 24,
    }

    /// The headers that a flow entry matches. An IPv4 address takes the last four bytes.
    FteMatchSetLyr24("mlx5_ifc_fte_match_set_lyr_2_4_bits", 0x200) {
        smac_47_16: u32 = 0x0 + 32,
        smac_15_0: u16 = 0x20 + 16,
        ethertype: u16 = 0x30 + 16,
        dmac_47_16: u32 = 0x40 + 32,
        dmac_15_0: u16 = 0x60 + 16,
        first_prio: u8 = 0x70 + 3,
        first_cfi: bool = 0x73 + 1,
        first_vid: u16 = 0x74 + 12,
        ip_protocol: u8 = 0x80 + 8,
        ip_dscp: u8 = 0x88 + 6,
        ip_ecn: u8 = 0x8e + 2,
        cvlan_tag: bool = 0x90 + 1,
        svlan_tag: bool = 0x91 + 1,
        frag: bool = 0x92 + 1,
        ip_version: u8 = 0x93 + 4,
        tcp_flags: u16 = 0x97 + 9,
        tcp_sport: u16 = 0xa0 + 16,
        tcp_dport: u16 = 0xb0 + 16,
        ttl_hoplimit: u8 = 0xd8 + 8,
        udp_sport: u16 = 0xe0 + 16,
        udp_dport: u16 = 0xf0 + 16,
        src_ipv4_src_ipv6: [u8; 16] = 0x100 + 128,
        dst_ipv4_dst_ipv6: [u8; 16] = 0x180 + 128,
    }

    /// A flow group's mask, or a flow entry's values.
    FteMatchParam("mlx5_ifc_fte_match_param_bits", 0x1000) {
        outer_headers: FteMatchSetLyr24 = 0x0 + 512,
    }

    /// The input of `CREATE_FLOW_GROUP`.
    CreateFlowGroupIn("mlx5_ifc_create_flow_group_in_bits", 0x2000) {
        opcode: u16 = 0x0 + 16,
        table_type: u8 = 0x80 + 8,
        table_id: u32 = 0xa8 + 24,
        start_flow_index: u32 = 0xe0 + 32,
        end_flow_index: u32 = 0x120 + 32,
        match_criteria_enable: u8 = 0x1f8 + 8,
        match_criteria: FteMatchParam = 0x200 + 4096,
    }

    /// The output of `CREATE_FLOW_GROUP`.
    CreateFlowGroupOut("mlx5_ifc_create_flow_group_out_bits", 0x80) {
        group_id: u32 = 0x48 + 24,
    }

    /// The input of `DESTROY_FLOW_GROUP`.
    DestroyFlowGroupIn("mlx5_ifc_destroy_flow_group_in_bits", 0x200) {
        opcode: u16 = 0x0 + 16,
        table_type: u8 = 0x80 + 8,
        table_id: u32 = 0xa8 + 24,
        group_id: u32 = 0xc0 + 32,
    }

    /// A flow entry. Its destinations follow it.
    FlowContext("mlx5_ifc_flow_context_bits", 0x1800) {
        group_id: u32 = 0x20 + 32,
        flow_tag: u32 = 0x48 + 24,
        action: u16 = 0x70 + 16,
        destination_list_size: u32 = 0x88 + 24,
        match_value: FteMatchParam = 0x200 + 4096,
    }

    /// The input of `SET_FLOW_TABLE_ENTRY`.
    SetFteIn("mlx5_ifc_set_fte_in_bits", 0x1a00) {
        opcode: u16 = 0x0 + 16,
        op_mod: u16 = 0x30 + 16,
        table_type: u8 = 0x80 + 8,
        table_id: u32 = 0xa8 + 24,
        modify_enable_mask: u8 = 0xd8 + 8,
        flow_index: u32 = 0x100 + 32,
        flow_context: FlowContext = 0x200 + 6144,
    }

    /// Where a flow entry sends a frame.
    DestFormatStruct("mlx5_ifc_dest_format_struct_bits", 0x40) {
        destination_type: u8 = 0x0 + 8,
        destination_id: u32 = 0x8 + 24,
    }

    /// The input of `DELETE_FLOW_TABLE_ENTRY`.
    DeleteFteIn("mlx5_ifc_delete_fte_in_bits", 0x200) {
        opcode: u16 = 0x0 + 16,
        table_type: u8 = 0x80 + 8,
        table_id: u32 = 0xa8 + 24,
        flow_index: u32 = 0x100 + 32,
    }

    /// The input of `SET_L2_TABLE_ENTRY`.
    SetL2TableEntryIn("mlx5_ifc_set_l2_table_entry_in_bits", 0x200) {
        opcode: u16 = 0x0 + 16,
        table_index: u32 = 0xa8 + 24,
        mac_address: MacAddressLayout = 0x100 + 64,
    }

    /// The input of `DELETE_L2_TABLE_ENTRY`.
    DeleteL2TableEntryIn("mlx5_ifc_delete_l2_table_entry_in_bits", 0x200) {
        opcode: u16 = 0x0 + 16,
        table_index: u32 = 0xa8 + 24,
    }

    /// The `PFCC` register: flow control.
    PfccReg("mlx5_ifc_pfcc_reg_bits", 0x100) {
        local_port: u8 = 0x8 + 8,
        prio_mask_tx: u8 = 0x28 + 8,
        prio_mask_rx: u8 = 0x38 + 8,
        pptx: bool = 0x40 + 1,
        pfctx: u8 = 0x48 + 8,
        pprx: bool = 0x60 + 1,
        pfcrx: u8 = 0x68 + 8,
        device_stall_minor_watermark: u16 = 0x80 + 16,
        device_stall_critical_watermark: u16 = 0x90 + 16,
    }

    /// The port's IEEE 802.3 counters.
    Eth8023CntrsGrpDataLayout("mlx5_ifc_eth_802_3_cntrs_grp_data_layout_bits", 0x7c0) {
        a_frames_transmitted_ok_high: u32 = 0x0 + 32,
        a_frames_transmitted_ok_low: u32 = 0x20 + 32,
        a_frames_received_ok_high: u32 = 0x40 + 32,
        a_frames_received_ok_low: u32 = 0x60 + 32,
        a_octets_transmitted_ok_high: u32 = 0x100 + 32,
        a_octets_transmitted_ok_low: u32 = 0x120 + 32,
        a_octets_received_ok_high: u32 = 0x140 + 32,
        a_octets_received_ok_low: u32 = 0x160 + 32,
        a_multicast_frames_xmitted_ok_high: u32 = 0x180 + 32,
        a_multicast_frames_xmitted_ok_low: u32 = 0x1a0 + 32,
        a_broadcast_frames_xmitted_ok_high: u32 = 0x1c0 + 32,
        a_broadcast_frames_xmitted_ok_low: u32 = 0x1e0 + 32,
        a_multicast_frames_received_ok_high: u32 = 0x200 + 32,
        a_multicast_frames_received_ok_low: u32 = 0x220 + 32,
        a_broadcast_frames_received_ok_high: u32 = 0x240 + 32,
        a_broadcast_frames_received_ok_low: u32 = 0x260 + 32,
        a_frame_too_long_errors_high: u32 = 0x300 + 32,
        a_frame_too_long_errors_low: u32 = 0x320 + 32,
    }

    /// The port's RFC 2863 counters.
    Eth2863CntrsGrpDataLayout("mlx5_ifc_eth_2863_cntrs_grp_data_layout_bits", 0x7c0) {
        if_in_octets_high: u32 = 0x0 + 32,
        if_in_octets_low: u32 = 0x20 + 32,
        if_in_ucast_pkts_high: u32 = 0x40 + 32,
        if_in_ucast_pkts_low: u32 = 0x60 + 32,
        if_in_errors_high: u32 = 0xc0 + 32,
        if_in_errors_low: u32 = 0xe0 + 32,
        if_out_octets_high: u32 = 0x140 + 32,
        if_out_octets_low: u32 = 0x160 + 32,
        if_out_ucast_pkts_high: u32 = 0x180 + 32,
        if_out_ucast_pkts_low: u32 = 0x1a0 + 32,
        if_out_discards_high: u32 = 0x1c0 + 32,
        if_out_discards_low: u32 = 0x1e0 + 32,
        if_in_multicast_pkts_high: u32 = 0x240 + 32,
        if_in_multicast_pkts_low: u32 = 0x260 + 32,
        if_in_broadcast_pkts_high: u32 = 0x280 + 32,
        if_in_broadcast_pkts_low: u32 = 0x2a0 + 32,
        if_out_multicast_pkts_high: u32 = 0x2c0 + 32,
        if_out_multicast_pkts_low: u32 = 0x2e0 + 32,
        if_out_broadcast_pkts_high: u32 = 0x300 + 32,
        if_out_broadcast_pkts_low: u32 = 0x320 + 32,
    }

    /// The port's RFC 2819 counters.
    Eth2819CntrsGrpDataLayout("mlx5_ifc_eth_2819_cntrs_grp_data_layout_bits", 0x7c0) {
        ether_stats_octets_high: u32 = 0x40 + 32,
        ether_stats_octets_low: u32 = 0x60 + 32,
        ether_stats_pkts_high: u32 = 0x80 + 32,
        ether_stats_pkts_low: u32 = 0xa0 + 32,
        ether_stats_broadcast_pkts_high: u32 = 0xc0 + 32,
        ether_stats_broadcast_pkts_low: u32 = 0xe0 + 32,
        ether_stats_multicast_pkts_high: u32 = 0x100 + 32,
        ether_stats_multicast_pkts_low: u32 = 0x120 + 32,
        ether_stats_oversize_pkts_high: u32 = 0x1c0 + 32,
        ether_stats_oversize_pkts_low: u32 = 0x1e0 + 32,
        ether_stats_pkts64octets_high: u32 = 0x2c0 + 32,
        ether_stats_pkts64octets_low: u32 = 0x2e0 + 32,
        ether_stats_pkts65to127octets_high: u32 = 0x300 + 32,
        ether_stats_pkts65to127octets_low: u32 = 0x320 + 32,
        ether_stats_pkts128to255octets_high: u32 = 0x340 + 32,
        ether_stats_pkts128to255octets_low: u32 = 0x360 + 32,
        ether_stats_pkts256to511octets_high: u32 = 0x380 + 32,
        ether_stats_pkts256to511octets_low: u32 = 0x3a0 + 32,
        ether_stats_pkts512to1023octets_high: u32 = 0x3c0 + 32,
        ether_stats_pkts512to1023octets_low: u32 = 0x3e0 + 32,
        ether_stats_pkts1024to1518octets_high: u32 = 0x400 + 32,
        ether_stats_pkts1024to1518octets_low: u32 = 0x420 + 32,
        ether_stats_pkts1519to2047octets_high: u32 = 0x440 + 32,
        ether_stats_pkts1519to2047octets_low: u32 = 0x460 + 32,
        ether_stats_pkts2048to4095octets_high: u32 = 0x480 + 32,
        ether_stats_pkts2048to4095octets_low: u32 = 0x4a0 + 32,
        ether_stats_pkts4096to8191octets_high: u32 = 0x4c0 + 32,
        ether_stats_pkts4096to8191octets_low: u32 = 0x4e0 + 32,
        ether_stats_pkts8192to10239octets_high: u32 = 0x500 + 32,
        ether_stats_pkts8192to10239octets_low: u32 = 0x520 + 32,
    }

    /// The counters of one priority.
    EthPerPrioGrpDataLayout("mlx5_ifc_eth_per_prio_grp_data_layout_bits", 0x7c0) {
        rx_octets_high: u32 = 0x0 + 32,
        rx_octets_low: u32 = 0x20 + 32,
        rx_frames_high: u32 = 0x100 + 32,
        rx_frames_low: u32 = 0x120 + 32,
        tx_octets_high: u32 = 0x140 + 32,
        tx_octets_low: u32 = 0x160 + 32,
        tx_frames_high: u32 = 0x240 + 32,
        tx_frames_low: u32 = 0x260 + 32,
    }

    /// The physical layer's counters.
    PhysLayerCntrs("mlx5_ifc_phys_layer_cntrs_bits", 0x7c0) {
        link_down_events: u32 = 0x600 + 32,
    }

    /// The `PPCNT` register: one group of the port's counters.
    PpcntReg("mlx5_ifc_ppcnt_reg_bits", 0x800) {
        local_port: u8 = 0x8 + 8,
        grp: u8 = 0x1a + 6,
        clr: bool = 0x20 + 1,
        prio_tc: u8 = 0x3b + 5,
        counter_set: [u8; 248] = 0x40 + 1984,
    }

    /// A count of packets and their bytes.
    TrafficCounter("mlx5_ifc_traffic_counter_bits", 0x80) {
        packets: u64 = 0x0 + 64,
        octets: u64 = 0x40 + 64,
    }

    /// The input of `QUERY_VPORT_COUNTER`.
    QueryVportCounterIn("mlx5_ifc_query_vport_counter_in_bits", 0x100) {
        opcode: u16 = 0x0 + 16,
        port_num: u8 = 0x4c + 4,
        clear: bool = 0xc0 + 1,
    }

    /// The output of `QUERY_VPORT_COUNTER`.
    QueryVportCounterOut("mlx5_ifc_query_vport_counter_out_bits", 0x1080) {
        received_ib_unicast: TrafficCounter = 0x180 + 128,
        transmitted_ib_unicast: TrafficCounter = 0x200 + 128,
        received_ib_multicast: TrafficCounter = 0x280 + 128,
        transmitted_ib_multicast: TrafficCounter = 0x300 + 128,
        received_eth_broadcast: TrafficCounter = 0x380 + 128,
        transmitted_eth_broadcast: TrafficCounter = 0x400 + 128,
        received_eth_unicast: TrafficCounter = 0x480 + 128,
        transmitted_eth_unicast: TrafficCounter = 0x500 + 128,
        received_eth_multicast: TrafficCounter = 0x580 + 128,
        transmitted_eth_multicast: TrafficCounter = 0x600 + 128,
    }
}
