//! Making a link: the listeners, the handshake, and the choice of a transport. Each transport's part has a file of its name.

mod candidates;
pub(crate) mod channel;
mod connector;
mod dial_error;
pub(crate) mod handshake;
mod listeners;
mod rails;
mod rdma;
mod shm;
mod tcp;

pub(crate) use connector::{Connector, Incoming, Linked};
pub(crate) use dial_error::{DialError, alien_of, out_of_place};
pub(crate) use listeners::LinkListeners;
pub(crate) use rdma::Rails;
#[cfg(feature = "tool")]
pub(crate) use shm::{listen as listen_on_unix_socket, unix_address};
pub(crate) use tcp::descriptors_of_links;
