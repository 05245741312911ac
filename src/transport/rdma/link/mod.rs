//! One link over RDMA. Frames are a stream of sends over one rail, and large values are read over all.

mod blocks;
mod connection;
mod descriptor;
mod farewell;
mod rails;
mod reads;
mod staging;
mod stream;
mod transport;

pub(crate) use connection::RdmaConnection;
pub(crate) use rails::Rails;
pub(crate) use staging::StagedRails;
pub(crate) use transport::RdmaTransport;
