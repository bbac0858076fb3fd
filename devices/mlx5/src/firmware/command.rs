//! Running a command, and reading its status.

use std::fmt::Debug;
use std::sync::atomic::Ordering;
use std::time::Duration;

use hcakit_layouts::Layout;
use hcakit_layouts::mlx5::{AccessRegisterIn, CmdIn, CmdOut, Opcode, Register, Status};
use hcakit_verbs::{Error, Result};

use super::Firmware;
use super::slot::Slot;

/// The shortest input or output. A register's or a capability's bytes follow it.
pub(crate) const HEADER: usize = 16;

/// A command, with the list or structure that follows its fixed input.
pub(crate) struct Command {
    opcode: Opcode,
    bytes: Vec<u8>,
    extra_output: usize,
}

impl Command {
    pub fn new(opcode: Opcode, input: impl Layout) -> Self {
        tracing::trace!("{} {input:?}", opcode.name());
        let mut bytes = input.bytes().to_vec();
        bytes[..2].copy_from_slice(&CmdIn::ZERO.with_opcode(opcode as u16).0[..2]);
        Self { opcode, bytes, extra_output: 0 }
    }

    /// Appends a structure, padded to `len` bytes.
    pub fn with_body(mut self, body: &impl Layout, len: usize) -> Self {
        tracing::trace!("{} with {body:?}", self.opcode.name());
        let end = self.bytes.len() + len;
        self.bytes.extend_from_slice(body.bytes());
        self.bytes.resize(end, 0);
        self
    }

    /// Appends addresses.
    pub fn with_list(mut self, addresses: impl IntoIterator<Item = u64>) -> Self {
        self.bytes.extend(addresses.into_iter().flat_map(u64::to_be_bytes));
        self
    }

    /// Expects `len` bytes after the fixed output.
    pub fn expecting(self, len: usize) -> Self {
        Self { extra_output: len, ..self }
    }
}

/// A command's fixed output, and what follows it.
pub(crate) struct Reply<O> {
    pub output: O,
    pub rest: Vec<u8>,
}

impl<O> Reply<O> {
    pub fn body<B: Layout>(&self) -> B {
        let body = B::read(&self.rest);
        tracing::trace!("  with {body:?}");
        body
    }
}

impl Firmware {
    /// Runs a command that answers with a status only.
    pub fn tell(&self, opcode: Opcode, input: impl Layout) -> Result<()> {
        self.ask::<CmdOut>(opcode, input).map(drop)
    }

    /// Runs a command of fixed size.
    pub fn ask<O: Layout>(&self, opcode: Opcode, input: impl Layout) -> Result<O> {
        Ok(self.run(&Command::new(opcode, input))?.output)
    }

    pub fn read_register<R: Layout>(&self, register: Register, key: R) -> Result<R> {
        self.access_register(register, key, 1)
    }

    pub fn write_register<R: Layout>(&self, register: Register, value: R) -> Result<R> {
        self.access_register(register, value, 0)
    }

    fn access_register<R: Layout>(&self, register: Register, value: R, op_mod: u16) -> Result<R> {
        let input = AccessRegisterIn::ZERO.with_op_mod(op_mod).with_register_id(register as u16);
        let command =
            Command::new(Opcode::AccessReg, input).with_body(&value, R::SIZE).expecting(R::SIZE);
        Ok(self.run::<CmdOut>(&command)?.body())
    }

    /// Runs a command on the caller's thread. Firmware may stall it until a request for pages has
    /// been answered, so the wait drains the event queues.
    pub fn run<O: Layout>(&self, command: &Command) -> Result<Reply<O>> {
        self.check_process()?;
        let slot = &mut *self.lent.commands.lock();
        *self.starved.lock() = None;
        let reply = self.run_in(slot, command, || self.drain_events());
        reply.map_err(|error| match error {
            Error::Firmware { status, .. } if status == Status::NoResErr as u8 => {
                // Whoever is answering the request holds the queues until it has left its reason.
                let _answered = self.lent.event_queues.lock();
                self.starved.lock().take().unwrap_or(error)
            }
            other => other,
        })
    }

    pub(super) fn run_in<O: Layout>(
        &self,
        slot: &mut Slot,
        command: &Command,
        meanwhile: impl Fn(),
    ) -> Result<Reply<O>> {
        let fixed = O::SIZE.max(HEADER);
        let mut bytes = vec![0; fixed + command.extra_output];
        self.exchange(slot, command, &mut bytes, &meanwhile)?;
        let output = O::read(&bytes);
        trace_output(&output);
        Ok(Reply { output, rest: bytes.split_off(fixed) })
    }

    fn exchange(
        &self,
        slot: &mut Slot,
        command: &Command,
        output: &mut [u8],
        meanwhile: &dyn Fn(),
    ) -> Result<()> {
        let name = command.opcode.name();
        // This also keeps a slot that has timed out from being used again.
        self.check_running()?;
        slot.submit(&self.space, &command.bytes, output.len())?;
        self.initial.ring(slot.index);
        let done = self.wait(self.greeting.command_timeout, |waited| {
            if slot.is_done()? {
                return Ok(true);
            }
            meanwhile();
            if waited > Duration::from_millis(100) {
                self.check_signs();
            }
            self.check_running().map(|()| false)
        })?;
        // A timeout is no refusal: firmware may still act, so only a reset makes it safe to go on.
        if !done {
            let timeout = self.greeting.command_timeout;
            let starved = self.starved.lock().take();
            let cause = starved.map_or(String::new(), |error| format!(", short of pages: {error}"));
            return Err(
                self.give_up(format!("firmware did not answer {name} within {timeout:?}{cause}"))
            );
        }
        match slot.collect(output, self.signs_replies.load(Ordering::Relaxed)) {
            Err(Error::Failed(reason)) => Err(self.give_up(format!("{name} failed with {reason}"))),
            other => other.and_then(|()| check_status(name, CmdOut::read(output))),
        }
    }
}

fn trace_output(output: &dyn Debug) {
    tracing::trace!("  -> {output:?}");
}

fn check_status(command: &'static str, output: CmdOut) -> Result<()> {
    let status = Status::from_code(output.status());
    let advice = match status {
        Some(Status::Ok) => return Ok(()),
        Some(Status::BadOpErr) => "this firmware or function lacks the command; try newer firmware",
        Some(Status::LimErr | Status::NoResErr) => {
            "the adapter is out of this resource, or of memory; drop unused objects, or raise the \
             memlock limit"
        }
        Some(Status::BadQpStateErr | Status::BadResStateErr) => {
            "the object is in the wrong state; query it"
        }
        Some(Status::ResBusy | Status::NotReady) => "try again",
        _ => "trace the commands (`hcakit -vv`) and report this with the firmware's version",
    };
    let status_name = status.map_or("unknown", Status::name);
    let (status, syndrome) = (output.status(), output.syndrome());
    let error = Error::Firmware { command, status, status_name, syndrome, advice };
    tracing::debug!("{error}");
    Err(error)
}
