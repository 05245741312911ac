//! The ways that bytes get from one process to another.

mod end;
pub(crate) mod pipe;
pub(crate) mod rdma;
pub(crate) mod shm;
pub(crate) mod socket;
pub(crate) mod tcp;

pub(crate) use end::{Break, CLOSED_WITHOUT_GOODBYE, End};
pub(crate) use rdma::Registry;
