//! What is posted: a payload and its options.
#![allow(unsafe_code)]

use std::fmt;

use crate::driver::{Held, Sge};
use crate::{Buf, Span};

/// The options of one request on a send queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request {
    /// Comes back in the request's completion.
    pub tag: u64,
    /// Whether success is reported. Failure always is.
    pub signalled: bool,
    /// Whether it waits for earlier reads and atomics.
    pub fenced: bool,
    /// Whether it wakes a receiver that sleeps with [`Wake::Solicited`](crate::Wake::Solicited).
    pub solicited: bool,
    /// Delivered with a send or a write. A write with it uses up a receive.
    pub immediate: Option<u32>,
    /// Whether it goes through the whole send path, and completes, but sends nothing.
    pub rehearsal: bool,
}

impl Request {
    /// A request whose success is reported.
    #[inline(always)]
    pub const fn signalled(tag: u64) -> Self {
        Self {
            tag,
            signalled: true,
            fenced: false,
            solicited: false,
            immediate: None,
            rehearsal: false,
        }
    }

    /// A request whose buffers come back with a later one's completion.
    ///
    /// If silent requests would fill the queue, the last that fits is signalled all the same.
    #[inline(always)]
    pub const fn silent(tag: u64) -> Self {
        Self::signalled(tag).signal_if(false)
    }

    /// Sets [`signalled`](Self::signalled).
    #[inline(always)]
    #[must_use]
    pub const fn signal_if(self, signalled: bool) -> Self {
        Self { signalled, ..self }
    }

    /// Sets [`fenced`](Self::fenced).
    #[inline(always)]
    #[must_use]
    pub const fn fenced(self) -> Self {
        Self { fenced: true, ..self }
    }

    /// Sets [`solicited`](Self::solicited).
    #[inline(always)]
    #[must_use]
    pub const fn solicited(self) -> Self {
        Self { solicited: true, ..self }
    }

    /// Sets [`rehearsal`](Self::rehearsal). A sender that is mostly idle keeps its code and data in
    /// cache by posting from its real call site, with a flag that is known only at run time.
    #[inline(always)]
    #[must_use]
    pub const fn rehearse_if(self, rehearsal: bool) -> Self {
        Self { rehearsal, ..self }
    }

    /// Sets [`immediate`](Self::immediate).
    #[inline(always)]
    #[must_use]
    pub const fn with_immediate(self, immediate: u32) -> Self {
        Self { immediate: Some(immediate), ..self }
    }
}

/// A datagram's destination, from [`Domain::destination`](crate::Domain::destination).
///
/// It holds the bytes that the family puts in a request, and nothing in the adapter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(align(16))]
pub struct Destination([u8; 48]);

impl Destination {
    /// # Safety
    ///
    /// The adapter must take the bytes for an address and nothing more.
    #[doc(hidden)]
    pub unsafe fn new(bytes: [u8; 48]) -> Self {
        Self(bytes)
    }

    #[doc(hidden)]
    #[inline(always)]
    pub fn bytes(&self) -> &[u8; 48] {
        &self.0
    }
}

/// A post that was refused, with the payload that it was given.
///
/// `?` turns it into an [`Error`](crate::Error). An error type that must own its contents cannot take
/// a borrowed payload, so give that only the reason: `.map_err(|refused| refused.0)?`.
pub struct Refused<T>(pub Why, pub T);

impl<T> fmt::Debug for Refused<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Refused").field(&self.0).finish_non_exhaustive()
    }
}

impl<T> fmt::Display for Refused<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl<T> std::error::Error for Refused<T> {}

/// Why a post was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Why {
    /// The queue has no room.
    #[error("the queue is full; poll its completion queue, then post again")]
    Full,
    /// The queue pair has not been connected.
    #[error("the queue pair is not ready to send; connect it first")]
    NotConnected,
    /// There is more inline data than the queue was made for.
    #[error("{requested} bytes of inline data exceed the queue's {max}; raise `max_inline`")]
    InlineTooLong {
        /// The bytes given.
        requested: u32,
        /// The queue's limit.
        max: u32,
    },
    /// There are more buffers than the queue was made for.
    #[error("{requested} buffers in one request exceed the queue's {max}; raise `max_parts`")]
    TooManyParts {
        /// The buffers given.
        requested: u32,
        /// The queue's limit.
        max: u32,
    },
    /// An atomic's target is not one piece of 8 bytes.
    #[error("an atomic's result needs one buffer or span of exactly 8 bytes; truncate it")]
    NotOneWord,
    /// The queue pair has no receive queue of its own.
    #[error("the queue pair has no receive queue; post to its shared queue or give it a depth")]
    NoReceiveQueue,
    /// The queue pair was not made for changing keys.
    #[error("the queue pair cannot bind or invalidate keys; make it with `fast_keys`")]
    NoFastKeys,
    /// The key and the queue pair are of different domains.
    #[error("the key belongs to another domain than the queue pair; make both in one")]
    KeyOfAnotherDomain,
    /// A binding has more pages than a request can list, which takes gigabytes.
    #[error("the range has too many pages for one binding; bind less, or use the region's key")]
    BindingTooLong,
}

/// The local side of a request: a [`Buf`], an array or `Vec` of them, a [`Span`] or [`Inline`].
///
/// # Safety
///
/// The memory that `parts` names must be safe for the adapter to use until what `hold` returns is
/// released, and every method must answer the same each time.
pub unsafe trait Payload: Sized {
    /// Whether `hold` can give any buffer.
    #[doc(hidden)]
    const HOLDS: bool = false;

    /// The bytes to copy into the request, in place of parts.
    #[doc(hidden)]
    #[inline(always)]
    fn inline(&self) -> Option<&[u8]> {
        None
    }

    /// The memory to send from or read into. Empty parts are left out, as a length of zero means
    /// 2 GiB to an adapter.
    #[doc(hidden)]
    fn parts(&self) -> impl Iterator<Item = Sge>;

    /// What the queue keeps until the request is done.
    #[doc(hidden)]
    fn hold(self) -> Held;
}

/// A payload that an adapter can write into.
///
/// # Safety
///
/// As for [`Payload`], and for `rooms` too. `inline` must return `None`.
pub unsafe trait Target: Payload {
    /// The memory to receive into. Each segment has its own length.
    #[doc(hidden)]
    fn rooms(&self) -> impl Iterator<Item = Sge>;
}

/// Bytes that are copied into the request, so that the adapter need not fetch them.
#[derive(Clone, Copy, Debug)]
pub struct Inline<'a>(pub &'a [u8]);

// SAFETY: it names no memory.
unsafe impl Payload for Inline<'_> {
    #[inline(always)]
    fn inline(&self) -> Option<&[u8]> {
        Some(self.0)
    }

    #[inline(always)]
    fn parts(&self) -> impl Iterator<Item = Sge> {
        std::iter::empty()
    }

    #[inline(always)]
    fn hold(self) -> Held {
        Held::NOTHING
    }
}

// SAFETY: the buffer is out of its owner's reach while it is held.
unsafe impl Payload for Buf {
    const HOLDS: bool = true;

    #[inline(always)]
    fn parts(&self) -> impl Iterator<Item = Sge> {
        (!self.is_empty()).then(|| self.contents()).into_iter()
    }

    #[inline(always)]
    fn hold(self) -> Held {
        Held::one(self)
    }
}

// SAFETY: as above.
unsafe impl Target for Buf {
    #[inline(always)]
    fn rooms(&self) -> impl Iterator<Item = Sge> {
        std::iter::once(self.room())
    }
}

// SAFETY: the constructors of `Span` see to it.
unsafe impl Payload for Span<'_> {
    #[inline(always)]
    fn parts(&self) -> impl Iterator<Item = Sge> {
        (!self.is_empty()).then(|| self.sge()).into_iter()
    }

    #[inline(always)]
    fn hold(self) -> Held {
        Held::NOTHING
    }
}

// SAFETY: as above.
unsafe impl Target for Span<'_> {
    #[inline(always)]
    fn rooms(&self) -> impl Iterator<Item = Sge> {
        self.parts()
    }
}

macro_rules! lists {
    ($(impl[$($generics:tt)*] $list:ty, $holds:literal, |$this:ident| $held:expr;)*) => {$(
        // SAFETY: each part is a payload, and is held as it would be alone.
        unsafe impl<$($generics)*> Payload for $list {
            const HOLDS: bool = $holds;

            #[inline(always)]
            fn parts(&self) -> impl Iterator<Item = Sge> {
                self.iter().flat_map(Payload::parts)
            }

            #[inline(always)]
            fn hold(self) -> Held {
                let $this = self;
                $held
            }
        }

        // SAFETY: as above.
        unsafe impl<$($generics)*> Target for $list {
            #[inline(always)]
            fn rooms(&self) -> impl Iterator<Item = Sge> {
                self.iter().flat_map(Target::rooms)
            }
        }
    )*};
}

lists! {
    impl[const N: usize] [Buf; N], true, |bufs| Held::list(bufs.into_iter());
    impl[] Vec<Buf>, true, |bufs| Held::list(bufs.into_iter());
    impl[] &[Span<'_>], false, |_spans| Held::NOTHING;
}
