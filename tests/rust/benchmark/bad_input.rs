//! Bad input is refused with its cause.

use crate::harness::Node::Worker;
use crate::harness::Process;
use crate::program::{BAD_INPUT, plan_of, tool};

#[test]
fn a_bad_argument_is_named() {
    let cases: [(&[&str], &str); 10] = [
        (&["0"], "bytes=\"0\" is not valid; allowed: 1 to 2147483647"),
        (&["-5"], "bytes=\"-5\""),
        (&[""], "bytes=\"\""),
        (&["1e6"], "bytes=\"1e6\""),
        (&["2GiB"], "bytes=\"2GiB\""),
        (&["99999999999999999999999"], "bytes=\"99999999999999999999999\""),
        (&["8", "1.5"], "repeat=\"1.5\""),
        (&["8", "1", "4"], "mode=\"4\" is not valid; allowed: 0 or push_then_pull"),
        (&["8", "1", "1", "1"], "one argument too many"),
        (&["--jsno"], "\"--jsno\" is not an option"),
    ];
    for (arguments, cause) in cases {
        let ended = Process::run(&mut tool(arguments), BAD_INPUT);
        ended.stderr().expect(cause);
        assert_eq!(ended.stdout(), "");
    }
}

#[test]
fn all_bad_variables_are_named_at_once() {
    let variables = [
        ("NUM_KEY_PER_SERVER", "0"),
        ("BENCHMARK_NTHREAD", "100000"),
        ("LOG_DURATION", "10s"),
        ("TOTAL_DURATION", "-1"),
        ("DMLC_NUM_WORKER", "two"),
        ("DMLC_NUM_SERVER", "0"),
        ("TEST_NUM_GPU_WORKER", "-1"),
        ("TEST_NUM_CPU_SERVER", "0"),
    ];
    let ended = Process::run(tool(&[]).envs(variables), BAD_INPUT);
    for (name, value) in variables {
        ended.stderr().expect(&format!("{name}=\"{value}\" is not valid; allowed: "));
    }
}

#[test]
fn the_librarys_settings_are_checked_too() {
    Process::run(tool(&[]).env("PS_TRANSPORT", "pigeon"), BAD_INPUT)
        .stderr()
        .expect("PS_TRANSPORT=\"pigeon\"");
    Process::run(tool(&[]).env("DMLC_ROLE", "worker"), BAD_INPUT).stderr().expect("DMLC_PS_ROOT_URI");
}

#[test]
fn values_that_cannot_fit_are_refused_before_they_are_allocated() {
    let ended = Process::run(tool(&["1GiB"]).env("NUM_KEY_PER_SERVER", "1000000"), BAD_INPUT);
    ended.stderr().expect("GiB of memory");
}

#[test]
fn a_job_needs_a_server() {
    let mut job = plan_of(1, 0, "").start();
    job[Worker(0)].expect_exit(BAD_INPUT).stderr().expect("DMLC_NUM_SERVER is 0");
}

#[test]
fn workers_with_different_options_fail_the_job() {
    let mut job = plan_of(2, 1, "64").set("TOTAL_DURATION", 5).set_on(Worker(1), "TOTAL_DURATION", 6).start();
    let log = job[Worker(0)].expect_exit(BAD_INPUT).stderr();
    log.expect("worker 0 has: mode push_pull, 64 bytes, 40 keys per server, 1 thread, 5 rounds");
    log.expect("worker 1 has: mode push_pull, 64 bytes, 40 keys per server, 1 thread, 6 rounds");
    for node in job.nodes() {
        assert!(!job[node].await_end().success(), "on {node}");
    }
}
