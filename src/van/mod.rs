//! The native backend: links to peers that carry ordered, flow-controlled messages over any transport.

mod backend;
pub(crate) mod bootstrap;
mod context;
#[cfg(fuzzing)]
pub(crate) mod fuzzing;
mod link;
mod link_state;
mod link_table;
mod polling;
mod progress;
mod receive;
mod report;
mod send;
#[cfg(all(test, not(feature = "loom-models")))]
mod tests;

pub(crate) use backend::Van;
