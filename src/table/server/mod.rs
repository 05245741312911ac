//! The servers' side. A request passes the `gate`, which a checkpoint closes, and then its table's `clocks`, which bound
//! staleness. `coordinator` and `participant` carry out what all servers must do together, such as the `recovery` of one
//! that has been replaced.

mod catalog;
mod clocks;
mod coordinator;
mod copy;
mod departures;
mod executor;
mod gate;
mod gauges;
mod journal;
mod participant;
mod recovery;
mod request;
mod servers;
mod service;
mod table;
mod thread_pool;

pub use service::{Server, ServerOptions};
