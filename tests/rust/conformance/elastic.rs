//! What C++ sees of a job whose nodes come and go. `tests/rust/preemption` tests the rules of such jobs.

use crate::harness::Node::{Scheduler, Server, Worker};
use crate::harness::{Plan, Transport, side_by_side};

#[test]
fn groups_barriers_and_receive_buffers_follow_the_current_workers() {
    side_by_side([1, 2], |group_size| {
        let plan = Plan::new(Transport::Auto, 3, 1, "lets_worker_2_come_and_go").set("DMLC_NUM_WORKER", 1);
        let plan = plan.set("DMLC_GROUP_SIZE", group_size).set("PS_MAX_WORKERS", 3);
        let mut job = plan.without(Worker(1)).without(Worker(2)).start();
        job[Server(0)].await_line("serving");
        job[Worker(0)].await_line("alone");
        for (round, status) in [(1, 0), (2, 9)] {
            job.plan.spawn(Worker(2)).expect_exit(status);
            job[Worker(0)].await_line(&format!("alone after round {round}"));
        }
        job.expect_success();
    });
}

#[test]
fn a_restarted_scheduler_skips_the_barrier_of_its_start() {
    let plan = Plan::new(Transport::Auto, 1, 1, "outlives_its_scheduler");
    let mut job = plan.set("PS_RECOVERY_TIMEOUT", 50).start().joined();
    job[Worker(0)].await_line("has stored");
    job[Scheduler].kill();
    job[Scheduler].await_own_exit();
    job.add(Scheduler);
    job[Scheduler].await_line("joined as a replacement");
    job[Worker(0)].cue();
    job.expect_success();
}
