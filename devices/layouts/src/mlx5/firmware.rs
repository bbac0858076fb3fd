//! Commands that start and stop a function, and give it memory.

layouts! {
    /// The input of `ENABLE_HCA`.
    EnableHcaIn("mlx5_ifc_enable_hca_in_bits", 0x80) {
        opcode: u16 = 0x0 + 16,
        op_mod: u16 = 0x30 + 16,
        embedded_cpu_function: bool = 0x40 + 1,
        function_id_type: bool = 0x43 + 1,
        function_id: u16 = 0x50 + 16,
    }

    /// The input of `DISABLE_HCA`.
    DisableHcaIn("mlx5_ifc_disable_hca_in_bits", 0x80) {
        opcode: u16 = 0x0 + 16,
        op_mod: u16 = 0x30 + 16,
        embedded_cpu_function: bool = 0x40 + 1,
        function_id_type: bool = 0x43 + 1,
        function_id: u16 = 0x50 + 16,
    }

    /// The input of `SET_ISSI`.
    SetIssiIn("mlx5_ifc_set_issi_in_bits", 0x80) {
        opcode: u16 = 0x0 + 16,
        op_mod: u16 = 0x30 + 16,
        current_issi: u16 = 0x50 + 16,
    }

    /// The input of `INIT_HCA`.
    InitHcaIn("mlx5_ifc_init_hca_in_bits", 0x100) {
        opcode: u16 = 0x0 + 16,
        op_mod: u16 = 0x30 + 16,
        sw_vhca_id: u16 = 0x62 + 14,
        sw_owner_id: [u8; 16] = 0x80 + 128,
    }

    /// The input of `NOP`.
    NopIn("mlx5_ifc_nop_in_bits", 0x80) {
        opcode: u16 = 0x0 + 16,
        op_mod: u16 = 0x30 + 16,
    }

    /// The input of `QUERY_ISSI`.
    QueryIssiIn("mlx5_ifc_query_issi_in_bits", 0x80) {
        opcode: u16 = 0x0 + 16,
        op_mod: u16 = 0x30 + 16,
    }

    /// The output of `QUERY_ISSI`.
    QueryIssiOut("mlx5_ifc_query_issi_out_bits", 0x380) {
        status: u8 = 0x0 + 8,
        syndrome: u32 = 0x20 + 32,
        current_issi: u16 = 0x50 + 16,
        supported_issi_dw0: u32 = 0x360 + 32,
    }

    /// The input of `QUERY_PAGES`.
    QueryPagesIn("mlx5_ifc_query_pages_in_bits", 0x80) {
        opcode: u16 = 0x0 + 16,
        op_mod: u16 = 0x30 + 16,
        embedded_cpu_function: bool = 0x40 + 1,
        function_id: u16 = 0x50 + 16,
    }

    /// The output of `QUERY_PAGES`.
    QueryPagesOut("mlx5_ifc_query_pages_out_bits", 0x80) {
        status: u8 = 0x0 + 8,
        syndrome: u32 = 0x20 + 32,
        embedded_cpu_function: bool = 0x40 + 1,
        function_id: u16 = 0x50 + 16,
        num_pages: u32 = 0x60 + 32,
    }

    /// The input of `MANAGE_PAGES`.
    ManagePagesIn("mlx5_ifc_manage_pages_in_bits", 0x80) {
        opcode: u16 = 0x0 + 16,
        op_mod: u16 = 0x30 + 16,
        embedded_cpu_function: bool = 0x40 + 1,
        function_id: u16 = 0x50 + 16,
        input_num_entries: u32 = 0x60 + 32,
    }

    /// The output of `MANAGE_PAGES`.
    ManagePagesOut("mlx5_ifc_manage_pages_out_bits", 0x80) {
        status: u8 = 0x0 + 8,
        syndrome: u32 = 0x20 + 32,
        output_num_entries: u32 = 0x40 + 32,
    }

    /// The input of `TEARDOWN_HCA`.
    TeardownHcaIn("mlx5_ifc_teardown_hca_in_bits", 0x80) {
        opcode: u16 = 0x0 + 16,
        op_mod: u16 = 0x30 + 16,
        profile: u16 = 0x50 + 16,
    }

    /// The output of `TEARDOWN_HCA`.
    TeardownHcaOut("mlx5_ifc_teardown_hca_out_bits", 0x80) {
        status: u8 = 0x0 + 8,
        syndrome: u32 = 0x20 + 32,
        state: bool = 0x7f + 1,
    }

    /// The input of `QUERY_HCA_CAP`.
    QueryHcaCapIn("mlx5_ifc_query_hca_cap_in_bits", 0x80) {
        opcode: u16 = 0x0 + 16,
        op_mod: u16 = 0x30 + 16,
        other_function: bool = 0x40 + 1,
        ec_vf_function: bool = 0x41 + 1,
        function_id_type: bool = 0x43 + 1,
        function_id: u16 = 0x50 + 16,
    }

    /// Who made the adapter.
    QueryAdapterParamBlock("mlx5_ifc_query_adapter_param_block_bits", 0x800) {
        ieee_vendor_id: u32 = 0xc8 + 24,
        vsd_vendor_id: u16 = 0xf0 + 16,
        vsd: [u8; 208] = 0x100 + 1664,
        vsd_contd_psid: [u8; 16] = 0x780 + 128,
    }

    /// The input of `QUERY_ADAPTER`.
    QueryAdapterIn("mlx5_ifc_query_adapter_in_bits", 0x80) {
        opcode: u16 = 0x0 + 16,
        op_mod: u16 = 0x30 + 16,
    }

    /// The output of `QUERY_ADAPTER`.
    QueryAdapterOut("mlx5_ifc_query_adapter_out_bits", 0x880) {
        status: u8 = 0x0 + 8,
        syndrome: u32 = 0x20 + 32,
        query_adapter_struct: QueryAdapterParamBlock = 0x80 + 2048,
    }

    /// The input of `ACCESS_REGISTER`.
    AccessRegisterIn("mlx5_ifc_access_register_in_bits", 0x80) {
        opcode: u16 = 0x0 + 16,
        op_mod: u16 = 0x30 + 16,
        register_id: u16 = 0x50 + 16,
        argument: u32 = 0x60 + 32,
    }

    /// The input of `SET_DRIVER_VERSION`.
    SetDriverVersionIn("mlx5_ifc_set_driver_version_in_bits", 0x280) {
        opcode: u16 = 0x0 + 16,
        op_mod: u16 = 0x30 + 16,
        driver_version: [u8; 64] = 0x80 + 512,
    }

    /// The input of `QUERY_SPECIAL_CONTEXTS`.
    QuerySpecialContextsIn("mlx5_ifc_query_special_contexts_in_bits", 0x80) {
        opcode: u16 = 0x0 + 16,
        op_mod: u16 = 0x30 + 16,
    }

    /// The output of `QUERY_SPECIAL_CONTEXTS`.
    QuerySpecialContextsOut("mlx5_ifc_query_special_contexts_out_bits", 0x100) {
        status: u8 = 0x0 + 8,
        syndrome: u32 = 0x20 + 32,
        dump_fill_mkey: u32 = 0x40 + 32,
        resd_lkey: u32 = 0x60 + 32,
        null_mkey: u32 = 0x80 + 32,
        terminate_scatter_list_mkey: u32 = 0xa0 + 32,
        repeated_mkey: u32 = 0xc0 + 32,
    }
}
