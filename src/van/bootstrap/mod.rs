//! The native protocol's control connections: to the scheduler, from its members, and from peers that ask for a link.

mod acceptor;
mod denial;
mod dials;
mod handshakes;
mod linker;
mod query;
mod uplink;

pub(super) use acceptor::Acceptor;
pub(super) use linker::Linker;
pub(crate) use query::ask_status;
pub(super) use uplink::{UPLINK, Uplink};
