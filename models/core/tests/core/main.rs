//! The fabric and its hosts, with a model that does only what a test tells it to.

mod allocation;
mod bus;
mod clock;
mod dma;
mod infiniband;
mod links;
mod probe;
mod sockets;
