//! What the two backends, the van and ZeroMQ, have in common.

mod backlog;
mod contract;
pub(crate) mod dial;
pub(crate) mod listen;
mod output;
pub(crate) mod peers;
mod sending;
mod sink;
#[allow(dead_code)]
mod status;

pub(crate) use backlog::{Backlog, Pressure, weight_of};
pub(crate) use contract::Backend;
pub(crate) use output::Output;
pub(crate) use sending::{Urgency, check_size};
pub(crate) use sink::Sink;
pub(crate) use status::LinkStatus;
