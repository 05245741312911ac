//! Runs that succeed: modes, counts and reports.

use serde_json::{Value, json};

use crate::harness::Node::Worker;
use crate::harness::Process;
use crate::program::{REPORT, link_rows, number_after, plan_of, tool};

fn column(rows: &Value, name: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[name].clone()).collect()
}

#[test]
fn without_arguments_a_local_job_runs_with_ps_lites_defaults() {
    let ended = Process::run(&mut tool(&[]), 0);
    ended.stdout().expect("mode push_pull, 1024000 bytes, 40 keys per server, 1 thread, 100 rounds");
    ended.stdout().expect("no byte crossed a network");
    assert_eq!(ended.stdout().lines_with(REPORT).len(), 10);
    assert!(number_after("Verified goodput: ", &ended.stdout()) > 0.0);
    assert!(matches!(&link_rows(&ended)[..], [row] if row.contains("shm")));
}

#[test]
fn goodput_counts_one_direction() {
    let ended = Process::run(&mut tool(&["50000", "1"]), 0);
    let line = &ended.stdout().lines_with(REPORT)[0];
    assert!(line.starts_with("[0]\tApplication goodput: ") && line.ends_with(" ns per key"), "{line}");
    // Gbps are bits per nanosecond.
    let bytes_per_key = number_after(REPORT, line) * number_after(" Gbps.\tAvg latency = ", line) / 8.0;
    assert!((bytes_per_key / 50000.0 - 1.0).abs() < 0.02, "{line}");
}

fn expect_every_mode_to_run(transport: &str) {
    let modes = [
        ("0", json!(["push", "pull"])),
        ("1", json!(["push_pull"])),
        ("2", json!(["push"])),
        ("3", json!(["pull"])),
    ];
    for (mode, operations) in modes {
        let variables = [("PS_TRANSPORT", transport), ("NUM_KEY_PER_SERVER", "3"), ("LOG_DURATION", "2")];
        let buffers = ("ENABLE_RECV_BUFFER", if mode == "2" { "0" } else { "1" });
        let mut command = tool(&["100003", "2", mode, "--json"]);
        let results = Process::run(command.envs(variables).envs([buffers]), 0).stdout().json();
        assert_eq!(column(&results["job"], "operation"), operations);
        assert_eq!(results["verified"], true);
        assert_eq!(results["links"][0]["transport"], transport);
    }
}

#[test]
fn every_mode_runs_over_shared_memory_and_tcp() {
    ["shm", "tcp"].into_iter().for_each(expect_every_mode_to_run);
}

#[test]
#[ignore = "`make test-rdma` runs it"]
fn every_mode_runs_over_rdma() {
    expect_every_mode_to_run("rdma");
}

#[test]
fn push_then_pull_prints_its_two_totals() {
    let ended = Process::run(&mut tool(&["4096", "7", "0"]), 0);
    ended.stdout().expect("\npush 4096 bytes to each server, repeat=7, total_time=");
    ended.stdout().expect("\npull 4096 bytes to each server, repeat=7, total_time=");
}

#[test]
fn each_thread_reports() {
    let ended = Process::run(tool(&["4096", "2"]).env("BENCHMARK_NTHREAD", "3"), 0);
    let reports = ended.stdout().lines_with(REPORT);
    let threads: Vec<_> = reports.iter().map(|line| &line[..3]).collect();
    assert_eq!(threads, ["[0]", "[1]", "[2]", "[0]", "[1]", "[2]"]);
}

#[test]
fn durations_count_rounds() {
    // Without a total, `repeat` reports. With one, the last report may be short.
    for (total, log, reports, rounds) in
        [("", "4", 3, 12), ("20", "5", 4, 20), ("7", "5", 2, 7), ("1", "", 1, 1)]
    {
        let variables = [("TOTAL_DURATION", total), ("LOG_DURATION", log)];
        let ended = Process::run(tool(&["1", "3", "--json"]).envs(variables), 0);
        assert_eq!(ended.stderr().matches(REPORT).count(), reports, "{variables:?}");
        assert_eq!(ended.stdout().json()["job"][0]["rounds"], rounds, "{variables:?}");
    }
}

#[test]
fn a_sweep_goes_up_to_the_given_size() {
    let results = Process::run(&mut tool(&["--sweep", "5000", "2", "--json"]), 0).stdout().json();
    assert_eq!(column(&results["job"], "bytes"), json!([16, 64, 256, 1024, 4096, 5000]));
    assert_eq!(column(&results["job"], "rounds"), json!([20, 20, 20, 20, 20, 20]));

    let ended = Process::run(&mut tool(&["256", "1", "2", "--sweep"]), 0);
    let rows = ended.stdout().lines_with("  push  ");
    let sizes: Vec<_> = rows.iter().map(|row| row.split_whitespace().nth(1).unwrap()).collect();
    assert_eq!(sizes, ["16", "64", "256"]);
    assert_eq!(ended.stdout().lines_with(" bytes: ").len(), 3, "a line of progress for each size");
}

#[test]
fn with_explicit_roles_every_worker_reports_and_the_first_has_the_table() {
    let mut job = plan_of(2, 2, "4096 2").start();
    for node in job.nodes() {
        let reports = job[node].expect_exit(0).stdout().lines_with(REPORT);
        assert_eq!(reports.len(), if matches!(node, Worker(_)) { 2 } else { 0 }, "on {node}");
        assert_eq!(link_rows(&job[node]).len(), if node == Worker(0) { 4 } else { 0 }, "on {node}");
    }
}

#[test]
fn a_local_job_ignores_what_is_left_of_a_real_one() {
    let leftovers = [
        ("DMLC_ROLE", " "),
        ("DMLC_NUM_WORKER", "2"),
        ("DMLC_RANK", "1"),
        ("DMLC_PS_ROOT_PORT", "none"),
        ("DMLC_INTERFACE", "absent0"),
    ];
    let results = Process::run(tool(&["64", "1", "--json"]).envs(leftovers), 0).stdout().json();
    assert_eq!(results["workers"], 2);
}

#[test]
fn values_are_read_as_people_type_them() {
    let mut command = tool(&[" 2 kib ", "+1", "Push-Only", "--JSON"]);
    let results = Process::run(command.env("NUM_KEY_PER_SERVER", " 5\n"), 0).stdout().json();
    assert_eq!(results["bytes"], 2048);
    assert_eq!(results["mode"], "push_only");
    assert_eq!(results["keys_per_server"], 5);
}

#[test]
fn help_names_every_control_whatever_else_is_wrong() {
    let ended = Process::run(tool(&["nonsense", "--help"]).env("LOG_DURATION", "x"), 0);
    let arguments = ["[bytes] [repeat] [mode]", "--sweep", "--json"];
    let variables = ["NUM_KEY_PER_SERVER", "BENCHMARK_NTHREAD", "LOG_DURATION", "TOTAL_DURATION"];
    let places = ["TEST_NUM_GPU_WORKER", "TEST_NUM_CPU_WORKER", "TEST_NUM_GPU_SERVER", "TEST_NUM_CPU_SERVER"];
    for control in arguments.into_iter().chain(variables).chain(places) {
        ended.stdout().expect(control);
    }
    assert_eq!(ended.stderr(), "");
}
