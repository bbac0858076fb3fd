//! A table that finds a queue by its seat number in one step.
#![allow(unsafe_code)]

use crate::Qpn;

/// No queue pair has this number.
const VACANT: u32 = u32::MAX;

#[derive(Debug)]
#[repr(C, align(64))]
struct Cell<T> {
    /// Big-endian, as completions have it. It is `VACANT` exactly when there is no value.
    qp: u32,
    key: u32,
    value: Option<T>,
}

impl<T> Cell<T> {
    const EMPTY: Self = Self { qp: VACANT, key: 0, value: None };
}

/// Values by the low bits of their keys. It doubles until no two keys collide.
#[derive(Debug)]
pub(super) struct Table<T> {
    /// One less than the number of cells, which is a power of two.
    mask: u32,
    cells: Vec<Cell<T>>,
    len: usize,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { mask: 0, cells: Vec::from([Cell::EMPTY]), len: 0 }
    }
}

impl<T> Table<T> {
    #[inline(always)]
    fn cell(&mut self, key: u32) -> &mut Cell<T> {
        // SAFETY: the mask keeps the index inside the cells.
        unsafe { self.cells.get_unchecked_mut((key & self.mask) as usize) }
    }

    pub fn cells(&self) -> usize {
        self.cells.len()
    }

    /// The value in the cell for `key`, if it is that queue pair's.
    #[inline(always)]
    pub fn find(&mut self, key: u32, qp: Qpn) -> Option<&mut T> {
        let cell = self.cell(key);
        // SAFETY: a cell with a queue pair's number has a value.
        (cell.qp == qp.get().to_be()).then(|| unsafe { cell.value.as_mut().unwrap_unchecked() })
    }

    /// Whatever is in the cell for `key`.
    pub fn occupant(&mut self, key: u32) -> Option<(Qpn, &mut T)> {
        let cell = self.cell(key);
        Some((Qpn::wrapping(u32::from_be(cell.qp)), cell.value.as_mut()?))
    }

    pub fn has_room_for(&self, key: u32) -> bool {
        self.cells[(key & self.mask) as usize].value.is_none()
    }

    /// Leaves it less than half full, so that any two tables have a free key in common.
    pub fn make_sparse(&mut self) {
        while 2 * self.len >= self.cells.len() {
            self.double();
        }
    }

    /// Adds a key, or replaces its value.
    pub fn insert(&mut self, key: u32, qp: Qpn, value: T) {
        self.remove(key);
        while !self.has_room_for(key) {
            self.double();
        }
        *self.cell(key) = Cell { qp: qp.get().to_be(), key, value: Some(value) };
        self.len += 1;
    }

    pub fn remove(&mut self, key: u32) -> Option<T> {
        let cell = Some(self.cell(key)).filter(|cell| cell.key == key)?;
        let value = std::mem::replace(cell, Cell::EMPTY).value?;
        self.len -= 1;
        Some(value)
    }

    fn double(&mut self) {
        let old = self.cells.len();
        self.cells.resize_with(2 * old, || Cell::EMPTY);
        self.mask = self.mask << 1 | 1;
        for index in 0..old {
            if self.cells[index].key as usize & old != 0 {
                self.cells.swap(index, index + old);
            }
        }
    }
}
