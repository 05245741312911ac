//! Nothing of a local job is left, however it ends.

use std::fs;
use std::os::unix::process::CommandExt;

use nix::sys::signal::{SigHandler, Signal, kill, killpg, signal};
use nix::unistd::Pid;

use super::{await_pids, expect_exit_without, launch, living};
use crate::harness::{Process, built, eventually, isolated, state_of};
use crate::program::ExpectError;

/// Adds three pids: an orphan in a session of its own, a child, and the node. All keep the node's pipes open.
const FAMILY: &str = "(setsid sh -c 'echo $$ >>pids; exec sleep 600' &)
    sh -c 'echo $$ >>pids; exec sleep 600' &
    echo $$ >>pids";

/// Two nodes, each with its family.
fn start_families(grace: &str, trap: &str) -> (Process, Vec<Pid>) {
    let script = format!("{trap}; echo $PPID >supervisor; {FAMILY}; wait");
    let mut command = launch(&format!("-s 0 -w 1 --grace {grace}"), &script);
    // SAFETY: `signal` may be called after a fork. It undoes a `nohup` around the tests themselves.
    unsafe { command.pre_exec(|| Ok(signal(Signal::SIGHUP, SigHandler::SigDfl).map(drop)?)) };
    let job = Process::start(&mut command);
    let pids = await_pids(&job, 6);
    assert_eq!(living(&pids), pids);
    (job, pids)
}

#[test]
fn a_signal_ends_everything_politely_even_if_it_is_stopped() {
    for signal in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGQUIT] {
        let (mut job, pids) = start_families("600", "trap 'echo goodbye; exit 1' TERM");
        pids.iter().for_each(|&pid| kill(pid, Signal::SIGSTOP).unwrap());
        killpg(job.pid(), signal).unwrap();
        expect_exit_without(&mut job, 128 + signal as i32, &pids);
        assert_eq!(job.stdout().sorted_lines(), ["[scheduler] goodbye", "[worker 0] goodbye"]);
        assert!(job.stderr().ends_with(&format!("pslite: ending the job on {signal}\n")));
    }
}

#[test]
fn force_follows_the_grace() {
    let (mut job, pids) = start_families("0.1", "trap '' TERM");
    job.signal(Signal::SIGTERM);
    expect_exit_without(&mut job, 143, &pids);
}

#[test]
fn force_follows_a_second_interrupt() {
    let (mut job, pids) = start_families("600", "trap '' TERM");
    job.signal(Signal::SIGINT);
    job.await_stderr("ending the job", 1);
    assert_eq!(living(&pids), pids);
    job.signal(Signal::SIGINT);
    expect_exit_without(&mut job, 130, &pids);
}

#[test]
fn killing_the_launchers_group_leaves_nothing() {
    let (job, pids) = start_families("600", "trap '' TERM");
    killpg(job.pid(), Signal::SIGKILL).unwrap();
    eventually("all have ended", || living(&pids).is_empty());
}

fn supervisor_of(job: &Process) -> Pid {
    Pid::from_raw(fs::read_to_string(job.path("supervisor")).unwrap().trim().parse().unwrap())
}

#[test]
fn killing_the_supervisor_leaves_nothing() {
    let (mut job, pids) = start_families("600", "trap '' TERM");
    kill(supervisor_of(&job), Signal::SIGKILL).unwrap();
    expect_exit_without(&mut job, 137, &pids);
    job.expect_error(&["supervisor", "SIGKILL"]);
}

#[test]
fn the_nodes_end_even_if_both_of_the_launchers_processes_are_killed() {
    let job =
        Process::start(&mut launch("-s 0 -w 1", "echo $PPID >supervisor; echo $$ >>pids; exec sleep 600"));
    let pids = await_pids(&job, 2);
    job.freeze();
    kill(supervisor_of(&job), Signal::SIGKILL).unwrap();
    eventually("all have ended", || living(&pids).is_empty());
}

#[test]
fn what_a_successful_job_leaves_behind_is_ended() {
    let mut job = Process::start(&mut launch("-s 0 -w 1 --grace 0.1", &format!("{FAMILY}; await go")));
    let pids = await_pids(&job, 6);
    fs::write(job.path("go"), "").unwrap();
    expect_exit_without(&mut job, 0, &pids);
}

#[test]
fn the_job_is_suspended_and_resumed_with_the_launcher() {
    let (job, mut pids) = start_families("600", "true");
    pids.push(job.pid());
    job.signal(Signal::SIGTSTP);
    eventually("all have stopped", || pids.iter().all(|&pid| state_of(pid) == Some('T')));
    job.thaw();
    eventually("all have resumed", || pids.iter().all(|&pid| state_of(pid) == Some('S')));
}

#[test]
fn under_nohup_a_hangup_is_ignored() {
    let mut command = isolated("nohup");
    command.arg(built("build/pslite")).args(launch("-s 0 -w 1", "echo $$ >>pids; exec sleep 600").get_args());
    let mut job = Process::start(&mut command);
    await_pids(&job, 2);
    job.signal(Signal::SIGHUP);
    job.signal(Signal::SIGTERM);
    job.expect_exit(143);
}
