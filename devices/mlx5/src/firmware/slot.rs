//! One slot of the command queue, with its mailboxes.

use std::sync::Arc;

use hcakit_dma::{DmaMemory, DmaSpace};
use hcakit_layouts::Layout;
use hcakit_layouts::mlx5::registers::PAGE;
use hcakit_layouts::mlx5::{CmdIfBox, CmdQueueEntry};
use hcakit_verbs::{Error, Result};

/// The bytes of a command that travel in the slot itself.
const INLINE: usize = 16;
/// The bytes of a command in each mailbox.
const BLOCK: usize = 512;
/// A link cannot express an address in between.
const MAILBOX_STRIDE: usize = 1024;
const PCIE_COMMAND: u8 = 7;

#[derive(Debug)]
pub(super) struct Slot {
    pub index: u32,
    queue: Arc<DmaMemory>,
    offset: usize,
    token: u8,
    inbox: Chain,
    outbox: Chain,
}

/// Mailboxes that grow to the longest message so far.
#[derive(Debug, Default)]
struct Chain(Option<DmaMemory>);

/// What makes `bytes`, whose signature is still 0, sum to all ones.
fn signature(bytes: &[u8]) -> u8 {
    !bytes.iter().fold(0, |sum, byte| sum ^ byte)
}

impl Slot {
    pub fn new(queue: &Arc<DmaMemory>, index: u32, log_stride: u8) -> Self {
        let (inbox, outbox) = Default::default();
        let offset = (index as usize) << log_stride;
        Self { index, queue: queue.clone(), offset, token: 0, inbox, outbox }
    }

    /// Gives the slot to firmware, which looks at it after the doorbell.
    pub fn submit(&mut self, space: &Arc<DmaSpace>, input: &[u8], output_len: usize) -> Result<()> {
        self.token = self.token.checked_add(1).unwrap_or(1);
        let (inline, rest) = input.split_at(INLINE.min(input.len()));
        let inbox = self.inbox.prepare(space, rest, rest.len(), self.token)?;
        let outbox = self.outbox.prepare(space, &[], output_len - INLINE, self.token)?;
        let mut first_bytes = [0; INLINE];
        first_bytes[..inline.len()].copy_from_slice(inline);
        let entry = CmdQueueEntry::ZERO
            .with_type_(PCIE_COMMAND)
            .with_input_length(input.len() as u32)
            .with_input_mailbox_pointer_63_32((inbox >> 32) as u32)
            .with_input_mailbox_pointer_31_9(inbox as u32 >> 9)
            .with_command_input_inline_data(first_bytes)
            .with_output_mailbox_pointer_63_32((outbox >> 32) as u32)
            .with_output_mailbox_pointer_31_9(outbox as u32 >> 9)
            .with_output_length(output_len as u32)
            .with_token(self.token)
            .with_ownership(true);
        let [body @ .., owner] = entry.with_signature(signature(&entry.0)).0;
        self.queue.write(self.offset, &body)?;
        Ok(self.queue.store_release(self.offset + body.len(), owner)?)
    }

    pub fn is_done(&self) -> Result<bool> {
        Ok(self.queue.load_acquire(self.offset + CmdQueueEntry::SIZE - 1)? & 1 == 0)
    }

    /// Reads the output of a command that is done. Firmware signs it only if `signed`.
    pub fn collect(&self, output: &mut [u8], signed: bool) -> Result<()> {
        let mut entry = CmdQueueEntry::ZERO;
        self.queue.read(self.offset, &mut entry.0)?;
        let undelivered = match entry.status() {
            0 if signed && signature(&entry.0) != 0 => Some("its answer has a bad signature"),
            0 => None,
            1 => Some("bad signature"),
            2 => Some("bad token"),
            3 => Some("bad block number"),
            4 | 5 => Some("misaligned mailbox"),
            6 => Some("firmware error; its mailboxes may be out of the IOMMU's reach"),
            7 | 8 => Some("bad length"),
            9 => Some("reserved bits set"),
            _ => Some("bad descriptor"),
        };
        if let Some(reason) = undelivered {
            let status = entry.status();
            return Err(Error::Failed(format!("delivery status {status:#x}: {reason}")));
        }
        let (inline, rest) = output.split_at_mut(INLINE);
        inline.copy_from_slice(&entry.command_output_inline_data());
        self.outbox.read(rest, signed)
    }
}

impl Chain {
    /// Links mailboxes for `len` bytes, which start with `data`, and gives the first's address.
    fn prepare(
        &mut self,
        space: &Arc<DmaSpace>,
        data: &[u8],
        len: usize,
        token: u8,
    ) -> Result<u64> {
        let blocks = len.div_ceil(BLOCK);
        let memory = match &mut self.0 {
            _ if blocks == 0 => return Ok(0),
            Some(memory) if memory.len() >= blocks * MAILBOX_STRIDE => memory,
            other => other.insert(space.allocate_small((blocks * MAILBOX_STRIDE).max(PAGE))?),
        };
        let mut chunks = data.chunks(BLOCK);
        for number in 0..blocks {
            let after = (number + 1) * MAILBOX_STRIDE;
            let next = if number + 1 < blocks { memory.iova().0 + after as u64 } else { 0 };
            let mut mailbox = CmdIfBox::ZERO
                .with_next_pointer_63_32((next >> 32) as u32)
                .with_next_pointer_31_10(next as u32 >> 10)
                .with_block_number(number as u32)
                .with_token(token);
            let chunk = chunks.next().unwrap_or_default();
            mailbox.0[..chunk.len()].copy_from_slice(chunk);
            mailbox.set_ctrl_signature(signature(&mailbox.0[BLOCK..]));
            mailbox.set_signature(signature(&mailbox.0));
            memory.write(number * MAILBOX_STRIDE, &mailbox.0)?;
        }
        Ok(memory.iova().0)
    }

    fn read(&self, data: &mut [u8], signed: bool) -> Result<()> {
        let Some(memory) = &self.0 else { return Ok(()) };
        for (number, chunk) in data.chunks_mut(BLOCK).enumerate() {
            let mut mailbox = CmdIfBox::ZERO;
            memory.read(number * MAILBOX_STRIDE, &mut mailbox.0)?;
            if signed && signature(&mailbox.0) != 0 {
                return Err(Error::Failed(format!("mailbox {number} has a bad signature")));
            }
            chunk.copy_from_slice(&mailbox.0[..chunk.len()]);
        }
        Ok(())
    }
}
