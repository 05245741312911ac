//! The servers' side. A request passes the `gate`, which a checkpoint closes, and then its table's `clocks`, which bound
//! staleness. `coordinator` and `participant` carry out what all servers must do together.

mod catalog;
mod clocks;
mod coordinator;
mod executor;
mod gate;
mod participant;
mod request;
mod service;
mod table;
mod thread_pool;

pub use service::{Server, ServerOptions};
