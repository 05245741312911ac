//! Whole jobs in one process, through the Rust API.

#[path = "../harness/mod.rs"]
pub mod harness;

mod commands;
mod customers;
mod endings;
mod exits;
mod futures;
mod gpu;
mod job;
mod log;
mod metrics;
mod pinning;
mod requests;
mod tensors;
