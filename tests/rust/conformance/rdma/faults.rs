//! RDMA that does not work at the start, where TCP may stand in, and adapters that lack something.

use super::{pair, pinning, rdma_tests, with_fault};
use crate::harness::Node::{Server, Worker};
use crate::harness::Transport::{Rdma, RdmaEnabled, Tcp};
use crate::harness::{Plan, can_change_user, skip};

rdma_tests!(share_rdma_devices:
    tcp_stands_in_and_each_node_says_why_once,
    a_start_that_asks_for_rdma_fails_with_the_reason,
    too_little_locked_memory_is_named_with_its_limit,
    an_adapter_with_little_memory_gets_a_smaller_pool,
    an_adapter_needs_neither_shared_receive_queues_nor_inline_sends,
    inline_sends_keep_to_the_size_that_was_granted,
    tcp_is_preferred_to_a_starved_plan_unless_rdma_is_obligatory,
    forks_are_guarded_where_the_kernel_does_not_copy_pinned_pages,
);

fn tcp_stands_in_and_each_node_says_why_once() {
    for (node, fault, why) in [
        (Worker(0), "absent", "libibverbs cannot be loaded"),
        (Server(0), "no_memory", "log_num_mtt"),
        (Worker(0), "astray", "retry counter exceeded"),
    ] {
        let plan = Plan::new(Tcp, 1, 2, "round_trips").set("PS_TRANSPORT", "").set("BYTEPS_ENABLE_IPC", 0);
        // A short PS_PEER_TIMEOUT makes the device give a packet up soon.
        let mut plan = with_fault(plan.set("PS_PEER_TIMEOUT", 8), node, fault);
        if node == Server(0) {
            plan = with_fault(plan, Server(1), fault);
        }
        let mut job = plan.start();
        job.expect_success();
        for node in [Worker(0), Server(0), Server(1)] {
            job[node].expect_line(&["since there is no RDMA", why]);
            assert_eq!(job[node].lines_with("no RDMA").len(), 1, "on {node}");
        }
    }
}

#[track_caller]
fn expect_no_start(plan: Plan, texts: &[&str]) {
    let job = plan.start();
    for node in [Worker(0), Server(0)] {
        job[node].expect_line(&[&["Start threw"], texts].concat());
    }
}

fn a_start_that_asks_for_rdma_fails_with_the_reason() {
    let plan = || pair(Rdma, "says_why_it_cannot_start");
    let refusal =
        ["not even the smallest pool fits", "the limit of locked memory is not the cause", "log_num_mtt"];
    expect_no_start(with_fault(plan(), Server(0), "no_memory"), &refusal);
    expect_no_start(
        plan().set("PS_RDMA_DEVICE", "mlx9_9"),
        &["names mlx9_9, and the devices of this host are"],
    );
    expect_no_start(
        plan().set("PS_RDMA_PKEY", "0x8123"),
        &["is not in the partition 0x123, which PS_RDMA_PKEY"],
    );
    expect_no_start(plan().set("PS_RDMA_GID_INDEX", 255), &["has no address at PS_RDMA_GID_INDEX=255"]);

    // The switch binds only between hosts, which these addresses stand for.
    let apart = plan().set("PS_TRANSPORT", "").set("BYTEPS_ENABLE_IPC", 0).set("DMLC_ENABLE_RDMA", 1);
    let [Ok(address), Ok(other)] = ["RDMA_LAB_ADDR", "RDMA_LAB_OTHER_ADDR"].map(std::env::var) else {
        return skip("its part between hosts needs the lab's two addresses");
    };
    let apart = apart.set_on(Worker(0), "DMLC_NODE_HOST", other);
    let apart = apart.root_at(address.parse().unwrap()).set_on(Server(0), "DMLC_NODE_HOST", address);
    let texts = ["DMLC_ENABLE_RDMA=1", "libibverbs cannot be loaded"];
    expect_no_start(with_fault(apart, Worker(0), "absent"), &texts);
}

fn too_little_locked_memory_is_named_with_its_limit() {
    if can_change_user() {
        let plan = pair(RdmaEnabled, "says_why_it_cannot_start").set("PS_TRANSPORT", "rdma");
        let texts = ["bytes are wanted", "the limit of locked memory is 16384 bytes", "ulimit -l unlimited"];
        expect_no_start(plan.run_by(Worker(0), 9, 16 << 10), &texts);
    }
}

fn an_adapter_with_little_memory_gets_a_smaller_pool() {
    let plan = with_fault(pair(Rdma, "round_trips"), Worker(0), "little_memory");
    with_fault(plan, Server(0), "little_memory").start().expect_success();
}

fn an_adapter_needs_neither_shared_receive_queues_nor_inline_sends() {
    let plan = with_fault(pair(Rdma, "round_trips"), Worker(0), "plain");
    let mut job = with_fault(plan, Server(0), "none").start();
    job.expect_success();
    // Where the adapter has them, they are asked for.
    job[Server(0)].expect_line(&["verbs: an inline send"]);
    job[Server(0)].expect_line(&["verbs: relaxed ordering"]);
}

fn inline_sends_keep_to_the_size_that_was_granted() {
    let mut job = with_fault(pair(Rdma, "round_trips"), Worker(0), "short_inline").start();
    job.expect_success();
    assert_eq!(job[Worker(0)].lines_with("warning"), [""; 0]);
}

fn tcp_is_preferred_to_a_starved_plan_unless_rdma_is_obligatory() {
    if !can_change_user() {
        return;
    }
    let starved = |plan: Plan| plan.run_by(Worker(0), 9, 256 << 10).start();
    let mut job = starved(pair(Tcp, "round_trips").set("PS_TRANSPORT", ""));
    job.expect_success();
    job[Worker(0)].expect_line(&[
        "since there is no RDMA",
        "bytes are wanted for this node's links",
        "ulimit -l",
    ]);
    starved(pair(Rdma, "round_trips")).expect_success();
}

fn forks_are_guarded_where_the_kernel_does_not_copy_pinned_pages() {
    let plan = pinning(pair(Rdma, "moves_large_values_and_says_what_was_copied pinned"));
    let mut job = with_fault(with_fault(plan, Worker(0), "old_kernel"), Server(0), "old_kernel").start();
    job.expect_success();
    job[Worker(0)].expect_line(&["ibv_fork_init was called"]);
    job[Server(0)].expect_line(&["the pool is not registered", "Linux 5.13 and rdma-core 35"]);
    job[Server(0)].expect_line(&["copies of each value: 2"]);
}
