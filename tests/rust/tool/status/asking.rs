//! Finding the scheduler, being let in, and where the report goes.

use std::io;

use super::{await_report, text_of, watch};
use crate::harness::Node::Worker;
use crate::harness::Process;
use crate::program::{ExpectError, lone_scheduler, plan_of, pslite, pslite_for};

#[test]
fn options_name_the_scheduler_and_win_over_variables() {
    let (plan, other) = (plan_of(2, 1), plan_of(1, 1));
    let (_scheduler, port) = (lone_scheduler(&plan), plan.root.port());
    for options in [format!("--port {port}"), format!("--root localhost:{port}")] {
        for mut command in [pslite("status"), pslite_for(&other, "status")] {
            Process::run(command.args(options.split(' ')), 0)
                .stdout()
                .expect_together(&["1 server and 2 workers: starting"]);
        }
    }
}

#[test]
fn a_missing_address_and_a_missing_job_have_their_statuses() {
    Process::run(&mut pslite("status"), 2).expect_error(&["--port", "DMLC_PS_ROOT_PORT"]);
    Process::run(&mut pslite("status --root 127.0.0.1:1 --port 2"), 2).expect_error(&["--root names port 1"]);
    let plan = plan_of(1, 1);
    for words in ["status --json", "status --watch"] {
        let status = Process::run(&mut pslite_for(&plan, words), 1);
        status.expect_error(&[&format!("port {}", plan.root.port()), "refused"]);
        assert_eq!(status.stdout(), "");
    }
}

#[test]
fn only_the_token_opens_a_job_that_has_one_and_is_never_shown() {
    let plan = plan_of(1, 1).set("PS_JOB_TOKEN", "open sesame");
    let _scheduler = lone_scheduler(&plan);
    let admitted = Process::run(&mut pslite_for(&plan, "status"), 0);
    let wrong = Process::run(pslite_for(&plan, "status").env("PS_JOB_TOKEN", "close sesame"), 1);
    wrong.expect_error(&["another PS_JOB_TOKEN"]);
    Process::run(pslite_for(&plan, "status").env_remove("PS_JOB_TOKEN"), 1)
        .expect_error(&["no PS_JOB_TOKEN"]);
    for status in [admitted, wrong] {
        assert_eq!(status.lines_with("sesame"), [""; 0]);
    }
}

#[test]
fn a_closed_output_ends_a_watch_quietly() {
    let plan = plan_of(1, 1);
    let _scheduler = lone_scheduler(&plan);
    let mut command = pslite_for(&plan, "status --watch --interval 0.05");
    let mut status = Process::start_redirected(&mut command, |command| {
        command.stdout(io::pipe().unwrap().1);
    });
    status.expect_exit(0);
    assert_eq!(status.stderr(), "");
}

#[test]
fn a_frozen_scheduler_is_an_error_and_no_end_of_a_watch() {
    let plan = plan_of(1, 1);
    let scheduler = lone_scheduler(&plan);
    let mut watch = Process::start(&mut pslite_for(&plan, "status --watch --interval 0.05 --timeout 2"));
    watch.await_stdout("starting", 1);
    scheduler.freeze();
    Process::run(&mut pslite_for(&plan, "status --timeout 2"), 1).expect_error(&["gives no answer in"]);
    watch.await_stderr("warning: cannot ask", 1);
    let reports = watch.stdout().matches("starting").count();
    scheduler.thaw();
    watch.await_stdout("starting", reports + 1);
    drop(scheduler);
    watch.expect_exit(0);
}

#[test]
fn an_incomplete_job_says_what_it_lacks() {
    let plan = plan_of(2, 1);
    let (_scheduler, worker) = (lone_scheduler(&plan), plan.spawn(Worker(1)));
    let status = await_report(&watch(&plan), |status| status["nodes"][1].is_object());
    let (joined, pid) = (&status["nodes"][1], worker.pid().as_raw());
    assert_eq!(status["phase"], "starting");
    assert!(joined["state"] == "joined" && joined["pid"] == pid && joined["rank"].is_null(), "{joined}");
    let text = text_of(&plan);
    text.stdout().expect_together(&["1 of 2 workers and 0 of 1 servers have joined"]);
    text.stdout().expect_together(&["worker ", &format!(" {pid} "), "joined"]);
}
