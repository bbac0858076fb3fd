//! One command's input and output, and the ways to refuse it.

use std::fmt::Display;
use std::hash::BuildHasher;
use std::panic::Location;

use hcakit_layouts::Layout;
use hcakit_layouts::mlx5::{CmdIn, Opcode, Status};
use rustc_hash::FxBuildHasher;

/// How a command, or a part of one, ended.
pub(crate) type Outcome<T = ()> = Result<T, Refusal>;

/// Why firmware did not carry out a command.
#[derive(Debug)]
pub(crate) struct Refusal {
    pub(crate) status: Status,
    /// As on a card, it identifies the check that failed.
    pub(crate) syndrome: u32,
    /// What the driver did wrong, if a correct driver could not have met this refusal.
    pub(crate) misuse: Option<String>,
}

impl Refusal {
    /// A refusal that is recorded as a violation.
    #[track_caller]
    pub(crate) fn misuse(status: Status, why: impl Display) -> Self {
        Self { misuse: Some(why.to_string()), ..Self::blameless(status) }
    }

    /// The commonest misuse.
    #[track_caller]
    pub(crate) fn bad_parameter(why: impl Display) -> Self {
        Self::misuse(Status::BadParamErr, why)
    }

    /// A refusal that a correct driver can meet, such as a full table.
    #[track_caller]
    pub(crate) fn blameless(status: Status) -> Self {
        let check = Location::caller();
        let syndrome = FxBuildHasher.hash_one((check.file(), check.line())) as u32 & 0xff_ffff;
        Self { status, syndrome, misuse: None }
    }
}

/// Refuses the command with a status and a reason unless a condition holds.
macro_rules! require {
    ($condition:expr, $status:ident, $($why:tt)+) => {
        if !$condition {
            return Err($crate::firmware::Refusal::misuse(
                hcakit_layouts::mlx5::Status::$status,
                format_args!($($why)+),
            ));
        }
    };
}

/// Refuses the command if a structure has any field set other than those listed.
macro_rules! supported {
    ($layout:expr => $($field:ident),+ $(,)?) => {{
        let mut rest = $layout;
        let mut zero = rest;
        hcakit_layouts::Layout::bytes_mut(&mut zero).fill(0);
        pastey::paste! { $(rest.[<set_ $field>](zero.$field());)+ }
        require!(rest == zero, BadParamErr, "unsupported fields {rest:?}");
    }};
}

/// A command that has been delivered.
#[derive(Debug)]
pub(crate) struct Command<'a> {
    pub(crate) opcode: Opcode,
    pub(super) input: &'a [u8],
    pub(super) output: &'a mut [u8],
}

impl Command<'_> {
    /// The modifier, which picks one of a command's variants.
    pub(crate) fn op_mod(&self) -> u16 {
        CmdIn::read(self.input).op_mod()
    }

    /// The input, which must be whole and have no reserved bit set.
    pub(crate) fn input<L: Layout>(&self) -> Outcome<L> {
        self.input_at(0)
    }

    /// A structure that starts `offset` bytes into the input.
    pub(crate) fn input_at<L: Layout>(&self, offset: usize) -> Outcome<L> {
        let layout = L::read(self.bytes(offset, L::SIZE)?);
        let stray = layout.stray_bit().map(|bit| offset * 8 + bit);
        require!(stray.is_none(), BadParamErr, "reserved bit {:#x} is set", stray.unwrap_or(0));
        Ok(layout)
    }

    /// `len` bytes that start `offset` bytes into the input.
    pub(crate) fn bytes(&self, offset: usize, len: usize) -> Outcome<&[u8]> {
        let (has, needs) = (self.input.len(), offset.saturating_add(len));
        require!(has >= needs, BadInpLenErr, "the input has {has} bytes of {needs}");
        Ok(&self.input[offset..needs])
    }

    /// A list of `count` 64-bit entries that starts `offset` bytes into the input.
    pub(crate) fn list(&self, offset: usize, count: usize) -> Outcome<Vec<u64>> {
        let (entries, _) = self.bytes(offset, count.saturating_mul(8))?.as_chunks();
        Ok(entries.iter().copied().map(u64::from_be_bytes).collect())
    }

    /// Writes the output.
    pub(crate) fn reply(&mut self, output: impl Layout) -> Outcome {
        self.reply_at(0, output.bytes())
    }

    /// Writes a part of the output.
    pub(crate) fn reply_at(&mut self, offset: usize, bytes: &[u8]) -> Outcome {
        self.room(offset, bytes.len())?.copy_from_slice(bytes);
        Ok(())
    }

    /// `len` bytes that start `offset` bytes into the output.
    pub(crate) fn room(&mut self, offset: usize, len: usize) -> Outcome<&mut [u8]> {
        let (has, needs) = (self.output.len(), offset.saturating_add(len));
        require!(has >= needs, BadOutpLenErr, "the output has room for {has} bytes of {needs}");
        Ok(&mut self.output[offset..needs])
    }
}
