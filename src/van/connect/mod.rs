//! Setting links up: the handshake, and the choice of a transport. Each transport's part has a file of its name.

mod candidates;
pub(crate) mod channel;
mod connector;
mod dial_error;
pub(crate) mod handshake;
mod rdma;
mod shm;
mod tcp;

pub(crate) use connector::{Connector, Incoming, Linked};
pub(crate) use dial_error::{DialError, alien_of, out_of_place};
pub(crate) use rdma::Rails;
pub(crate) use tcp::FLOWS_PER_NODE;
