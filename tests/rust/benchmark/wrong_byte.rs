//! One damaged byte fails the run, whichever end receives it.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use tempfile::NamedTempFile;

use crate::harness::Node::{self, Server, Worker};
use crate::harness::{Plan, Process, Text, cuda, in_repository};
use crate::program::{number_after, plan_of};

const BYTES: usize = 1_000_000;
const OFFSET: usize = 400_000;
/// Headers and commands share the stream, so the byte lies up to this much earlier in its value.
const OVERHEAD: usize = 20_000;

static DAMAGING_LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let (fresh, library) = (NamedTempFile::new_in(folder).unwrap(), folder.join("damage_byte.so"));
    let source = in_repository("tests/cpp/benchmark/preload/damage_byte.cc");
    Process::run(
        Command::new("g++").args(["-shared", "-fPIC", "-o"]).arg(fresh.path()).arg(source).arg("-ldl"),
        0,
    );
    // A rename, since the nodes of a test in another process may be loading the library.
    fresh.persist(&library).unwrap();
    library
});

fn plan(workers: u32, options: &str) -> Plan {
    let plan = plan_of(workers, 1, &format!("{BYTES} 2 {options}")).set_all([cuda::double()]);
    plan.set("PS_TRANSPORT", "tcp").set("NUM_KEY_PER_SERVER", 1).set("LOG_DURATION", 2)
}

/// Damages the value that `receiver` gets after `intact_values` others, which must fail every worker. Returns the
/// standard output and the standard error of worker 0.
fn run_damaged(plan: Plan, receiver: Node, intact_values: usize) -> (Text, Text) {
    let plan = plan.set_on(receiver, "LD_PRELOAD", DAMAGING_LIBRARY.display());
    let mut job = plan.set_on(receiver, "DAMAGED_BYTE", intact_values * BYTES + OFFSET).start();
    for worker in job.nodes().into_iter().filter(|node| matches!(node, Worker(_))) {
        job[worker].expect_exit(1);
    }
    (job[Worker(0)].stdout(), job[Worker(0)].stderr())
}

#[test]
fn every_mode_names_the_direction_key_round_and_offset() {
    let (there, back) = ("from worker 0 to server 0", "from server 0 to worker 0");
    // In mode 0 the pulls come after six rounds of pushes.
    let cases = [
        ("0", Server(0), there, 3),
        ("0", Worker(0), back, 9),
        ("1", Server(0), there, 3),
        ("1", Worker(0), back, 3),
        ("2", Server(0), there, 3),
        ("3", Worker(0), back, 3),
    ];
    for (mode, receiver, direction, round) in cases {
        let (stdout, stderr) = run_damaged(plan(1, mode), receiver, 3);
        stderr.expect(&format!("wrong data {direction}: key 0, round {round}, offset "));
        let offset = number_after(", offset ", &stderr) as usize;
        assert!((OFFSET - OVERHEAD..=OFFSET).contains(&offset), "{stderr}");
        stdout.expect("FAILED");
        assert!(!stdout.contains("Verified"), "{stdout}");
    }
}

#[test]
fn a_wrong_byte_in_gpu_memory_is_found_at_either_end() {
    let on_gpus = [("TEST_NUM_GPU_WORKER", "1"), ("TEST_NUM_GPU_SERVER", "1")];
    let (there, back) = ("from worker 0 to server 0", "from server 0 to worker 0");
    for (mode, receiver, direction) in
        [("1", Server(0), there), ("2", Server(0), there), ("3", Worker(0), back)]
    {
        let (stdout, stderr) = run_damaged(plan(1, mode).set_all(on_gpus), receiver, 3);
        stderr.expect(&format!("wrong data {direction}: key 0, round 3, offset "));
        stderr.expect(", on GPU 0\n");
        let offset = number_after(", offset ", &stderr) as usize;
        assert!((OFFSET - OVERHEAD..=OFFSET).contains(&offset), "{stderr}");
        stdout.expect("FAILED");
    }
}

#[test]
fn the_warm_up_and_the_last_link_sample_are_checked_too() {
    // Two rounds warm up, four count, and five sample the link.
    for round in [0, 10] {
        let (_, stderr) = run_damaged(plan(1, ""), Worker(0), round);
        stderr.expect(&format!("key 0, round {round}, offset "));
    }
}

#[test]
fn another_workers_wrong_byte_reaches_the_results() {
    let (stdout, _) = run_damaged(plan(2, "--json"), Worker(1), 3);
    let results = stdout.json();
    assert_eq!(results["verified"], false);
    let fault = results["fault"].as_str().unwrap();
    assert!(fault.starts_with("wrong data from server 0 to worker 1: key 1, round 3, offset "), "{fault}");
}
