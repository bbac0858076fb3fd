//! A table that finds a queue by its seat number in one step.

/// Values by the low bits of their keys. It doubles until no two keys collide.
#[derive(Debug)]
pub(super) struct Table<T> {
    cells: Vec<Option<(u32, T)>>,
    len: usize,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { cells: Vec::from([None]), len: 0 }
    }
}

impl<T> Table<T> {
    #[inline(always)]
    fn index(&self, key: u32) -> usize {
        key as usize & self.cells.len().wrapping_sub(1)
    }

    pub fn cells(&self) -> usize {
        self.cells.len()
    }

    /// The value in the cell for `key`, whatever its own key.
    #[inline(always)]
    pub fn get_mut(&mut self, key: u32) -> Option<&mut T> {
        let index = self.index(key);
        self.cells.get_mut(index)?.as_mut().map(|(_, value)| value)
    }

    pub fn has_room_for(&self, key: u32) -> bool {
        self.cells[self.index(key)].is_none()
    }

    /// Leaves it less than half full, so that any two tables have a free key in common.
    pub fn make_sparse(&mut self) {
        while 2 * self.len >= self.cells.len() {
            self.double();
        }
    }

    /// Adds a key that is not in it.
    pub fn insert(&mut self, key: u32, value: T) {
        while !self.has_room_for(key) {
            self.double();
        }
        let index = self.index(key);
        self.cells[index] = Some((key, value));
        self.len += 1;
    }

    pub fn remove(&mut self, key: u32) -> Option<T> {
        let index = self.index(key);
        let (_, value) = self.cells[index].take_if(|(own, _)| *own == key)?;
        self.len -= 1;
        Some(value)
    }

    fn double(&mut self) {
        let old = self.cells.len();
        self.cells.resize_with(2 * old, || None);
        for index in 0..old {
            if self.cells[index].as_ref().is_some_and(|(key, _)| *key as usize & old != 0) {
                self.cells.swap(index, index + old);
            }
        }
    }
}
