//! Registers, commands and queue entries of the adapters that hcakit drives.
