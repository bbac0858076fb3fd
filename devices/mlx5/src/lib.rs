//! The hcakit driver for ConnectX-4 and later adapters.
