//! Keys in GPU memory, on the test double of CUDA's driver.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::Node::{Server, Worker};
use crate::harness::{Process, cuda};
use crate::program::{BAD_INPUT, plan_of, tool};

/// The size of a value, which is large enough for CUDA IPC and no whole number of words.
const BYTES: u64 = 100_003;
const KEYS: u64 = 6;
/// Two rounds warm up, one counts, and five sample the link.
const ROUNDS: u64 = 8;
const ONLY_GPUS: [(&str, &str); 4] = [
    ("TEST_NUM_GPU_WORKER", "1"),
    ("TEST_NUM_CPU_WORKER", "0"),
    ("TEST_NUM_GPU_SERVER", "1"),
    ("TEST_NUM_CPU_SERVER", "0"),
];

fn on_double(transport: &str, arguments: &[&str]) -> Command {
    let mut command = tool(&[&BYTES.to_string(), "1"]);
    command.args(arguments).envs([cuda::double()]).env("NUM_KEY_PER_SERVER", KEYS.to_string());
    command.envs([("PS_TRANSPORT", transport), ("LOG_DURATION", "1")]);
    command
}

#[track_caller]
fn verified(command: &mut Command) -> Value {
    let results = Process::run(command.arg("--json"), 0).stdout().json();
    assert_eq!(results["verified"], true);
    results
}

/// The bytes of GPU memory that the nodes of a role have moved by one path.
fn moved(results: &Value, role: &str, path: &str) -> u64 {
    let rows = results["gpu_paths"].as_array().unwrap().iter();
    let rows = rows.filter(|row| row["role"] == role && row["path"] == path);
    rows.map(|row| row["bytes"].as_u64().unwrap()).sum()
}

#[test]
fn keys_take_turns_among_the_gpus_and_the_host() {
    // GPUs, CPUs, and how many of the keys are then on a GPU.
    let cases = [(1, 1, 3), (2, 8, 4), (2, 0, 6)];
    for ((role, other), (gpus, cpus, keys)) in [("worker", "server"), ("server", "worker")]
        .into_iter()
        .flat_map(|roles| cases.map(|case| (roles, case)))
    {
        let mut command = on_double("tcp", &["push_only"]);
        command.env(format!("TEST_NUM_GPU_{}", role.to_uppercase()), gpus.to_string());
        command.env(format!("TEST_NUM_CPU_{}", role.to_uppercase()), cpus.to_string());
        let results = verified(&mut command);
        assert_eq!(results[format!("{role}_memory")], json!({"gpus": gpus, "host": cpus > 0}));
        assert_eq!(moved(&results, role, "staged"), keys * ROUNDS * BYTES, "{results}");
        assert_eq!(moved(&results, other, "staged"), 0, "{results}");
    }
}

#[test]
fn every_mode_goes_by_ipc_over_shared_memory_and_is_staged_over_tcp() {
    for mode in ["0", "1", "2", "3"] {
        let shared = verified(on_double("shm", &[mode]).envs(ONLY_GPUS));
        let tcp = verified(on_double("tcp", &[mode]).envs(ONLY_GPUS));
        for role in ["worker", "server"] {
            assert!(moved(&shared, role, "ipc") > 0, "{shared}");
            assert!(moved(&tcp, role, "staged") > 0 && moved(&tcp, role, "ipc") == 0, "{tcp}");
        }
    }
}

#[test]
fn a_sweep_runs_with_several_nodes_threads_and_gpus() {
    let mut command = on_double("shm", &["push_pull", "--sweep"]);
    let counts = [
        "DMLC_NUM_WORKER",
        "DMLC_NUM_SERVER",
        "BENCHMARK_NTHREAD",
        "TEST_NUM_GPU_WORKER",
        "TEST_NUM_GPU_SERVER",
    ];
    let results = verified(command.envs(counts.map(|name| (name, "2"))).env("NUM_KEY_PER_SERVER", "2"));
    let rows = results["gpu_paths"].as_array().unwrap();
    let mut nodes: Vec<_> = rows.iter().map(|row| json!([row["role"], row["rank"]])).collect();
    nodes.dedup();
    assert_eq!(json!(nodes), json!([["worker", 0], ["worker", 1], ["server", 0], ["server", 1]]));
}

#[test]
fn the_table_and_json_say_why_a_path_was_taken() {
    let without_ipc = || {
        let mut command = on_double("shm", &["push_only"]);
        command.envs(ONLY_GPUS).env("PS_GPU_IPC", "0");
        command
    };
    let first = &verified(&mut without_ipc())["gpu_paths"][0];
    let reason = first["reason"].as_str().unwrap();
    assert!(reason.contains("PS_GPU_IPC"), "{first}");

    let ended = Process::run(&mut without_ipc(), 0);
    ended.stdout().expect("workers' values on 1 GPU, servers' on 1 GPU\n");
    ended.stdout().expect(&format!("\n  worker 0  staged  {}  {reason}\n", KEYS * ROUNDS * BYTES));
}

#[test]
fn without_gpu_keys_cuda_is_never_loaded() {
    // The loader then names each library that it looks for.
    let traced = || {
        let mut command = on_double("shm", &["--json"]);
        command.env("LD_DEBUG", "libs");
        command
    };
    let ended = Process::run(&mut traced(), 0);
    assert!(!ended.stderr().contains("libcuda"));
    assert_eq!(ended.stdout().json()["gpu_paths"], json!([]));
    Process::run(traced().env("TEST_NUM_GPU_WORKER", "1"), 0).stderr().expect("libcuda");
}

#[test]
fn a_node_without_the_driver_or_enough_gpus_is_named() {
    // These empty files hide the driver of a host that has one.
    let no_driver = TempDir::new().unwrap();
    for name in ["libcuda.so", "libcuda.so.1"] {
        fs::write(no_driver.path().join(name), "").unwrap();
    }
    for (node, variable) in [("worker 0", "TEST_NUM_GPU_WORKER"), ("server 0", "TEST_NUM_GPU_SERVER")] {
        let ended = Process::run(on_double("shm", &[]).env(variable, "3"), BAD_INPUT);
        ended.stderr().expect(&format!("test_benchmark: {node}: {variable}=3, but CUDA finds only 2 GPUs\n"));
        assert!(!ended.stderr().contains("error: "), "the other nodes end in order");

        Process::run(
            on_double("shm", &[]).env(variable, "1").env("LD_LIBRARY_PATH", no_driver.path()),
            BAD_INPUT,
        )
        .stderr()
        .expect(&format!("{node}: {variable}=1, but CUDA's driver cannot be loaded: "));
    }
}

#[test]
fn a_server_refuses_workers_that_would_leave_its_gpus_out() {
    let plan = plan_of(2, 1, "64").set_all([cuda::double()]).set("TEST_NUM_GPU_SERVER", 0);
    let mut job = plan.set_on(Server(0), "TEST_NUM_GPU_SERVER", 1).start();
    for node in job.nodes() {
        let is_worker = matches!(node, Worker(_));
        let log = job[node].expect_exit(if is_worker { BAD_INPUT } else { 0 }).stderr();
        assert_eq!(log.contains("give the workers the same TEST_NUM_GPU_SERVER"), is_worker);
    }
}
