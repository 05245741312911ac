//! What the two backends, the van and ZeroMQ, have in common.

mod backlog;
mod contract;
pub(crate) mod listen;
mod output;
#[expect(dead_code, reason = "the backends are yet to move to it")]
pub(crate) mod peers;
mod sending;
mod sink;

pub(crate) use backlog::{Backlog, Pressure, weight_of};
pub(crate) use contract::Backend;
pub(crate) use output::Output;
pub(crate) use sending::{Urgency, check_size};
pub(crate) use sink::Sink;
