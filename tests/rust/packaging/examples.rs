//! The examples in C and C++. `cargo.rs` runs the one in Rust.

use std::path::Path;
use std::process::Command;

use crate::harness::{Node, Plan, Transport};
use crate::job::{output_of, run_job};
use crate::tools::built;

/// For a build of `sum.c` or `sum.rs`.
#[track_caller]
pub fn assert_sum_adds(program: &Path) {
    assert_eq!(run_job(program, 2, 3), "total 6\n".repeat(3));
}

/// The same with some roles in C++, whose `Start` has a barrier.
#[track_caller]
pub fn assert_sum_adds_beside_cxx(program: &Path) {
    let cxx = Command::new(built("build/examples/first_job"));
    let (scheduler, servers, workers) =
        ([Node::Scheduler], [0, 1].map(Node::Server), [0, 1, 2].map(Node::Worker));
    let mixtures = [
        &scheduler[..],
        &servers,
        &workers,
        &workers[..1],
        &[&scheduler[..], &servers, &workers[1..]].concat(),
    ];
    for in_cxx in mixtures {
        let plan = Plan::new(Transport::Auto, 3, 2, "").program(program);
        let mut job = in_cxx.iter().fold(plan, |plan, &node| plan.through(node, &cxx)).start();
        assert_eq!(output_of(&mut job), "total 6\n".repeat(3), "{in_cxx:?}");
        assert!(job.nodes().into_iter().all(|node| job[node].lines_with("warning").is_empty()), "{in_cxx:?}");
    }
}

#[track_caller]
pub fn assert_regression_converges(program: &Path) {
    let output = run_job(program, 2, 3);
    // Each of 3 workers makes 200 updates, and each reaches both halves of the 2000 features.
    for server in ["server 0: 1001 weights, 600 updates\n", "server 1: 999 weights, 600 updates\n"] {
        assert!(output.contains(server), "{output}");
    }
    let figures = |line: &str| line.split(' ').filter_map(|word| word.parse().ok()).collect::<Vec<f64>>();
    let rounds: Vec<_> = output.lines().filter(|line| line.starts_with("round")).map(figures).collect();
    let [first, _, _, _, last] = &rounds[..] else { panic!("not five rounds: {output}") };
    // Guessing has a loss of 0.69 and an accuracy of 0.5.
    assert!(last[0] < first[0] && last[0] < 0.2 && last[1] > 0.95, "{output}");
}

#[test]
fn the_c_example_adds_up() {
    assert_sum_adds(&built("build/examples/sum"));
}

#[test]
fn c_nodes_share_a_job_with_cxx_nodes() {
    assert_sum_adds_beside_cxx(&built("build/examples/sum"));
}

#[test]
fn an_example_that_cannot_start_says_why_and_does_not_abort() {
    for name in ["embedding", "first_job", "logistic_regression", "sum", "tables"] {
        let output = Command::new(built(&format!("build/examples/{name}"))).env_clear().output().unwrap();
        let complaint = String::from_utf8_lossy(&output.stderr);
        assert!(complaint.starts_with(name) && complaint.contains("DMLC_ROLE"), "{complaint}");
        assert_eq!(output.status.code(), Some(1));
    }
}

#[test]
fn logistic_regression_converges() {
    assert_regression_converges(&built("build/examples/logistic_regression"));
}

#[test]
fn cxx_nodes_serve_and_train_a_table() {
    assert_eq!(run_job(&built("build/examples/tables"), 2, 3), "3 rows: 7 -300 12\n".repeat(3));
}
