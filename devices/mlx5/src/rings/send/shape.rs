//! The sizes of a send ring.

use hcakit_verbs::QpOptions;

use super::SEGMENTS_IN_BLOCK;
use crate::rings::SEGMENT;
use crate::rings::wqe::INLINE_HEADER;

/// An Ethernet header with a VLAN tag.
const LINK_HEADER: u8 = 18;

/// The most segments before the payload, but for an atomic's, which always fit one block.
const fn header(datagram: bool) -> u32 {
    if datagram { 4 } else { 2 }
}

fn capacity(segments: u32, header: u32) -> u32 {
    (segments.saturating_sub(header) * SEGMENT).saturating_sub(INLINE_HEADER)
}

/// The inline bytes that fit a WQE of `segments`.
pub(crate) fn inline_capacity(segments: u32, datagram: bool) -> u32 {
    capacity(segments, header(datagram))
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct SendShape {
    pub blocks: u32,
    /// The blocks of the largest request.
    pub largest: u32,
    pub(super) max_inline: u32,
    pub(super) max_parts: u32,
    /// The bytes of each frame that the adapter wants in the WQE itself.
    pub(super) inline_header: u8,
}

impl SendShape {
    /// A ring for one request. Its limits grow to fill whole blocks, as far as the adapter's allow.
    pub fn new(options: &QpOptions, datagram: bool, most_segments: u32, most_parts: u32) -> Self {
        Self::after(header(datagram), options, most_segments, most_parts)
    }

    /// The same for Ethernet frames. ConnectX-4 needs each one's link header inline.
    pub fn for_frames(
        options: &QpOptions,
        needs_header: bool,
        most_segments: u32,
        most_parts: u32,
    ) -> Self {
        let shape = Self::after(2 + u32::from(needs_header), options, most_segments, most_parts);
        Self { inline_header: if needs_header { LINK_HEADER } else { 0 }, ..shape }
    }

    fn after(header: u32, options: &QpOptions, most_segments: u32, most_parts: u32) -> Self {
        let inline = (options.max_inline + INLINE_HEADER).div_ceil(SEGMENT);
        let wanted = (header + inline.max(options.max_parts)).min(most_segments);
        let largest = wanted.div_ceil(SEGMENTS_IN_BLOCK);
        let segments = (largest * SEGMENTS_IN_BLOCK).min(most_segments);
        let max_parts = segments.saturating_sub(header).min(most_parts);
        let max_inline = capacity(segments, header);
        Self { blocks: largest, largest, max_inline, max_parts, inline_header: 0 }
    }
}
