//! Finding the scheduler, being let in, and where the report goes.

use std::process::Stdio;

use nix::sys::signal::Signal;
use pslite_rs::Role::{Scheduler, Worker};

use super::{await_report, text_of, watch};
use crate::job::Plan;
use crate::process::{Process, eventually, pslite};

/// The scheduler of a job that never starts.
fn lone_scheduler(plan: &Plan) -> Process {
    let scheduler = plan.start(Scheduler, 0, "round_trips");
    eventually("the scheduler answers", || plan.pslite("status").output().unwrap().status.success());
    scheduler
}

#[test]
fn options_name_the_scheduler_and_win_over_variables() {
    let (plan, other) = (Plan::new(1, 2), Plan::new(1, 1));
    let (_scheduler, port) = (lone_scheduler(&plan), plan.port);
    for options in [format!("--port {port}"), format!("--root localhost:{port}")] {
        for mut command in [pslite("status"), other.pslite("status")] {
            Process::run(command.args(options.split(' ')), 0)
                .expect_line(&["1 server and 2 workers: starting"]);
        }
    }
}

#[test]
fn a_missing_address_and_a_missing_job_have_their_statuses() {
    Process::run(&mut pslite("status"), 2).expect_error(&["--port", "DMLC_PS_ROOT_PORT"]);
    Process::run(&mut pslite("status --root 127.0.0.1:1 --port 2"), 2).expect_error(&["--root names port 1"]);
    let plan = Plan::new(1, 1);
    for words in ["status --json", "status --watch"] {
        let status = Process::run(&mut plan.pslite(words), 1);
        status.expect_error(&[&format!("port {}", plan.port), "refused"]);
        assert_eq!(status.text("stdout"), "");
    }
}

#[test]
fn only_the_token_opens_a_job_that_has_one_and_is_never_shown() {
    let plan = Plan::new(1, 1).set("PS_JOB_TOKEN", "open sesame");
    let _scheduler = lone_scheduler(&plan);
    let admitted = Process::run(&mut plan.pslite("status"), 0);
    let wrong = Process::run(plan.pslite("status").env("PS_JOB_TOKEN", "close sesame"), 1);
    wrong.expect_error(&["another PS_JOB_TOKEN"]);
    Process::run(plan.pslite("status").env_remove("PS_JOB_TOKEN"), 1).expect_error(&["no PS_JOB_TOKEN"]);
    for status in [admitted, wrong] {
        assert!(!(status.text("stdout") + &status.text("stderr")).contains("sesame"));
    }
}

#[test]
fn a_closed_output_ends_a_watch_quietly() {
    let plan = Plan::new(1, 1);
    let _scheduler = lone_scheduler(&plan);
    let mut command = plan.pslite("status --watch --interval 0.05");
    let mut status = Process::start_redirected(&mut command, |command| _ = command.stdout(Stdio::piped()));
    drop(status.child.stdout.take());
    status.expect_exit(0);
    assert_eq!(status.text("stderr"), "");
}

#[test]
fn a_frozen_scheduler_is_an_error_and_no_end_of_a_watch() {
    let plan = Plan::new(1, 1);
    let scheduler = lone_scheduler(&plan);
    let mut watch = Process::start(&mut plan.pslite("status --watch --interval 0.05 --timeout 2"));
    watch.await_text("stdout", "starting", 1);
    scheduler.signal(Signal::SIGSTOP);
    Process::run(&mut plan.pslite("status --timeout 2"), 1).expect_error(&["gives no answer in"]);
    watch.await_text("stderr", "warning: cannot ask", 1);
    let reports = watch.text("stdout").matches("starting").count();
    scheduler.signal(Signal::SIGCONT);
    watch.await_text("stdout", "starting", reports + 1);
    drop(scheduler);
    watch.expect_exit(0);
}

#[test]
fn an_incomplete_job_says_what_it_lacks() {
    let plan = Plan::new(1, 2);
    let (_scheduler, worker) = (lone_scheduler(&plan), plan.start(Worker, 1, "round_trips"));
    let status = await_report(&watch(&plan), |status| status["nodes"][1].is_object());
    let (joined, pid) = (&status["nodes"][1], worker.child.id());
    assert_eq!(status["phase"], "starting");
    assert!(joined["state"] == "joined" && joined["pid"] == pid && joined["rank"].is_null(), "{joined}");
    let text = text_of(&plan);
    text.expect_line(&["1 of 2 workers and 0 of 1 servers have joined"]);
    text.expect_line(&["worker ", &format!(" {pid} "), "joined"]);
}
