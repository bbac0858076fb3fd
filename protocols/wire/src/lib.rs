//! InfiniBand and RoCE packet formats.
