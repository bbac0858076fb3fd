//! Work queue, completion queue and event queue entries.

layouts! {
    /// The first segment of every send WQE. Its first eight bytes are also the doorbell.
    CtrlSeg("mlx5_wqe_ctrl_seg", 0x80) {
        opmod: u8 = 0x0 + 8 in "opmod_idx_opcode",
        wqe_index: u16 = 0x8 + 16 in "opmod_idx_opcode",
        opcode: u8 = 0x18 + 8 in "opmod_idx_opcode",
        qpn: u32 = 0x20 + 24 in "qpn_ds",
        /// It is the WQE's size in 16-byte segments.
        ds: u8 = 0x3a + 6 in "qpn_ds",
        signature: u8 = 0x40 + 8,
        fence: u8 = 0x58 + 3 in "fm_ce_se",
        /// It is 2 for a completion always, and 0 for one on error only.
        completion: u8 = 0x5c + 2 in "fm_ce_se",
        solicited: bool = 0x5e + 1 in "fm_ce_se",
        imm: u32 = 0x60 + 32,
    }

    /// The remote memory of a read, write or atomic.
    RaddrSeg("mlx5_wqe_raddr_seg", 0x80) {
        raddr: u64 = 0x0 + 64,
        rkey: u32 = 0x40 + 32,
    }

    /// The operands of an atomic.
    AtomicSeg("mlx5_wqe_atomic_seg", 0x80) {
        swap_add: u64 = 0x0 + 64,
        compare: u64 = 0x40 + 64,
    }

    /// A pointer to local memory. A count of zero means 2 GiB.
    DataSeg("mlx5_wqe_data_seg", 0x80) {
        byte_count: u32 = 0x0 + 32,
        lkey: u32 = 0x20 + 32,
        addr: u64 = 0x40 + 64,
    }

    /// The header of data that is carried in the WQE.
    InlineSeg("mlx5_wqe_inline_seg", 0x20) {
        inline: bool = 0x0 + 1 in "byte_count",
        count: u16 = 0x16 + 10 in "byte_count",
    }

    /// A datagram's destination.
    AddressVector("mlx5_av", 0x180) {
        qkey: u32 = 0x0 + 32 in "key",
        extended: bool = 0x40 + 1 in "dqp_dct",
        remote_qpn: u32 = 0x48 + 24 in "dqp_dct",
        stat_rate: u8 = 0x60 + 4 in "stat_rate_sl",
        /// On Ethernet it is the priority, shifted left by one.
        sl: u8 = 0x64 + 4 in "stat_rate_sl",
        fl: bool = 0x68 + 1 in "fl_mlid",
        mlid: u8 = 0x69 + 7 in "fl_mlid",
        rlid: u16 = 0x70 + 16,
        udp_sport: u16 = 0x70 + 16,
        rmac: [u8; 6] = 0xa0 + 48,
        tclass: u8 = 0xd0 + 8,
        hop_limit: u8 = 0xd8 + 8,
        grh: bool = 0xe1 + 1 in "grh_gid_fl",
        src_addr_index: u8 = 0xe4 + 8 in "grh_gid_fl",
        flow_label: u32 = 0xec + 20 in "grh_gid_fl",
        rgid: [u8; 16] = 0x100 + 128,
    }

    /// The link that starts each WQE of a shared receive queue.
    SrqNextSeg("mlx5_wqe_srq_next_seg", 0x80) {
        next_wqe_index: u16 = 0x10 + 16,
    }

    /// A completion.
    Cqe("mlx5_cqe64", 0x200) {
        rss_hash_result: u32 = 0x60 + 32,
        rss_hash_type: u8 = 0x80 + 8,
        ml_path: u8 = 0x88 + 8,
        check_sum: u16 = 0xa0 + 16,
        slid: u16 = 0xb0 + 16,
        grh: u8 = 0xc2 + 2 in "flags_rqpn",
        sl: u8 = 0xc4 + 4 in "flags_rqpn",
        remote_qpn: u32 = 0xc8 + 24 in "flags_rqpn",
        hds_ip_ext: u8 = 0xe0 + 8,
        l4_l3_hdr_type: u8 = 0xe8 + 8,
        vlan_info: u16 = 0xf0 + 16,
        user_index: u32 = 0x108 + 24 in "srqn",
        immediate: u32 = 0x120 + 32,
        byte_cnt: u32 = 0x160 + 32,
        timestamp_h: u32 = 0x180 + 32,
        timestamp_l: u32 = 0x1a0 + 32,
        wqe_opcode: u8 = 0x1c0 + 8 in "sop_drop_qpn",
        /// On a raw Ethernet receive it is the flow tag.
        qpn: u32 = 0x1c8 + 24 in "sop_drop_qpn",
        wqe_counter: u16 = 0x1e0 + 16,
        opcode: u8 = 0x1f8 + 4 in "op_own",
        format: u8 = 0x1fc + 2 in "op_own",
        solicited: bool = 0x1fe + 1 in "op_own",
        owner: bool = 0x1ff + 1 in "op_own",
    }

    /// What a failed completion holds in place of a timestamp.
    ErrorCqe("mlx5_err_cqe", 0x200) {
        vendor_err_synd: u8 = 0x1b0 + 8,
        syndrome: u8 = 0x1b8 + 8,
    }

    /// An event.
    Eqe("mlx5_eqe", 0x200) {
        event_type: u8 = 0x8 + 8 in "type",
        sub_type: u8 = 0x18 + 8,
        data: [u8; 28] = 0x100 + 224,
        ownership: bool = 0x1ff + 1 in "owner",
    }

    /// The data of a completion event.
    CompletionEvent("mlx5_eqe_comp", 0xe0) {
        cqn: u32 = 0xc0 + 32,
    }

    /// The data of an event on a queue pair or a shared receive queue.
    QueueEvent("mlx5_eqe_qp_srq", 0xe0) {
        queue_type: u8 = 0xa0 + 8 in "type",
        qp_srq_n: u32 = 0xc0 + 32,
    }

    /// The data of a completion queue's error.
    CqErrorEvent("mlx5_eqe_cq_err", 0x60) {
        cqn: u32 = 0x0 + 32,
        syndrome: u8 = 0x58 + 8,
    }

    /// The data of a port's event.
    PortEvent("mlx5_eqe_port_state", 0x48) {
        port_number: u8 = 0x40 + 4 in "port",
    }

    /// The data of a command completion event.
    CommandEvent("mlx5_eqe_cmd", 0xe0) {
        vector: u32 = 0x0 + 32,
    }

    /// The data of a request for pages. The count is signed.
    PageEvent("mlx5_eqe_page_req", 0xe0) {
        ec_function: u16 = 0x0 + 16,
        func_id: u16 = 0x10 + 16,
        num_pages: u32 = 0x20 + 32,
    }

    /// What a UMR WQE changes in a key. The new context and a translation list follow it.
    UmrCtrlSeg("mlx5_wqe_umr_ctrl_seg", 0x180) {
        inline: bool = 0x0 + 1 in "flags",
        fail_if_free: bool = 0x1 + 1 in "flags",
        fail_if_in_use: bool = 0x2 + 1 in "flags",
        has_offset: bool = 0x3 + 1 in "flags",
        xlt_octowords: u16 = 0x20 + 16,
        xlt_offset: u16 = 0x30 + 16,
        mkey_mask: u64 = 0x40 + 64,
        xlt_offset_47_16: u32 = 0x80 + 32,
    }
}
