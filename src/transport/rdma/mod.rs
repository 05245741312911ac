//! The transport over RDMA: a node's devices, the queue pairs on them, and the cache of registrations.

mod cache;
mod discovery;
mod fabric;
mod gpu;
mod link;
mod nic;
mod pairing;
mod ports;
mod rail;
mod registration;
mod registry;
mod sizing;
mod topology;
pub(crate) mod verbs;

pub(crate) use discovery::NoRdma;
pub(crate) use fabric::{Fabric, Traffic};
pub(crate) use link::{RdmaConnection, RdmaTransport, StagedRails};
pub(crate) use pairing::Pairing;
pub(crate) use ports::LinkPorts;
pub(crate) use rail::Rail;
pub(crate) use registry::Registry;
