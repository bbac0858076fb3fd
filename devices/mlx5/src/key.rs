//! Memory keys.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use hcakit_layouts::Layout;
use hcakit_layouts::mlx5::{CreateMkeyIn, Mkc, Opcode};
use hcakit_verbs::driver::{Handle, Memory, Registration};
use hcakit_verbs::{LocalKey, Qpn, RemoteKey, Result};

use crate::Hca;
use crate::firmware::Command;
use crate::object::Object;

const SMALLEST_PAGE: u32 = 12;
const LARGEST_PAGE: u32 = 31;
const TRANSLATED: u8 = 1;

/// The pages through which an adapter reaches one range of IOVAs.
#[derive(Debug, PartialEq, Eq)]
struct Translation {
    log_page: u32,
    first: u64,
    pages: u64,
}

impl Translation {
    /// A key's address is also its offset into its first page, so a page can be only as large as
    /// the low bits in which the address and the IOVA agree.
    fn new(address: u64, iova: u64, len: u64) -> Self {
        let covering = u64::BITS - len.saturating_sub(1).leading_zeros();
        let log_page =
            (address ^ iova).trailing_zeros().min(covering).clamp(SMALLEST_PAGE, LARGEST_PAGE);
        let lead_in = iova % (1 << log_page);
        Self { log_page, first: iova - lead_in, pages: (lead_in + len).div_ceil(1 << log_page) }
    }

    /// The pages' addresses, padded to whole 16-byte units.
    fn entries(&self) -> impl Iterator<Item = u64> {
        let pages = (0..self.pages).map(|page| self.first + (page << self.log_page));
        pages.chain((self.pages % 2 == 1).then_some(0))
    }
}

pub(crate) fn register(hca: &Arc<Hca>, domain: &Handle, memory: Memory) -> Result<Registration> {
    let translation = Translation::new(memory.address, memory.iova.0, memory.len);
    let units = translation.pages.div_ceil(2) as u32;
    // The low byte tells a key from the last that had its index, and a pool's from any region's.
    let variant = hca.keys_made.fetch_add(2, Ordering::Relaxed) | u8::from(memory.access.is_some());
    let access = memory.access.unwrap_or_default();
    let context = Mkc::ZERO
        .with_access_mode_1_0(TRANSLATED)
        .with_lr(true)
        .with_lw(memory.writable)
        .with_rr(access.read)
        .with_rw(access.write)
        .with_a(access.atomic)
        .with_qpn(Qpn::MAX.get())
        .with_mkey_7_0(variant)
        .with_pd(domain.number)
        .with_start_addr(memory.address)
        .with_len(memory.len)
        .with_translations_octword_size(units)
        .with_log_page_size(translation.log_page as u8);
    let input = CreateMkeyIn::ZERO
        .with_memory_key_mkey_entry(context)
        .with_translations_octword_actual_size(units);
    let command = Command::new(Opcode::CreateMkey, input).with_list(translation.entries());
    let needs = Arc::new((memory.owner, domain.clone()));
    let object = Object::create(hca, &command, Opcode::DestroyMkey, needs)?;
    let key = object.number << 8 | u32::from(variant);
    Ok(Registration { local: LocalKey(key), remote: RemoteKey(key), owner: Box::new(object) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_byte_translates_to_its_iova_across_every_boundary() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..20_000 {
            let boundary = 1u64 << [12, 21, 31, 32][random.usize(..4)];
            let len = random.u64(1..=1 << random.clone().u32(..35));
            let address = (0x7f00 << 32) + boundary - random.u64(..len.min(boundary));
            let agreement = 1u64 << random.u32(12..34);
            let iova = random.u64(1..32) * agreement + address % agreement;

            let translation = Translation::new(address, iova, len);
            let page = 1 << translation.log_page;
            for offset in [0, random.u64(..len), len - 1] {
                let from_first = address % page + offset;
                assert!(from_first / page < translation.pages);
                assert_eq!(translation.first + from_first, iova + offset, "{translation:?}");
            }
            assert_eq!(translation.pages, (address % page + len - 1) / page + 1);
        }
    }

    #[test]
    fn a_congruent_range_needs_few_entries_and_an_even_number() {
        let translation = Translation::new(0x7f00_8000_0000, 0x8000_0000, 5 << 30);
        let entries: Vec<_> = translation.entries().collect();
        assert_eq!(entries, [0x8000_0000, 0x1_0000_0000, 0x1_8000_0000, 0]);
    }
}
