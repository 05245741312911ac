//! The hot path takes nothing from the heap. `tests/cpp/allocations.cc` counts.

use crate::harness::Node::{Server, Worker};
use crate::harness::{Plan, Transport, built, cuda};

over_every_transport!(warm_nodes_never_allocate + gpu + central);

fn warm_nodes_never_allocate(transport: Transport) {
    if transport.lacks("the promise not to allocate") {
        return;
    }
    // What a real driver takes from the heap is its own affair.
    if transport.has_gpu_values() && !cuda::has_double() {
        return;
    }
    expect_no_allocation(Plan::new(transport, 1, 2, ""));
}

#[test]
fn nor_do_those_that_keep_their_requests_for_a_replacement() {
    expect_no_allocation(Plan::new(Transport::Tcp, 1, 2, "").set("PS_RECOVERY_TIMEOUT", 50));
}

#[test]
fn nor_do_those_with_several_flows_and_threads() {
    expect_no_allocation(Plan::new(Transport::Tcp, 1, 2, "").set("PS_TCP_FLOWS", 3).set("PS_IO_THREADS", 3));
}

fn expect_no_allocation(plan: Plan) {
    let mut job = plan.program(built("build/tests/allocations")).start();
    job.expect_success();
    for node in [Worker(0), Server(0), Server(1)] {
        assert_eq!(job[node].await_line("allocations once warm"), "allocations once warm: 0", "on {node}");
    }
}
