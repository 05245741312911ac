//! The depths of the queues change speed and memory, never the outcome.

use super::{pair, rdma_tests, without_userfaultfd};
use crate::harness::Node::Worker;
use crate::harness::{Plan, Transport, can_change_user};

rdma_tests!(own_rdma_devices: resnet50_at_depth_1, resnet50_at_depth_2, resnet50_at_depth_8, resnet50_as_an_ordinary_user_exhaustive);
rdma_tests!(own_rdma_devices: resnet50_at_the_default_depths, resnet50_through_blocks_on_several_threads);
rdma_tests!(share_rdma_devices: unequal_depths_complete, a_depth_beyond_the_device_is_lowered);

fn with_depths(plan: Plan, receive: impl ToString, send: impl ToString) -> Plan {
    plan.set("BYTEPS_RDMA_RX_DEPTH", receive).set("BYTEPS_RDMA_START_DEPTH", send)
}

fn resnet50(transport: Transport) -> Plan {
    Plan::new(transport, 2, 2, "sums_the_tensors_of_resnet50")
}

fn sum_resnet50(transport: Transport, depth: &str) {
    expect_right_sums(with_depths(resnet50(transport), depth, depth));
}

fn expect_right_sums(plan: Plan) {
    let mut job = plan.start();
    job.expect_success();
    for worker in [Worker(0), Worker(1)] {
        assert_eq!(job[worker].await_line("sums"), "25557032 sums are right in 161 tensors");
    }
}

fn resnet50_at_depth_1() {
    sum_resnet50(Transport::Rdma, "1");
}

fn resnet50_at_depth_2() {
    sum_resnet50(Transport::Rdma, "2");
}

fn resnet50_at_depth_8() {
    sum_resnet50(Transport::Rdma, "8");
}

fn resnet50_at_the_default_depths() {
    sum_resnet50(Transport::Rdma, "");
}

fn resnet50_through_blocks_on_several_threads() {
    expect_right_sums(
        without_userfaultfd(resnet50(Transport::Rdma)).set("PS_RDMA_POOL_BYTES", 0).set("PS_IO_THREADS", 4),
    );
}

fn resnet50_as_an_ordinary_user_exhaustive() {
    if can_change_user() {
        sum_resnet50(Transport::RdmaEnabled, "");
    }
}

fn unequal_depths_complete() {
    for (receive, send) in [(1, 128), (2048, 1)] {
        let plan = with_depths(Plan::new(Transport::Rdma, 2, 2, "round_trips"), receive, send);
        let plan = plan.set_on(Worker(0), "BYTEPS_RDMA_RX_DEPTH", send);
        plan.set_on(Worker(0), "BYTEPS_RDMA_START_DEPTH", receive).start().expect_success();
    }
}

fn a_depth_beyond_the_device_is_lowered() {
    let mut job = with_depths(pair(Transport::Rdma, "round_trips"), u64::MAX, u32::MAX).start();
    job.expect_success();
    for setting in ["BYTEPS_RDMA_RX_DEPTH", "BYTEPS_RDMA_START_DEPTH"] {
        job[Worker(0)].expect_line(&[setting, "warning: ", "is lowered to at most"]);
    }
}
