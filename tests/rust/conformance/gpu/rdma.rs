//! GPU memory that the adapter uses in place. `preload/gpu_verbs.cc` lets any adapter register the double's.

use super::pair;
use super::paths::{between, expect_paths};
use crate::harness::Node::{Server, Worker};
use crate::harness::Transport::Rdma;
use crate::harness::{Plan, cuda};
use crate::rdma::rdma_tests;

rdma_tests!(share_rdma_devices:
    each_way_of_registering_moves_values_in_place,
    what_the_adapter_refuses_is_staged_with_a_warning,
    each_end_stages_or_not_by_itself,
    a_freed_blocks_registration_is_never_used,
);

/// The double's faults, and what the preload then says.
const REGISTRATIONS: [(&str, &str); 2] =
    [("", "gpu_verbs: a dma-buf"), ("no_dma_buf", "gpu_verbs: peer memory")];

fn registering(plan: Plan, faults: &str) -> Plan {
    plan.with_gpu_verbs().set("CUDA_DOUBLE_FAULTS", faults)
}

fn each_way_of_registering_moves_values_in_place() {
    if cuda::is_real() {
        // Whether it can is up to the host's drivers.
        return between(Rdma, "0", "0").start().expect_success();
    }
    for (faults, said) in REGISTRATIONS {
        let job = expect_paths(registering(between(Rdma, "0", "0"), faults), ["2 rdma", "2 rdma"]);
        // Once for each block, however often it is used.
        assert_eq!(job[Worker(0)].lines_with("gpu_verbs: "), [said; 2]);
        assert_eq!(job[Server(0)].lines_with("gpu_verbs: "), [said]);
    }
}

fn what_the_adapter_refuses_is_staged_with_a_warning() {
    if cuda::has_double() {
        let job = expect_paths(between(Rdma, "0", "0"), ["2 staged", "2 staged"]);
        job[Worker(0)].expect_line(&["RDMA cannot use them in place", "] warning: ", "ibv_reg_mr"]);
    }
}

fn each_end_stages_or_not_by_itself() {
    if cuda::has_double() {
        let plan = registering(between(Rdma, "0", "0"), "").set_on(Worker(0), "PS_GPU_RDMA", 0);
        let job = expect_paths(plan, ["2 staged", "1 rdma 1 staged"]);
        job[Worker(0)].expect_line(&["PS_GPU_RDMA", "staged because"]);
        assert_eq!(job[Worker(0)].lines_with("gpu_verbs: "), [""; 0]);
    }
}

fn a_freed_blocks_registration_is_never_used() {
    if !cuda::has_double() {
        return;
    }
    for (faults, _) in REGISTRATIONS {
        let plan = pair(Rdma, "gpu_blocks_that_are_freed_and_made_again_are_never_stale");
        let mut job = registering(plan, faults).start();
        job.expect_success();
        assert_eq!(job.gpu_paths(), ["rdma"]);
    }
}
