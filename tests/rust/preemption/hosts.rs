//! Replicas on several hosts, each of which is a network namespace.

use std::{env, fs};

use crate::harness::Node::{self, Scheduler, Server, Worker};
use crate::harness::built;
use crate::harness::lan::{Lan, has_namespaces};
use crate::trainer::{self, EPOCHS, HOLD, PUSHES_PER_STEP, STEPS_PER_EPOCH};

#[test]
fn a_job_outlives_a_host_with_two_of_its_servers_and_replaces_them_on_another() {
    if !has_namespaces() {
        return;
    }
    let lan = Lan::new(1, 4);
    let host_of = |node| lan[node].command("env");
    let serving = Node::all(0, 4)
        .fold(lan.plan(""), |plan, node| plan.program_of(node, built("build/pslite"), "serve --replicas 2"));
    // Servers 0 and 1 share a host, and so do 2 and 3. A copy on the next rank would be lost with its original.
    let plan = serving
        .through(Server(1), &host_of(Server(0)))
        .through(Server(3), &host_of(Server(2)))
        .program_of(Worker(0), env::current_exe().unwrap(), trainer::ARGUMENTS)
        .set("TRAINER_COLUMN", 0)
        .set("PS_TRANSPORT", "tcp")
        .set("PS_RECOVERY_TIMEOUT", 50);
    let hold = plan.folder.path().join(HOLD);
    fs::write(&hold, "").unwrap();
    let mut job = plan.start();
    job[Worker(0)].await_line("step 15 begins");

    let lost = [Server(0), Server(1)];
    lost.iter().for_each(|&node| job[node].kill());
    lost.iter().for_each(|&node| _ = job[node].await_own_exit());
    for node in lost {
        job.plan.set_wrapper(node, &host_of(Server(1)));
        job.add(node);
    }
    lost.iter().for_each(|&node| drop(job[node].await_line("the tables are whole again")));
    job[Scheduler].await_line("host11");
    fs::remove_file(hold).unwrap();

    let (steps, pushes) = (EPOCHS * STEPS_PER_EPOCH, EPOCHS * STEPS_PER_EPOCH * PUSHES_PER_STEP);
    job[Worker(0)].await_line(&format!("pushes of column 0: {pushes} {pushes}"));
    job[Worker(0)].await_line(&format!("steps of column 0: {steps} {steps}"));
    job.expect_exit(0);
}
