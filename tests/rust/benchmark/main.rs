//! `tests/test_benchmark`, as users run it.

#[path = "../harness/mod.rs"]
pub mod harness;

mod bad_input;
mod ending;
mod gpu;
mod gpu_kit;
mod hardware_report;
mod links;
mod program;
mod runs;
mod wrong_byte;
