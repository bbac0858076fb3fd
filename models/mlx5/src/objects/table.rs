//! Numbered objects of one kind, and how many others use each.

use hcakit_layouts::mlx5::Status;

use crate::firmware::{Outcome, Refusal};

/// The number that was freed last is the next to be given, so that a stale one shows at once.
#[derive(Debug)]
pub(crate) struct Table<T> {
    kind: &'static str,
    first: u32,
    end: u32,
    slots: Vec<Slot<T>>,
    free: Vec<u32>,
}

#[derive(Debug)]
struct Slot<T> {
    object: Option<T>,
    users: u32,
}

impl<T> Table<T> {
    /// A table that gives out `numbers`, and calls its objects `kind` in refusals.
    pub(crate) fn new(kind: &'static str, numbers: std::ops::Range<u32>) -> Self {
        Self { kind, first: numbers.start, end: numbers.end, slots: Vec::new(), free: Vec::new() }
    }

    pub(crate) fn len(&self) -> usize {
        self.slots.len() - self.free.len()
    }

    /// Adds an object, and returns its number.
    pub(crate) fn insert(&mut self, object: T) -> Outcome<u32> {
        let index = self.free.pop().unwrap_or(self.slots.len() as u32);
        if self.first + index >= self.end {
            return Err(Refusal::blameless(Status::LimErr));
        }
        match self.slots.get_mut(index as usize) {
            Some(slot) => slot.object = Some(object),
            None => self.slots.push(Slot { object: Some(object), users: 0 }),
        }
        Ok(self.first + index)
    }

    /// Takes an object out, unless another still uses it.
    pub(crate) fn remove(&mut self, number: u32) -> Outcome<T> {
        let (kind, index) = (self.kind, number.wrapping_sub(self.first));
        let slot = self.slots.get_mut(index as usize).ok_or_else(|| missing(kind, number))?;
        require!(slot.users == 0, BadResStateErr, "{kind} {number:#x} has {} users", slot.users);
        let object = slot.object.take().ok_or_else(|| missing(kind, number))?;
        self.free.push(index);
        Ok(object)
    }

    #[inline]
    pub(crate) fn get(&self, number: u32) -> Option<&T> {
        self.slots.get(number.wrapping_sub(self.first) as usize)?.object.as_ref()
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, number: u32) -> Option<&mut T> {
        self.slot(number)?.object.as_mut()
    }

    /// The object that a command names.
    pub(crate) fn find(&self, number: u32) -> Outcome<&T> {
        self.get(number).ok_or_else(|| missing(self.kind, number))
    }

    pub(crate) fn find_mut(&mut self, number: u32) -> Outcome<&mut T> {
        let kind = self.kind;
        self.get_mut(number).ok_or_else(|| missing(kind, number))
    }

    /// Keeps an object from being removed until it has been released.
    pub(crate) fn hold(&mut self, number: u32) {
        if let Some(slot) = self.slot(number) {
            slot.users += 1;
        }
    }

    pub(crate) fn release(&mut self, number: u32) {
        if let Some(slot) = self.slot(number) {
            slot.users -= 1;
        }
    }

    pub(crate) fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.slots.iter_mut().filter_map(|slot| slot.object.as_mut())
    }

    #[inline]
    fn slot(&mut self, number: u32) -> Option<&mut Slot<T>> {
        self.slots.get_mut(number.wrapping_sub(self.first) as usize)
    }
}

fn missing(kind: &str, number: u32) -> Refusal {
    Refusal::misuse(Status::BadResErr, format_args!("there is no {kind} {number:#x}"))
}
