//! Every ordering rule between the processor and an adapter.
//!
//! Rings are write-back memory and registers are uncached. x86-64 keeps such stores in program
//! order, and loads too, so only the compiler needs holding back. aarch64 needs barriers in the
//! outer shareable domain, where devices are.
#![allow(unsafe_code)]

use std::arch::asm;

macro_rules! barrier {
    (x86_64: $x86:literal, aarch64: $arm:literal) => {
        // SAFETY: a barrier touches no register and no memory.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            asm!($x86, options(nostack, preserves_flags));
            #[cfg(target_arch = "aarch64")]
            asm!($arm, options(nostack, preserves_flags));
        }
    };
}

/// Makes earlier stores to DMA memory reach the adapter before a later store to DMA memory or to a
/// register: a WQE before its doorbell record, and the record before the doorbell.
#[inline(always)]
pub fn publish() {
    barrier!(x86_64: "", aarch64: "dmb oshst");
}

/// Keeps later loads and stores behind an earlier load: an entry's body is read only after its
/// owner bit, and its slot is handed back only after the body has been read.
#[inline(always)]
pub fn consume() {
    barrier!(x86_64: "", aarch64: "dmb oshld");
}

/// Orders earlier stores before a weakly ordered one, such as MOVDIR64B.
#[inline(always)]
pub fn before_weak_store() {
    barrier!(x86_64: "sfence", aarch64: "dsb st");
}

/// Starts to fetch the cache line at `address`, which need not be valid. It orders nothing.
#[inline(always)]
pub fn prefetch<T>(address: *const T) {
    // SAFETY: a prefetch never faults, and changes nothing that a program can see.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::x86_64::_mm_prefetch(address.cast(), std::arch::x86_64::_MM_HINT_T0);
        #[cfg(target_arch = "aarch64")]
        asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, preserves_flags, readonly));
    }
}

/// `value`, with its origin hidden from the compiler. It costs no instruction.
///
/// A loop's optimiser gives each multiple of a counter a register of its own, and then runs out.
#[inline(always)]
pub fn opaque(mut value: u64) -> u64 {
    // SAFETY: it does nothing.
    unsafe { asm!("/* {} */", inout(reg) value, options(pure, nomem, nostack, preserves_flags)) };
    value
}
