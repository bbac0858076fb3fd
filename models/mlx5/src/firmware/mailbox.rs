//! The delivery of a command: its queue entry, and the mailboxes that hold what does not fit there.

use hcakit_hal::Iova;
use hcakit_layouts::Layout;
use hcakit_layouts::mlx5::{CmdIfBox, CmdQueueEntry};
use hcakit_model_core::{Context, DmaFault};

/// How many bytes of the input and of the output the entry itself holds.
const INLINE: usize = 16;
/// How many bytes a mailbox holds.
const BLOCK: usize = 512;
const MAILBOX_ALIGNMENT: u64 = 1024;
/// The only type of entry: a command that came over PCI Express.
const PCIE: u8 = 7;
/// The longest input or output.
const MAX_LENGTH: usize = 1 << 28;
/// Where an entry's and a mailbox's pointers lie. Their layouts leave out the low bits.
const INPUT_POINTER: usize = 0x08;
const OUTPUT_POINTER: usize = 0x30;
const NEXT_POINTER: usize = 0x230;

/// Why a command never reached firmware.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Undelivered {
    Signature = 1,
    Token = 2,
    BlockNumber = 3,
    OutputAlignment = 4,
    InputAlignment = 5,
    UnreadableMailbox = 6,
    InputLength = 7,
    OutputLength = 8,
    ReservedBits = 9,
    EntryType = 0x10,
}

/// A command as firmware holds it while it runs.
#[derive(Debug)]
pub(super) struct Message {
    pub(super) input: Vec<u8>,
    pub(super) output: Vec<u8>,
    output_mailboxes: Vec<(Iova, CmdIfBox)>,
}

impl Message {
    /// Follows an entry's mailboxes, checking their signatures if `signed`.
    pub(super) fn fetch(
        context: &Context,
        entry: &CmdQueueEntry,
        signed: bool,
    ) -> Result<Self, Undelivered> {
        let (input_len, output_len) =
            (entry.input_length() as usize, entry.output_length() as usize);
        check(entry.type_() == PCIE, Undelivered::EntryType)?;
        check(!signed || is_signed(entry.bytes()), Undelivered::Signature)?;
        check((8..=MAX_LENGTH).contains(&input_len), Undelivered::InputLength)?;
        check((8..=MAX_LENGTH).contains(&output_len), Undelivered::OutputLength)?;

        let chain = |pointer, len: usize, misaligned| {
            let mut next = pointer_at(entry.bytes(), pointer);
            let mut mailboxes = Vec::new();
            for number in 0..len.saturating_sub(INLINE).div_ceil(BLOCK) {
                check(next.0.is_multiple_of(MAILBOX_ALIGNMENT), misaligned)?;
                let mut mailbox = CmdIfBox::ZERO;
                context.read(next, &mut mailbox.0).map_err(|_| Undelivered::UnreadableMailbox)?;
                check(!signed || is_signed(control(&mailbox)), Undelivered::Signature)?;
                check(mailbox.token() == entry.token(), Undelivered::Token)?;
                check(mailbox.block_number() as usize == number, Undelivered::BlockNumber)?;
                mailboxes.push((next, mailbox));
                next = pointer_at(mailbox.bytes(), NEXT_POINTER);
            }
            Ok(mailboxes)
        };
        let input_mailboxes = chain(INPUT_POINTER, input_len, Undelivered::InputAlignment)?;
        let output_mailboxes = chain(OUTPUT_POINTER, output_len, Undelivered::OutputAlignment)?;
        check(entry.stray_bit().is_none(), Undelivered::ReservedBits)?;

        let mut input = entry.command_input_inline_data().to_vec();
        for (_, mailbox) in &input_mailboxes {
            check(!signed || is_signed(mailbox.bytes()), Undelivered::Signature)?;
            check(mailbox.stray_bit().is_none(), Undelivered::ReservedBits)?;
            input.extend_from_slice(&mailbox.0[..BLOCK]);
        }
        input.truncate(input_len);
        Ok(Self { input, output: vec![0; output_len], output_mailboxes })
    }

    /// Writes the output to its mailboxes, and its start into `entry`.
    pub(super) fn deliver(
        mut self,
        context: &Context,
        entry: &mut CmdQueueEntry,
    ) -> Result<(), DmaFault> {
        self.output.resize(INLINE + self.output_mailboxes.len() * BLOCK, 0);
        let mut inline = [0; INLINE];
        inline.copy_from_slice(&self.output[..INLINE]);
        entry.set_command_output_inline_data(inline);
        let (blocks, _) = self.output[INLINE..].as_chunks::<BLOCK>();
        for ((address, mut mailbox), block) in self.output_mailboxes.into_iter().zip(blocks) {
            mailbox.set_mailbox_data(*block);
            mailbox.set_ctrl_signature(mailbox.ctrl_signature() ^ !parity(control(&mailbox)));
            mailbox.set_signature(mailbox.signature() ^ !parity(mailbox.bytes()));
            context.write(address, mailbox.bytes())?;
        }
        Ok(())
    }
}

/// Hands an entry back to the driver, with the reason if its command was not delivered.
pub(super) fn release(
    context: &Context,
    address: Iova,
    entry: CmdQueueEntry,
    failure: Option<Undelivered>,
) -> Result<(), DmaFault> {
    let entry = entry.with_status(failure.map_or(0, |why| why as u8)).with_ownership(false);
    let entry = entry.with_signature(entry.signature() ^ !parity(entry.bytes()));
    context.write_entry(address, entry.bytes())
}

fn check(holds: bool, otherwise: Undelivered) -> Result<(), Undelivered> {
    if holds { Ok(()) } else { Err(otherwise) }
}

fn pointer_at(bytes: &[u8], offset: usize) -> Iova {
    Iova(bytes[offset..].first_chunk().map_or(0, |pointer| u64::from_be_bytes(*pointer)))
}

/// The bytes that a mailbox's control signature covers, itself included.
fn control(mailbox: &CmdIfBox) -> &[u8] {
    &mailbox.0[BLOCK..CmdIfBox::SIZE - 1]
}

fn parity(bytes: &[u8]) -> u8 {
    bytes.iter().fold(0, |parity, byte| parity ^ byte)
}

fn is_signed(bytes: &[u8]) -> bool {
    parity(bytes) == 0xff
}
