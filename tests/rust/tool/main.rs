//! `build/pslite`, as an operator runs it.

mod doctor;
mod job;
mod launch;
mod process;
mod status;
