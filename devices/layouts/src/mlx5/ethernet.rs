//! Ethernet queues and steering.

layouts! {}
