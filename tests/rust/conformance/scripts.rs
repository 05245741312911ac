//! The scripts in `tests/` that ps-lite's users type.

use crate::harness::{Process, ReservedPort, in_repository, isolated};

const CONFORMANCE: &str = "build/tests/conformance";

#[track_caller]
fn expect_exit(code: i32, words: &[&str]) -> Process {
    let (root, port) = (in_repository(""), ReservedPort::on_loopback());
    let mut command = isolated(root.join(words[0]));
    command.args(&words[1..]).current_dir(root).env("PATH", "/usr/bin:/bin");
    Process::run(command.env("DMLC_PS_ROOT_PORT", port.port().to_string()), code)
}

#[test]
fn local_runs_twenty_times_on_one_port() {
    let script =
        expect_exit(0, &["tests/repeat.sh", "20", "tests/local.sh", "2", "2", CONFORMANCE, "round_trips"]);
    assert_eq!(script.lines_with("joined").len(), 20 * 5);
    assert_eq!(script.lines_with("warning"), [""; 0]);
}

#[test]
fn local_multi_workers_runs_one_process_of_workers() {
    let script = expect_exit(
        0,
        &["tests/local_multi_workers.sh", "2", "3", CONFORMANCE, "three_customers_count_as_three_workers"],
    );
    let mut roles = script.lines_with("I was told");
    roles.sort();
    assert_eq!(roles, ["scheduler", "server", "server", "worker"].map(|role| format!("I was told {role}")));
}

#[test]
fn a_node_that_never_joins_ends_the_job_and_the_repeats() {
    let node = format!("[ $DMLC_ROLE = server ] && exit 7; exec {CONFORMANCE} round_trips");
    let script = expect_exit(7, &["tests/repeat.sh", "2", "tests/local.sh", "1", "1", "sh", "-c", &node]);
    assert_eq!(script.lines_with("the other 2 are ended").len(), 1);
}

#[test]
fn bad_arguments_are_named() {
    expect_exit(2, &["tests/local.sh", "1", "two", "true"]).await_line("WORKERS is \"two\"");
    expect_exit(2, &["tests/local.sh", "1", "1", "./nothing"]).await_line("\"./nothing\" is no program");
    expect_exit(2, &["tests/repeat.sh", "often", "true"]).await_line("COUNT is a whole number");
}

#[test]
fn the_ipc_benchmark_uses_shared_memory_also_where_rdma_is_asked_for() {
    let settings = ["env", "DMLC_ENABLE_RDMA=ibverbs", "BYTEPS_ENABLE_IPC=0", "DMLC_GROUP_SIZE=2"];
    let words = [&["tests/local.sh", "2", "1"], &settings[..], &["tests/test_ipc_benchmark", "64000", "1"]];
    let script = expect_exit(0, &words.concat());
    ["10 keys per server", "Application goodput", "; shm ("]
        .into_iter()
        .for_each(|text| drop(script.await_line(text)));
}
