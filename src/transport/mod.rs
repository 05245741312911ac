//! The ways that bytes get from one process to another, each in a folder of its own.
//!
//! The van sees only the traits and types that are exported here. The folders are named by the code that sets links up.

mod contract;
mod end;
pub(crate) mod rdma;
mod rendezvous;
pub(crate) mod shm;
mod socket;
pub(crate) mod tcp;

pub(crate) use contract::{
    Capabilities, Connection, Description, Device, Equipment, Resumable, TOKEN_FLAG, Transport,
};
pub(crate) use end::{Break, CLOSED_WITHOUT_GOODBYE, End, is_break};
pub(crate) use rdma::Registry;
pub(crate) use rendezvous::{
    Admission, Copier, CopyError, Exposure, FetchPlan, Fetcher, Lease, MAX_SPANS, Reader, Rendezvous, Source,
    Span, UNREADABLE,
};
pub(crate) use socket::LinkSocket;
