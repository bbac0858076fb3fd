//! The allocator of IOMMU addresses: best fit over free runs, in logarithmic time.

use std::collections::{BTreeMap, BTreeSet};

use hcakit_hal::{IommuInfo, Iova};

#[derive(Debug)]
pub(crate) struct Addresses {
    page: u64,
    /// The length of each free run, by its start.
    by_start: BTreeMap<u64, u64>,
    /// The same runs as (length, start).
    by_len: BTreeSet<(u64, u64)>,
}

impl Addresses {
    /// The whole pages of an IOMMU's ranges. Page 0 is left out, so that a null address faults.
    pub fn new(iommu: &IommuInfo, page: u64) -> Self {
        let mut addresses = Self { page, by_start: BTreeMap::new(), by_len: BTreeSet::new() };
        for range in &iommu.ranges {
            let end = range.end().0.saturating_add(1) / page * page;
            if let Some(start) = range.start().0.max(1).checked_next_multiple_of(page) {
                addresses.insert(start, end.saturating_sub(start));
            }
        }
        addresses
    }

    pub fn longest_run(&self) -> u64 {
        self.by_len.last().map_or(0, |&(len, _)| len)
    }

    /// Takes `len` bytes whose start is congruent to `like` modulo `modulus`, a power of two.
    pub fn take(&mut self, len: u64, like: u64, modulus: u64) -> Option<Iova> {
        let skip = |start: u64| like.wrapping_sub(start) & (modulus - 1);
        let shortest_of = |len| self.by_len.range((len, 0)..).next();
        // Only a run with room for the worst offset is sure to fit. The other two often do.
        let sure = len.saturating_add(modulus.saturating_sub(self.page));
        let &(run_len, run_start) = [shortest_of(len), shortest_of(sure), self.by_len.last()]
            .into_iter()
            .flatten()
            .find(|&&(run_len, start)| skip(start).saturating_add(len) <= run_len)?;
        let skipped = skip(run_start);
        self.remove(run_start, run_len);
        self.insert(run_start, skipped);
        self.insert(run_start + skipped + len, run_len - skipped - len);
        Some(Iova(run_start + skipped))
    }

    pub fn give_back(&mut self, Iova(mut start): Iova, mut len: u64) {
        if let Some(&after) = self.by_start.get(&(start + len)) {
            self.remove(start + len, after);
            len += after;
        }
        if let Some((&before, &before_len)) = self.by_start.range(..start).next_back()
            && before + before_len == start
        {
            self.remove(before, before_len);
            (start, len) = (before, before_len + len);
        }
        self.insert(start, len);
    }

    fn insert(&mut self, start: u64, len: u64) {
        if len != 0 {
            self.by_start.insert(start, len);
            self.by_len.insert((len, start));
        }
    }

    fn remove(&mut self, start: u64, len: u64) {
        self.by_start.remove(&start);
        self.by_len.remove(&(len, start));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn random_use_never_overlaps_and_gives_everything_back() {
        let ranges = vec![Iova(0)..=Iova(0xfedf_ffff), Iova(0xfef0_0001)..=Iova(u64::MAX)];
        let mut addresses = Addresses::new(&IommuInfo { ranges, page_size: 4096 }, 4096);
        let pristine = addresses.by_start.clone();
        let mut random = fastrand::Rng::with_seed(1);
        let mut live = BTreeMap::new();
        for _ in 0..60_000 {
            let (len, like) = (random.u64(1..512) << 12, random.u64(..) << 12);
            let modulus = 1 << random.u32(12..32);
            let Iova(start) = addresses.take(len, like, modulus).unwrap();
            assert_eq!(start % modulus, like % modulus);
            assert!(start != 0 && (start + len <= 0xfee0_0000 || start > 0xfef0_0000));
            let below = live.range(..start + len).next_back();
            assert!(below.is_none_or(|(other, other_len)| other + other_len <= start));
            live.insert(start, len);
            if let Some((&start, &len)) = live.range(random.u64(..1 << 34)..).next()
                && random.u8(..3) == 0
            {
                live.remove(&start);
                addresses.give_back(Iova(start), len);
            }
        }
        live.into_iter().for_each(|(start, len)| addresses.give_back(Iova(start), len));
        assert_eq!(addresses.by_start, pristine);
    }
}
