//! Runs that are cut short. Waiting for a process's end also checks that it leaves no other behind.

use std::os::unix::process::ExitStatusExt;
use std::thread::sleep;
use std::time::Duration;

use nix::sys::signal::{Signal, kill, killpg};

use crate::harness::Node::{self, Server, Worker};
use crate::harness::{Job, Process};
use crate::program::{REPORT, link_rows, plan_of, tool};

/// More rounds than any test waits for.
const ENDLESS: (&str, &str) = ("TOTAL_DURATION", "2000000000");

fn endless_local_job(arguments: &[&str]) -> Process {
    let variables = [ENDLESS, ("DMLC_NUM_WORKER", "2"), ("DMLC_NUM_SERVER", "2")];
    let launcher = Process::start(tool(&["4096"]).args(arguments).envs(variables));
    launcher.await_line(REPORT);
    launcher
}

fn endless_nodes(workers: u32) -> Job {
    let job = plan_of(workers, 1, "4096").set_all([ENDLESS]).start();
    job[Worker(0)].await_line(REPORT);
    job
}

#[test]
fn ctrl_c_at_a_terminal_prints_the_table() {
    let mut launcher = endless_local_job(&[]);
    killpg(launcher.pid(), Signal::SIGINT).unwrap();
    launcher.expect_exit(0).stdout().expect("Interrupted");
    let rows = link_rows(&launcher);
    assert!(rows.len() == 4 && rows.iter().all(|row| row.contains(" us ")));
}

#[test]
fn the_launcher_passes_an_interrupt_on() {
    let mut launcher = endless_local_job(&["--json"]);
    launcher.signal(Signal::SIGINT);
    let results = launcher.expect_exit(0).stdout().json();
    assert_eq!(results["interrupted"], true);
    assert_eq!(results["links"].as_array().unwrap().len(), 4);
}

#[test]
fn ctrl_c_on_any_one_node_ends_all_in_order() {
    for workers in [1, 2] {
        for interrupted in Node::all(workers, 1) {
            let mut job = endless_nodes(workers);
            job[interrupted].signal(Signal::SIGINT);
            job.expect_exit(0);
            assert_eq!(link_rows(&job[Worker(0)]).len(), workers as usize);
        }
    }
}

#[test]
fn a_second_ctrl_c_ends_a_worker_whose_round_is_stuck() {
    let mut job = endless_nodes(1);
    job[Server(0)].freeze();
    // By then the worker waits for the server.
    sleep(Duration::from_millis(200));
    job[Worker(0)].signal(Signal::SIGINT);
    // Any sooner, and it would count as an echo of the first.
    sleep(Duration::from_secs(2));
    job[Worker(0)].signal(Signal::SIGINT);
    assert_eq!(job[Worker(0)].await_end().signal(), Some(libc::SIGINT));
}

#[test]
fn a_killed_launcher_takes_its_nodes_along() {
    let mut launcher = endless_local_job(&[]);
    assert_eq!(launcher.followers().len(), 5);
    launcher.kill();
    assert_eq!(launcher.await_end().signal(), Some(libc::SIGKILL));
}

#[test]
fn a_killed_node_fails_the_local_job() {
    let mut launcher = endless_local_job(&[]);
    kill(launcher.followers()[1], Signal::SIGKILL).unwrap();
    assert!(!launcher.await_end().success() && !launcher.stdout().contains("Verified"));
}
