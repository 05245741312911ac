//! `build/pslite`, as an operator runs it.

#[path = "../harness/mod.rs"]
pub mod harness;

mod doctor;
mod launch;
mod metrics;
mod monitor;
mod program;
mod status;
