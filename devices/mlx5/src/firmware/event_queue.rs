//! The ring through which firmware reports events.

use std::sync::Arc;

use hcakit_dma::{DmaSpace, Ring};
use hcakit_hal::barrier;
use hcakit_layouts::Layout;
use hcakit_layouts::mlx5::registers::{PAGE, UAR_EQ_ARM, UAR_EQ_UPDATE};
use hcakit_layouts::mlx5::{CreateEqIn, CreateEqOut, Eqc, Eqe, EventType, Opcode};
use hcakit_verbs::Result;

use super::{Command, Firmware};
use crate::uar::Uar;

/// The adapter hears of progress at least this often, or it would see an overrun.
const REPORT_EVERY: u32 = 64;

#[derive(Debug)]
pub(super) struct EventQueue {
    ring: Ring,
    /// It is known once firmware has made the queue.
    number: Option<u8>,
    uar: Arc<Uar>,
    consumed: u32,
}

impl Firmware {
    /// Makes and arms a queue for `events` on the first interrupt vector. Completions need no
    /// subscription.
    pub fn create_eq(&self, uar: &Arc<Uar>, log_size: u8, events: &[EventType]) -> Result<u8> {
        let queue = EventQueue::new(&self.space, uar, 1 << log_size)?;
        let memory = queue.ring.memory();
        let context = Eqc::ZERO
            .with_log_eq_size(log_size)
            .with_uar_page(uar.number)
            .with_log_page_size((memory.len() / PAGE).ilog2() as u8);
        let mut mask = [0; 32];
        let subscribed = events.iter().fold(0u64, |mask, event| mask | 1 << *event as u8);
        mask[..8].copy_from_slice(&subscribed.to_be_bytes());
        let input = CreateEqIn::ZERO.with_eq_context_entry(context).with_event_bitmask(mask);
        let command = Command::new(Opcode::CreateEq, input).with_list([memory.iova().0]);

        // The ring is lent first, so that it outlives a command that times out.
        self.lent.event_queues.lock().push(queue);
        let number = self.run::<CreateEqOut>(&command)?.output.eq_number();
        if let Some(queue) = self.lent.event_queues.lock().last_mut() {
            queue.number = Some(number);
            queue.report(UAR_EQ_ARM);
        }
        Ok(number)
    }

    /// Stops reading a queue that is about to be destroyed.
    pub fn forget_eq(&self, number: u8) {
        for queue in self.lent.event_queues.lock().iter_mut() {
            queue.number.take_if(|own| *own == number);
        }
    }
}

impl EventQueue {
    fn new(space: &Arc<DmaSpace>, uar: &Arc<Uar>, entries: u32) -> Result<Self> {
        let memory = space.allocate_small((entries as usize * Eqe::SIZE).max(PAGE))?;
        let ring = Ring::new(memory, entries, Eqe::SIZE)?;
        let unwritten = Eqe::ZERO.with_ownership(true);
        (0..entries).try_for_each(|index| ring.write(index, &unwritten.0))?;
        Ok(Self { ring, number: None, uar: uar.clone(), consumed: 0 })
    }

    /// Takes at most a ring's worth of events, and asks for an interrupt at the next.
    pub fn drain(&mut self, events: &mut Vec<Eqe>, rearm: bool) -> Result<()> {
        let start = self.consumed;
        while self.number.is_some()
            && self.consumed.wrapping_sub(start) < self.ring.entries()
            && self.ring.load_acquire(self.consumed, Eqe::SIZE - 1)? & 1
                == self.ring.lap_bit(self.consumed)
        {
            let mut event = Eqe::ZERO;
            self.ring.read(self.consumed, &mut event.0)?;
            events.push(event);
            self.consumed = self.consumed.wrapping_add(1);
            if self.consumed.is_multiple_of(REPORT_EVERY) {
                self.report(UAR_EQ_UPDATE);
            }
        }
        if rearm || self.consumed != start {
            self.report(UAR_EQ_ARM);
        }
        Ok(())
    }

    fn report(&self, register: usize) {
        if let Some(number) = self.number {
            barrier::consume();
            let value = u32::from(number) << 24 | self.consumed & 0xff_ffff;
            self.uar.window.write32(register, value.to_be_bytes());
        }
    }
}
