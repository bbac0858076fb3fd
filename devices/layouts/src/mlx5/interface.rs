//! The initial segment of BAR 0, and the command queue.

layouts! {
    /// What firmware reports about its own failure.
    HealthBuffer("mlx5_ifc_health_buffer_bits", 0x200) {
        assert_existptr: u32 = 0x100 + 32,
        assert_callra: u32 = 0x120 + 32,
        time: u32 = 0x160 + 32,
        fw_version: u32 = 0x180 + 32,
        hw_id: u32 = 0x1a0 + 32,
        rfr: bool = 0x1c0 + 1,
        valid: bool = 0x1c4 + 1,
        severity: u8 = 0x1c5 + 3,
        irisc_index: u8 = 0x1e0 + 8,
        synd: u8 = 0x1e8 + 8,
        ext_synd: u16 = 0x1f0 + 16,
    }

    /// One slot of the command queue.
    CmdQueueEntry("mlx5_ifc_cmd_queue_entry_bits", 0x200) {
        type_: u8 = 0x0 + 8 in "type",
        input_length: u32 = 0x20 + 32,
        input_mailbox_pointer_63_32: u32 = 0x40 + 32,
        input_mailbox_pointer_31_9: u32 = 0x60 + 23,
        command_input_inline_data: [u8; 16] = 0x80 + 128,
        command_output_inline_data: [u8; 16] = 0x100 + 128,
        output_mailbox_pointer_63_32: u32 = 0x180 + 32,
        output_mailbox_pointer_31_9: u32 = 0x1a0 + 23,
        output_length: u32 = 0x1c0 + 32,
        token: u8 = 0x1e0 + 8,
        signature: u8 = 0x1e8 + 8,
        status: u8 = 0x1f8 + 7,
        ownership: bool = 0x1ff + 1,
    }

    /// A mailbox: one block of a long input or output.
    CmdIfBox("mlx5_ifc_cmd_if_box_bits", 0x1200) {
        mailbox_data: [u8; 512] = 0x0 + 4096,
        next_pointer_63_32: u32 = 0x1180 + 32,
        next_pointer_31_10: u32 = 0x11a0 + 22,
        block_number: u32 = 0x11c0 + 32,
        token: u8 = 0x11e8 + 8,
        ctrl_signature: u8 = 0x11f0 + 8,
        signature: u8 = 0x11f8 + 8,
    }

    /// What every input starts with.
    CmdIn("mlx5_ifc_cmd_in_bits", 0x40) {
        opcode: u16 = 0x0 + 16,
        op_mod: u16 = 0x30 + 16,
    }

    /// What every output starts with.
    CmdOut("mlx5_ifc_cmd_out_bits", 0x60) {
        status: u8 = 0x0 + 8,
        syndrome: u32 = 0x20 + 32,
    }
}
