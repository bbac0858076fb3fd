//! Userspace drivers for RDMA adapters.
