//! Whole jobs in one process, through the Rust API.

mod commands;
mod endings;
mod job;
mod requests;
