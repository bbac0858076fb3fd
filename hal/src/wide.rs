//! Stores of 64 bytes at once, which need no write-combining mapping.
#![allow(unsafe_code)]

use std::ptr::NonNull;

/// An instruction that stores 64 bytes, and that this processor has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WideStore {
    direct: bool,
}

impl WideStore {
    /// Whether it is MOVDIR64B. Otherwise it is an AVX-512 store.
    pub fn is_movdir64b(self) -> bool {
        self.direct
    }
}

#[cfg(target_arch = "x86_64")]
impl WideStore {
    /// MOVDIR64B, which is defined to be one write; else AVX-512, which may be.
    pub fn detect() -> Option<Self> {
        use std::arch::x86_64::{__cpuid, __cpuid_count};
        const MOVDIR64B: u32 = 1 << 28;
        let direct = __cpuid(0).eax >= 7 && __cpuid_count(7, 0).ecx & MOVDIR64B != 0;
        (direct || is_x86_feature_detected!("avx512f")).then_some(Self { direct })
    }

    /// # Safety
    ///
    /// `to` must be aligned to 64 bytes, and take a store of that many.
    pub(crate) unsafe fn write(self, to: NonNull<u8>, data: &[u8; 64]) {
        use std::arch::asm;
        use std::arch::x86_64::__m512i;

        #[target_feature(enable = "avx512f")]
        unsafe fn avx512(to: NonNull<u8>, data: &[u8; 64]) {
            // SAFETY: the caller's promise.
            unsafe { to.cast().write_volatile(data.as_ptr().cast::<__m512i>().read_unaligned()) }
        }

        // SAFETY: `detect` found the instruction, and the caller promises the rest.
        unsafe {
            if self.direct {
                crate::barrier::before_weak_store();
                asm!(
                    "movdir64b {to}, [{from}]",
                    to = in(reg) to.as_ptr(),
                    from = in(reg) data.as_ptr(),
                    options(nostack, preserves_flags),
                );
            } else {
                crate::barrier::publish();
                avx512(to, data);
            }
        }
    }
}

#[cfg(not(target_arch = "x86_64"))]
impl WideStore {
    /// None is used on this architecture.
    pub fn detect() -> Option<Self> {
        None
    }

    /// # Safety
    ///
    /// None: no value exists to call it on.
    pub(crate) unsafe fn write(self, _to: NonNull<u8>, _data: &[u8; 64]) {}
}
