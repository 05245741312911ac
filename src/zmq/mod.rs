//! ps-lite's own protocol over ZeroMQ, for jobs that have stock nodes.
//!
//! The control plane's state machines run unchanged. Between two nodes of this library, their control messages travel in
//! extensions of ps-lite's header. An [`adapter`] speaks for each stock member, and a [`proxy`] for a stock scheduler.

mod adapter;
mod address;
mod arrivals;
mod backend;
mod clients;
mod codec;
mod dealer;
mod heartbeats;
mod links;
mod outages;
mod proxy;
mod socket;
#[cfg(test)]
mod tests;
mod translate;
mod uplink;

pub(crate) use backend::Zmq;
