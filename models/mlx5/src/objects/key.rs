//! Memory keys: who may reach which addresses, and where those are.

use hcakit_hal::Iova;
use hcakit_layouts::Layout;
use hcakit_layouts::mlx5::{
    CreateMkeyIn, CreateMkeyOut, DataSeg, DestroyMkeyIn, Mkc, QueryMkeyIn, QueryMkeyOut,
};
use hcakit_model_core::{Context, DmaFault};

use super::{Objects, Table};
use crate::firmware::{Command, Outcome};

pub(crate) const LOG_MAX_KEYS: u8 = 24;
/// The key that ends a scatter list which does not fill its WQE.
pub(crate) const END_OF_LIST: u32 = 0x100;

const PHYSICAL: u8 = 0;
pub(super) const TRANSLATED: u8 = 1;
const UNBOUND: u32 = 0xff_ffff;
/// The low bits of a translation entry allow reads and writes of its page.
const PAGE_READ: u64 = 1 << 0;
const PAGE_WRITE: u64 = 1 << 1;
const PAGE_FLAGS: u64 = PAGE_READ | PAGE_WRITE;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    LocalRead,
    LocalWrite,
    RemoteRead,
    RemoteWrite,
    Atomic,
}

/// A key refused an access, or the IOMMU did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Denied;

impl From<DmaFault> for Denied {
    fn from(_: DmaFault) -> Self {
        Self
    }
}

/// Memory as a WQE or a packet names it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Region {
    pub(crate) key: u32,
    pub(crate) address: u64,
    pub(crate) len: u32,
}

impl From<DataSeg> for Region {
    /// A count of zero means 2 GiB.
    #[inline]
    fn from(segment: DataSeg) -> Self {
        let len = (segment.byte_count().wrapping_sub(1) & 0x7fff_ffff) + 1;
        Self { key: segment.lkey(), address: segment.addr(), len }
    }
}

#[derive(Debug)]
pub(crate) struct Key {
    pub(super) context: Mkc,
    pub(super) translations: Vec<u64>,
}

impl Key {
    #[inline]
    fn allows(&self, pd: Option<u32>, access: Access, region: Region) -> bool {
        let key = &self.context;
        let permitted = match access {
            Access::LocalRead => key.lr(),
            Access::LocalWrite => key.lw(),
            Access::RemoteRead => key.rr(),
            Access::RemoteWrite => key.rw(),
            Access::Atomic => key.a(),
        };
        let end = region.address.checked_add(region.len.into());
        let inside = end.is_some_and(|end| {
            key.length64()
                || region.address >= key.start_addr() && end - key.start_addr() <= key.len()
        });
        let current = !key.free() && key.mkey_7_0() == region.key as u8;
        permitted && inside && current && pd.is_none_or(|pd| pd == key.pd())
    }

    /// Where `address` is, and how many bytes from there are in the same page.
    #[inline]
    fn translate(&self, address: u64, access: Access) -> Result<(Iova, u64), Denied> {
        if self.context.access_mode_1_0() == PHYSICAL {
            return Ok((Iova(address), u64::MAX));
        }
        let shift = self.context.log_page_size();
        let index = (address >> shift).wrapping_sub(self.context.start_addr() >> shift);
        let entry = *self.translations.get(index as usize).ok_or(Denied)?;
        let reads = matches!(access, Access::LocalRead | Access::RemoteRead);
        if entry & if reads { PAGE_READ } else { PAGE_WRITE } == 0 {
            return Err(Denied);
        }
        let mask = (1 << shift) - 1;
        Ok((Iova(entry & !mask | address & mask), mask - (address & mask) + 1))
    }
}

/// A queue's view of the keys: those of its protection domain, or all if it has none.
#[derive(Clone, Copy)]
pub(crate) struct Memory<'a> {
    pub(crate) context: &'a Context,
    pub(crate) keys: &'a Table<Key>,
    pub(crate) pd: Option<u32>,
}

impl Memory<'_> {
    /// The key of a region, if it allows the access.
    #[inline]
    pub(crate) fn check(&self, region: Region, access: Access) -> Result<&Key, Denied> {
        self.keys
            .get(region.key >> 8)
            .filter(|key| key.allows(self.pd, access, region))
            .ok_or(Denied)
    }

    /// Calls `each` with the address and length of every contiguous part of a region.
    #[inline]
    fn walk(
        &self,
        region: Region,
        access: Access,
        mut each: impl FnMut(Iova, usize) -> Result<(), DmaFault>,
    ) -> Result<(), Denied> {
        let key = self.check(region, access)?;
        let (mut address, mut left) = (region.address, u64::from(region.len));
        while left > 0 {
            let (iova, contiguous) = key.translate(address, access)?;
            let len = left.min(contiguous);
            each(iova, len as usize)?;
            (address, left) = (address + len, left - len);
        }
        Ok(())
    }

    /// Reads a region onto the end of `to`.
    #[inline]
    pub(crate) fn read(
        &self,
        region: Region,
        access: Access,
        to: &mut Vec<u8>,
    ) -> Result<(), Denied> {
        self.walk(region, access, |iova, len| self.context.append(iova, len, to))
    }

    /// Writes `data` at the start of a region.
    #[inline]
    pub(crate) fn write(
        &self,
        region: Region,
        access: Access,
        mut data: &[u8],
    ) -> Result<(), Denied> {
        self.walk(Region { len: data.len() as u32, ..region }, access, |iova, len| {
            let part;
            (part, data) = data.split_at(len);
            self.context.write(iova, part)
        })
    }
}

/// Whether a key may have pages of this size.
pub(super) fn is_page_size(log_page_size: u8) -> bool {
    (12..=31).contains(&log_page_size)
}

impl Objects {
    /// The memory that a queue of this domain can reach.
    #[inline]
    pub(crate) fn memory<'a>(&'a self, context: &'a Context, pd: Option<u32>) -> Memory<'a> {
        Memory { context, keys: &self.keys, pd }
    }

    pub(crate) fn create_key(&mut self, command: &mut Command<'_>) -> Outcome {
        let input: CreateMkeyIn = command.input()?;
        supported!(input => opcode, pg_access, memory_key_mkey_entry,
            translations_octword_actual_size);
        let context = input.memory_key_mkey_entry();
        supported!(context => free, umr_en, a, rw, rr, lw, lr, access_mode_1_0, qpn, mkey_7_0,
            length64, en_rinval, pd, start_addr, len, translations_octword_size, log_page_size,
            relaxed_ordering_read, relaxed_ordering_write, small_fence_on_rdma_read_response);
        require!(context.qpn() == UNBOUND, BadParamErr, "an unbound key's qpn is 0xffffff");
        self.pds.find(context.pd())?;
        let translations = match context.access_mode_1_0() {
            PHYSICAL => Vec::new(),
            mode => {
                require!(mode == TRANSLATED, BadParamErr, "access mode {mode} is not supported");
                translations(command, &input)?
            }
        };
        let index = self.keys.insert(Key { context, translations })?;
        self.pds.hold(context.pd());
        command.reply(CreateMkeyOut::ZERO.with_mkey_index(index))
    }

    pub(crate) fn destroy_key(&mut self, command: &Command<'_>) -> Outcome {
        let input: DestroyMkeyIn = command.input()?;
        supported!(input => opcode, mkey_index);
        let key = self.keys.remove(input.mkey_index())?;
        self.pds.release(key.context.pd());
        Ok(())
    }

    pub(crate) fn query_key(&self, command: &mut Command<'_>) -> Outcome {
        let key = self.keys.find(command.input::<QueryMkeyIn>()?.mkey_index())?;
        command.reply(QueryMkeyOut::ZERO.with_memory_key_mkey_entry(key.context))
    }
}

impl crate::ConnectX5 {
    /// The context of a memory key, for a test to inspect.
    pub fn key(&self, key: u32) -> Option<Mkc> {
        self.objects.keys.get(key >> 8).map(|key| key.context)
    }
}

/// The pages of a new key, which must cover it unless it is free.
fn translations(command: &Command<'_>, input: &CreateMkeyIn) -> Outcome<Vec<u64>> {
    let key = input.memory_key_mkey_entry();
    let (shift, octwords) = (key.log_page_size(), input.translations_octword_actual_size());
    require!(is_page_size(shift), BadParamErr, "a page cannot have 2^{shift} bytes");
    require!(!key.length64(), BadParamErr, "only a physical key spans all memory");
    let room = key.translations_octword_size();
    require!(octwords <= room, BadParamErr, "{octwords} octwords are given for room of {room}");
    let mut entries = command.list(CreateMkeyIn::SIZE, octwords as usize * 2)?;

    let mask = (1 << shift) - 1;
    let span = (key.start_addr() & mask).saturating_add(key.len());
    let needed = if key.free() { 0 } else { span.div_ceil(1 << shift) as usize };
    require!(entries.len() >= needed, BadParamErr, "{} pages of {needed} are given", entries.len());
    for entry in &mut entries {
        let aligned = *entry & mask & !PAGE_FLAGS == 0;
        require!(aligned, BadParamErr, "{entry:#x} is not a page of 2^{shift} bytes");
        if !input.pg_access() {
            *entry |= PAGE_FLAGS;
        }
    }
    Ok(entries)
}
