//! Changes to a key that come through a queue pair: registration and invalidation.

use hcakit_layouts::Layout;
use hcakit_layouts::mlx5::{DataSeg, Mkc, UmrCtrlSeg};
use hcakit_model_core::Context;

use super::key::{TRANSLATED, is_page_size};
use super::{Access, Objects, Region};

/// The bits of the mask that says which of a key's fields change.
const LEN: u64 = 1 << 0;
const PAGE_SIZE: u64 = 1 << 1;
const START: u64 = 1 << 6;
const PD: u64 = 1 << 7;
const REMOTE_INVALIDATE: u64 = 1 << 8;
const KEY: u64 = 1 << 13;
const LOCAL_READ: u64 = 1 << 17;
const LOCAL_WRITE: u64 = 1 << 18;
const REMOTE_READ: u64 = 1 << 19;
const REMOTE_WRITE: u64 = 1 << 20;
const ATOMIC: u64 = 1 << 21;
const SMALL_FENCE: u64 = 1 << 23;
const RELAXED_WRITE: u64 = 1 << 25;
const FREE: u64 = 1 << 29;
const RELAXED_READ: u64 = 1 << 47;

/// A list is written in blocks of eight entries.
const BLOCK: usize = 8;

fn ensure(holds: bool, otherwise: &'static str) -> Result<(), &'static str> {
    if holds { Ok(()) } else { Err(otherwise) }
}

impl Objects {
    /// Carries out a UMR request on `key`. `body` is what follows the WQE's control segment, and
    /// `pd` the domain that the queue pair is confined to.
    pub(crate) fn modify_key(
        &mut self,
        context: &Context,
        pd: Option<u32>,
        key: u32,
        body: &[u8],
    ) -> Result<(), &'static str> {
        let list = body.get(UmrCtrlSeg::SIZE + Mkc::SIZE..).ok_or("the WQE is too short")?;
        let (control, wanted) = (UmrCtrlSeg::read(body), Mkc::read(&body[UmrCtrlSeg::SIZE..]));
        let old = self.keys.get(key >> 8).ok_or("there is no such key")?.context;
        ensure(old.umr_en(), "the key was not created for UMR")?;
        ensure(pd.is_none_or(|pd| pd == old.pd()), "the key is of another domain")?;
        ensure(!control.fail_if_in_use() || old.free(), "the key is not free")?;
        ensure(!control.fail_if_free() || !old.free(), "the key is free")?;
        let named = old.free() || control.mkey_mask() & KEY != 0 || old.mkey_7_0() == key as u8;
        ensure(named, "the key's low byte is stale")?;

        let new = merge(old, wanted, control.mkey_mask())?;
        ensure(self.pds.get(new.pd()).is_some(), "there is no such domain")?;
        let translated = new.access_mode_1_0() == TRANSLATED;
        ensure(!translated || is_page_size(new.log_page_size()), "no page has that size")?;

        let bytes = self.fetch_list(context, pd, &control, list)?;
        let (entries, _) = bytes.as_chunks();
        let octword = u64::from(control.xlt_offset_47_16()) << 16 | u64::from(control.xlt_offset());
        let first = if control.has_offset() { octword as usize * 2 } else { 0 };
        let end = first + entries.len();
        let room = (old.translations_octword_size() as usize * 2).next_multiple_of(BLOCK);
        ensure(end <= room, "the list does not fit in the key")?;

        let key = self.keys.get_mut(key >> 8).ok_or("there is no such key")?;
        // A list grows from its start, so that a key takes no more memory than was sent for it.
        ensure(first <= key.translations.len(), "the list leaves a gap")?;
        key.translations.resize(key.translations.len().max(end), 0);
        for (slot, entry) in key.translations[first..].iter_mut().zip(entries) {
            *slot = u64::from_be_bytes(*entry);
        }
        key.context = new;
        self.pds.release(old.pd());
        self.pds.hold(new.pd());
        Ok(())
    }

    /// The translation entries that a request carries or points to.
    fn fetch_list(
        &self,
        context: &Context,
        pd: Option<u32>,
        control: &UmrCtrlSeg,
        rest: &[u8],
    ) -> Result<Vec<u8>, &'static str> {
        let len = usize::from(control.xlt_octowords()) * 16;
        if control.inline() || len == 0 {
            return Ok(rest.get(..len).ok_or("the inline list is cut short")?.to_vec());
        }
        ensure(rest.len() >= DataSeg::SIZE, "the WQE has no pointer to its list")?;
        let region = Region { len: len as u32, ..DataSeg::read(rest).into() };
        ensure(region.address.is_multiple_of(64), "the list is not aligned")?;
        let mut list = Vec::with_capacity(len);
        let read = self.memory(context, pd).read(region, Access::LocalRead, &mut list);
        read.map(|()| list).map_err(|_| "the list cannot be read")
    }

    /// Frees a key at a peer's request, and says whether that was allowed.
    pub(crate) fn invalidate_key(&mut self, pd: u32, rkey: u32) -> bool {
        let Some(key) = self.keys.get_mut(rkey >> 8).map(|key| &mut key.context) else {
            return false;
        };
        let allowed = key.en_rinval() && key.pd() == pd && key.mkey_7_0() == rkey as u8;
        if allowed {
            key.set_free(true);
        }
        allowed
    }
}

/// `key` with the fields that `mask` selects taken from `wanted`.
fn merge(mut key: Mkc, wanted: Mkc, mask: u64) -> Result<Mkc, &'static str> {
    let mut unknown = mask;
    macro_rules! take {
        ($($bit:ident => $($field:ident)+;)+) => {pastey::paste! {$(
            unknown &= !$bit;
            if mask & $bit != 0 {
                $(key.[<set_ $field>](wanted.$field());)+
            }
        )+}};
    }
    take! {
        LEN => len length64;
        PAGE_SIZE => log_page_size;
        START => start_addr;
        PD => pd;
        REMOTE_INVALIDATE => en_rinval;
        KEY => mkey_7_0;
        LOCAL_READ => lr;
        LOCAL_WRITE => lw;
        REMOTE_READ => rr;
        REMOTE_WRITE => rw;
        ATOMIC => a;
        SMALL_FENCE => small_fence_on_rdma_read_response;
        RELAXED_WRITE => relaxed_ordering_write;
        FREE => free;
        RELAXED_READ => relaxed_ordering_read;
    }
    ensure(unknown == 0, "the mask selects an unsupported field").map(|()| key)
}
