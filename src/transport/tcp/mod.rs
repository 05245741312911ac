//! The transport over a TCP connection, which has one flow or several, and which can break and be made again.

mod options;
mod stripes;
mod transport;
mod unsent;
mod watch;

pub(crate) use options::prepare;
pub(crate) use transport::TcpTransport;
