//! Jobs that work, and go on working while they are watched.

use serde_json::{Value, json};

use super::{await_report, items, node, text_of, watch};
use crate::harness::Node::{Server, Worker};
use crate::harness::{Job, Plan, cuda, state_of};
use crate::program::plan_of;

/// Starts a job of one worker and one server, with large values going between them.
fn streaming(plan: Plan) -> Job {
    plan.cast(Worker(0), "streams_large_values").cast(Server(0), "streams_large_values").start().joined()
}

/// The worker checks every value that comes back, and exits at the first that is wrong.
fn expect_a_busy_link(setting: (&'static str, &str), route: Value, in_words: &str) {
    let job = streaming(plan_of(1, 1).set(setting.0, setting.1));
    let watch = watch(&job.plan);
    let is_busy = |status: &Value| {
        let link = &node(status, "worker 0")["report"]["links"][0];
        link["bytes_sent_per_second"].as_u64() > Some(0)
            && link["bytes_received_per_second"].as_u64() > Some(0)
    };
    let status = await_report(&watch, is_busy);
    let (worker, server) = (node(&status, "worker 0"), node(&status, "server 0"));
    let link = &worker["report"]["links"][0];
    assert_eq!(json!([link["transport"], link["path"], link["interface"]]), route);
    assert!(link["peer"] == "server 0" && link["broken"] == false, "{link}");
    assert_eq!([&server["pid"], &worker["pid"]], [Server(0), Worker(0)].map(|node| job[node].pid().as_raw()));
    assert!(server["report"]["pool_bytes"].as_u64() > Some(0));
    text_of(&job.plan).stdout().expect_together(&["worker 0  server 0", in_words, "bit/s", "up"]);

    watch.await_stdout("\n", 12);
    let sent = |status: &Value| node(status, "worker 0")["report"]["messages_sent"].as_u64();
    await_report(&watch, |later| sent(later) > sent(&status).map(|before| before + 5));
    for node in job.nodes() {
        assert!(state_of(job[node].pid()).is_some() && !job[node].stderr().contains("warning"), "on {node}");
    }
}

#[test]
fn a_link_over_tcp_has_its_interface_and_rate() {
    expect_a_busy_link(("PS_TRANSPORT", "tcp"), json!(["tcp", null, "lo"]), "tcp on lo");
}

#[test]
#[ignore = "`make test-rdma` runs it"]
fn a_link_over_rdma_has_its_devices_and_rate() {
    expect_a_busy_link(("PS_TRANSPORT", "rdma"), json!(["rdma", null, null]), "rdma on ");
}

#[test]
fn a_link_over_shared_memory_has_its_path_and_rate() {
    expect_a_busy_link(("PS_SHM_COPY", "ring"), json!(["shm", "ring", null]), "shm (ring)");
}

#[test]
fn a_rate_is_the_difference_of_two_reports_by_the_nodes_clock() {
    let job = streaming(plan_of(1, 1));
    let watch = watch(&job.plan);
    let field = |status: &Value, name: &str| node(status, "worker 0")["report"][name].as_u64();
    let earlier = await_report(&watch, |status| field(status, "bytes_sent_per_second").is_some());
    let later = await_report(&watch, |status| field(status, "uptime_ms") > field(&earlier, "uptime_ms"));
    let [bytes, time] =
        ["bytes_sent", "uptime_ms"].map(|name| field(&later, name).unwrap() - field(&earlier, name).unwrap());
    // There is none if the node was too late for a report between the two.
    assert!(field(&later, "bytes_sent_per_second").is_none_or(|rate| rate == bytes * 1000 / time), "{later}");
}

#[test]
fn a_watched_job_succeeds_and_the_watch_ends_with_it() {
    let plan = plan_of(2, 2);
    let mut job =
        plan.cast(Worker(0), "round_trips_on_cue").cast(Worker(1), "round_trips_on_cue").start().joined();
    let mut watch = watch(&job.plan);
    let status =
        await_report(&watch, |status| items(&status["nodes"]).iter().all(|node| node["report"].is_object()));
    assert_eq!(json!([status["phase"], status["waits"], status["holdups"]]), json!(["running", [], []]));
    job[Worker(0)].cue();
    job[Worker(1)].cue();
    job.expect_exit(0);
    watch.expect_exit(0);
    assert_eq!(watch.stderr(), "pslite: the job's scheduler has ended\n");
}

#[test]
fn the_paths_of_gpu_memory_have_their_bytes_and_reasons() {
    let plan = plan_of(1, 1).set("PS_TRANSPORT", "tcp").set("CONFORMANCE_GPU", 1);
    let job = streaming(plan.set_all([cuda::double()]));
    let staged = |status: &Value| node(status, "worker 0")["report"]["gpu_staged_bytes"].as_u64();
    let status = await_report(&watch(&job.plan), |status| staged(status) > Some(0));
    let paths = items(&node(&status, "worker 0")["report"]["gpu_paths"]);
    let is_for_tcp = |path: &&Value| path["reason"].as_str().unwrap().contains("TCP");
    let path = paths.iter().find(is_for_tcp).unwrap();
    assert!(path["path"] == "staged" && path["bytes"].as_u64() > Some(0), "{path}");
    text_of(&job.plan).stdout().expect_together(&["staged", "worker 0", "TCP"]);
}
