//! ps-lite's own protocol over ZeroMQ, for jobs that have stock nodes.
//!
//! The post office's state machines stay as they are. Between two nodes of this library, their control messages travel in
//! extensions. An [`envoy`] speaks for each stock member, and a [`proxy`] for a stock scheduler.

mod codec;
mod envoy;
mod line;
mod office;
mod proxy;
mod socket;
#[cfg(test)]
mod tests;
mod translate;
mod van;

pub(crate) use office::Zmq;
