//! The module `_pslite.native`, which the package `pslite` wraps. `_pslite/native.pyi` has its signatures.
//!
//! Two rules keep it free of deadlocks. No call blocks while it holds the GIL. And the library's threads take the GIL only to run
//! a handler: what they may drop holds Python objects as `Py`, whose release waits for the next thread that has the GIL.

mod apps;
mod cuda;
mod errors;
mod handlers;
mod job;
mod key_values;
mod log;
mod memory;
mod node;
mod notifier;
mod pending;
mod tables;

#[pyo3::pymodule]
mod native {
    use std::ffi::OsString;

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        apps::App,
        cuda::CudaArray,
        handlers::{Command, Incoming},
        job::{Changes, Job},
        log::LogLines,
        memory::Memory,
        node::Node,
        notifier::Notifier,
        pending::Pending,
        tables::{Table, Tables},
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pyfunction]
    fn run_tool(this_program: Vec<OsString>, arguments: Vec<OsString>) -> u8 {
        pslite_rs::tool::run(&this_program, arguments)
    }

    #[pyfunction]
    fn key_range(rank: u32, servers: u32) -> (u64, u64) {
        let keys = pslite_rs::key_range(rank, servers);
        (keys.start, keys.end)
    }
}
