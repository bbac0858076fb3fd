//! The model against a driver of raw registers, which is careful except where a test makes it sloppy.

mod driver;
mod queues;

mod commands;
mod ethernet;
mod events;
mod infiniband;
mod keys;
mod pages;
mod paths;
mod profiles;
mod rules;
mod traffic;
