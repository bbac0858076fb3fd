//! Commands for queue pairs and shared receive queues.

layouts! {
    /// A path to a peer.
    Ads("mlx5_ifc_ads_bits", 0x160) {
        fl: bool = 0x0 + 1,
        free_ar: bool = 0x1 + 1,
        pkey_index: u16 = 0x10 + 16,
        plane_index: u8 = 0x20 + 8,
        grh: bool = 0x28 + 1,
        mlid: u8 = 0x29 + 7,
        rlid: u16 = 0x30 + 16,
        ack_timeout: u8 = 0x40 + 5,
        src_addr_index: u8 = 0x48 + 8,
        stat_rate: u8 = 0x54 + 4,
        hop_limit: u8 = 0x58 + 8,
        tclass: u8 = 0x64 + 8,
        flow_label: u32 = 0x6c + 20,
        rgid_rip: [u8; 16] = 0x80 + 128,
        f_dscp: bool = 0x104 + 1,
        f_ecn: bool = 0x105 + 1,
        f_eth_prio: bool = 0x107 + 1,
        ecn: u8 = 0x108 + 2,
        dscp: u8 = 0x10a + 6,
        udp_sport: u16 = 0x110 + 16,
        dei_cfi: bool = 0x120 + 1,
        eth_prio: u8 = 0x121 + 3,
        sl: u8 = 0x124 + 4,
        vhca_port_num: u8 = 0x128 + 8,
        rmac_47_32: u16 = 0x130 + 16,
        rmac_31_0: u32 = 0x140 + 32,
    }

    /// A queue pair's context.
    Qpc("mlx5_ifc_qpc_bits", 0x740) {
        state: u8 = 0x0 + 4,
        lag_tx_port_affinity: u8 = 0x4 + 4,
        st: u8 = 0x8 + 8,
        isolate_vl_tc: bool = 0x12 + 1,
        pm_state: u8 = 0x13 + 2,
        req_e2e_credit_mode: u8 = 0x16 + 2,
        offload_type: u8 = 0x18 + 4,
        end_padding_mode: u8 = 0x1c + 2,
        wq_signature: bool = 0x20 + 1,
        block_lb_mc: bool = 0x21 + 1,
        atomic_like_write_en: bool = 0x22 + 1,
        latency_sensitive: bool = 0x23 + 1,
        drain_sigerr: bool = 0x25 + 1,
        dp_ordering_force: bool = 0x27 + 1,
        pd: u32 = 0x28 + 24,
        mtu: u8 = 0x40 + 3,
        log_msg_max: u8 = 0x43 + 5,
        log_rq_size: u8 = 0x49 + 4,
        log_rq_stride: u8 = 0x4d + 3,
        no_sq: bool = 0x50 + 1,
        log_sq_size: u8 = 0x51 + 4,
        retry_mode: u8 = 0x56 + 2,
        ts_format: u8 = 0x58 + 2,
        rlky: bool = 0x5b + 1,
        ulp_stateless_offload_mode: u8 = 0x5c + 4,
        counter_set_id: u8 = 0x60 + 8,
        uar_page: u32 = 0x68 + 24,
        user_index: u32 = 0x88 + 24,
        log_page_size: u8 = 0xa3 + 5,
        remote_qpn: u32 = 0xa8 + 24,
        primary_address_path: Ads = 0xc0 + 352,
        secondary_address_path: Ads = 0x220 + 352,
        log_ack_req_freq: u8 = 0x380 + 4,
        log_sra_max: u8 = 0x388 + 3,
        retry_count: u8 = 0x38d + 3,
        rnr_retry: u8 = 0x390 + 3,
        fre: bool = 0x394 + 1,
        cur_rnr_retry: u8 = 0x395 + 3,
        cur_retry_count: u8 = 0x398 + 3,
        packet_pacing_rate_limit_index: u16 = 0x3b0 + 16,
        next_send_psn: u32 = 0x3c8 + 24,
        log_num_dci_stream_channels: u8 = 0x3e3 + 5,
        cqn_snd: u32 = 0x3e8 + 24,
        log_num_dci_errored_streams: u8 = 0x403 + 5,
        deth_sqpn: u32 = 0x408 + 24,
        last_acked_psn: u32 = 0x448 + 24,
        ssn: u32 = 0x468 + 24,
        log_rra_max: u8 = 0x488 + 3,
        atomic_mode: u8 = 0x48c + 4,
        rre: bool = 0x490 + 1,
        rwe: bool = 0x491 + 1,
        rae: bool = 0x492 + 1,
        page_offset: u8 = 0x494 + 6,
        dp_ordering_1: bool = 0x49c + 1,
        cd_slave_receive: bool = 0x49d + 1,
        cd_slave_send: bool = 0x49e + 1,
        cd_master: bool = 0x49f + 1,
        min_rnr_nak: u8 = 0x4a3 + 5,
        next_rcv_psn: u32 = 0x4a8 + 24,
        xrcd: u32 = 0x4c8 + 24,
        cqn_rcv: u32 = 0x4e8 + 24,
        dbr_addr: u64 = 0x500 + 64,
        q_key: u32 = 0x540 + 32,
        rq_type: u8 = 0x565 + 3,
        srqn_rmpn_xrqn: u32 = 0x568 + 24,
        rmsn: u32 = 0x588 + 24,
        hw_sq_wqebb_counter: u16 = 0x5a0 + 16,
        sw_sq_wqebb_counter: u16 = 0x5b0 + 16,
        hw_rq_counter: u32 = 0x5c0 + 32,
        sw_rq_counter: u32 = 0x5e0 + 32,
        cgs: bool = 0x62f + 1,
        cs_req: u8 = 0x630 + 8,
        cs_res: u8 = 0x638 + 8,
        dc_access_key: u64 = 0x640 + 64,
        dbr_umem_valid: bool = 0x683 + 1,
    }

    /// The input of `CREATE_QP`.
    CreateQpIn("mlx5_ifc_create_qp_in_bits", 0x880) {
        opcode: u16 = 0x0 + 16,
        uid: u16 = 0x10 + 16,
        op_mod: u16 = 0x30 + 16,
        qpc_ext: bool = 0x40 + 1,
        input_qpn: u32 = 0x48 + 24,
        opt_param_mask: u32 = 0x80 + 32,
        ece: u32 = 0xa0 + 32,
        qpc: Qpc = 0xc0 + 1856,
        wq_umem_offset: u64 = 0x800 + 64,
        wq_umem_id: u32 = 0x840 + 32,
        wq_umem_valid: bool = 0x860 + 1,
    }

    /// The output of `CREATE_QP`.
    CreateQpOut("mlx5_ifc_create_qp_out_bits", 0x80) {
        status: u8 = 0x0 + 8,
        syndrome: u32 = 0x20 + 32,
        qpn: u32 = 0x48 + 24,
        ece: u32 = 0x60 + 32,
    }

    /// The input of `QUERY_QP`.
    QueryQpIn("mlx5_ifc_query_qp_in_bits", 0x80) {
        opcode: u16 = 0x0 + 16,
        op_mod: u16 = 0x30 + 16,
        qpc_ext: bool = 0x40 + 1,
        qpn: u32 = 0x48 + 24,
    }

    /// The output of `QUERY_QP`.
    QueryQpOut("mlx5_ifc_query_qp_out_bits", 0xe80) {
        status: u8 = 0x0 + 8,
        syndrome: u32 = 0x20 + 32,
        opt_param_mask: u32 = 0x80 + 32,
        ece: u32 = 0xa0 + 32,
        qpc: Qpc = 0xc0 + 1856,
        qp_pas_or_qpc_ext_and_pas: [u8; 192] = 0x880 + 1536,
    }

    /// The input of `RST2INIT_QP`, and of each other change of state that carries a context.
    Rst2initQpIn("mlx5_ifc_rst2init_qp_in_bits", 0x880) {
        opcode: u16 = 0x0 + 16,
        uid: u16 = 0x10 + 16,
        op_mod: u16 = 0x30 + 16,
        qpn: u32 = 0x48 + 24,
        opt_param_mask: u32 = 0x80 + 32,
        ece: u32 = 0xa0 + 32,
        qpc: Qpc = 0xc0 + 1856,
    }

    /// The input of `2ERR_QP` and `2RST_QP`.
    Qp2errIn("mlx5_ifc_qp_2err_in_bits", 0x80) {
        opcode: u16 = 0x0 + 16,
        uid: u16 = 0x10 + 16,
        op_mod: u16 = 0x30 + 16,
        qpn: u32 = 0x48 + 24,
    }

    /// The input of `DESTROY_QP`.
    DestroyQpIn("mlx5_ifc_destroy_qp_in_bits", 0x80) {
        opcode: u16 = 0x0 + 16,
        uid: u16 = 0x10 + 16,
        op_mod: u16 = 0x30 + 16,
        qpn: u32 = 0x48 + 24,
    }

    /// A work queue outside a queue pair.
    Wq("mlx5_ifc_wq_bits", 0x600) {
        wq_type: u8 = 0x0 + 4,
        wq_signature: bool = 0x4 + 1,
        end_padding_mode: u8 = 0x5 + 2,
        cd_slave: bool = 0x7 + 1,
        hds_skip_first_sge: bool = 0x20 + 1,
        log2_hds_buf_size: u8 = 0x21 + 3,
        page_offset: u8 = 0x2b + 5,
        lwm: u16 = 0x30 + 16,
        pd: u32 = 0x48 + 24,
        uar_page: u32 = 0x68 + 24,
        dbr_addr: u64 = 0x80 + 64,
        hw_counter: u32 = 0xc0 + 32,
        sw_counter: u32 = 0xe0 + 32,
        log_wq_stride: u8 = 0x10c + 4,
        log_wq_pg_sz: u8 = 0x113 + 5,
        log_wq_sz: u8 = 0x11b + 5,
        dbr_umem_valid: bool = 0x120 + 1,
        wq_umem_valid: bool = 0x121 + 1,
        log_hairpin_num_packets: u8 = 0x123 + 5,
        log_hairpin_data_sz: u8 = 0x12b + 5,
        log_wqe_num_of_strides: u8 = 0x134 + 4,
        two_byte_shift_en: bool = 0x138 + 1,
        log_wqe_stride_size: u8 = 0x13d + 3,
        dbr_umem_id: u32 = 0x140 + 32,
        wq_umem_id: u32 = 0x160 + 32,
        wq_umem_offset: u64 = 0x180 + 64,
        headers_mkey: u32 = 0x1c0 + 32,
        shampo_enable: bool = 0x1e0 + 1,
        shampo_mode: u8 = 0x1e2 + 2,
        log_reservation_size: u8 = 0x1e5 + 3,
        log_max_num_of_packets_per_reservation: u8 = 0x1ed + 3,
        log_headers_entry_size: u8 = 0x1f6 + 2,
        log_headers_buffer_entry_num: u8 = 0x1fc + 4,
    }

    /// A shared receive queue's context.
    Rmpc("mlx5_ifc_rmpc_bits", 0x780) {
        state: u8 = 0x8 + 4,
        basic_cyclic_rcv_wqe: bool = 0x20 + 1,
        wq: Wq = 0x180 + 1536,
    }

    /// Which fields `MODIFY_RMP` changes.
    RmpBitmask("mlx5_ifc_rmp_bitmask_bits", 0x40) {
        lwm: bool = 0x3f + 1,
    }

    /// The input of `CREATE_RMP`.
    CreateRmpIn("mlx5_ifc_create_rmp_in_bits", 0x880) {
        opcode: u16 = 0x0 + 16,
        uid: u16 = 0x10 + 16,
        op_mod: u16 = 0x30 + 16,
        ctx: Rmpc = 0x100 + 1920,
    }

    /// The output of `CREATE_RMP`.
    CreateRmpOut("mlx5_ifc_create_rmp_out_bits", 0x80) {
        status: u8 = 0x0 + 8,
        syndrome: u32 = 0x20 + 32,
        rmpn: u32 = 0x48 + 24,
    }

    /// The input of `QUERY_RMP`.
    QueryRmpIn("mlx5_ifc_query_rmp_in_bits", 0x80) {
        opcode: u16 = 0x0 + 16,
        op_mod: u16 = 0x30 + 16,
        rmpn: u32 = 0x48 + 24,
    }

    /// The output of `QUERY_RMP`.
    QueryRmpOut("mlx5_ifc_query_rmp_out_bits", 0x880) {
        status: u8 = 0x0 + 8,
        syndrome: u32 = 0x20 + 32,
        rmp_context: Rmpc = 0x100 + 1920,
    }

    /// The input of `MODIFY_RMP`.
    ModifyRmpIn("mlx5_ifc_modify_rmp_in_bits", 0x880) {
        opcode: u16 = 0x0 + 16,
        uid: u16 = 0x10 + 16,
        op_mod: u16 = 0x30 + 16,
        rmp_state: u8 = 0x40 + 4,
        rmpn: u32 = 0x48 + 24,
        bitmask: RmpBitmask = 0x80 + 64,
        ctx: Rmpc = 0x100 + 1920,
    }

    /// The input of `DESTROY_RMP`.
    DestroyRmpIn("mlx5_ifc_destroy_rmp_in_bits", 0x80) {
        opcode: u16 = 0x0 + 16,
        uid: u16 = 0x10 + 16,
        op_mod: u16 = 0x30 + 16,
        rmpn: u32 = 0x48 + 24,
    }

    /// The input of `ATTACH_TO_MCG`.
    AttachToMcgIn("mlx5_ifc_attach_to_mcg_in_bits", 0x100) {
        opcode: u16 = 0x0 + 16,
        uid: u16 = 0x10 + 16,
        op_mod: u16 = 0x30 + 16,
        qpn: u32 = 0x48 + 24,
        multicast_gid: [u8; 16] = 0x80 + 128,
    }
}
