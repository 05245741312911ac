//! GPU memory that the adapter uses in place. `preload/gpu_verbs.cc` lets any adapter register the double's.

use super::paths::{UNPINNED, between, expect_in_place, expect_paths, plans_that_free_blocks};
use super::{pair, plan};
use crate::harness::Node::{Server, Worker};
use crate::harness::Transport::Rdma;
use crate::harness::{Plan, cuda};
use crate::rdma::rdma_tests;

rdma_tests!(share_rdma_devices:
    each_way_of_registering_moves_values_in_place,
    what_the_adapter_refuses_is_staged_with_a_warning,
    each_end_stages_or_not_by_itself,
    a_freed_blocks_registration_is_never_used,
    memory_of_any_allocator_goes_through_device_buffers,
    a_registration_ends_with_its_pin_or_receive_buffer,
    what_the_adapter_writes_is_flushed,
    a_gpu_that_cannot_flush_receives_through_the_host,
    values_of_any_size_arrive_through_few_device_buffers,
    direct_paths_follow_the_default_streams,
);

/// The double's faults, and what the preload then says.
const REGISTRATIONS: [(&str, &str); 2] =
    [("", "gpu_verbs: a dma-buf"), ("no_dma_buf", "gpu_verbs: peer memory")];

fn registering(plan: Plan, faults: &str) -> Plan {
    // An emulated host takes long to register many pages.
    plan.with_gpu_verbs().set("CUDA_DOUBLE_FAULTS", faults).set("PS_GPU_BUFFER_BYTES", "16MiB")
}

fn each_way_of_registering_moves_values_in_place() {
    if cuda::is_real() {
        // Whether it can is up to the host's drivers.
        return between(Rdma, "0", "0").start().expect_success();
    }
    for (faults, said) in REGISTRATIONS {
        let job = expect_paths(registering(between(Rdma, "pinned", "0"), faults), ["2 rdma", "2 rdma"]);
        expect_in_place(&job, true);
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
    for (plan, (faults, _)) in plans_that_free_blocks(Rdma).into_iter().skip(1).zip(REGISTRATIONS) {
        let mut job = registering(plan, faults).start();
        job.expect_success();
        assert_eq!(job.gpu_paths(), ["rdma"]);
    }
}

fn memory_of_any_allocator_goes_through_device_buffers() {
    if !cuda::has_double() {
        return;
    }
    for memory in UNPINNED {
        let job = expect_paths(registering(between(Rdma, memory, memory), ""), ["2 rdma"; 2]);
        expect_in_place(&job, false);
        assert_eq!(job[Worker(0)].lines_with("gpu_verbs: ").len(), 1);
    }
}

fn a_registration_ends_with_its_pin_or_receive_buffer() {
    if cuda::has_double() {
        let plan = pair(Rdma, "gpu_memory_is_registered_only_while_it_is_pinned_or_a_receive_buffer");
        registering(plan, "").start().expect_success();
    }
}

/// The server receives in place, and the worker through device buffers.
fn what_the_adapter_writes_is_flushed() {
    if cuda::has_double() {
        expect_paths(registering(between(Rdma, "0", "0"), "no_dma_buf,writes_held"), ["2 rdma"; 2]);
    }
}

fn a_gpu_that_cannot_flush_receives_through_the_host() {
    if cuda::has_double() {
        let plan = registering(between(Rdma, "0", "0"), "no_dma_buf,writes_held,no_flush");
        expect_paths(plan, ["1 rdma 1 staged"; 2])[Worker(0)].expect_line(&["] warning: ", "flush"]);
    }
}

fn values_of_any_size_arrive_through_few_device_buffers() {
    if cuda::has_double() {
        let plan = registering(pair(Rdma, "pulls_more_than_the_device_buffers_hold"), "");
        plan.set("PS_GPU_BUFFER_BYTES", "8MiB").start().expect_success();
    }
}

fn direct_paths_follow_the_default_streams() {
    if !cuda::has_double() {
        return;
    }
    for (what, servers) in [("a_push", 2), ("an_output", 1), ("a_reply", 1), ("a_receive_buffer", 1)] {
        let plan = plan(Rdma, 1, servers, &format!("{what}_follows_the_default_streams"));
        registering(plan, "").start().expect_success();
    }
}
