//! The transport between two processes on one host: rings in a shared segment, and a Unix socket that carries doorbells
//! and shows the peer's death. Large messages are copied straight from the peer's memory.

mod cursors;
mod doorbell;
mod peer_memory;
mod reader;
mod remote;
mod ring;
mod stores;
#[cfg(all(test, not(feature = "loom-models")))]
mod tests;
mod transport;
mod writer;

#[cfg(fuzzing)]
pub(crate) use peer_memory::{IN_PROCESS, READS_PROCESS};
pub(crate) use remote::Remote;
pub(crate) use transport::{ShmTransport, segment_bytes};
