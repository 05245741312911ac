//! The hot path takes nothing from the heap. `tests/cpp/allocations.cc` counts.

use crate::plan::Node::{Server, Worker};
use crate::plan::Plan;
use crate::transport::Transport;

over_every_transport!(warm_nodes_never_allocate);

fn warm_nodes_never_allocate(transport: Transport) {
    let mut job = Plan::new(transport, 1, 2, "").program("allocations").start();
    job.expect_success();
    for node in [Worker(0), Server(0), Server(1)] {
        assert_eq!(job[node].await_line("allocations once warm"), "allocations once warm: 0", "on {node}");
    }
}
