//! A program's memory is registered for being used, and never outlasts its pages.

use super::{pair, pinning, rdma_tests, with_fault, without_userfaultfd};
use crate::harness::Node::Worker;
use crate::harness::Transport::{Rdma, RdmaEnabled};
use crate::harness::{Job, Plan, Transport, can_change_user};

rdma_tests!(share_rdma_devices:
    pages_that_are_replaced_are_never_stale,
    without_userfaultfd_only_promised_memory_is_used_in_place,
    shared_memory_is_cached_only_under_a_switch,
    freed_memory_gives_its_pages_back,
    new_memory_at_an_old_place_is_registered_as_soon,
    a_limit_that_leaves_no_cache_is_named,
    a_full_cache_keeps_what_it_has,
    read_only_memory_can_be_pushed,
    a_fork_copies_nothing_that_is_only_cached,
    a_pin_displaces_what_is_only_cached,
    a_mapping_can_grow_while_a_part_of_it_is_registered,
    on_demand_paging_needs_no_userfaultfd,
);

/// As root, and as ordinary users with 8 MiB of locked memory.
fn for_all_users() -> impl Iterator<Item = Transport> {
    [Rdma].into_iter().chain(can_change_user().then_some(RdmaEnabled))
}

fn replacing(transport: Transport, variant: &str) -> Plan {
    pair(transport, &format!("pages_that_are_replaced_are_never_stale {variant}"))
}

/// The job must succeed, and its worker say `verdict` of all its arrays.
#[track_caller]
fn expect(plan: Plan, verdict: &str) -> Job {
    let mut job = plan.start();
    job.expect_success();
    let said =
        ["in place", "copied"].map(|word| job[Worker(0)].lines_with(word).iter().any(|line| line == word));
    assert_eq!(said, ["in place", "copied"].map(|word| word == verdict));
    job
}

fn pages_that_are_replaced_are_never_stale() {
    for transport in for_all_users() {
        for variant in ["pinned", "used"] {
            expect(pinning(replacing(transport, variant)), "in place");
        }
    }
    expect(pinning(replacing(Rdma, "used")).set("PS_STABLE_BUFFERS", 1), "in place");
    // With on-demand paging, if the adapter has it.
    expect(replacing(Rdma, "used"), "in place");
}

fn without_userfaultfd_only_promised_memory_is_used_in_place() {
    for transport in for_all_users() {
        expect(without_userfaultfd(replacing(transport, "promised")), "in place");
        let job = expect(without_userfaultfd(replacing(transport, "used")), "copied");
        job[Worker(0)].expect_line(&[
            "will be copied for RDMA",
            "userfaultfd is refused",
            "PS_STABLE_BUFFERS=1",
        ]);
    }
}

fn shared_memory_is_cached_only_under_a_switch() {
    let plan = |transport| pinning(pair(transport, "says_whether_shared_memory_moves_in_place"));
    expect(plan(Rdma), "copied")[Worker(0)]
        .expect_line(&["will be copied for RDMA", "a file or shared memory"]);
    expect(plan(Rdma).set("PS_STABLE_BUFFERS", 1), "in place");
    if can_change_user() {
        expect(plan(RdmaEnabled), "in place");
    }
}

fn freed_memory_gives_its_pages_back() {
    pinning(pair(Rdma, "freed_memory_gives_its_pages_back")).start().expect_success();
}

fn a_full_cache_keeps_what_it_has() {
    let mut job = pair(Rdma, "a_full_cache_keeps_what_it_has").set("PS_RDMA_CACHE_BYTES", "512K").start();
    job.expect_success();
    job[Worker(0)].expect_line(&["will be copied for RDMA", "PS_RDMA_CACHE_BYTES"]);
}

fn a_mapping_can_grow_while_a_part_of_it_is_registered() {
    pair(Rdma, "a_mapping_can_grow_while_a_part_of_it_is_registered").start().expect_success();
}

fn on_demand_paging_needs_no_userfaultfd() {
    let plan = without_userfaultfd(pair(Rdma, "says_whether_shared_memory_moves_in_place"));
    let job = expect(with_fault(plan.set("PS_RDMA_ON_DEMAND", 1), Worker(0), "on_demand"), "in place");
    assert_eq!(
        ["verbs: on demand", "verbs: a prefetch"].map(|line| job[Worker(0)].lines_with(line).len()),
        [2, 1]
    );
}

fn a_fork_copies_nothing_that_is_only_cached() {
    pinning(pair(Rdma, "a_fork_copies_nothing_that_is_only_cached")).start().expect_success();
}

fn a_pin_displaces_what_is_only_cached() {
    if can_change_user() {
        pinning(pair(RdmaEnabled, "a_pin_displaces_what_is_only_cached")).start().expect_success();
    }
}

fn read_only_memory_can_be_pushed() {
    let mut job = pair(Rdma, "read_only_memory_can_be_pushed").start();
    job.expect_success();
    assert_eq!(job[Worker(0)].lines_with("has failed"), [""; 0]);
}

fn new_memory_at_an_old_place_is_registered_as_soon() {
    pinning(pair(Rdma, "new_memory_at_an_old_place_is_registered_as_soon")).start().expect_success();
}

fn a_limit_that_leaves_no_cache_is_named() {
    if can_change_user() {
        let plan = pinning(pair(Rdma, "says_whether_private_memory_moves_in_place"));
        let job = expect(plan.run_by(Worker(0), 9, 64 << 10), "copied");
        job[Worker(0)].expect_line(&["will be copied for RDMA", "Raise `ulimit -l`"]);
    }
}
