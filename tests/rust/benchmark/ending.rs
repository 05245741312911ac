//! Runs that are cut short. `Running::wait` checks that each leaves no process behind.

use std::os::unix::process::ExitStatusExt;
use std::thread::sleep;
use std::time::Duration;

use nix::sys::signal::{Signal, kill, killpg};

use crate::job::Job;
use crate::process::{ENDLESS, REPORT, Running, tool};

fn endless_local_job(arguments: &[&str]) -> Running {
    let variables = [ENDLESS, ("DMLC_NUM_WORKER", "2"), ("DMLC_NUM_SERVER", "2")];
    let mut running = Running::start(tool(&["4096"]).args(arguments).envs(variables));
    running.wait_for_text(REPORT);
    running
}

fn endless_nodes(job: &Job) -> Vec<Running> {
    let mut nodes = job.start(&["4096"], |command, _, _| {
        command.envs([ENDLESS]);
    });
    nodes[0].wait_for_text(REPORT);
    nodes
}

#[test]
fn ctrl_c_at_a_terminal_prints_the_table() {
    let running = endless_local_job(&[]);
    killpg(running.pid(), Signal::SIGINT).unwrap();
    let ended = running.wait().with_status(0);
    ended.assert_prints("Interrupted");
    let rows = ended.link_rows();
    assert!(rows.len() == 4 && rows.iter().all(|row| row.contains(" us ")), "{ended:?}");
}

#[test]
fn the_launcher_passes_an_interrupt_on() {
    let running = endless_local_job(&["--json"]);
    running.signal(Signal::SIGINT);
    let results = running.wait().with_status(0).json();
    assert_eq!(results["interrupted"], true);
    assert_eq!(results["links"].as_array().unwrap().len(), 4);
}

#[test]
fn ctrl_c_on_any_one_node_ends_all_in_order() {
    for workers in [1, 2] {
        for interrupted in 0..workers + 2 {
            let job = Job::new(workers, 1);
            let nodes = endless_nodes(&job);
            nodes[interrupted].signal(Signal::SIGINT);
            let ended: Vec<_> = nodes.into_iter().map(|node| node.wait().with_status(0)).collect();
            assert_eq!(ended[0].link_rows().len(), workers, "{ended:?}");
        }
    }
}

#[test]
fn a_second_ctrl_c_ends_a_worker_whose_round_is_stuck() {
    let job = Job::new(1, 1);
    let mut nodes = endless_nodes(&job);
    nodes[1].signal(Signal::SIGSTOP);
    // By then the worker waits for the server.
    sleep(Duration::from_millis(200));
    nodes[0].signal(Signal::SIGINT);
    // Any sooner, and it would count as an echo of the first.
    sleep(Duration::from_secs(2));
    nodes[0].signal(Signal::SIGINT);
    assert_eq!(nodes.remove(0).wait().status.signal(), Some(libc::SIGINT));
}

#[test]
fn a_killed_launcher_takes_its_nodes_along() {
    let running = endless_local_job(&[]);
    assert_eq!(running.followers().len(), 5);
    running.signal(Signal::SIGKILL);
    assert_eq!(running.wait().status.signal(), Some(libc::SIGKILL));
}

#[test]
fn a_killed_node_fails_the_local_job() {
    let running = endless_local_job(&[]);
    kill(running.followers()[1], Signal::SIGKILL).unwrap();
    let ended = running.wait();
    assert!(!ended.status.success() && !ended.stdout.contains("Verified"), "{ended:?}");
}
