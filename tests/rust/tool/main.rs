//! `build/pslite`, as an operator runs it.

mod doctor;
mod job;
mod launch;
#[path = "../port.rs"]
mod port;
mod process;
mod status;
