//! The RC, UC and UD state machines, without I/O or a clock.
