//! An emulated ConnectX-5.
