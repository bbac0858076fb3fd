//! Commands for UARs, domains, keys, event and completion queues, and counters.

layouts! {
    /// An event queue's context.
    Eqc("mlx5_ifc_eqc_bits", 0x200) {
        status: u8 = 0x0 + 4,
        ec: bool = 0xd + 1,
        oi: bool = 0xe + 1,
        st: u8 = 0x14 + 4,
        page_offset: u8 = 0x54 + 6,
        log_eq_size: u8 = 0x63 + 5,
        uar_page: u32 = 0x68 + 24,
        intr: u16 = 0xb4 + 12,
        log_page_size: u8 = 0xc3 + 5,
        consumer_counter: u32 = 0x148 + 24,
        producer_counter: u32 = 0x168 + 24,
    }

    /// A completion queue's context.
    Cqc("mlx5_ifc_cqc_bits", 0x200) {
        status: u8 = 0x0 + 4,
        dbr_umem_valid: bool = 0x6 + 1,
        apu_cq: bool = 0x7 + 1,
        cqe_sz: u8 = 0x8 + 3,
        cc: bool = 0xb + 1,
        scqe_break_moderation_en: bool = 0xd + 1,
        oi: bool = 0xe + 1,
        cq_period_mode: u8 = 0xf + 2,
        cqe_comp_en: bool = 0x11 + 1,
        mini_cqe_res_format: u8 = 0x12 + 2,
        st: u8 = 0x14 + 4,
        cqe_compression_layout: u8 = 0x1e + 2,
        page_offset: u8 = 0x54 + 6,
        log_cq_size: u8 = 0x63 + 5,
        uar_page: u32 = 0x68 + 24,
        cq_period: u16 = 0x84 + 12,
        cq_max_count: u16 = 0x90 + 16,
        c_eqn_or_apu_element: u32 = 0xa0 + 32,
        log_page_size: u8 = 0xc3 + 5,
        last_notified_index: u32 = 0x108 + 24,
        last_solicit_index: u32 = 0x128 + 24,
        consumer_counter: u32 = 0x148 + 24,
        producer_counter: u32 = 0x168 + 24,
        dbr_addr: u64 = 0x1c0 + 64,
    }

    /// A memory key's context.
    Mkc("mlx5_ifc_mkc_bits", 0x200) {
        free: bool = 0x1 + 1,
        access_mode_4_2: u8 = 0x3 + 3,
        relaxed_ordering_write: bool = 0xd + 1,
        small_fence_on_rdma_read_response: bool = 0xf + 1,
        umr_en: bool = 0x10 + 1,
        a: bool = 0x11 + 1,
        rw: bool = 0x12 + 1,
        rr: bool = 0x13 + 1,
        lw: bool = 0x14 + 1,
        lr: bool = 0x15 + 1,
        access_mode_1_0: u8 = 0x16 + 2,
        ma_translation_mode: u8 = 0x1a + 2,
        qpn: u32 = 0x20 + 24,
        mkey_7_0: u8 = 0x38 + 8,
        length64: bool = 0x60 + 1,
        bsf_en: bool = 0x61 + 1,
        sync_umr: bool = 0x62 + 1,
        expected_sigerr_count: bool = 0x65 + 1,
        en_rinval: bool = 0x67 + 1,
        pd: u32 = 0x68 + 24,
        start_addr: u64 = 0x80 + 64,
        len: u64 = 0xc0 + 64,
        bsf_octword_size: u32 = 0x100 + 32,
        crossing_target_vhca_id: u16 = 0x180 + 16,
        translations_octword_size: u32 = 0x1a0 + 32,
        relaxed_ordering_read: bool = 0x1d9 + 1,
        log_page_size: u8 = 0x1da + 6,
        pcie_tph_en: bool = 0x1e5 + 1,
        pcie_tph_ph: u8 = 0x1e6 + 2,
        pcie_tph_steering_tag_index: u8 = 0x1e8 + 8,
    }

    /// The input of `ALLOC_UAR`.
    AllocUarIn("mlx5_ifc_alloc_uar_in_bits", 0x80) {
        opcode: u16 = 0x0 + 16,
        uid: u16 = 0x10 + 16,
        op_mod: u16 = 0x30 + 16,
    }

    /// The output of `ALLOC_UAR`.
    AllocUarOut("mlx5_ifc_alloc_uar_out_bits", 0x80) {
        status: u8 = 0x0 + 8,
        syndrome: u32 = 0x20 + 32,
        uar: u32 = 0x48 + 24,
    }

    /// The input of `ALLOC_PD`.
    AllocPdIn("mlx5_ifc_alloc_pd_in_bits", 0x80) {
        opcode: u16 = 0x0 + 16,
        uid: u16 = 0x10 + 16,
        op_mod: u16 = 0x30 + 16,
    }

    /// The output of `ALLOC_PD`.
    AllocPdOut("mlx5_ifc_alloc_pd_out_bits", 0x80) {
        status: u8 = 0x0 + 8,
        syndrome: u32 = 0x20 + 32,
        pd: u32 = 0x48 + 24,
    }

    /// The input of `CREATE_EQ`.
    CreateEqIn("mlx5_ifc_create_eq_in_bits", 0x880) {
        opcode: u16 = 0x0 + 16,
        uid: u16 = 0x10 + 16,
        op_mod: u16 = 0x30 + 16,
        eq_context_entry: Eqc = 0x80 + 512,
        event_bitmask: [u8; 32] = 0x2c0 + 256,
    }

    /// The output of `CREATE_EQ`.
    CreateEqOut("mlx5_ifc_create_eq_out_bits", 0x80) {
        status: u8 = 0x0 + 8,
        syndrome: u32 = 0x20 + 32,
        eq_number: u8 = 0x58 + 8,
    }

    /// The input of `CREATE_CQ`.
    CreateCqIn("mlx5_ifc_create_cq_in_bits", 0x880) {
        opcode: u16 = 0x0 + 16,
        uid: u16 = 0x10 + 16,
        op_mod: u16 = 0x30 + 16,
        cq_context: Cqc = 0x80 + 512,
        cq_umem_valid: bool = 0x2e0 + 1,
    }

    /// The output of `CREATE_CQ`.
    CreateCqOut("mlx5_ifc_create_cq_out_bits", 0x80) {
        status: u8 = 0x0 + 8,
        syndrome: u32 = 0x20 + 32,
        cqn: u32 = 0x48 + 24,
    }

    /// The input of `CREATE_MKEY`.
    CreateMkeyIn("mlx5_ifc_create_mkey_in_bits", 0x880) {
        opcode: u16 = 0x0 + 16,
        uid: u16 = 0x10 + 16,
        op_mod: u16 = 0x30 + 16,
        pg_access: bool = 0x60 + 1,
        mkey_umem_valid: bool = 0x61 + 1,
        data_direct: bool = 0x62 + 1,
        memory_key_mkey_entry: Mkc = 0x80 + 512,
        translations_octword_actual_size: u32 = 0x300 + 32,
    }

    /// The output of `CREATE_MKEY`.
    CreateMkeyOut("mlx5_ifc_create_mkey_out_bits", 0x80) {
        status: u8 = 0x0 + 8,
        syndrome: u32 = 0x20 + 32,
        mkey_index: u32 = 0x48 + 24,
    }

    /// The input of `ALLOC_Q_COUNTER`.
    AllocQCounterIn("mlx5_ifc_alloc_q_counter_in_bits", 0x80) {
        opcode: u16 = 0x0 + 16,
        uid: u16 = 0x10 + 16,
        op_mod: u16 = 0x30 + 16,
    }

    /// The output of `ALLOC_Q_COUNTER`.
    AllocQCounterOut("mlx5_ifc_alloc_q_counter_out_bits", 0x80) {
        status: u8 = 0x0 + 8,
        syndrome: u32 = 0x20 + 32,
        counter_set_id: u8 = 0x58 + 8,
    }

    /// The input of `QUERY_Q_COUNTER`.
    QueryQCounterIn("mlx5_ifc_query_q_counter_in_bits", 0x100) {
        opcode: u16 = 0x0 + 16,
        op_mod: u16 = 0x30 + 16,
        other_vport: bool = 0x40 + 1,
        vport_number: u16 = 0x50 + 16,
        clear: bool = 0xc0 + 1,
        aggregate: bool = 0xc1 + 1,
        counter_set_id: u8 = 0xf8 + 8,
    }

    /// The output of `QUERY_Q_COUNTER`.
    QueryQCounterOut("mlx5_ifc_query_q_counter_out_bits", 0x800) {
        status: u8 = 0x0 + 8,
        syndrome: u32 = 0x20 + 32,
        rx_write_requests: u32 = 0x80 + 32,
        rx_read_requests: u32 = 0xc0 + 32,
        rx_atomic_requests: u32 = 0x100 + 32,
        rx_dct_connect: u32 = 0x140 + 32,
        out_of_buffer: u32 = 0x180 + 32,
        out_of_sequence: u32 = 0x1c0 + 32,
        duplicate_request: u32 = 0x200 + 32,
        rnr_nak_retry_err: u32 = 0x240 + 32,
        packet_seq_err: u32 = 0x280 + 32,
        implied_nak_seq_err: u32 = 0x2c0 + 32,
        local_ack_timeout_err: u32 = 0x300 + 32,
        req_rnr_retries_exceeded: u32 = 0x380 + 32,
        resp_local_length_error: u32 = 0x3c0 + 32,
        req_local_length_error: u32 = 0x3e0 + 32,
        resp_local_qp_error: u32 = 0x400 + 32,
        local_operation_error: u32 = 0x420 + 32,
        resp_local_protection: u32 = 0x440 + 32,
        req_local_protection: u32 = 0x460 + 32,
        resp_cqe_error: u32 = 0x480 + 32,
        req_cqe_error: u32 = 0x4a0 + 32,
        req_mw_binding: u32 = 0x4c0 + 32,
        req_bad_response: u32 = 0x4e0 + 32,
        req_remote_invalid_request: u32 = 0x500 + 32,
        resp_remote_invalid_request: u32 = 0x520 + 32,
        req_remote_access_errors: u32 = 0x540 + 32,
        resp_remote_access_errors: u32 = 0x560 + 32,
        req_remote_operation_errors: u32 = 0x580 + 32,
        req_transport_retries_exceeded: u32 = 0x5a0 + 32,
        cq_overflow: u32 = 0x5c0 + 32,
        resp_cqe_flush_error: u32 = 0x5e0 + 32,
        req_cqe_flush_error: u32 = 0x600 + 32,
        roce_adp_retrans: u32 = 0x640 + 32,
        roce_adp_retrans_to: u32 = 0x660 + 32,
        roce_slow_restart: u32 = 0x680 + 32,
        roce_slow_restart_cnps: u32 = 0x6a0 + 32,
        roce_slow_restart_trans: u32 = 0x6c0 + 32,
    }

    /// The input of `QUERY_CQ`.
    QueryCqIn("mlx5_ifc_query_cq_in_bits", 0x80) {
        opcode: u16 = 0x0 + 16,
        op_mod: u16 = 0x30 + 16,
        cqn: u32 = 0x48 + 24,
    }

    /// The output of `QUERY_CQ`.
    QueryCqOut("mlx5_ifc_query_cq_out_bits", 0x880) {
        status: u8 = 0x0 + 8,
        syndrome: u32 = 0x20 + 32,
        cq_context: Cqc = 0x80 + 512,
    }

    /// The input of `QUERY_EQ`.
    QueryEqIn("mlx5_ifc_query_eq_in_bits", 0x80) {
        opcode: u16 = 0x0 + 16,
        op_mod: u16 = 0x30 + 16,
        eq_number: u8 = 0x58 + 8,
    }

    /// The output of `QUERY_EQ`.
    QueryEqOut("mlx5_ifc_query_eq_out_bits", 0x880) {
        status: u8 = 0x0 + 8,
        syndrome: u32 = 0x20 + 32,
        eq_context_entry: Eqc = 0x80 + 512,
        event_bitmask: u64 = 0x2c0 + 64,
    }

    /// The input of `QUERY_MKEY`.
    QueryMkeyIn("mlx5_ifc_query_mkey_in_bits", 0x80) {
        opcode: u16 = 0x0 + 16,
        op_mod: u16 = 0x30 + 16,
        mkey_index: u32 = 0x48 + 24,
        pg_access: bool = 0x60 + 1,
    }

    /// The output of `QUERY_MKEY`.
    QueryMkeyOut("mlx5_ifc_query_mkey_out_bits", 0x980) {
        status: u8 = 0x0 + 8,
        syndrome: u32 = 0x20 + 32,
        memory_key_mkey_entry: Mkc = 0x80 + 512,
        bsf0_klm0_pas_mtt0_1: [u8; 16] = 0x880 + 128,
        bsf1_klm1_pas_mtt2_3: [u8; 16] = 0x900 + 128,
    }

    /// The input of `DEALLOC_UAR`.
    DeallocUarIn("mlx5_ifc_dealloc_uar_in_bits", 0x80) {
        opcode: u16 = 0x0 + 16,
        uid: u16 = 0x10 + 16,
        op_mod: u16 = 0x30 + 16,
        uar: u32 = 0x48 + 24,
    }

    /// The input of `DEALLOC_PD`.
    DeallocPdIn("mlx5_ifc_dealloc_pd_in_bits", 0x80) {
        opcode: u16 = 0x0 + 16,
        uid: u16 = 0x10 + 16,
        op_mod: u16 = 0x30 + 16,
        pd: u32 = 0x48 + 24,
    }

    /// The input of `DESTROY_EQ`.
    DestroyEqIn("mlx5_ifc_destroy_eq_in_bits", 0x80) {
        opcode: u16 = 0x0 + 16,
        op_mod: u16 = 0x30 + 16,
        eq_number: u8 = 0x58 + 8,
    }

    /// The input of `DESTROY_CQ`.
    DestroyCqIn("mlx5_ifc_destroy_cq_in_bits", 0x80) {
        opcode: u16 = 0x0 + 16,
        uid: u16 = 0x10 + 16,
        op_mod: u16 = 0x30 + 16,
        cqn: u32 = 0x48 + 24,
    }

    /// The input of `DESTROY_MKEY`.
    DestroyMkeyIn("mlx5_ifc_destroy_mkey_in_bits", 0x80) {
        opcode: u16 = 0x0 + 16,
        uid: u16 = 0x10 + 16,
        op_mod: u16 = 0x30 + 16,
        mkey_index: u32 = 0x48 + 24,
    }

    /// The input of `DEALLOC_Q_COUNTER`.
    DeallocQCounterIn("mlx5_ifc_dealloc_q_counter_in_bits", 0x80) {
        opcode: u16 = 0x0 + 16,
        op_mod: u16 = 0x30 + 16,
        counter_set_id: u8 = 0x58 + 8,
    }

    /// The input of `MODIFY_CQ`.
    ModifyCqIn("mlx5_ifc_modify_cq_in_bits", 0x880) {
        opcode: u16 = 0x0 + 16,
        op_mod: u16 = 0x30 + 16,
        cqn: u32 = 0x48 + 24,
        field_select: u32 = 0x60 + 32 in "modify_field_select_resize_field_select",
        cq_context: Cqc = 0x80 + 512,
    }
}
