//! Memory keys.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use hcakit_hal::config;
use hcakit_layouts::Layout;
use hcakit_layouts::mlx5::{CreateMkeyIn, Mkc, Opcode};
use hcakit_verbs::driver::{Handle, Kept, Memory, NewFastKey, Registration};
use hcakit_verbs::{Access, LocalKey, Qpn, RemoteKey, Result};

use crate::Hca;
use crate::firmware::Command;
use crate::object::Object;

const SMALLEST_PAGE: u32 = 12;
const LARGEST_PAGE: u32 = 31;
const TRANSLATED: u8 = 1;
/// The pages of a fast key, which fill one block of a send ring. Of the largest, they are 16 GiB.
pub(crate) const FAST_PAGES: u16 = 8;

/// The pages through which an adapter reaches one range of IOVAs.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Translation {
    log_page: u32,
    first: u64,
    pub pages: u64,
}

impl Translation {
    /// A key's address is also its offset into its first page, so a page can be only as large as
    /// the low bits in which the address and the IOVA agree.
    pub fn new(address: u64, iova: u64, len: u64) -> Self {
        let covering = u64::BITS - len.saturating_sub(1).leading_zeros();
        let log_page =
            (address ^ iova).trailing_zeros().min(covering).clamp(SMALLEST_PAGE, LARGEST_PAGE);
        let lead_in = iova % (1 << log_page);
        Self { log_page, first: iova - lead_in, pages: (lead_in + len).div_ceil(1 << log_page) }
    }

    pub fn pages(&self) -> impl Iterator<Item = u64> {
        (0..self.pages).map(|page| self.first + (page << self.log_page))
    }

    /// The pages' addresses, padded to whole 16-byte units.
    fn entries(&self) -> impl Iterator<Item = u64> {
        self.pages().chain((self.pages % 2 == 1).then_some(0))
    }
}

/// The fields that say what a key names, and what can be done with it.
pub(crate) fn bound(
    translation: &Translation,
    address: u64,
    len: u64,
    writable: bool,
    access: Access,
) -> Mkc {
    blank()
        .with_lw(writable)
        .with_rr(access.read)
        .with_rw(access.write)
        .with_a(access.atomic)
        .with_start_addr(address)
        .with_len(len)
        .with_log_page_size(translation.log_page as u8)
}

fn blank() -> Mkc {
    Mkc::ZERO.with_access_mode_1_0(TRANSLATED).with_lr(true).with_qpn(Qpn::MAX.get())
}

/// Adds what a key keeps for life to `context`.
fn complete(hca: &Hca, context: Mkc, domain: &Handle, pool: bool, relaxed: bool) -> Result<Mkc> {
    let caps = &hca.caps.general;
    // Older firmware relaxes reads even where the function has been told not to.
    let reads = relaxed
        && (caps.relaxed_ordering_read()
            || caps.relaxed_ordering_read_pci_enabled()
                && config::allows_relaxed_ordering(&**hca.firmware.space.function())?);
    // The low byte tells a key from the last that had its index, and a pool's from any region's.
    let variant = hca.keys_made.fetch_add(2, Ordering::Relaxed) | u8::from(!pool);
    Ok(context
        .with_mkey_7_0(variant)
        .with_pd(domain.number)
        .with_relaxed_ordering_write(relaxed && caps.relaxed_ordering_write())
        .with_relaxed_ordering_read(reads))
}

/// Gives the key, and the object that keeps `owner`.
fn create(
    hca: &Arc<Hca>,
    context: Mkc,
    entries: Vec<u64>,
    domain: &Handle,
    owner: Kept,
) -> Result<(u32, Object<(Kept, Handle)>)> {
    let input = CreateMkeyIn::ZERO
        .with_memory_key_mkey_entry(context)
        .with_translations_octword_actual_size(entries.len() as u32 / 2);
    let command = Command::new(Opcode::CreateMkey, input).with_list(entries);
    let needs = Arc::new((owner, domain.clone()));
    let object = Object::create(hca, &command, Opcode::DestroyMkey, needs)?;
    Ok((object.number << 8 | u32::from(context.mkey_7_0()), object))
}

pub(crate) fn register(hca: &Arc<Hca>, domain: &Handle, memory: Memory) -> Result<Registration> {
    let Memory { address, iova, len, writable, relaxed, access, owner } = memory;
    let translation = Translation::new(address, iova.0, len);
    let context = bound(&translation, address, len, writable, access.unwrap_or_default())
        .with_translations_octword_size(translation.pages.div_ceil(2) as u32);
    let context = complete(hca, context, domain, access.is_none(), relaxed)?;
    let (key, object) = create(hca, context, translation.entries().collect(), domain, owner)?;
    Ok(Registration { local: LocalKey(key), remote: RemoteKey(key), owner: Box::new(object) })
}

pub(crate) fn create_fast(
    hca: &Arc<Hca>,
    domain: &Handle,
    relaxed: bool,
    owner: Kept,
) -> Result<NewFastKey> {
    let context = blank()
        .with_free(true)
        .with_umr_en(true)
        .with_log_page_size(SMALLEST_PAGE as u8)
        .with_translations_octword_size(FAST_PAGES.into());
    let context = complete(hca, context, domain, false, relaxed)?;
    let (key, object) = create(hca, context, Vec::new(), domain, owner)?;
    Ok(NewFastKey {
        key: RemoteKey(key),
        most: Access { read: true, write: true, atomic: hca.caps.binds_atomics() },
        object: Handle { number: object.number, owner: Arc::new(object) },
    })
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
