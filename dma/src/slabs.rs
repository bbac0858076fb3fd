//! Small blocks, carved from shared mappings by halving.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use hcakit_hal::Iova;

use crate::domain::{Congruence, Domain, Mapping};
use crate::pages::HUGE;
use crate::{Placement, Result};

/// The bytes in a slab.
pub(crate) const SLAB: usize = HUGE;

#[derive(Debug)]
struct Slab {
    mapping: Mapping,
    /// Its host address, with exposed provenance.
    host: usize,
    /// Bytes from here on have never been handed out.
    fresh_from: usize,
}

#[derive(Debug)]
pub(crate) struct Block {
    pub iova: Iova,
    /// Its host address, with exposed provenance.
    pub host: usize,
    /// Whether it may hold old data.
    pub used_before: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Slabs {
    /// By IOVA.
    slabs: BTreeMap<u64, Slab>,
    /// Free blocks, as (length, IOVA).
    free: BTreeSet<(usize, u64)>,
}

fn slab_of(iova: u64) -> u64 {
    iova & !(SLAB as u64 - 1)
}

impl Slabs {
    /// Takes `len` bytes, a power of two below [`SLAB`]. `placement` must always be the same.
    pub fn take(
        &mut self,
        domain: &Arc<Domain>,
        len: usize,
        placement: Placement,
    ) -> Result<Block> {
        let (mut size, iova) = match self.free.range((len, 0)..).next() {
            Some(&block) => block,
            None => (SLAB, self.grow(domain, placement)?),
        };
        self.free.remove(&(size, iova));
        while size > len {
            size /= 2;
            self.free.insert((size, iova + size as u64));
        }
        let slab = self.slabs.get_mut(&slab_of(iova)).expect("every free block is in a slab");
        let offset = iova as usize % SLAB;
        let used_before = offset < slab.fresh_from;
        slab.fresh_from = slab.fresh_from.max(offset + len);
        Ok(Block { iova: Iova(iova), host: slab.host + offset, used_before })
    }

    fn grow(&mut self, domain: &Arc<Domain>, placement: Placement) -> Result<u64> {
        let (host, mapping) = domain.allocate(SLAB, placement, Congruence::Natural)?;
        let (Iova(iova), host) = (mapping.iova, host.expose_provenance().get());
        self.slabs.insert(iova, Slab { mapping, host, fresh_from: 0 });
        Ok(iova)
    }

    pub fn give_back(&mut self, Iova(mut iova): Iova, mut len: usize) {
        while len < SLAB && self.free.remove(&(len, iova ^ len as u64)) {
            iova &= !(len as u64);
            len *= 2;
        }
        // One empty slab is kept, or a block that comes and goes would map and unmap each time.
        if len == SLAB && self.free.last().is_some_and(|&(spare, _)| spare == SLAB) {
            self.slabs.remove(&iova);
        } else {
            self.free.insert((len, iova));
        }
    }

    /// Leaks the slab that holds `iova`.
    pub fn leak(&mut self, Iova(iova): Iova) {
        if let Some(slab) = self.slabs.get_mut(&slab_of(iova)) {
            slab.mapping.leak();
        }
    }
}
