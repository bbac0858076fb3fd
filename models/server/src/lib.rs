//! Serves hcakit's emulated adapters to QEMU over vfio-user.
