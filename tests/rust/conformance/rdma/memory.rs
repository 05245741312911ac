//! What is registered, what is copied, and how much is pinned.

use super::{pair, rdma_tests};
use crate::harness::Node::{Server, Worker};
use crate::harness::Plan;
use crate::harness::Transport::Rdma;

rdma_tests!(share_rdma_devices:
    registered_values_move_without_a_copy,
    memory_that_is_mapped_again_is_never_stale,
    a_push_does_not_land_before_an_earlier_pull_is_answered,
    registered_memory_survives_a_fork,
    unpinning_gives_the_pages_back,
    a_further_peer_pins_little,
    registered_blocks_go_back_and_come_again,
);

fn registered_values_move_without_a_copy() {
    let plan = |variant| pair(Rdma, &format!("moves_large_values_and_says_what_was_copied {variant}"));
    // The plan, and how often the worker and the server copy each value on its way there and back.
    for (plan, copies) in [
        (plan("pinned"), [0, 0]),
        (plan("unpinned").set("PS_STABLE_BUFFERS", 1), [0, 0]),
        (plan("receive_buffer").set("PS_RDMA_POOL_BYTES", 0), [0, 0]),
        (plan("pinned").set("PS_RDMA_POOL_BYTES", 0), [1, 2]),
        (plan("unpinned"), [2, 1]),
    ] {
        let mut job = plan.start();
        job.expect_success();
        let said = [Worker(0), Server(0)].map(|node| job[node].await_line("copies of each value"));
        assert_eq!(said, copies.map(|copies| format!("copies of each value: {copies}")));
    }
}

fn memory_that_is_mapped_again_is_never_stale() {
    let plan = |variant| pair(Rdma, &format!("memory_that_is_mapped_again_is_never_stale {variant}"));
    for plan in [plan("pinned"), plan("locked_by_the_program"), plan("cached").set("PS_STABLE_BUFFERS", 1)] {
        plan.start().expect_success();
    }
    let mut job = plan("all_locked").start();
    job.expect_success();
    job[Worker(0)].expect_line(&["will be copied for RDMA", "mlockall", "PS_STABLE_BUFFERS=1"]);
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

fn a_further_peer_pins_little() {
    let [one, five] = [1, 5].map(|servers| {
        let mut job = Plan::new(Rdma, 1, servers, "says_what_is_pinned").start();
        job.expect_success();
        job[Worker(0)].await_line("VmPin:").split_whitespace().nth(1).unwrap().parse::<u64>().unwrap()
    });
    assert!(one > 0 && (one..=one + 4 * 256).contains(&five), "{one} KiB for one peer, and {five} for five");
}
