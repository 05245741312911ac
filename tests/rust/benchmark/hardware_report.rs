//! The report that `make hardware-report` writes.

use std::fs;

use tempfile::TempDir;

use crate::harness::{Process, built, isolated};

fn summary_of(filter: &str, code: i32) -> String {
    let folder = TempDir::new().unwrap();
    let mut command = isolated(built("build/tests/gpu-kit/report.sh"));
    command.env("PS_JOB_TOKEN", "a secret").env("CUDA_VISIBLE_DEVICES", "").current_dir(&folder);
    Process::run(command.args(["--small", "--filter", filter, "a report.txt"]), code);
    let report = fs::read_to_string(folder.path().join("a report.txt")).unwrap();
    assert!(report.contains("ports/1/rate: ") && !report.contains("a secret"), "{report}");
    assert_eq!(report.matches("Verified goodput: ").count(), 4, "{report}");
    report.split_once("==== Summary\n").unwrap().1.into()
}

#[test]
#[ignore = "`make test-rdma` runs it"]
fn it_measures_and_tests_rdma_without_a_gpu() {
    let summary = summary_of("rdma::devices::the_path_can_be_set", 0);
    assert!(summary.matches("passed   RDMA").count() == 5 && summary.contains("SKIPPED  GPU"), "{summary}");
}

#[test]
#[ignore = "`make test-rdma` runs it"]
fn it_fails_if_no_test_of_rdma_ran() {
    assert!(summary_of("no test has this name", 1).contains("FAILED   RDMA: the conformance tests"));
}
