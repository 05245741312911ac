//! What is registered, what is copied, and how much is pinned.

use super::{pair, rdma_tests, without_userfaultfd};
use crate::harness::Node::{Server, Worker};
use crate::harness::Plan;
use crate::harness::Transport::Rdma;

rdma_tests!(share_rdma_devices:
    registered_values_move_without_a_copy,
    a_push_does_not_land_before_an_earlier_pull_is_answered,
    registered_memory_survives_a_fork,
    unpinning_gives_the_pages_back,
    the_links_share_what_is_pinned,
    registered_blocks_go_back_and_come_again,
);

fn registered_values_move_without_a_copy() {
    let plan = |variant| pair(Rdma, &format!("moves_large_values_and_says_what_was_copied {variant}"));
    let uncached = |variant| plan(variant).set("PS_RDMA_POOL_BYTES", 0).set("PS_RDMA_CACHE_BYTES", 0);
    // The plan, and how often the worker and the server copy each value on its way there and back.
    for (plan, copies) in [
        (plan("unpinned"), [0, 0]),
        (without_userfaultfd(plan("pinned")), [0, 0]),
        (without_userfaultfd(plan("unpinned")), [2, 0]),
        (without_userfaultfd(plan("unpinned")).set("PS_STABLE_BUFFERS", 1), [0, 0]),
        (uncached("receive_buffer"), [0, 0]),
        (uncached("pinned"), [0, 2]),
        (uncached("unpinned"), [2, 2]),
    ] {
        let mut job = plan.start();
        job.expect_success();
        let said = [Worker(0), Server(0)].map(|node| job[node].await_line("copies of each value"));
        assert_eq!(said, copies.map(|copies| format!("copies of each value: {copies}")));
    }
}

fn a_push_does_not_land_before_an_earlier_pull_is_answered() {
    pair(Rdma, "a_push_does_not_land_before_an_earlier_pull_is_answered").start().expect_success();
}

fn registered_memory_survives_a_fork() {
    pair(Rdma, "registered_memory_survives_a_fork").start().expect_success();
}

fn unpinning_gives_the_pages_back() {
    pair(Rdma, "unpinning_gives_the_pages_back").start().expect_success();
}

fn registered_blocks_go_back_and_come_again() {
    pair(Rdma, "registered_blocks_go_back_and_come_again").start().expect_success();
}

fn the_links_share_what_is_pinned() {
    let [four, eight] = [4, 8].map(|servers| {
        let plan = Plan::new(Rdma, 1, servers, "says_what_is_pinned").set("PS_RDMA_CACHE_BYTES", 0);
        let mut job = plan.set("BYTEPS_RDMA_RX_DEPTH", 256).start();
        job.expect_success();
        job[Worker(0)].await_line("VmPin:").split_whitespace().nth(1).unwrap().parse::<u64>().unwrap()
    });
    assert!(four > 0 && eight <= four + 4 * 256, "{four} KiB for four peers, and {eight} for eight");
}
