//! Setting the van up: its listeners, its connections to the scheduler, and the making of links. Outside `transport/`, only
//! this part of the van names a transport.

mod acceptor;
pub(crate) mod connect;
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
