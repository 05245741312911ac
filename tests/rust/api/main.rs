//! Whole jobs in one process, through the Rust API.
