//! Whose failure a local job reports, and restarts.

use nix::sys::signal::{Signal, kill};

use super::{await_pids, launch, living};
use crate::harness::{Process, eventually};
use crate::program::ExpectError;

/// Picks the node's case in a real job that waits until it fails.
const STUCK_CASE: &str = "[ $DMLC_ROLE = server ] && CASE=withholds_replies || CASE=waits_for_a_reply";

#[test]
fn the_first_failure_is_reported_after_the_others_have_had_their_say() {
    let script = r#"case $NODE in
        worker1) echo $$ >new; mv new failed; exit 7;;
        *) await failed; while kill -0 $(cat failed) 2>/dev/null; do sleep 0.05; done; echo lost; exit 1;;
    esac"#;
    let job = Process::run(&mut launch("-s 1 -w 2 --grace 600", script), 7);
    job.expect_error(&["worker 1 (pid ", "exited with status 7"]);
    assert_eq!(job.stdout().sorted_lines(), ["[scheduler] lost", "[server 0] lost", "[worker 0] lost"]);
}

#[test]
fn a_signal_is_reported_and_nodes_that_linger_are_ended() {
    for (signal, name) in [(9, "SIGKILL"), (40, "signal 40")] {
        let script = format!(
            "[ $NODE = worker0 ] && await pids && kill -{signal} $$
            trap '' TERM; echo $$ >new; mv new pids; exec sleep 600"
        );
        let mut job = Process::start(&mut launch("-s 0 -w 1 --grace 0.1", &script));
        assert_eq!(job.await_own_exit().code(), Some(128 + signal));
        job.expect_error(&["worker 0", &format!("was killed by {name}")]);
        assert_eq!(living(&await_pids(&job, 1)), []);
    }
}

/// The node fails inside a real job, but runs `afterwards` only when the launcher has seen a survivor's exit.
fn fails_slowly(node: &str, afterwards: &str) -> String {
    format!(
        r#"if [ $NODE = {node} ]; then
            echo | "$CASES" exits_on_cue
            await survivor; while kill -0 $(cat survivor) 2>/dev/null; do sleep 0.05; done
            {afterwards}
        fi
        echo $$ >$NODE; mv $NODE survivor
        {STUCK_CASE}; "$CASES" $CASE
        exit 1"#
    )
}

#[test]
fn the_cause_is_reported_although_a_survivor_exits_before_it() {
    for (node, name) in [("worker1", "worker 1"), ("server0", "server 0"), ("scheduler", "scheduler")] {
        let job = Process::run(&mut launch("-s 1 -w 2 --grace 600", &fails_slowly(node, "exit 3")), 3);
        job.expect_error(&[&format!("error: {name} (pid "), "status 3"]);
    }
}

#[test]
fn a_cause_that_never_exits_is_named_too() {
    let script = fails_slowly("worker1", "touch hung; exec sleep 600");
    let mut job = Process::start(&mut launch("-s 1 -w 2 --grace 600", &script));
    eventually("a survivor has exited", || job.path("hung").exists());
    job.await_stderr("the job has failed", 3);
    job.signal(Signal::SIGINT);
    job.expect_exit(1);
    job.expect_error(&["exited with status 1, after the job had failed because of worker 1"]);
}

#[test]
fn a_killed_node_of_a_real_job_is_the_cause() {
    let script = format!(r#"[ $NODE = server1 ] && echo $$ >>pids; {STUCK_CASE}; exec "$CASES" $CASE"#);
    let mut job = Process::start(&mut launch("-s 2 -w 2", &script));
    job.await_stdout("joined", 5);
    kill(await_pids(&job, 1)[0], Signal::SIGKILL).unwrap();
    job.expect_exit(137);
    job.expect_error(&["server 1", "SIGKILL"]);
}

#[test]
fn a_failed_node_comes_back_with_its_rank_and_without_its_children() {
    let script = "echo started
        case $NODE in
            worker1|server0) [ -e $NODE ] || { sleep 600 & echo $! >>pids; touch $NODE; exit 5; };;
        esac
        await go";
    let mut job =
        Process::start(launch("-s 1 -w 2 --restarts 1", script).env("PS_RECOVERY_TIMEOUT", "'30s'"));
    job.await_stdout("started", 6);
    let children = await_pids(&job, 2);
    eventually("the first attempts' children have ended", || living(&children).is_empty());
    std::fs::write(job.path("go"), "").unwrap();
    job.expect_exit(0);
    let starts = ["scheduler", "server 0", "server 0", "worker 0", "worker 1", "worker 1"];
    assert_eq!(job.stdout().sorted_lines(), starts.map(|node| format!("[{node}] started")));
    assert_eq!(job.stderr().matches("exited with status 5; restart 1 of 1").count(), 2);
}

#[test]
fn restarts_run_out_and_the_scheduler_gets_none() {
    for (node, name, starts) in [("worker0", "worker 0", 3), ("scheduler", "scheduler", 1)] {
        let script = format!("[ $NODE = {node} ] || exec sleep 600; echo started; exit 5");
        let mut command = launch("-s 0 -w 1 --restarts 2 --grace 0", &script);
        let job = Process::run(command.env("PS_HEARTBEAT_TIMEOUT", "30"), 5);
        job.expect_error(&[name, "status 5"]);
        assert_eq!(job.stdout(), format!("[{name}] started\n").repeat(starts));
    }
}
