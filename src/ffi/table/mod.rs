//! Parameter tables.

mod client;
mod server;
mod spec;
