//! The examples in C and C++. `cargo.rs` runs the one in Rust.

use std::path::Path;

use crate::job::run_job;
use crate::tools::built;

/// For a build of `sum.c` or `sum.rs`.
#[track_caller]
pub fn assert_sum_adds(program: &Path) {
    assert_eq!(run_job(program, 2, 3), "total 6\n".repeat(3));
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
fn logistic_regression_converges() {
    assert_regression_converges(&built("build/examples/logistic_regression"));
}
