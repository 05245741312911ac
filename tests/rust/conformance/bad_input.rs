//! Bad settings, nodes that do not fit their job, and messages that do not fit their receiver.

use std::net::{Ipv4Addr, TcpListener};

use crate::harness::Node::{Scheduler, Server, Worker};
use crate::harness::{Plan, Transport};

over_every_transport!(
    case_and_space_in_settings_do_not_matter,
    settings_may_come_as_launchers_export_them,
    a_message_over_the_limit_is_refused_at_the_call,
    a_message_over_the_receivers_limit_fails_the_job,
    a_reply_that_does_not_fit_a_callback_ends_the_process,
    a_reply_that_does_not_fit_a_callback_goes_to_the_error_handler,
);

const CANNOT_START: &str = "says_why_it_cannot_start";

#[test]
fn all_bad_settings_come_in_one_message() {
    let bad = [
        ("DMLC_NUM_WORKER", "four", "1 to 1000000"),
        ("DMLC_PS_ROOT_PORT", "70000", "1 to 65535"),
        ("PS_TRANSPORT", "pigeon", "tcp"),
        ("PS_PEER_TIMEOUT", "-1", "seconds"),
    ];
    let plan = Plan::new(Transport::Tcp, 1, 1, CANNOT_START).set("DMLC_PS_ROOT_URI", "");
    let plan = plan.set_all(bad.map(|(name, value, _)| (name, value)));
    let mut worker = plan.spawn(Worker(0));
    worker.expect_exit(0);
    worker.await_line("Start threw: 5 settings are bad or missing");
    worker.expect_line(&["DMLC_PS_ROOT_URI", "is not set", "allowed: "]);
    for (name, value, allowed) in bad {
        worker.expect_line(&[&format!("{name}=\"{value}\""), "allowed: ", allowed]);
    }
}

fn case_and_space_in_settings_do_not_matter(transport: Transport) {
    let plan = Plan::new(transport, 1, 1, "round_trips")
        .set("DMLC_NUM_WORKER", " 1\t")
        .set("DMLC_PS_ROOT_URI", " 127.0.0.1 ")
        .set("PS_MAX_MESSAGE_BYTES", "64 mib ")
        .set_on(Worker(0), "DMLC_ROLE", " Worker ")
        .set_on(Scheduler, "DMLC_ROLE", "SCHEDULER\n");
    let shout = |plan: Plan, (name, value): (_, &str)| plan.set(name, format!(" {} ", value.to_uppercase()));
    transport.settings().iter().copied().fold(plan, shout).start().expect_success();
}

fn settings_may_come_as_launchers_export_them(transport: Transport) {
    let plan = Plan::new(transport, 1, 1, "round_trips");
    let port = plan.root.port();
    let plan = plan
        .set("DMLC_NUM_WORKER", "1 # trainers")
        .set("DMLC_NUM_SERVER", "1.0")
        .set("DMLC_PS_ROOT_URI", "\"127.0.0.1\"\r")
        .set("DMLC_PS_ROOT_PORT", format!("'{port}'"))
        .set("DMLC_PORT", "tcp://192.0.2.9:9091")
        .set("PS_PEER_TIMEOUT", "5m")
        .set("PS_MAX_MESSAGE_BYTES", "1G")
        .set_on(Worker(0), "DMLC_ROLE", "\"worker\" # GPU host");
    let mut job = plan.start();
    job.expect_success();
    job[Server(0)].expect_line(&["] warning: DMLC_PORT=\"tcp://192.0.2.9:9091\"", "is ignored"]);
}

#[test]
fn the_headers_read_settings_as_the_library_does() {
    let plan = Plan::new(Transport::Tcp, 1, 1, "says_what_the_headers_read")
        .set("DMLC_GROUP_SIZE", "\"0.2e1\"")
        .set("PS_VERBOSE", "true")
        .set_on(Worker(0), "DMLC_ROLE", "'Joint' # both");
    let mut job = plan.without(Server(0)).start();
    job[Worker(0)].await_line("verbosity 1, and a second instance");
    job.expect_exit(0);
}

/// A node with this setting is refused, and the job then starts with the right one.
#[track_caller]
fn expect_refusal(name: &'static str, value: u32, reason: &str) {
    let mut job = Plan::new(Transport::Tcp, 1, 1, "round_trips").without(Worker(0)).start();
    let port = job.plan.root.port();
    let misfit = Plan::new(Transport::Tcp, 1, 1, CANNOT_START).set("DMLC_PS_ROOT_PORT", port);
    let mut misfit = misfit.set(name, value).spawn(Worker(0));
    misfit.expect_line(&["Start threw", "has refused this node", reason]);
    job[Scheduler].expect_line(&["warning: refused a worker", reason]);
    misfit.expect_exit(0);
    job.add(Worker(0));
    job.expect_success();
}

#[test]
fn another_count_of_workers_is_refused_with_both_values() {
    expect_refusal("DMLC_NUM_WORKER", 3, "DMLC_NUM_WORKER=3, and the scheduler has DMLC_NUM_WORKER=1");
}

#[test]
fn another_count_of_servers_is_refused_with_both_values() {
    expect_refusal("DMLC_NUM_SERVER", 2, "DMLC_NUM_SERVER=2, and the scheduler has DMLC_NUM_SERVER=1");
}

#[test]
fn a_worker_too_many_is_refused() {
    let mut job = Plan::new(Transport::Tcp, 1, 1, "round_trips_on_cue").start().joined();
    let port = job.plan.root.port();
    let extra = Plan::new(Transport::Tcp, 1, 1, CANNOT_START).set("DMLC_PS_ROOT_PORT", port).spawn(Worker(0));
    extra.expect_line(&["Start threw", "one worker too many", &job.pid_of(Worker(0))]);
    job[Worker(0)].cue();
    job.expect_success();
}

#[test]
fn a_scheduler_whose_port_is_taken_says_so() {
    let holder = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let port = holder.local_addr().unwrap().port();
    let plan = Plan::new(Transport::Tcp, 1, 1, CANNOT_START).set("DMLC_PS_ROOT_PORT", port);
    plan.spawn(Scheduler).expect_line(&["Start threw", &format!("DMLC_PS_ROOT_PORT={port}"), "in use"]);
}

fn a_message_over_the_limit_is_refused_at_the_call(transport: Transport) {
    let plan = Plan::new(transport, 1, 1, "a_message_over_the_limit_is_refused_at_the_call");
    plan.set("PS_MAX_MESSAGE_BYTES", "2MiB").start().expect_success();
}

fn a_message_over_the_receivers_limit_fails_the_job(transport: Transport) {
    let plan = Plan::new(transport, 1, 1, "withholds_replies").cast(Worker(0), "waits_for_a_reply on_cue");
    let mut job = plan.set_on(Server(0), "PS_MAX_MESSAGE_BYTES", "1MiB").start().joined();
    job[Worker(0)].cue();
    let codes = [(Server(0), 1), (Worker(0), 0), (Scheduler, 1)];
    job.expect_failure(&codes, &["exceeds PS_MAX_MESSAGE_BYTES=1048576"]);
    assert_eq!(job[Server(0)].lines_with("withholding"), [""; 0]);
}

const MISFIT: &str = "the replies have 9 values, and the output has room for 8";

fn a_reply_that_does_not_fit_a_callback_ends_the_process(transport: Transport) {
    let mut job =
        Plan::new(transport, 1, 1, "waits_for_a_callback_whose_reply_does_not_fit").start().joined();
    job[Worker(0)].cue();
    job[Worker(0)].expect_exit(1);
    job[Worker(0)].expect_line(&["] error: ", MISFIT]);
    job.expect_blame(&[(Server(0), 1), (Scheduler, 1)], Worker(0), MISFIT);
}

fn a_reply_that_does_not_fit_a_callback_goes_to_the_error_handler(transport: Transport) {
    let case = "waits_for_a_callback_whose_reply_does_not_fit with_error_handler";
    let mut job = Plan::new(transport, 1, 1, case).start().joined();
    job[Worker(0)].cue();
    job.expect_exit(0);
    job[Worker(0)].expect_line(&["] error: ", MISFIT]);
}
