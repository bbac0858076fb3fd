//! Requests that bind and invalidate a key, which the vendor calls UMR.
#![allow(unsafe_code)]

use std::sync::Arc;

use hcakit_layouts::Layout;
use hcakit_layouts::mlx5::{CtrlSeg, Mkc, UmrCtrlSeg, WqeOpcode};
use hcakit_verbs::driver::{Binding, Cursor, Handle, Held, KeyChange};
use hcakit_verbs::{Inline, Request, Why};

use super::{SendRing, bytes};
use crate::key::{FAST_PAGES, Translation, bound};
use crate::rings::{BLOCK, SEGMENT, wqe};

/// The blocks of a request that binds, with its list of pages. One that invalidates has no list.
pub(crate) const KEY_BLOCKS: u32 = 3;
const LIST_AT: usize = CtrlSeg::SIZE + UmrCtrlSeg::SIZE + Mkc::SIZE;

/// What a request waits for.
mod fence {
    pub const NONE: u8 = 0;
    /// Earlier changes of keys.
    pub const SMALL: u8 = 1;
    /// Every earlier request.
    pub const STRONG: u8 = 3;
    /// Earlier changes of keys, reads and atomics.
    pub const SMALL_AND_READS: u8 = 4;
}

/// The fields of a key that a request changes.
mod field {
    pub const LENGTH_AND_PAGE_SIZE: u64 = 0b11;
    pub const START: u64 = 1 << 6;
    pub const REMOTE_INVALIDATE: u64 = 1 << 8;
    pub const LOW_BYTE: u64 = 1 << 13;
    /// Local and remote.
    pub const READ_AND_WRITE: u64 = 0b1111 << 17;
    pub const ATOMIC: u64 = 1 << 21;
    pub const FENCE_ON_READ_RESPONSE: u64 = 1 << 23;
    pub const FREE: u64 = 1 << 29;
}

/// How a ring changes keys.
#[derive(Debug)]
pub(super) struct Keys {
    domain: Handle,
    /// What the adapter wants of a request that binds.
    bind_fence: u8,
    atomics: bool,
}

impl SendRing {
    /// `umr_fence` is the capability, and `atomics` whether a request can change that access.
    pub(crate) fn allow_keys(&mut self, domain: Handle, umr_fence: u8, atomics: bool) {
        let bind_fence = match umr_fence {
            1 => fence::SMALL,
            2 => fence::NONE,
            _ => fence::STRONG,
        };
        self.keys = Some(Box::new(Keys { domain, bind_fence, atomics }));
    }

    /// Makes the request that has been written at `head` wait for the change of a key before it.
    ///
    /// # Safety
    ///
    /// The adapter must not have been told of the request.
    #[cold]
    pub(super) unsafe fn fence_after_key(&mut self, head: u64) {
        let at = bytes(head & u64::from(self.shape.blocks - 1)) + wqe::FLAGS_AT;
        // SAFETY: a request's first block is in the ring, and the caller promises the rest.
        let flags = unsafe { self.start.add(at).as_mut() };
        if *flags >> 5 == fence::NONE {
            *flags |= fence::SMALL << 5;
        }
        // If the request is withdrawn, the one that takes its place needs the fence too.
        self.window.bar_shortcut();
    }

    /// # Safety
    ///
    /// As for `push_key`.
    pub(super) unsafe fn write_key(
        &mut self,
        head: u64,
        change: &KeyChange<'_>,
        mut request: Request,
    ) -> Result<Cursor, Why> {
        let keys = self.keys.as_ref().ok_or(Why::NoFastKeys)?;
        if !Arc::ptr_eq(&keys.domain.owner, &change.domain.owner) {
            return Err(Why::KeyOfAnotherDomain);
        }
        let mut wqe = [0; (KEY_BLOCKS * BLOCK) as usize];
        let (control, context, wanted, len) = match &change.binding {
            Some(binding) => {
                let (control, context) = bind(binding, keys.atomics, &mut wqe[LIST_AT..])?;
                (control, context.with_mkey_7_0(change.key.0 as u8), keys.bind_fence, wqe.len())
            }
            None => {
                let control = UmrCtrlSeg::ZERO.with_mkey_mask(field::FREE);
                (control, Mkc::ZERO.with_free(true), fence::NONE, LIST_AT)
            }
        };
        let blocks = (len / BLOCK as usize) as u64;
        // SAFETY: the caller's promise.
        let room = unsafe { self.window.make_room::<Inline<'_>>(head, blocks) }?;
        request.signalled |= room.must_signal;

        let opcode = if request.rehearsal { WqeOpcode::Nop } else { WqeOpcode::Umr };
        let first = CtrlSeg::ZERO
            .with_opcode(opcode as u8)
            .with_wqe_index(head as u16)
            .with_qpn(self.owner.number.get())
            .with_ds((len / SEGMENT as usize) as u8)
            .with_completion(if request.signalled { 2 } else { 0 })
            .with_fence(match wanted {
                fence::NONE | fence::SMALL if request.fenced => fence::SMALL_AND_READS,
                fence::NONE if head == self.key_end => fence::SMALL,
                wanted => wanted,
            })
            .with_imm(change.key.0);
        let (start, rest) = wqe.split_at_mut(CtrlSeg::SIZE);
        start.copy_from_slice(&first.0);
        rest[..UmrCtrlSeg::SIZE].copy_from_slice(&control.with_inline(true).0);
        rest[UmrCtrlSeg::SIZE..][..Mkc::SIZE].copy_from_slice(&context.0);
        // SAFETY: `make_room` has found the blocks free, and has published `head`.
        unsafe {
            hcakit_verbs::driver::SendRing::patch(self, 0, &wqe[..len]);
            self.window.record(head, blocks, request, Held::NOTHING);
        }
        self.key_end = head + blocks;
        self.window.bar_shortcut();
        let doorbell = u64::from_ne_bytes(std::array::from_fn(|index| first.0[index]));
        Ok(Cursor { head: head + blocks, doorbell })
    }
}

fn bind(binding: &Binding, atomics: bool, list: &mut [u8]) -> Result<(UmrCtrlSeg, Mkc), Why> {
    let &Binding { address, iova, len, writable, access } = binding;
    let translation = Translation::new(address, iova.0, len);
    if translation.pages > FAST_PAGES.into() {
        return Err(Why::BindingTooLong);
    }
    // Each entry's low bits allow reading and writing its page.
    let allowed = 1 | u64::from(writable) << 1;
    for (entry, page) in list.chunks_mut(8).zip(translation.pages()) {
        entry.copy_from_slice(&(page | allowed).to_be_bytes());
    }
    let fields = field::LENGTH_AND_PAGE_SIZE
        | field::START
        | field::REMOTE_INVALIDATE
        | field::LOW_BYTE
        | field::READ_AND_WRITE
        | field::FENCE_ON_READ_RESPONSE
        | field::FREE
        | if atomics { field::ATOMIC } else { 0 };
    let control = UmrCtrlSeg::ZERO
        .with_fail_if_in_use(true)
        .with_xlt_octowords(FAST_PAGES / 2)
        .with_mkey_mask(fields);
    let context = bound(&translation, address, len, writable, access)
        .with_umr_en(true)
        .with_en_rinval(true)
        .with_translations_octword_size((FAST_PAGES / 2).into());
    Ok((control, context))
}
