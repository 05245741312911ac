//! Nodes that are killed and started again before the job is complete, and nodes that outlive their job.

use std::net::{Ipv4Addr, TcpListener};

use crate::harness::Node::{Scheduler, Server, Worker};
use crate::harness::{Job, PEER_TIMEOUT_SECONDS, Plan, Transport};

/// All have joined but worker 1.
fn incomplete(plan: Plan) -> Job {
    let job = plan.set_on(Scheduler, "PS_VERBOSE", 1).without(Worker(1)).start();
    for role in ["worker", "server"] {
        job[Scheduler].await_line(&format!("a {role} (host "));
    }
    job
}

#[test]
fn any_node_may_be_restarted_during_the_start() {
    for victim in [Worker(0), Server(0), Scheduler] {
        let mut job = incomplete(Plan::new(Transport::Tcp, 2, 1, "round_trips"));
        job[victim].kill();
        job[victim].await_end();
        job.add(victim);
        job.add(Worker(1));
        job.expect_success();
    }
}

#[test]
fn a_node_whose_host_went_down_during_the_start_gives_way_to_its_restart() {
    let plan = Plan::new(Transport::Tcp, 2, 1, "round_trips");
    let mut job = incomplete(plan.set("PS_PEER_TIMEOUT", PEER_TIMEOUT_SECONDS));
    job[Worker(0)].freeze();
    let frozen = job.add(Worker(0)).unwrap();
    job.add(Worker(1));
    job.expect_success();
    job[Scheduler].expect_line(&["is free again", &format!("pid {})", frozen.pid()), "silent"]);
}

#[test]
fn a_node_of_an_older_job_is_refused_with_both_jobs() {
    let plan = Plan::new(Transport::Tcp, 1, 0, "waits_outside_the_library");
    let mut old = plan.start();
    old.await_all("joined");
    old[Worker(0)].freeze();
    old[Scheduler].kill();
    old[Scheduler].await_end();
    let port = old.plan.root.port();
    let mut new =
        Plan::new(Transport::Tcp, 1, 1, "round_trips_on_cue").set("DMLC_PS_ROOT_PORT", port).start().joined();
    old[Worker(0)].thaw();
    let reason = ["it belongs to job ", "this is the scheduler of job "];
    old[Worker(0)].expect_line(&[&["] error: ", "has refused this node"], &reason[..]].concat());
    new[Scheduler].expect_line(&reason);
    new[Worker(0)].cue();
    new.expect_success();
}

#[test]
fn a_port_that_is_taken_costs_a_warning() {
    let holder = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let port = holder.local_addr().unwrap().port();
    let plan = Plan::new(Transport::Tcp, 1, 1, "round_trips");
    let mut job = plan.set_on(Server(0), "DMLC_PORT", port).set_on(Worker(0), "PORT", port).start();
    job.expect_success();
    for node in [Server(0), Worker(0)] {
        job[node].expect_line(&[&format!("warning: using another port than {port}"), "in use"]);
    }
}
