//! What bytedance/ps-lite adds: the joint role, instance groups, registered memory and `set_err_handle`.

use crate::harness::Node::{Scheduler, Server, Worker};
use crate::harness::{Plan, Transport};

over_every_transport!(
    a_joint_process_is_a_worker_and_a_server + gpu,
    a_joint_process_ends_in_every_way,
    a_joint_process_that_fails_is_named,
    a_failure_is_taken_for_both_halves,
    each_instance_talks_to_its_like + gpu,
    pushes_land_in_registered_buffers + gpu + central,
    the_err_handle_hears_of_a_failure,
);

/// Two processes, which the plan knows as its workers, are the workers and the servers.
fn joint(transport: Transport, case: &str) -> Plan {
    let plan = Plan::new(transport, 2, 2, case).cast(Scheduler, "round_trips").set("DMLC_RANK", "");
    plan.without(Server(0)).without(Server(1))
}

fn joint_by_environment(transport: Transport, ending: &str) -> Plan {
    let plan = joint(transport, &format!("is_joint_by_its_environment {ending}"));
    plan.set_on(Worker(0), "DMLC_ROLE", "joint").set_on(Worker(1), "DMLC_ROLE", " Joint ")
}

fn a_joint_process_is_a_worker_and_a_server(transport: Transport) {
    let case = |rank| format!("a_joint_process_is_a_worker_and_a_server {rank}");
    joint(transport, &case(-1)).start().expect_success();
    joint(transport, &case(0)).cast(Worker(0), &case(1)).start().expect_success();
}

fn a_joint_process_ends_in_every_way(transport: Transport) {
    for ending in ["finalize", "leave", "exit", "in_a_callback"] {
        joint_by_environment(transport, ending).start().expect_success();
    }
}

fn a_joint_process_that_fails_is_named(transport: Transport) {
    let plan = joint_by_environment(transport, "wait").cast(Worker(1), "is_joint_by_its_environment exit_3");
    let mut job = plan.start();
    job[Worker(1)].expect_exit(3);
    job.expect_failure(&[(Scheduler, 1)], &["exited with status 3", &job.pid_of(Worker(1))]);
}

fn a_failure_is_taken_for_both_halves(transport: Transport) {
    let mut job = joint_by_environment(transport, "wait").start();
    job[Worker(0)].await_line("awaiting the failure");
    job[Worker(1)].kill();
    job[Worker(0)].cue();
    job[Worker(0)].expect_exit(0);
}

#[test]
fn a_joint_process_may_have_a_further_customer() {
    let plan = Plan::new(Transport::Tcp, 2, 1, "round_trips").without(Server(0)).without(Worker(1));
    plan.cast(Worker(0), "a_joint_process_may_have_a_further_customer").start().expect_success();
}

/// The worker's half could start, and would wait for a server for ever.
#[test]
fn a_joint_start_fails_whole() {
    let plan = Plan::new(Transport::Tcp, 2, 1, "round_trips").cast(Worker(0), "a_joint_start_fails_whole");
    plan.without(Server(0)).without(Worker(1)).start()[Worker(0)].expect_exit(0);
}

fn each_instance_talks_to_its_like(transport: Transport) {
    if transport.lacks("DMLC_GROUP_SIZE") {
        return;
    }
    let plan = Plan::new(transport, 2, 2, "each_instance_talks_to_its_like");
    plan.set("DMLC_GROUP_SIZE", 3).start().expect_success();
}

#[test]
fn another_group_size_is_refused() {
    let plan = Plan::new(Transport::Tcp, 1, 1, "round_trips").cast(Worker(0), "fails_to_start");
    let job = plan.set_on(Worker(0), "DMLC_GROUP_SIZE", 2).start();
    job[Worker(0)].expect_line(&["Start threw", "DMLC_GROUP_SIZE=2", "the scheduler has DMLC_GROUP_SIZE=1"]);
}

fn pushes_land_in_registered_buffers(transport: Transport) {
    Plan::new(transport, 2, 1, "pushes_land_in_registered_buffers").start().expect_success();
}

#[test]
fn a_push_beyond_its_buffer_is_rejected() {
    let plan = Plan::new(Transport::Tcp, 1, 1, "pushes_beyond_the_receive_buffer");
    plan.cast(Server(0), "has_too_small_a_receive_buffer").start().expect_success();
}

fn the_err_handle_hears_of_a_failure(transport: Transport) {
    let plan = Plan::new(transport, 1, 1, "withholds_replies");
    let mut job = plan.cast(Worker(0), "hears_of_the_failure_by_its_err_handle").start();
    job[Server(0)].await_line("withholding");
    job[Server(0)].kill();
    job[Worker(0)].expect_exit(0);
    job[Worker(0)].expect_line(&["heard: the job has failed", &job.pid_of(Server(0))]);
}
