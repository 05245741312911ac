//! The transport over RDMA: a node's devices, the queue pairs on them, and the cache of registrations.

mod fabric;
mod gpu;
mod nic;
mod ports;
mod rail;
mod registration;
mod registry;
mod sizing;
mod transport;
pub(crate) mod verbs;

pub(crate) use fabric::{Fabric, NoRdma};
pub(crate) use rail::Rail;
pub(crate) use registry::Registry;
pub(crate) use transport::RdmaTransport;
