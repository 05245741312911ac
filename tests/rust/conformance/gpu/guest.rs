//! The library as a guest in a process that uses CUDA, and in one that does not.

use super::pair;
use crate::harness::Node::{Scheduler, Server, Worker};
use crate::harness::Transport;

cases! {
    each_threads_cuda_state_stays_as_it_was: 1,
    the_capture_of_a_cuda_graph_survives_transfers: 1,
    a_child_of_a_gpu_node_exits_without_harm: 1,
}

over_every_link!(only_a_node_that_names_a_gpu_loads_cuda + central);

fn only_a_node_that_names_a_gpu_loads_cuda(transport: Transport) {
    for (memory, on_worker) in [("host", "CUDA is not loaded"), ("gpu", "CUDA is loaded")] {
        let mut job = pair(transport, &format!("says_whether_it_has_loaded_cuda {memory}")).start();
        job.expect_success();
        let said = [Worker(0), Server(0), Scheduler].map(|node| job[node].await_line("CUDA is "));
        assert_eq!(said, [on_worker, "CUDA is not loaded", "CUDA is not loaded"]);
    }
}
