//! What is particular to GPU memory. The tests of other modules that are marked `+ gpu` run with it too.

use crate::harness::{Plan, Process, Transport, built, cuda, isolated};

#[macro_use]
mod cases;

mod default_streams;
mod double;
mod events;
mod exit;
mod faults;
mod guest;
mod paths;
mod rdma;

/// A job whose case itself says which arrays are on a GPU.
fn plan(transport: Transport, workers: u32, servers: u32, case: &str) -> Plan {
    Plan::new(transport, workers, servers, case).with_cuda()
}

fn pair(transport: Transport, case: &str) -> Plan {
    plan(transport, 1, 1, case)
}

/// Runs a case that is not a node.
fn alone(case: &str) -> Process {
    Process::start(
        isolated(built("build/tests/conformance")).args(case.split_whitespace()).envs(cuda::driver()),
    )
}
