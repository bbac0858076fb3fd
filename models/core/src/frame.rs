//! Frame buffers, which are recycled so that traffic allocates nothing.

/// The bytes of one frame on a link.
pub type Frame = Vec<u8>;

/// Spare buffers beyond this many are freed.
const KEPT: usize = 1024;

#[derive(Debug, Default)]
pub(crate) struct FramePool(Vec<Frame>);

impl FramePool {
    /// An empty frame: the one used last, which is likeliest to be in cache.
    #[inline]
    pub(crate) fn take(&mut self) -> Frame {
        self.0.pop().unwrap_or_default()
    }

    #[inline]
    pub(crate) fn copy_of(&mut self, bytes: &[u8]) -> Frame {
        let mut frame = self.take();
        frame.extend_from_slice(bytes);
        frame
    }

    #[inline]
    pub(crate) fn recycle(&mut self, mut frame: Frame) {
        if self.0.len() < KEPT {
            frame.clear();
            self.0.push(frame);
        }
    }
}
