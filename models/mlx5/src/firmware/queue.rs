//! The command queue: which slots firmware owns, and when it hands each back.

use std::time::Duration;

use hcakit_hal::Iova;
use hcakit_layouts::Layout;
use hcakit_layouts::mlx5::{CmdIn, CmdOut, CmdQueueEntry, CommandEvent, EventType, Opcode, Status};
use hcakit_model_core::{Context, Deadline};

use super::mailbox::{self, Message, Undelivered};
use super::pages::Supply;
use super::{Command, Outcome, Refusal};
use crate::{CommandFault, ConnectX5};

/// There are 32 slots of 64 bytes.
pub(crate) const LOG_SLOTS: u8 = 5;
pub(crate) const LOG_STRIDE: u8 = 6;

/// The output of a command that makes an object ends with that object's number.
const NUMBERED_OUTPUT: usize = 16;

#[derive(Debug, Default)]
pub(crate) struct CommandQueue {
    pub(crate) address: Option<Iova>,
    /// The slots whose doorbells have rung and whose entries have not been read.
    rung: u32,
    running: Vec<Running>,
}

#[derive(Debug)]
struct Running {
    slot: u32,
    address: Iova,
    entry: CmdQueueEntry,
    message: Message,
    /// When it may run. It is `None` while a test holds it back.
    due: Deadline,
    injected: Option<Status>,
}

impl CommandQueue {
    /// Takes a store to the doorbell, which has a bit for each slot.
    pub(crate) fn ring(&mut self, context: &Context, slots: u32) {
        let busy = self.running.iter().fold(self.rung, |busy, command| busy | 1 << command.slot);
        if slots & busy != 0 {
            context.violation(format_args!("command slots {:#x} rung while busy", slots & busy));
        }
        self.rung |= slots & !busy;
    }

    /// Lets every delayed or hung command run.
    pub(crate) fn release_all(&mut self) {
        self.running.iter_mut().for_each(|command| command.due = Some(Duration::ZERO));
    }
}

impl ConnectX5 {
    /// Starts the commands that have been rung, and finishes those that can finish.
    pub(crate) fn step_commands(&mut self, context: &mut Context) -> Deadline {
        while self.commands.rung != 0 {
            let slot = self.commands.rung.trailing_zeros();
            self.commands.rung &= !(1 << slot);
            self.start(context, slot);
        }
        // One that finishes may have brought the pages that an earlier one waits for.
        let mut next = 0;
        while let Some(command) = self.commands.running.get(next) {
            let opcode = Opcode::from_code(CmdIn::read(&command.message.input).opcode());
            let supply = match command.due {
                Some(due) if due <= context.now() => self.memory_for(context, opcode),
                _ => Supply::Awaited,
            };
            if supply == Supply::Awaited {
                next += 1;
                continue;
            }
            let mut command = self.commands.running.remove(next);
            if supply == Supply::Denied {
                command.injected = Some(Status::NoResErr);
            }
            self.finish(context, command);
            next = 0;
        }
        self.pages.denied = false;
        let delayed = self.commands.running.iter().filter_map(|command| command.due);
        delayed.filter(|due| *due > context.now()).min()
    }

    fn start(&mut self, context: &Context, slot: u32) {
        let Some(queue) = self.commands.address else {
            return context.violation("a command was rung before the queue's address was written");
        };
        let address = queue + (u64::from(slot) << LOG_STRIDE);
        let mut entry = CmdQueueEntry::ZERO;
        if context.read(address, &mut entry.0).is_err() {
            return;
        }
        if !entry.ownership() {
            return context.violation(format_args!("command slot {slot} rung but not handed over"));
        }
        match Message::fetch(context, &entry, self.capabilities.checks_signatures()) {
            Ok(message) => {
                let fault = self.faults.for_command(CmdIn::read(&message.input).opcode());
                let (due, injected) = match fault {
                    None => (Some(context.now()), None),
                    Some(CommandFault::Fail(status)) => (Some(context.now()), Some(status)),
                    Some(CommandFault::Delay(delay)) => (context.now().checked_add(delay), None),
                    Some(CommandFault::Hang) => (None, None),
                };
                self.commands.running.push(Running {
                    slot,
                    address,
                    entry,
                    message,
                    due,
                    injected,
                });
            }
            Err(why) => {
                if why != Undelivered::UnreadableMailbox {
                    context.violation(format_args!("command not delivered: {why:?} in {entry:?}"));
                }
                if mailbox::release(context, address, entry, Some(why)).is_ok() {
                    self.announce(context, slot);
                }
            }
        }
    }

    fn finish(&mut self, context: &mut Context, command: Running) {
        let Running { slot, address, mut entry, mut message, injected, .. } = command;
        // The command that creates the event queue is still a polled one.
        let by_event = self.objects.eqs.wants(EventType::Cmd);
        let outcome = match injected {
            Some(status) => Err(Refusal::blameless(status)),
            None => self.run(context, &mut message),
        };
        let code = CmdIn::read(&message.input).opcode();
        let name = Opcode::from_code(code).map_or("command", Opcode::name);
        tracing::trace!("firmware ran {name} ({code:#x}): {outcome:?}");
        if let Err(Refusal { status, syndrome, misuse }) = outcome {
            if let Some(why) = misuse {
                context.violation(format_args!(
                    "{name} ({code:#x}) refused, {}: {why}",
                    status.name()
                ));
            }
            let header = CmdOut::ZERO.with_status(status as u8).with_syndrome(syndrome);
            message.output = header.bytes().to_vec();
        }
        let failure = message.deliver(context, &mut entry).err();
        let failure = failure.map(|_| Undelivered::UnreadableMailbox);
        if mailbox::release(context, address, entry, failure).is_ok() && by_event {
            self.announce(context, slot);
        }
        self.balance_pages(context);
    }

    fn run(&mut self, context: &mut Context, message: &mut Message) -> Outcome {
        let Message { input, output, .. } = message;
        let Some(opcode) = Opcode::from_code(CmdIn::read(input).opcode()) else {
            return Err(Refusal::misuse(Status::BadOpErr, "no such command"));
        };
        let mut command = Command { opcode, input, output };
        if ["ALLOC", "CREATE"].iter().any(|verb| opcode.name().starts_with(verb)) {
            command.room(0, NUMBERED_OUTPUT)?;
        }
        self.execute(context, &mut command)
    }

    fn announce(&mut self, context: &Context, slot: u32) {
        let event = CommandEvent::ZERO.with_vector(1 << slot);
        self.objects.eqs.raise(context, EventType::Cmd, 0, event);
    }
}
